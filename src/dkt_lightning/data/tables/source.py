"""`dataset=table`: a table's tasks, split into training, validation and test."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dkt_lightning.data.source import Tasks, TaskSource
from dkt_lightning.data.tables.encoding import Encoding, KindOption, ValuesOption, kind_of
from dkt_lightning.data.tables.reader import read_table
from dkt_lightning.data.tables.rows import rows_of_table
from dkt_lightning.data.tables.splitting import split_tasks, usable_rows
from dkt_lightning.data.tables.table import Table, quoted
from dkt_lightning.data.tables.tasks import LabelTasks, RegressionTasks
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError

Names = str | int | Sequence[str | int] | None  # Hydra reads a name such as 2024 as a number

log = logging.getLogger(__name__)


def table(
    path: str | None = None,
    task: Names = None,
    target: Names = None,
    exclude: Names = None,
    categorical: Names = None,
    kind: KindOption = "auto",
    split_seed: int = 0,
    val_share: float = 0.2,
    test_share: float = 0.2,
    image_size: int = 32,
    scale_targets: bool | None = True,
    values: ValuesOption = "any",
    data_dir: Path = Path(),
    trained: TaskSpec | None = None,
    episodic: bool = True,
) -> TaskSource:
    """A row for each example. Every column but the task, the targets and those excluded is an input.

    Unless the method is `episodic`, there is no task, and the table is one dataset.
    """
    if path is None:
        raise UserError("dataset=table needs dataset.path=FILE, a CSV, TSV, Parquet or xlsx file.")
    encoding = None if trained is None else Encoding.of(trained)
    if encoding is not None:
        task, target = _listed(task) or encoding.task, _listed(target) or encoding.target_names
        exclude = categorical = None  # the model already knows its inputs
    file = Path(path).expanduser()
    file = data_dir / file if not file.exists() and (data_dir / file).exists() else file
    data = read_table(file, _listed(task) + _listed(target) + _listed(exclude))

    def find(key: str, names: Names) -> list[str]:
        return list(dict.fromkeys(data.find(name, f"dataset.{key}") for name in _listed(names)))

    tasks, targets, columns = find("task", task), find("target", target), quoted(data.names)
    if tasks and not episodic:
        raise UserError(
            f"This method learns one dataset, and has no tasks. Leave dataset.task out, which makes '{tasks[0]}' an "
            "input, or use method=dkt to learn from each task's few examples."
        )
    if episodic and len(tasks) != 1:
        raise UserError(
            "dataset=table needs one task column, which says what task (a subject, a site, a batch) each row "
            f"is from. Add one to {file}, or set dataset.task to {columns}. For a table without tasks, use "
            "method=latent_gp."
        )
    if not targets or set(tasks) & set(targets):
        other = ", other than the task's" * episodic
        raise UserError(f"Set dataset.target to the column to predict{other}: {columns}.")
    if encoding is not None and set(targets) != {data.find(name) for name in encoding.target_names}:
        raise UserError(
            f"The model predicts {quoted(encoding.target_names, 'and')}. Leave dataset.target out, and give "
            "the table's target that name."
        )
    unused = {*tasks, *targets, *find("exclude", exclude)}
    inputs = data.select([name for name in data.names if name not in unused])
    held_out = {"val": val_share, "test": test_share}
    settings: dict[str, Any] = {
        "categorical": find("categorical", categorical),
        "image_size": image_size,
        "scale_targets": scale_targets,
        "values": values,
    }
    if not episodic:
        return rows_of_table(inputs, data.select(targets), held_out, split_seed, trained, kind, **settings)
    all_test = encoding is not None and test_share == 1
    source = table_source(
        inputs,
        data.select(targets),
        data.labels(tasks[0]),
        {} if all_test else held_out,
        split_seed,
        encoding,
        kind,
        task=tasks[0],
        **settings,
    )
    if not all_test:
        if encoding is not None:
            tested, total = len(source.members["test"]), sum(map(len, source.members.values()))
            log.info(f"The test has {tested} of the table's {total} tasks. dataset.test_share=1 tests on all.")
        return source
    splits = {"train": _no_tasks, "val": _no_tasks, "test": source.splits["train"]}
    provenance = source.provenance | {"tasks": {"test": len(source.members["train"])}}
    return TaskSource(source.spec, splits, provenance, members={"test": source.members["train"]})


def table_source(
    inputs: Table,
    targets: Table,
    tasks: np.ndarray,
    held_out: Mapping[str, float],
    split_seed: int = 0,
    encoding: Encoding | None = None,
    kind: KindOption = "auto",
    **settings: Any,
) -> TaskSource:
    """Split the rows by their `tasks`, with these shares `held_out` and the rest for training.

    Unless an `encoding` is given, one is fitted to the training rows, with `Encoding.fit`'s `settings`.
    """
    kind = kind_of(targets, kind) if encoding is None else encoding.kind
    tasks = np.asarray(tasks).astype(str).astype(object)
    usable = usable_rows(targets, tasks, kind)
    names = split_tasks(sorted(set(tasks[usable])), held_out, split_seed, inputs.source)
    rows = {split: usable & pd.Series(tasks).isin(chosen).to_numpy() for split, chosen in names.items()}
    if encoding is None:
        encoding = Encoding.fit(inputs.take(rows["train"]), targets.take(rows["train"]), kind, **settings)
    elif kind == "classification":  # a method that trains on rows needs a head for this table's classes
        encoding = replace(encoding, classes=sorted(set(encoding.labels(targets.take(rows["train"])))))

    # Every split is encoded now, so that a fault in a test task's row is not found only after training.
    built = {
        split: tasks_of(encoding, inputs.take(chosen), targets.take(chosen), tasks[chosen])
        for split, chosen in rows.items()
    }
    provenance = {"edition": "own", "tasks": {split: len(chosen) for split, chosen in names.items()}}
    splits = {split: partial(built.__getitem__, split) for split in built}
    return TaskSource(encoding.spec(), splits, provenance, members=names)


def tasks_of(encoding: Encoding, inputs: Table, targets: Table, tasks: np.ndarray) -> Tasks:
    """One split. Each task, and each class of a task, must have two rows or more."""
    pool, digest = encoding.pool(inputs), hashlib.sha256(repr(list(tasks)).encode())
    if encoding.kind == "classification":
        labels = encoding.labels(targets)
        digest.update(repr(list(labels)).encode())
        return LabelTasks(pool, digest.hexdigest(), tasks, labels)
    y, observed = encoding.targets(targets)
    digest.update(y.numpy().tobytes())
    return RegressionTasks(pool, digest.hexdigest(), tasks, y, observed)


def _no_tasks() -> Tasks:
    raise UserError("dataset.test_share=1 leaves no task to train on. Lower it, or use dkt evaluate.")


def _listed(names: Names) -> list[str]:
    if names is None:
        return []
    return [str(name) for name in names] if isinstance(names, list | tuple) else [str(names)]
