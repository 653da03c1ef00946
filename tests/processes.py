"""Real processes for the tests of ranks and faults, forked from one that has imported torch and Lightning."""

import csv
import io
import itertools
import multiprocessing
import os
import pickle
import pkgutil
import resource
import signal
import socket
import sys
import tempfile
from contextlib import ExitStack, redirect_stderr
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file
from torch import nn

from dkt_lightning import run
from dkt_lightning.episode import first_input
from dkt_lightning.model_file import load_model
from dkt_lightning.training import loop
from dkt_lightning.training.datamodule import EpisodicDataModule

PATIENCE = 400  # seconds, after which a process counts as hung
STEP = "dkt_lightning.training.step:TrainingStep.update"
BATCH = "dkt_lightning.evaluation.episodes:_batch_size"  # called after each batch of validation or test episodes
SAVE = "dkt_lightning.training.checkpoint:WholeCheckpoints.save_checkpoint"
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["dkt_lightning.run", "dkt_lightning.data.tables.source", "torch._dynamo", "wandb"])


class Noisy(nn.Sequential):
    """A backbone whose training depends on torch's generator, and that has running statistics."""

    def __init__(self, input_shape, **_):
        super().__init__(nn.Linear(input_shape[0], 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 3))
        self.out_features = 3


@dataclass
class Fault:
    """What happens to a rank just before one call of a function: a signal, an exception, or a function's effect.

    A function for another process belongs in this file, since that process cannot import the test's.
    """

    function: str
    call: int
    event: object
    rank: int = 0

    def armed(self):
        owner, _, name = self.function.replace(":", ".").rpartition(".")
        original, calls = pkgutil.resolve_name(self.function), itertools.count(1)

        def faulty(*arguments, **keywords):
            if next(calls) == self.call:
                if isinstance(self.event, BaseException):
                    raise self.event
                os.kill(os.getpid(), self.event) if isinstance(self.event, int) else self.event(*arguments)
            return original(*arguments, **keywords)

        return mock.patch.object(pkgutil.resolve_name(owner), name, faulty)


def spoil(step):
    step.method.backbone.register_forward_hook(lambda _, __, z: z * torch.nan)


def refuse_large_files(*_):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


@dataclass
class Job:
    config: dict
    directory: Path
    fault: Fault | None = None


@dataclass
class Outcome:
    results: dict | None = None
    error: BaseException | None = None
    killed: bool = False
    weights: dict = field(default_factory=dict)  # after the last step, and before the best are put back
    drawn: list = field(default_factory=list)  # the inputs of each training batch


def launch(jobs, ranks=1):
    """Each job's outcome on each rank. The same processes do the jobs in turn."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    shared["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        places = [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in range(ranks)]
        crew = [FORKS.Process(target=_work, args=(jobs, dict(os.environ) | place, folder)) for place in places]
        try:
            for process in crew:
                process.start()
            for process in crew:
                process.join(PATIENCE)
            assert {process.exitcode for process in crew} <= {0, -signal.SIGKILL}
        finally:
            for process in crew:
                process.kill()
        files = [[Path(folder, f"{number}-{rank}") for rank in range(ranks)] for number in range(len(jobs))]
        return [[pickle.loads(f.read_bytes()) if f.exists() else Outcome(killed=True) for f in row] for row in files]


def _work(jobs, environment, folder):
    os.environ.update({name: str(value) for name, value in environment.items()})
    torch.set_num_threads(1)
    rank, limit = environment["RANK"], resource.getrlimit(resource.RLIMIT_FSIZE)
    for number, job in enumerate(jobs):
        with redirect_stderr(io.StringIO()):  # pytest's is a file, and a fault may limit the size of those
            outcome = attempt(job, rank)
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        Path(folder, f"{number}-{rank}").write_bytes(pickle.dumps(outcome))


def attempt(job, rank=0):
    """Do a job in this process, without its figures. Any rank but the first is given a directory to ignore."""
    outcome, batch_at, keep = Outcome(), EpisodicDataModule.batch_at, loop.LastCheckpoint.on_train_end

    def drawing(data, step):
        batch = batch_at(data, step)
        outcome.drawn += [] if step.is_cuda else [first_input(batch.x)]
        return batch

    def ending(callback, trainer, module):
        outcome.weights = {name: value.to("cpu", copy=True) for name, value in module.method.state_dict().items()}
        keep(callback, trainer, module)

    directory = job.directory.with_name(f"{job.directory.name} of rank {rank}") if rank else job.directory
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(run, "draw_figures", lambda *_: []))
        patches.enter_context(mock.patch.object(EpisodicDataModule, "batch_at", drawing))
        patches.enter_context(mock.patch.object(loop.LastCheckpoint, "on_train_end", ending))
        if job.fault and job.fault.rank == rank:
            patches.enter_context(job.fault.armed())
        try:
            if job.config["model"]:
                outcome.results = run.evaluate(load_model(job.config["model"]), job.config, directory)
            else:
                outcome.results = run.train(job.config, directory)
        except (Exception, KeyboardInterrupt) as error:
            outcome.error = error
    return outcome


def scores(results):
    """Every validation and test score, by condition and name."""
    conditions = [name for name in results if name.startswith(("val", "test"))]
    return {(name, metric): value["mean"] for name in conditions for metric, value in results[name].items()}


def saved_steps(directory):
    return torch.load(directory / "checkpoints/last.ckpt", weights_only=True)["dkt_lightning"]["steps"]


def assert_same_run(directory, unbroken):
    """Equal bit for bit in all but time, and with nothing left lying about."""

    def files(run):
        return sorted(file.relative_to(run) for file in run.rglob("*") if "wandb" not in str(file.relative_to(run)))

    def content(file):
        if file.suffix == ".safetensors":
            return {name: value.tolist() for name, value in load_file(file).items()}
        if file.suffix == ".ckpt":
            return {name: value.tolist() for name, value in torch.load(file)["state_dict"].items()}
        if file.suffix == ".csv":
            return [list((row | {"seconds": None}).items()) for row in csv.DictReader(file.read_text().splitlines())]
        return scores(run.RunDirectory(file.parent).results()) if file.name == "results.json" else None

    assert files(directory) == files(unbroken)
    for name in files(unbroken):
        assert content(directory / name) == content(unbroken / name), name
