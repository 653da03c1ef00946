"""`meta_fit`: learning a prior from examples in memory, with the training loop of `dkt train`."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.utils import check_random_state
from torch import nn

from dkt_lightning import options
from dkt_lightning.data.feature_cache import train_on_features
from dkt_lightning.data.source import Pool, Tasks, TaskSource
from dkt_lightning.data.tables.pools import ColumnPool
from dkt_lightning.data.tables.source import tasks_of
from dkt_lightning.data.tables.splitting import split_tasks, usable_rows
from dkt_lightning.data.tables.table import Table
from dkt_lightning.data.tables.tasks import LabelTasks, RegressionTasks
from dkt_lightning.episode import Kind, TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.estimators.examples import describe
from dkt_lightning.estimators.recipes import defaults, new_model, scaling_for
from dkt_lightning.methods.frozen_gp import use_feature_cache
from dkt_lightning.model_file import Model
from dkt_lightning.options import Config
from dkt_lightning.prediction.inputs import ArrayPool, encoding_of
from dkt_lightning.settings import Settings, TrainSettings
from dkt_lightning.training import hardware, loop
from dkt_lightning.training.datamodule import EpisodicDataModule
from dkt_lightning.training.modules import module_for

VAL_SHARE = 0.2
FEWEST_CLASSES_TO_SPLIT = 6
EPISODES_A_VALIDATION = 100  # at the least


def meta_train(
    examples: Table | np.ndarray, targets: Table, tasks: Table | None, kind: Kind, given: dict[str, Any]
) -> Model:
    """The prior that validated best on a fifth of the tasks, which are held out. `given` is the estimator's params."""
    seed = seed_of(given["random_state"])
    rows, names = _split(targets, tasks, kind, seed)
    take = examples.take if isinstance(examples, Table) else examples.__getitem__
    task = "task" if tasks is None else tasks.names[0]
    own_network = isinstance(given["backbone"], nn.Module)
    spec = describe(
        take(rows["train"]), targets.take(rows["train"]), kind, task, own_network, scaling_for(given["likelihood"])
    )
    splits = {split: _tasks(spec, take(chosen), targets.take(chosen), names[chosen]) for split, chosen in rows.items()}
    source = TaskSource(spec, {split: partial(splits.__getitem__, split) for split in splits})

    return trained(_config(spec, given) | {"seed": seed}, source, given)


def trained(config: Config, source: TaskSource, given: dict[str, Any]) -> Model:
    """The config's model with the `given` parts, after training on the source. It ends on the CPU."""
    settings = Settings.of(config)
    device = hardware.choose_device(settings.device)
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())), torch.enable_grad():
        torch.manual_seed(settings.seed)
        model = new_model(config, source.spec, given["backbone"], given["kernel"], given["likelihood"])
        if frozen := use_feature_cache(model.method):
            source = train_on_features(source, frozen.to(device), device)
        loop.fit(
            module_for(model, EpisodicDataModule(source, settings, model.method, device)), progress=given["verbose"]
        )
    model.method.cpu().eval().zero_grad()
    return model


def seed_of(random_state: Any) -> int:
    whole = isinstance(random_state, int | np.integer)
    return int(random_state if whole else check_random_state(random_state).randint(2**31))


def training_pool(spec: TaskSpec, examples: Table | np.ndarray) -> Pool:
    """The inputs, prepared once for all steps."""
    if isinstance(examples, Table):
        return encoding_of(spec).pool(examples)
    return ColumnPool(ArrayPool(examples, spec).fetch(torch.arange(len(examples)).unsqueeze(0))[0])


def _config(spec: TaskSpec, given: dict[str, Any]) -> Config:
    """Classes of images start from the defaults of dataset=folder, and all else from those of dataset=table."""
    shape = spec.input_shape if isinstance(spec.input_shape, tuple) else ()
    config = defaults("folder" if len(shape) == 3 and spec.kind == "classification" else "table")
    if len(shape) == 3 and min(shape[1:]) < 16:  # too small to be halved four times
        config["backbone"] = defaults("folder")["backbone"] | {"pooled": max(1, int(math.log2(min(shape[1:]))) - 1)}
    for group, keys in {"shots": ("way", "shot"), "train": ("episodes", "lr")}.items():
        chosen = {key: np.asarray(given[key]).item() for key in keys if given.get(key) is not None}
        config[group] = config[group] | chosen
    shots = config["shots"]
    config["shots"] = shots | {"train_way": shots["way"], "train_shot": shots["shot"]}
    train, val = config["train"], config["val"]  # a short training should not be mostly validation
    episodes = options.call("train", TrainSettings, train).episodes
    train["validations"] = min(train["validations"], max(1, episodes // EPISODES_A_VALIDATION))
    val["episodes"] = min(val["episodes"], max(20, episodes))
    return config | {"device": config["device"] | {"accelerator": given["device"]}, "logger": {}}


def _split(targets: Table, tasks: Table | None, kind: Kind, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The rows to train and to validate on, and each row's task. Without tasks, each split is one."""
    if tasks is not None:
        names = tasks.labels(tasks.names[0])
        usable = usable_rows(targets, names, kind)
        if len(found := sorted(set(names[usable]))) < 2:
            raise UserError(f"meta_fit needs 2 tasks or more, each of 2 rows or more, and `tasks` has {len(found)}.")
        chosen = split_tasks(found, {"val": VAL_SHARE}, seed)
        return {split: usable & pd.Series(names).isin(each).to_numpy() for split, each in chosen.items()}, names

    labels = pd.Series(targets.labels(targets.names[0]))
    sizes = labels.groupby(labels).transform("size")
    if len(classes := sorted(set(labels[sizes > 1]))) >= FEWEST_CLASSES_TO_SPLIT:
        held_out = labels.isin(split_tasks(classes, {"val": max(VAL_SHARE, 2 / len(classes))}, seed)["val"])
    else:  # too few classes to spare any, so rows of each are held out
        turn = labels.sample(frac=1, random_state=seed % 2**32).groupby(labels).cumcount().sort_index()
        held_out = (turn < (VAL_SHARE * sizes).clip(lower=2)) & (sizes >= 4)
    names = np.where(held_out, "val", "train").astype(object)
    usable = usable_rows(targets, names, kind)
    rows = {split: usable & (names == split) for split in ("train", "val")}
    if not all(chosen.any() for chosen in rows.values()):
        raise UserError("Without `tasks`, meta_fit needs 2 classes of 4 examples, or 6 classes of 2. Add examples.")
    return rows, names


def _tasks(spec: TaskSpec, examples: Table | np.ndarray, targets: Table, names: np.ndarray) -> Tasks:
    encoding = encoding_of(spec)
    if isinstance(examples, Table):
        return tasks_of(encoding, examples, targets, names)
    pool = training_pool(spec, examples)
    if spec.kind == "classification":
        return LabelTasks(pool, "arrays", names, targets.labels(targets.names[0]))
    return RegressionTasks(pool, "arrays", names, *encoding.targets(targets))
