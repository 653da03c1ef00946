"""What the joblib and submitit launchers need, beyond their own defaults, to lose no job and no work."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, OmegaConf, flag_override

from dkt_lightning.cli import machine
from dkt_lightning.cli.job import Outcome
from dkt_lightning.cli.overrides import key_of
from dkt_lightning.cli.signals import STOPS, handling
from dkt_lightning.cli.task import Entry
from dkt_lightning.errors import UserError

MOST_CPU_JOBS = 8  # each holds its own torch and its own data


def set_default(config: DictConfig, key: str, theirs: Any, ours: Any) -> None:
    """Replace a plugin's default, unless the user has chosen a value."""
    if OmegaConf.select(config, key) == theirs and key not in map(key_of, config.hydra.overrides.hydra):
        with flag_override(config.hydra, "readonly", False):
            OmegaConf.update(config, key, ours, force_add=True)


def prepare(launcher: str, config: DictConfig) -> int:
    """Set the launcher's defaults, and return how many jobs it runs at once."""
    if launcher == "SlurmLauncher":
        if not shutil.which("srun"):
            raise UserError("This machine has no SLURM: srun is not on the PATH. Use hydra/launcher=joblib.")
        set_default(config, "hydra.launcher.name", "task", "dkt")
        set_default(config, "hydra.launcher.max_num_timeout", 0, 20)
        return 4  # matters only to a search, which learns from each batch before the next
    if launcher not in ("JoblibLauncher", "LocalLauncher"):
        return 1
    on_cpu = OmegaConf.select(config, "device.accelerator") == "cpu"
    jobs = (0 if on_cpu else len(machine.visible_gpus())) or min(machine.cores(), MOST_CPU_JOBS)
    if launcher == "LocalLauncher":
        if config.hydra.launcher.nodes != 1 or config.hydra.launcher.tasks_per_node < 1:
            raise UserError("submitit_local has one machine: hydra.launcher.nodes must be 1, with 1 or more tasks.")
        set_default(config, "hydra.launcher.timeout_min", 60, 60 * 24 * 30)
        return max(1, jobs // config.hydra.launcher.tasks_per_node)
    import joblib

    set_default(config, "hydra.launcher.n_jobs", -1, jobs)
    set_default(config, "hydra.launcher.batch_size", "auto", "1")  # skipped jobs would teach it to batch long ones
    set_default(config, "hydra.launcher.initializer", None, {"_target_": f"{__name__}.follow", "_partial_": True})
    if not config.hydra.launcher.n_jobs:
        raise UserError("hydra.launcher.n_jobs must be 1 or more.")
    return joblib.effective_n_jobs(config.hydra.launcher.n_jobs)


def follow() -> None:
    """Make one of joblib's processes end with the sweep, and not before: at its death joblib kills every job."""

    def watch(sweep: int) -> None:
        while os.getppid() == sweep:
            time.sleep(0.2)
        os._exit(1)

    for number in STOPS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


@contextmanager
def every_submitted_job(cancel: bool) -> Iterator[None]:
    """Have the submitit launcher wait for every job. Left alone, it gives up at the first that is lost."""
    import submitit

    submit = submitit.Executor.map_array

    def map_array(executor: Any, *arguments: Any) -> list[Any]:
        with handling(signal.SIG_IGN, signal.SIGINT):  # inherited, for a local job is killed a second after Ctrl-C
            jobs = submit(executor, *arguments)
        print(f"Submitted {len(jobs)} jobs. Their output is in {jobs[0].paths.folder.parent}", flush=True)
        returns = {}
        try:
            for job in submitit.helpers.as_completed(jobs, poll_frequency=1):
                returns[job.job_id] = _collect(job)
        except KeyboardInterrupt:
            for job in (job for job in jobs if cancel and job.job_id not in returns):
                job.cancel(check=False)
            raise
        return [SimpleNamespace(results=[returns[job.job_id]].copy) for job in jobs]

    with mock.patch.object(submitit.Executor, "map_array", map_array):
        yield


def _collect(job: Any) -> JobReturn:
    try:
        returned = job.task(0).result()
    except RuntimeError as error:  # submitit's errors, for a job that failed and for one that left no result
        message = f"Job {job.job_id} ended ({job.state}) without a result. Its output is in {job.paths.folder}."
        return JobReturn(status=JobStatus.FAILED, _return_value=Outcome(error=message, trace=f"{error}\n"))
    if isinstance(returned._return_value, Entry):
        returned._return_value.show()
    return returned
