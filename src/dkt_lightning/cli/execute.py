"""Deciding where a job runs: in this process, in a worker, or in a worker for each rank."""

import os
import signal
import sys
from contextlib import ExitStack
from unittest import mock

from dkt_lightning.cli import machine, ranks
from dkt_lightning.cli.job import Job, Outcome, Work, crashed, record_failure
from dkt_lightning.cli.machine import Board
from dkt_lightning.cli.signals import STOPS, WARNINGS, deferred, handling
from dkt_lightning.cli.summary import summarise
from dkt_lightning.cli.workers import supervise
from dkt_lightning.errors import UserError


def require_distributed(job: Job) -> None:
    if ranks.outside_ranks() > 1 and not job.config["device"].get("distributed"):
        raise UserError(
            f"This job was started as {ranks.outside_ranks()} ranks, and device={job.config['device']['name']} is for "
            "one process. Use device=ddp or device=ddp_cpu, or start one task."
        )


def run_alone(work: Work, job: Job) -> None:
    """Run a job that is not part of a sweep, and print its results."""
    require_distributed(job)
    outside, first = ranks.outside_rank(), ranks.own_rank() == 0
    try:
        with handling(signal.default_int_handler, signal.SIGTERM):
            if job.config["device"].get("distributed") and not outside:
                outcome = _with_own_ranks(work, job)
            else:
                with mock.patch.dict(os.environ, outside):
                    outcome = Outcome(work(job))
    except SystemExit as error:  # which may carry status 0
        outcome = crashed(error)
    except KeyboardInterrupt:
        outcome = Outcome()
    if outcome.stopped:
        if first:
            print(f"\n{job.how_to_go_on}", file=sys.stderr)
        raise KeyboardInterrupt
    if outcome.results is None:
        if first and not outcome.refusal:
            record_failure(outcome, job.directory, job.config)
        print(outcome.trace, end="", file=sys.stderr)
        raise UserError(outcome.error)
    if first:
        print(summarise(outcome.results, job.directory), flush=True)


def _with_own_ranks(work: Work, job: Job) -> Outcome:
    with deferred(*STOPS, *WARNINGS) as heard:
        outcome = in_workers(work, job, heard)
        heard.clear()  # the outcome says more, such as that the last checkpoint could not be written
    return outcome


def in_workers(work: Work, job: Job, heard: list[int], board: Board | None = None) -> Outcome:
    """Run the job in worker processes, with its share of the machine. A signal added to `heard` stops it."""

    def urgency() -> int:
        return 2 if heard.count(signal.SIGINT) > 1 else int(bool(heard) or bool(board and board.called_off()))

    device, outside = job.config["device"], ranks.outside_rank()
    gpus = [] if device["accelerator"] == "cpu" else board.gpus if board else machine.visible_gpus()
    if outside:
        places, count = [outside], int(outside["LOCAL_WORLD_SIZE"])
    elif device.get("distributed"):
        count = _count_ranks(job, gpus)
        places = ranks.local_ranks(count)
    else:
        places, count = [{}], 1

    environment = dict(os.environ)
    if board or len(places) > 1:
        chosen = board.threads if board else os.environ.get("OMP_NUM_THREADS")
        threads = chosen or str(max(1, machine.cores() // (count * (board.jobs if board else 1))))
        environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), threads)
    with ExitStack() as held:
        if board:
            environment["TQDM_DISABLE"] = "1"  # several bars would share one line
        if board and gpus:
            taken = gpus if outside else held.enter_context(board.least_busy(count))
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(taken)
        return supervise(work, job, [environment | place for place in places], urgency)


def _count_ranks(job: Job, gpus: list[str]) -> int:
    device = job.config["device"]
    wanted = device.get("processes", 1)
    if device["accelerator"] == "cpu":
        if wanted is None:
            raise UserError(f"device={device['name']} needs a number of ranks, such as device.processes=2.")
    elif not gpus:
        raise UserError(
            f"device={device['name']} needs a GPU, and CUDA_VISIBLE_DEVICES or else nvidia-smi lists none. "
            "Use device=cpu, or device=ddp_cpu for ranks on the CPU."
        )
    elif wanted and wanted > len(gpus):
        raise UserError(f"device.processes={wanted} needs a GPU for each, and there are {len(gpus)}. Lower it.")
    return wanted or len(gpus)
