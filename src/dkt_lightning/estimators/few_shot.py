"""What the two few-shot estimators share."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from dkt_lightning.data.tables.table import Table
from dkt_lightning.errors import UserError
from dkt_lightning.estimators.base import Estimator, random_state_kept
from dkt_lightning.estimators.examples import (
    columns_of,
    describe,
    examples_of,
    has_names,
    in_order,
    require_lengths,
    stacked,
    tabulated,
)
from dkt_lightning.estimators.plain import plain_task
from dkt_lightning.estimators.recipes import scaling_for
from dkt_lightning.model_file import Model, save_model
from dkt_lightning.prediction.inputs import encoding_of, pool_of
from dkt_lightning.prediction.stored import open_model, with_support
from dkt_lightning.prediction.task import Support, Task, require_size


class FewShot(Estimator):
    """`meta_fit` learns a prior from many tasks, and `fit` conditions it on the examples of one."""

    prior: Any
    _plain: tuple[Table | np.ndarray, list[str]] | None = None  # without a prior: the examples, and the targets' names

    @torch.inference_mode(False)
    def meta_fit(self, X: Any, y: Any, tasks: Any = None) -> Any:
        """Learn a new `prior`. `tasks` names each row's task, or is the name of the column of X that does."""
        if isinstance(tasks, str):
            if not has_names(X) or tasks not in X.columns:
                raise UserError(f"X has no column '{tasks}'. Give `tasks` as one name for each row.")
            tasks = X[tasks]
        if tasks is None and self._kind == "regression":
            raise UserError("meta_fit needs `tasks`: for each row, the task (a subject, a site) that it is from.")
        name = getattr(tasks, "name", None)
        X = X.drop(columns=[name], errors="ignore") if has_names(X) and isinstance(name, str) else X
        examples, targets = tabulated(examples_of(X)), self._target_table(y, self._targets(y))
        groups = None if tasks is None else Table.of(tasks, "tasks", [name if isinstance(name, str) else "task"])
        require_lengths(X=len(examples), y=len(targets), **({} if groups is None else {"tasks": len(groups)}))
        with random_state_kept():
            from dkt_lightning.estimators.meta import meta_train

            self.prior = meta_train(examples, targets, groups, self._kind, self.get_params(deep=False))
        self._forget()
        return self

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any) -> Any:
        """Condition the prior on these examples. Without a prior, fit a plain GP to them."""
        self._forget()
        self._add(X, y)
        try:
            _ = self.task_.predictor
        except UserError:
            self._forget()
            raise
        return self

    def novelty(self, X: Any) -> np.ndarray:
        """The share of the prior's variance that the support leaves at each query, from 0 to 1."""
        return self._answer(X, novelty=True).novelty

    def is_novel(self, X: Any) -> np.ndarray:
        """Which queries are unlike the support. About one in twenty that are like it is flagged too."""
        return self._answer(X, novelty=True).novel

    def save(self, path: str | Path, support: bool = True) -> None:
        """Write a model file for `load` and `dkt predict`: the prior and, if fitted, the `support` too."""
        file = self._file(path)
        if self.__sklearn_is_fitted__():
            save_model(with_support(self.task_.model, self.task_.support) if support else self.task_.model, file)
        elif (prior := self._prior()) is not None:
            save_model(prior, file)
        else:
            raise UserError("There is nothing to save yet. Call meta_fit or fit first.")

    def _prior(self) -> Model | None:
        prior = open_model(self.prior)[0] if isinstance(self.prior, str | Path) else self.prior
        if prior is not None and not isinstance(prior, Model):
            raise UserError(
                f"prior must be another estimator's `.prior`, a path or hf:NAME, not a {type(prior).__name__}."
            )
        if prior is not None and prior.method.owns_posterior:
            raise UserError("This is a latent GP of one dataset, and no prior. Open it with dkt_lightning.load.")
        if prior is not None and prior.spec.kind != self._kind:
            other = "DKTRegressor" if self._kind == "classification" else "DKTClassifier"
            raise UserError(f"This prior is for {prior.spec.kind}. Use it with {other}.")
        return prior

    @torch.inference_mode(False)
    def _add(self, X: Any, y: Any) -> None:
        """Make `task_` from the examples so far and these. If they are refused, nothing changes."""
        fitted, values = self.__sklearn_is_fitted__(), self._targets(y)
        prior = (None if self._plain else self.task_.model) if fitted else self._prior()
        names = self._names if fitted else None if prior is None else columns_of(prior.spec)
        examples = self._examples(X, names)
        require_lengths(X=len(examples), y=len(values))
        if fitted:
            self._require_like(values, self.task_.support.y)
        require_size(prior, len(values) + (len(self.task_.support.y) if fitted else 0))

        plain = None
        if prior is None:  # scales and hyperparameters depend on every example, so all are kept and fitted again
            inputs, targets = tabulated(examples), self._target_table(y, values)
            if fitted and self._plain:
                inputs, values = stacked(self._plain[0], inputs), np.concatenate([self.task_.support.y, values])
                targets = Table.of(values, "y", self._plain[1])
            spec = describe(
                inputs, targets, self._kind, "task", hasattr(self.backbone, "forward"), scaling_for(self.likelihood)
            )
            pool = pool_of(inputs, spec, encoding_of(spec))
            task = plain_task(spec, pool, values, self.backbone, self.kernel, self.likelihood)
            plain = inputs.copy() if isinstance(inputs, np.ndarray) else inputs, targets.names
        else:
            encoding = encoding_of(prior.spec)
            values = in_order(y, values, encoding.target_names)
            support = Support.of(prior, pool_of(examples, prior.spec, encoding), np.arange(len(values)), values)
            task = Task(prior, self.task_.support + support if fitted else support)
        self.task_, self._plain = task, plain
        if not fitted:
            self._remember(X, y, examples)

    def _require_like(self, new: np.ndarray, old: np.ndarray) -> None:
        if new.shape[1:] != old.shape[1:] or isinstance(new[0], str) != isinstance(old[0], str):
            raise UserError(f"y starts with {new[0]!r}, and the earlier y with {old[0]!r}. Give targets of one kind.")
