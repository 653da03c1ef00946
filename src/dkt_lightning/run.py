"""One job: from a resolved config to objects, then training, the test and the run directory.

With `device=ddp` every rank calls `train` or `evaluate`, in torchrun's environment. All work on rank 0's config and
get its results, and only rank 0 touches the run directory.
"""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

import torch

from dkt_lightning import options
from dkt_lightning.assembly import PARTS, assemble, recipe_of
from dkt_lightning.data.feature_cache import train_on_features
from dkt_lightning.data.folder import fit_ways
from dkt_lightning.data.source import TaskSource
from dkt_lightning.episode import Shots
from dkt_lightning.errors import UserError
from dkt_lightning.methods.frozen_gp import use_feature_cache
from dkt_lightning.model_file import FILE_NAME, Model, load_model, save_model, start_from
from dkt_lightning.options import Config
from dkt_lightning.reporting.figures import draw_figures
from dkt_lightning.run_directory import RunDirectory
from dkt_lightning.settings import Settings
from dkt_lightning.training import cluster, hardware, loop, memory
from dkt_lightning.training.datamodule import EpisodicDataModule
from dkt_lightning.training.logger import RunLogger
from dkt_lightning.training.modules import EpisodicModule, module_for
from dkt_lightning.training.ranks import Ranks
from dkt_lightning.training.results import collect, repeat_child
from dkt_lightning.training.sources import hashed, source_for, warn_of_leaks

log = logging.getLogger(__name__)


def train(config: Config, directory: Path, trust_code: bool = False) -> Config:
    """Train, then test the best checkpoint. Returns what `results.json` holds.

    Ctrl-C and SIGTERM save a checkpoint, and raise `KeyboardInterrupt`. The same call then continues from it.
    """
    with cluster.joined(Settings.of(config).device) as ranks:
        config, directory = ranks.from_first(lambda: (config, directory))
        return _train(config, directory, trust_code, ranks)


def evaluate(model: Model, config: Config, directory: Path) -> Config:
    """Test a saved model on the config's dataset and shots, with the temperature that it was saved with."""
    with cluster.joined(Settings.of(config).device) as ranks:
        config, directory = ranks.from_first(lambda: (config, directory))
        config, run = config | dict.fromkeys(PARTS) | model.recipe, RunDirectory(directory)
        with _claimed(run, config, ranks) as finished:
            if finished:
                return finished
            source = source_for(config, model.spec)
            warn_of_leaks(model, source)
            config = config | {"shots": fit_ways(config["shots"], source, training=False)}
            module = _module(model, source, Settings.of(config), ranks)
            with _logger(config, directory, ranks) as logger, memory.explained(config, lambda: module.phase):
                results = _test(module, config, directory)
                return ranks.from_first(lambda: _finish(module, results, run, logger))


def _train(config: Config, directory: Path, trust_code: bool, ranks: Ranks) -> Config:
    recipe = recipe_of(config)
    config, run = config | dict.fromkeys(PARTS) | recipe, RunDirectory(directory)
    with _claimed(run, config, ranks) as finished:
        if finished:
            return finished
        start = load_model(config["init_from"], trust_code) if config["init_from"] else None
        source = source_for(config, start.spec if start else None)
        test_defaults = _test_defaults(config)  # with the ways asked for, which other data may allow
        config = config | {"shots": fit_ways(config["shots"], source, training=True)}
        settings = Settings.of(config)
        torch.manual_seed(settings.seed)
        model = Model(assemble(recipe, source.spec), source.spec, recipe, trained_with=test_defaults)
        model.seen = [hashed(name) for split in ("train", "val") for name in source.members.get(split, [])]
        if start:
            start_from(model, start, config["init_from"])
            warn_of_leaks(start, source)
            model.seen = sorted({*model.seen, *start.seen})
        module = _module(model, source, settings, ranks)
        children = {name: _child(config, name, changes) for name, changes in source.child_runs.items()}

        with _logger(config, directory, ranks) as logger, memory.explained(config, lambda: module.phase):
            loop.fit(module, logger, run.checkpoint)
            ranks.from_first(lambda: save_model(model, directory / FILE_NAME))
            results = _test(module, config, directory)
            for name, child in children.items():
                outcome = _train(child, directory / name, trust_code, ranks)
                if ranks.first:
                    repeat_child(results, name, outcome, directory)
            return ranks.from_first(lambda: _finish(module, results, run, logger))


@contextmanager
def _claimed(run: RunDirectory, config: Config, ranks: Ranks) -> Iterator[Config | None]:
    """Hold the directory, and give the results that it has already."""
    with run.claim(config) if ranks.first else nullcontext(), memory.explained(config):
        if results := ranks.from_first(run.results):
            log.info("Skipping %s, which has finished.", run.path)
        yield results


def _logger(config: Config, directory: Path, ranks: Ranks) -> AbstractContextManager[RunLogger | None]:
    ranks.check_in()  # no W&B run for a job that another rank cannot start
    return RunLogger(directory, Settings.of(config).logger, config) if ranks.first else nullcontext()


def _child(config: Config, name: str, changes: Config) -> Config:
    """The config of a condition that needs its own training. Its episodes must be possible too."""
    child = config | {"dataset": config["dataset"] | changes, "logger": {"name": "csv"}}
    shots = Settings.of(child).shots
    try:
        source_for(child, None).splits["val"]().fit(Shots(shots.way, max(shots.shot, shots.train_shot), shots.query))
    except UserError as error:
        raise UserError(f"In the {name} run: {error} dataset.{name}=false skips that run.") from error
    return child


def _test_defaults(config: Config) -> Config:
    kept = {key: config[key] for key in ("seed", "experiment", "init_from", "shots", "train", "test")}
    dataset = dict(options.portable("dataset", config["dataset"]))
    if dataset.get("path") and (path := Path(dataset["path"]).expanduser()).exists():
        dataset["path"] = str(path.absolute())
    return kept | {"dataset": dataset}


def _module(model: Model, source: TaskSource, settings: Settings, ranks: Ranks) -> EpisodicModule:
    device = hardware.choose_device(settings.device, ranks.local_rank)
    hardware.tune_process(settings.device)
    if device.type == "cuda":
        hardware.take_gpu(device)
    if frozen := use_feature_cache(model.method):
        source = train_on_features(source, frozen.to(device), device)
    data = EpisodicDataModule(source, settings, model.method, device, ranks)
    _ = data.tests  # a test that cannot run should fail before training, not after it
    return module_for(model, data)


def _test(module: EpisodicModule, config: Config, directory: Path) -> Config:
    loop.test(module)
    peaks = module.ranks.gather(memory.peak(module.data.device))
    return module.ranks.from_first(lambda: collect(module, config, directory, peaks))


def _finish(module: EpisodicModule, results: Config, run: RunDirectory, logger: RunLogger | None) -> Config:
    assert logger is not None
    data, dataset = module.data, results["data"]["name"]
    figures = draw_figures(module.model, dataset, data.source, data.tests, module.scores, run.path / "figures")
    scores = {name: value for name, value in results.items() if name.startswith(("val", "test", "cutout"))}
    logger.log_outcome(scores, figures, results["train"]["episodes"])
    run.finish(results)
    return results
