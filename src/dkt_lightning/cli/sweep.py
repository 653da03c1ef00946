"""A sweep stands between Hydra's sweeper and its launcher, so that no failure ends it early or goes unreported."""

import os
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from omegaconf import DictConfig, OmegaConf

from dkt_lightning.cli import launchers, machine, ranks
from dkt_lightning.cli.compose import unchecked
from dkt_lightning.cli.job import Outcome, crashed, record_failure
from dkt_lightning.cli.machine import Board
from dkt_lightning.cli.search import Search
from dkt_lightning.cli.signals import STOPS, handling
from dkt_lightning.cli.task import Entry, Task
from dkt_lightning.cli.workers import dismiss_idle
from dkt_lightning.errors import UserError

GO_ON = "Repeat the command to go on: finished jobs are skipped, and the others start from their checkpoints."


class Sweep:
    """To the sweeper, this is the launcher."""

    def __init__(self, task: Task) -> None:
        self.task, self.at_once = task, 1
        self.entries: dict[Path, Entry] = {}
        self.search: Search | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Take charge of the sweep, if Hydra starts one within the block. It has no hook that sees every job."""
        make_sweeper, make_launcher = Plugins.instantiate_sweeper, Plugins.instantiate_launcher

        def sweeper(plugins: Plugins, **arguments: Any) -> Any:
            stack.enter_context(self._underway(arguments["config"]))
            return make_sweeper(plugins, **arguments)

        def launcher(plugins: Plugins, **arguments: Any) -> Any:
            self.launcher, self.loader = make_launcher(plugins, **arguments), arguments["hydra_context"].config_loader
            return self

        with ExitStack() as stack:
            stack.enter_context(
                mock.patch.multiple(Plugins, instantiate_sweeper=sweeper, instantiate_launcher=launcher)
            )
            yield

    @contextmanager
    def _underway(self, config: DictConfig) -> Iterator[None]:
        if ranks.outside_ranks() > 1:
            raise UserError(
                f"Each of these {ranks.outside_ranks()} ranks would start the whole sweep. Run `dkt train -m` as one "
                "process, without torchrun or srun: it starts each job's ranks, or hydra/launcher=submitit_slurm does."
            )
        self.config, self.task.launcher = config, config.hydra.launcher._target_.rpartition(".")[2]
        self.at_once = launchers.prepare(self.task.launcher, config)
        if config.hydra.sweeper._target_.endswith(".OptunaSweeper"):
            self.search = Search(config, self.at_once)
        try:
            # Optuna's grid sampler calls `stop` after its last trial, which is an error under Hydra's sweeper.
            to_the_end = mock.patch("optuna.Study.stop") if self.search else nullcontext()
            with handling(signal.default_int_handler, signal.SIGTERM), to_the_end:
                yield
        except KeyboardInterrupt:
            print("", *self._failures(stopped=False), GO_ON, sep="\n", file=sys.stderr)
            raise
        except BrokenExecutor as error:
            raise UserError(f"One of joblib's own processes died, and took the sweep with it. {GO_ON}") from error
        except ValueError:
            if isinstance(sys.exception(), UserError) or not (self.search and self.entries and not self.search.best):
                raise  # else it is Optuna's complaint that no trial succeeded, and the failures say why
        finally:
            dismiss_idle()
        if self.search:
            self.search.report()
        if failures := self._failures(stopped=True):
            raise UserError("\n".join(failures))

    def _failures(self, stopped: bool) -> list[str]:
        return [
            f"The job {directory} " + (f"was stopped. {GO_ON}" if outcome.stopped else f"failed. {outcome.error}")
            for directory, outcome in ((entry.directory, entry.outcome) for entry in self.entries.values())
            if outcome.error is not None or (stopped and outcome.stopped)
        ]

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        jobs = list(dict.fromkeys(map(tuple, job_overrides)))  # a search may suggest the same job twice at once
        size = self.at_once if self.task.launcher == "LocalLauncher" else len(jobs)  # it starts all that it is given
        returns: dict[tuple[str, ...], JobReturn] = {}
        for start in range(0, len(jobs), size):
            batch, first = jobs[start : start + size], initial_job_idx + start
            with self._sharing(len(batch)):
                for number, returned in enumerate(self.launcher.launch(batch, initial_job_idx=first)):
                    entry = self._entry(returned, batch[number], first + number)
                    entry, value = self.search.judge(entry) if self.search else (entry, None)
                    self.entries[entry.directory] = entry
                    returns[batch[number]] = JobReturn(batch[number], status=JobStatus.COMPLETED, _return_value=value)
        return [returns[tuple(overrides)] for overrides in job_overrides]

    @contextmanager
    def _sharing(self, jobs: int) -> Iterator[None]:
        """Jobs that run side by side on this machine share a board, and a signal stops them all by way of it."""
        with ExitStack() as stack:
            if self.task.launcher in ("LocalLauncher", "SlurmLauncher"):
                stack.enter_context(launchers.every_submitted_job(cancel=self.task.launcher == "SlurmLauncher"))
            if self.task.launcher not in ("JoblibLauncher", "LocalLauncher"):
                yield
                return
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dkt-", ignore_cleanup_errors=True)))
            board = Board(folder, min(jobs, self.at_once), machine.visible_gpus(), os.environ.get("OMP_NUM_THREADS"))
            self.task.board, running = board, board.running

            def call_off(number: int, _: Any) -> None:
                if not running.is_locked and number == signal.SIGINT:
                    raise KeyboardInterrupt
                running.release()

            with running, handling(call_off, *STOPS):
                yield
                if not running.is_locked:
                    raise KeyboardInterrupt

    def _entry(self, returned: JobReturn, overrides: Sequence[str], number: int) -> Entry:
        """The job's own entry, or one made here for a job that was lost, as with its node."""
        if isinstance(value := returned._return_value, Entry):
            return value
        config = self.loader.load_sweep_config(self.config, list(overrides))
        OmegaConf.update(config, "hydra.job.num", number)
        directory = Path(config.hydra.sweep.dir, str(config.hydra.sweep.subdir)).absolute()
        entry = Entry(directory, value if isinstance(value, Outcome) else crashed(value))
        record_failure(entry.outcome, directory, unchecked(config))
        entry.show()
        return entry
