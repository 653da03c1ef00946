"""Which of a table's rows an episode can hold, and which split each task belongs to."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from dkt_lightning.data.tables.table import Table
from dkt_lightning.episode import Kind
from dkt_lightning.errors import UserError


def split_tasks(
    names: Sequence[str], held_out: Mapping[str, float], seed: int, source: str = "The table"
) -> dict[str, list[str]]:
    """The tasks of each split, one or more. Their order is a hash of the seed and the name alone."""
    if min(held_out.values(), default=1) <= 0 or sum(held_out.values()) >= 1:
        keys = " and ".join(f"dataset.{split}_share" for split in held_out)
        raise UserError(f"{keys} must be above 0, and leave a share for training, not {dict(held_out)}.")
    if len(names) <= len(held_out):
        raise UserError(
            f"{source} has {len(names)} usable task(s), and needs {len(held_out) + 1}: one for each split. "
            "Add tasks of two rows or more, or choose another column as dataset.task. To test a saved model "
            "on all of them, set dataset.test_share=1."
        )
    left = sorted(names, key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    splits = {}
    for place, (split, share) in enumerate(reversed(list(held_out.items()))):
        count = min(max(1, round(share * len(names))), len(left) - (len(held_out) - place))
        splits[split], left = left[:count], left[count:]
    return {"train": left} | dict(reversed(splits.items()))


def usable_rows(targets: Table, tasks: np.ndarray, kind: Kind) -> np.ndarray:
    """The rows that an episode can hold. The others are reported."""
    rows = pd.DataFrame({"task": tasks, "label": "", "usable": True})

    def keep(kept: np.ndarray | pd.Series, reason: str) -> None:
        targets.report_left_out((rows.usable & ~kept).to_numpy(), reason)
        rows["usable"] &= kept

    if kind == "regression":
        keep(~np.isnan([targets.numbers(name) for name in targets.names]).all(0), "with no target")
        keep(rows.groupby("task").usable.transform("sum") > 1, "alone in their task")
    else:
        rows["label"] = targets.labels(targets.names[0])
        keep(rows.duplicated(["task", "label"], keep=False), "alone in their class within a task")
        classes = rows.label.where(rows.usable).groupby(rows.task).transform("nunique")
        keep(classes > 1, "of tasks with one class")
    return rows.usable.to_numpy()
