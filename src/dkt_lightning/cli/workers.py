"""Starting a job's worker processes, and watching them until the job has an outcome."""

import math
import multiprocessing
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import wait
from pathlib import Path

from dkt_lightning.cli.job import Job, Outcome, Work
from dkt_lightning.cli.signals import STOPS

AFTER_FAILURE, AFTER_STOP = 10.0, 100.0  # seconds that the other ranks have to end, once one has


class Worker:
    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self.line, its_end = multiprocessing.Pipe()
        with its_end:  # in a session of its own, so that a terminal's Ctrl-C reaches it once, through this process
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "dkt_lightning.cli.worker", str(its_end.fileno())],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[its_end.fileno()],
                start_new_session=True,
            )

    def start(self, work: Work, job: Job) -> None:
        with suppress(OSError):  # it has died, which `outcome` reports
            self.line.send((sys.path, str(Path.cwd()), pickle.dumps((work, job))))

    def outcome(self) -> Outcome | None:
        """None while it works."""
        if self.process.poll() is None and not self.line.poll():
            return None
        with suppress(EOFError, OSError):
            if self.line.poll():
                return self.line.recv()
        if (status := self.process.wait()) >= 0:
            return Outcome(error=f"The process exited with status {status} before it had finished.")
        if -status in STOPS:
            return Outcome()
        cause = ", as happens when the machine runs out of memory" if -status == signal.SIGKILL else ""
        return Outcome(error=f"The process was killed by signal {-status} ({signal.strsignal(-status)}){cause}.")

    def close(self, patience: float = AFTER_FAILURE) -> None:
        with suppress(OSError, subprocess.TimeoutExpired):
            self.line.send(None)
            self.process.wait(patience)
        self.process.kill()
        self.process.wait()
        self.line.close()


_idle: list[Worker] = []  # the last job's, kept because a new one takes seconds to import torch


def dismiss_idle() -> None:
    while _idle:
        _idle.pop().close()


def supervise(work: Work, job: Job, environments: list[dict[str, str]], urgency: Callable[[], int]) -> Outcome:
    """Run the job with a worker in each environment. At `urgency` 1 they are asked to stop, and at 2 killed."""
    if [worker.environment for worker in _idle if worker.process.poll() is None] != environments:
        dismiss_idle()
    crew = [_idle.pop()] if _idle else []
    ended: dict[int, Outcome] = {}  # by rank, in order of time
    try:
        for environment in environments[len(crew) :]:
            crew.append(Worker(environment))
        for worker in crew:
            worker.start(work, job)
        asked, deadline = False, math.inf
        while len(ended) < len(crew) and time.monotonic() < deadline and urgency() < 2:
            wait([worker.line for rank, worker in enumerate(crew) if rank not in ended], timeout=0.2)
            for rank, worker in enumerate(crew):
                if rank not in ended and (outcome := worker.outcome()):
                    ended[rank] = outcome
                    if outcome.results is None:  # the others may wait for it for ever
                        orderly = outcome.stopped and worker.process.poll() is None
                        deadline = min(deadline, time.monotonic() + (AFTER_STOP if orderly else AFTER_FAILURE))
            if urgency() and not asked:
                asked = True
                for worker in (worker for rank, worker in enumerate(crew) if rank not in ended):
                    worker.process.terminate()
        verdict = _verdict(ended, len(crew), asked, job)
        if verdict.results is not None and "RANK" not in environments[0] and not asked:
            _idle.append(crew.pop())
        return verdict
    finally:
        for rank, worker in enumerate(crew):
            worker.close(AFTER_FAILURE if rank in ended else 0)


def _verdict(ended: dict[int, Outcome], ranks: int, asked: bool, job: Job) -> Outcome:
    """One outcome for all the ranks. One rank's end makes the others fail, so this looks for the cause."""
    if 0 in ended and ended[0].results is not None:
        return ended[0]
    errors = {rank: outcome for rank, outcome in ended.items() if outcome.error is not None}
    deaths = [rank for rank, outcome in errors.items() if not outcome.refusal and not outcome.trace]
    if not errors or (not deaths and any(outcome.stopped for outcome in ended.values())):
        return Outcome()
    bugs = [rank for rank, outcome in errors.items() if outcome.trace]
    if asked and len(bugs) == len(errors):  # an interrupted import, for one, may raise anything
        return Outcome()
    rank = next(iter(deaths or bugs or errors))
    cause = errors[rank]
    if cause.refusal and (rank == 0 or cause == errors.get(0)):
        return cause
    message = (f"Rank {rank} of {ranks} failed. " if ranks > 1 else "") + str(cause.error)
    return replace(cause, error=f"{message} {job.how_to_go_on}" if deaths else message, refusal=False)
