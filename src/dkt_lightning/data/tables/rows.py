"""A table without tasks, as one dataset whose rows are split."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from dkt_lightning.data.rows import Targets, row_source
from dkt_lightning.data.source import TaskSource
from dkt_lightning.data.tables.encoding import Encoding, KindOption, kind_of
from dkt_lightning.data.tables.table import Table, quoted
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError

MOST_CLASSES = 100  # each has a latent function, with a posterior of its own


def rows_of_table(
    inputs: Table,
    targets: Table,
    held_out: Mapping[str, float],
    split_seed: int = 0,
    trained: TaskSpec | None = None,
    kind: KindOption = "auto",
    edition: str = "own",
    **settings: Any,
) -> TaskSource:
    """Hold out these shares of the rows. Unless a model was `trained`, fit an encoding with `settings` to the rest."""
    kind = kind_of(targets, kind) if trained is None else trained.kind
    numbers = [targets.numbers(name) for name in targets.names] if kind == "regression" else [np.zeros(len(targets))]
    if (empty := np.asarray(np.isnan(numbers).all(0))).any():
        targets.report_left_out(empty, "with no target")
        inputs, targets = inputs.take(~empty), targets.take(~empty)
    if trained is not None and held_out.get("test") == 1:
        rows = {"test": np.arange(len(targets))}
    else:
        labels = targets.labels(targets.names[0]) if kind == "classification" else np.zeros(len(targets))
        rows = split_rows(labels, held_out, split_seed, targets.source)
    if trained is None:
        encoding = Encoding.fit(inputs.take(rows["train"]), targets.take(rows["train"]), kind, **settings)
    else:
        encoding = Encoding.of(trained)
    splits = {
        split: (encoding.pool(inputs.take(chosen)), targets_of(encoding, targets.take(chosen)))
        for split, chosen in rows.items()
    }
    return row_source(encoding.spec(), splits, trained, edition=edition)


def split_rows(
    labels: np.ndarray, held_out: Mapping[str, float], seed: int, source: str = "The table"
) -> dict[str, np.ndarray]:
    """Each split's rows, in the table's order. A share of 0 makes no split. Every label is met in training."""
    if min(held_out.values(), default=0) < 0 or sum(held_out.values()) >= 1:
        keys = " and ".join(f"dataset.{split}_share" for split in held_out)
        raise UserError(f"{keys} must be 0 or more, and leave a share for training, not {dict(held_out)}.")
    order = np.random.default_rng(seed % 2**64).permutation(len(labels))
    firsts = np.unique(labels[order], return_index=True)[1]
    spare, splits = np.delete(order, firsts), {}
    for split, share in reversed(list(held_out.items())):
        if share:
            splits[split], spare = np.split(spare, [max(1, round(share * len(labels)))])
    splits["train"] = np.concatenate([order[firsts], spare])
    if len(splits["train"]) < 2 or not all(map(len, splits.values())):
        raise UserError(
            f"{source} has {len(labels)} usable row(s), too few to train on two, and one of each class, beside those "
            "held out. Add rows, or lower dataset.val_share and dataset.test_share."
        )
    return {split: np.sort(rows) for split, rows in reversed(splits.items())}


def targets_of(encoding: Encoding, targets: Table) -> Targets:
    """Numbers as the model takes them, or classes among those of its training."""
    if encoding.kind == "regression":
        y, observed = encoding.targets(targets)
        return y.where(observed, torch.nan)
    name, classes, labels = encoding.target_names[0], encoding.classes, encoding.labels(targets)
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise UserError(
            f"{targets.source}: the target '{name}' has {len(classes)} class(es), and needs 2 to {MOST_CLASSES}. "
            "Choose another target, or merge rare classes."
        )
    y = labels[:, None] == np.array(classes, object)
    targets.refuse(name, ~y.any(1), f"is none of the model's classes, {quoted(classes, 'and', 8)}. Remove the row")
    return torch.from_numpy(y).float()
