"""What all the estimators share: reading X and y, and answering from a fitted task."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from dkt_lightning.data.tables.table import Table
from dkt_lightning.episode import Kind
from dkt_lightning.errors import UserError
from dkt_lightning.estimators.examples import (
    columns_of,
    examples_of,
    has_names,
)
from dkt_lightning.model_file import Model
from dkt_lightning.prediction.inputs import Examples, numbered, pool_of
from dkt_lightning.prediction.task import Answers, Support, Task


class Estimator(BaseEstimator, ABC):
    _kind: ClassVar[Kind]
    task_: Task
    _names: list[str]
    backbone: Any
    kernel: Any
    likelihood: Any

    @abstractmethod
    def _checked_targets(self, y: Any) -> np.ndarray:
        """As a `Support` holds them."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "task_")

    def _file(self, path: str | Path) -> Path:
        if (file := Path(path).expanduser()).is_dir():
            raise UserError(f"{file} is a folder. Give a file's name, such as {file / 'model.safetensors'}.")
        return file

    def _remember(self, X: Any, y: Any, examples: Examples) -> None:
        """The columns and shapes that later calls must match."""
        self._names = examples.names if isinstance(examples, Table) else columns_of(self.task_.model.spec)
        self._flat = np.asarray(y).ndim == 1
        if not isinstance(examples, list):
            self.n_features_in_ = len(examples.names) if isinstance(examples, Table) else examples.shape[1]
        if has_names(X):
            self.feature_names_in_ = np.asarray(X.columns, object)

    def _restore(self, model: Model, support: Support) -> None:
        self.task_ = Task(model, support)
        self._names, self._flat = columns_of(model.spec), support.y.shape[1:] in ((), (1,))

    def _forget(self) -> None:
        for name in ("task_", "n_features_in_", "feature_names_in_", "_plain", "_names", "_flat"):
            self.__dict__.pop(name, None)

    def _examples(self, X: Any, names: list[str] | None) -> Examples:
        """A data frame's columns go by name, unless the model's have none. An array's go by position."""
        if not names:
            return examples_of(X)
        unnamed = names == numbered("x", len(names)) and not (has_names(X) and set(names) <= set(X.columns))
        if unnamed and has_names(X) and hasattr(self, "feature_names_in_"):  # the support's names stand in
            X = Table.of(X, "X").select(list(self.feature_names_in_)).frame
        examples = examples_of(X, by_name=not unnamed)
        if not isinstance(examples, Table) or (has_names(X) and not unnamed):
            return examples
        if len(examples.names) != len(names):
            raise UserError(
                f"X has {len(examples.names)} features, but {type(self).__name__} is expecting {len(names)} features "
                f"as input: {', '.join(names[:8])}{', ...' * (len(names) > 8)}."
            )
        return replace(examples, frame=examples.frame.set_axis(names, axis="columns"))

    @torch.inference_mode(False)  # variational steps and fine-tuning take gradients, whatever the caller's mode
    def _answer(self, X: Any, novelty: bool = False, ends: bool = False) -> Answers:
        check_is_fitted(self)
        task = self.task_
        if novelty and task.novelty is None:
            raise UserError(f"method={task.model.recipe['method'].get('name')} has no novelty score. Use a DKT prior.")
        return task.answer(
            pool_of(self._examples(X, self._names), task.model.spec, task.encoding), novelty=novelty, ends=ends
        )

    def _targets(self, y: Any) -> np.ndarray:
        if y is None:
            raise UserError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return self._checked_targets(y)

    def _target_table(self, y: Any, values: np.ndarray) -> Table:
        """Targets keep the names that pandas gives them, which `dkt predict` then looks for."""
        names = list(y.columns) if has_names(y) else [y.name] if isinstance(getattr(y, "name", None), str) else None
        return Table.of(values, "y", names or (["label"] if values.ndim == 1 else numbered("y", values.shape[1])))


@contextmanager
def random_state_kept() -> Iterator[None]:
    """The libraries of training draw from Python's generator as they are imported."""
    state = random.getstate()
    try:
        yield
    finally:
        random.setstate(state)
