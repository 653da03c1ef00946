"""What Hydra calls for each job, in whichever process its launcher has chosen."""

import os
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from dkt_lightning.cli import ranks
from dkt_lightning.cli.compose import resolve, unchecked
from dkt_lightning.cli.execute import in_workers, require_distributed, run_alone
from dkt_lightning.cli.job import Job, Outcome, Work, attempt, record_failure
from dkt_lightning.cli.machine import Board
from dkt_lightning.cli.overrides import explain, key_of
from dkt_lightning.cli.signals import STOPS, WARNINGS, deferred
from dkt_lightning.cli.summary import summarise
from dkt_lightning.errors import UserError

SLURM_PATIENCE = 300.0  # seconds from SLURM's SIGTERM to its verdict


@dataclass(frozen=True)
class Entry:
    """One job of a sweep, once it has ended."""

    directory: Path
    outcome: Outcome

    def show(self) -> None:
        if self.outcome.results is not None:
            print(summarise(self.outcome.results, self.directory), flush=True)
        elif self.outcome.error is not None:
            print(f"{self.outcome.trace}Failed: {self.outcome.error}", file=sys.stderr, flush=True)


@dataclass
class Task:
    work: Work
    trust_code: bool
    launcher: str = "BasicLauncher"  # the sweep sets these two
    board: Board | None = None
    failure: Exception | None = None  # of a job outside a sweep, kept from Hydra, which would add a line to it

    def __call__(self, composed: DictConfig) -> Entry | None:
        hydra = HydraConfig.get()
        own_parts = [source.path for source in hydra.runtime.config_sources if source.provider == "command-line"]
        sys.path += [path for path in own_parts if path not in sys.path]
        if hydra.mode == RunMode.MULTIRUN:
            return self._in_sweep(composed)
        try:
            for override in hydra.overrides.hydra:
                if key_of(override) in ("hydra/launcher", "hydra/sweeper") and not override.endswith("=basic"):
                    raise UserError(f"{override} acts only on a sweep. Add -m, even for one job.")
            run_alone(self.work, self._job(composed))
        except (UserError, OSError, OmegaConfBaseException) as error:
            self.failure = error
        return None

    def _in_sweep(self, composed: DictConfig) -> Entry:
        hydra = HydraConfig.get()
        directory = Path(hydra.runtime.output_dir)
        if self.board and self.board.called_off():
            return Entry(directory, Outcome())
        print(f"\nJob {hydra.job.num}: {' '.join(hydra.overrides.task)}", flush=True)
        try:
            job = self._job(composed)
            job.config["logger"]["group"] = job.config["logger"].get("group") or Path(hydra.sweep.dir).name[-128:]
            require_distributed(job)
            if self._stays_here(job):
                if (outcome := attempt(self.work, job)).stopped:
                    raise KeyboardInterrupt
            else:
                outcome = self._elsewhere(job)
            config = job.config
        except (UserError, OSError, OmegaConfBaseException) as error:
            message = explain(error) if isinstance(error, OmegaConfBaseException) else str(error)
            outcome, config = Outcome(error=message, refusal=True), unchecked(composed)
        if outcome.error is not None and ranks.own_rank() == 0:
            record_failure(outcome, directory, config)
        entry = Entry(directory, outcome)
        if outcome.results is None or ranks.own_rank() == 0:
            entry.show()
        return entry

    def _job(self, composed: DictConfig) -> Job:
        hydra = HydraConfig.get()
        config, keys = resolve(composed, dict(hydra.runtime.choices)), list(map(key_of, hydra.overrides.task))
        return Job(config, Path(hydra.runtime.output_dir), keys, self.trust_code)

    def _stays_here(self, job: Job) -> bool:
        """A program that has imported torch and then calls `main` keeps its jobs, for it may have changed things."""
        plain = self.launcher == "BasicLauncher" and not job.config["device"].get("distributed")
        return plain and ("torch" in sys.modules or os.name != "posix")

    def _elsewhere(self, job: Job) -> Outcome:
        """The job saves its work before a signal takes its usual course: ending the sweep, or requeueing the job."""
        with deferred(*STOPS, *WARNINGS) as heard:
            outcome = in_workers(self.work, job, heard, self.board)
            if outcome.stopped and self.launcher == "SlurmLauncher":
                # SIGTERM comes before a requeue as before a cancellation. To return would be to say that it is over.
                deadline = time.monotonic() + SLURM_PATIENCE
                while signal.SIGTERM in heard and signal.SIGUSR2 not in heard and time.monotonic() < deadline:
                    time.sleep(0.2)
            elif outcome.results is not None and self.launcher != "BasicLauncher":  # too late to need a requeue
                heard[:] = [number for number in heard if number != signal.SIGUSR2]
        return outcome
