"""From what scikit-learn users pass as X to examples, and from those to a description of their tasks."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from dkt_lightning.data.image_format import LARGEST_SIZE, ImageFormat
from dkt_lightning.data.tables.columns import fit_target
from dkt_lightning.data.tables.encoding import Encoding
from dkt_lightning.data.tables.table import Table
from dkt_lightning.episode import Kind, TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.prediction.inputs import Examples, channels_first, encoding_of, is_images, is_pixels, numbered


def examples_of(X: Any, names: list[str] | None = None, by_name: bool = True) -> Examples:
    """A table, image files, or an array of three axes or more. Columns that go by position get `names`."""
    if isinstance(X, pd.DataFrame):
        if not X.size:
            raise UserError(f"X has {X.shape[0]} rows and {X.shape[1]} columns. Give it at least one of each.")
        if by_name and has_names(X):
            return Table.of(X, "X")
    elif isinstance(X, str | os.PathLike):
        raise UserError(f"X should hold examples, not be one path. For a single image, pass [{str(X)!r}].")
    elif _is_paths(X):
        return [Path(path).expanduser() for path in X]
    else:
        X = check_array(X, allow_nd=True, ensure_all_finite="allow-nan", input_name="X")
        if X.ndim > 2:
            return check_array(X, allow_nd=True, input_name="X")
        X = X.astype(np.float64)
    return Table.of(X, "X", names or numbered("x", X.shape[1]))


def has_names(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def _is_paths(X: Any) -> bool:
    listed = isinstance(X, list | tuple | pd.Series | np.ndarray) and getattr(X, "ndim", 1) == 1
    return listed and isinstance(next(iter(X), None), str | os.PathLike)


def tabulated(examples: Examples) -> Table | np.ndarray:
    """Image files as a table of one column, which is how a model learns from them."""
    return Table.of([str(path) for path in examples], "X", ["image"]) if isinstance(examples, list) else examples


def columns_of(spec: TaskSpec) -> list[str]:
    """The names that a model gives to an array's columns."""
    return spec.preprocessing.get("columns") or encoding_of(spec).input_names


def describe(
    examples: Table | np.ndarray,
    targets: Table,
    kind: Kind,
    task: str | None,
    own_network: bool,
    scale: bool | None = True,
) -> TaskSpec:
    """Learn the preprocessing. The user's own network takes an array of floats in the layout that it has."""
    if isinstance(examples, Table):
        spec = Encoding.fit(examples, targets, kind, task=task, scale_targets=scale).spec()
        return replace(spec, preprocessing=spec.preprocessing | {"columns": examples.names})

    x = examples if own_network and examples.dtype != np.uint8 else channels_first(examples)
    stored: dict[str, Any] = {"arrays": True}
    if is_images(x) and x.shape[2] == x.shape[3] <= LARGEST_SIZE and is_pixels(x):  # files could be read as these
        stored["image"] = ImageFormat(x.shape[2], x.shape[1], 1.0, (0.0,) * 3, (1.0,) * 3).to_json()
    if kind == "classification":
        return TaskSpec(kind, x.shape[1:], len(set(targets.labels(targets.names[0]))), stored)
    outputs = [fit_target(targets, name, scale is not False) for name in targets.names]
    stored |= {"targets": [asdict(each) for each in outputs], "target_scale": [each.deviation for each in outputs]}
    return TaskSpec(kind, x.shape[1:], len(outputs), stored)


def require_lengths(**lengths: int) -> None:
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise UserError(f"Found inconsistent numbers of samples: {found}. Give one of each for every example.")


def in_order(y: Any, values: np.ndarray, names: list[str]) -> np.ndarray:
    """Numeric targets in the prior's order: by name if a data frame has its names, and otherwise by position."""
    if values.ndim == 2 and values.shape[1] != len(names):
        raise UserError(f"y has {values.shape[1]} target(s), and the prior has {len(names)}: {', '.join(names)}.")
    named = values.ndim == 2 and has_names(y) and set(y.columns) == set(names)
    return values[:, [list(y.columns).index(name) for name in names]] if named else values


def stacked(old: Table | np.ndarray, new: Table | np.ndarray) -> Table | np.ndarray:
    """The old examples and then the new, in the old ones' columns."""
    if isinstance(old, Table) and isinstance(new, Table):
        rows = new.select(old.names).frame.set_axis(old.names, axis="columns")
        categories = {name: "category" for name in old.names if old.frame[name].dtype == "category"}
        return Table.of(pd.concat([old.frame, rows]).astype(categories), "X")
    if (
        isinstance(old, Table)
        or isinstance(new, Table)
        or (old.shape[1:], old.itemsize == 1) != (new.shape[1:], new.itemsize == 1)
    ):
        raise UserError("X is not like the examples before it. Give them all in one shape and type.")
    return np.concatenate([old, new])
