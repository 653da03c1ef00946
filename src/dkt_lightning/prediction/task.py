"""A model conditioned on one support set."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from dkt_lightning.backbones.pretrained import Pretrained
from dkt_lightning.data.source import Pool
from dkt_lightning.data.tables.table import Table
from dkt_lightning.episode import Inputs, map_inputs
from dkt_lightning.errors import NonFiniteError, UserError
from dkt_lightning.gp.episodic import Variational
from dkt_lightning.methods.base import FeatureMethod
from dkt_lightning.methods.dkt import DKT
from dkt_lightning.methods.novelty import Novelty, fit_novelty
from dkt_lightning.model_file import Model
from dkt_lightning.prediction.inputs import encoding_of, values_in
from dkt_lightning.predictive import Categorical, Distribution, Predictive

MOST_SUPPORT = 2_000  # exact inference takes memory in its square, and time in its cube
MOST_SUPPORT_INDUCED = 20_000  # numbers under variational inference, which summarises them at inducing points
MOST_SUPPORT_IN_ONE_PASS = 300  # images, for a method that takes gradients through all of them at once
CHUNK_VALUES, CHUNK_ROWS = 2**21, (8, 1024)


@dataclass(frozen=True)
class Support:
    """Labelled examples. A method that leaves its network alone needs only their features."""

    z: Inputs  # (1 S ...), from `embed`
    y: np.ndarray  # (S) labels, or (S C) numbers in their own units with NaN where one is missing

    @staticmethod
    def of(model: Model, pool: Pool, rows: np.ndarray, y: np.ndarray) -> "Support":
        """These `rows` of a pool, whose targets are `y`."""
        require_size(model, len(rows))
        return Support(_joined(*(embed(model, pool, rows[part]) for part in chunks(model, len(rows)))), y)

    @staticmethod
    def of_training(model: Model, classes: np.ndarray | None = None) -> "Support":
        """A model that owns its posterior needs no examples: only its `classes`, sorted, if it has any."""
        if model.spec.kind == "regression":
            return Support(torch.empty(1, 0), np.empty((0, model.spec.outputs)))
        names = model.spec.preprocessing.get("classes") or encoding_of(model.spec).classes
        return Support(torch.empty(1, 0), np.array(names, object) if classes is None else classes)

    def __add__(self, other: "Support") -> "Support":
        return Support(_joined(self.z, other.z), np.concatenate([self.y, other.y]))


@dataclass(frozen=True)
class Answers:
    """What is said of Q queries. What a method cannot say is NaN."""

    mean: Float[np.ndarray, "Q C"]  # class probabilities, or targets in their own units
    deviation: Float[np.ndarray, "Q _"]  # of a new observation, noise included; classes have no columns
    lower: Float[np.ndarray, "Q _"]  # the 2.5% quantile of that observation
    upper: Float[np.ndarray, "Q _"]
    novelty: Float[np.ndarray, " Q"]
    novel: Bool[np.ndarray, " Q"]

    @staticmethod
    def blank(count: int, width: int, classes: bool) -> "Answers":
        deviation, lower, upper = np.full((3, count, 0 if classes else width), np.nan)
        return Answers(np.zeros((count, width)), deviation, lower, upper, np.full(count, np.nan), np.zeros(count, bool))

    def fill(self, rows: slice | np.ndarray, part: "Answers") -> None:
        for name, values in vars(part).items():
            getattr(self, name)[rows] = values

    @property
    def interval(self) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central 95%."""
        return self.lower, self.upper


class Task:
    """It answers for `classes`: the support's, sorted, or a sorted superset whose others get probability 0."""

    answered_latent = False  # its answers were of the latent function, as the likelihood is only a density

    def __init__(self, model: Model, support: Support, classes: np.ndarray | None = None) -> None:
        require_size(model, len(support.y))
        self.model, self.support, self.encoding = model, support, encoding_of(model.spec)
        self.classifies = model.spec.kind == "classification"
        self.present = np.unique(support.y) if self.classifies else np.arange(support.y.shape[1])
        self.classes = self.present if classes is None else classes

    def __getstate__(self) -> dict[str, Any]:
        """Closures cannot be pickled, and are made again on first use."""
        return {key: value for key, value in vars(self).items() if key not in ("predictor", "novelty")}

    @cached_property
    def targets(self) -> tuple[Float[Tensor, "1 S C"], Bool[Tensor, "1 S C"] | None]:
        """The support's targets as the model takes them, and their mask."""
        if self.classifies:
            return torch.from_numpy(self.support.y[None, :, None] == self.present).float(), None
        y, seen = self.encoding.targets(Table.of(self.support.y, "y", self.encoding.target_names))
        return y.unsqueeze(0), None if seen.all() else seen.unsqueeze(0)

    @cached_property
    def predictor(self) -> Callable[[Any], Predictive]:
        """From embedded queries to predictions."""
        if self.classifies and len(self.present) < 2:
            raise UserError(f"The support has one class, '{self.present[0]}'. Add examples of another.")
        method = self.model.method.eval()
        if isinstance(method, DKT) and (mask := self.targets[1]) is not None:
            method.gp.likelihood.check_missing(self.targets[0][0], mask[0])
        adapt: Any = method.adapt_features if isinstance(method, FeatureMethod) else method.adapt
        with torch.no_grad():
            return adapt(self.support.z, *self.targets)

    @cached_property
    def novelty(self) -> Novelty | None:
        if not isinstance(self.model.method, FeatureMethod):
            return None
        return fit_novelty(self.model.method, cast(Tensor, self.support.z), *self.targets, classes=self.classifies)

    @torch.no_grad()
    def answer(self, pool: Pool, rows: np.ndarray | None = None, novelty: bool = False, ends: bool = True) -> Answers:
        """For these `rows` of a pool, or all. They are taken a chunk at a time, which bounds the working memory.

        The interval's `ends` are the likelihood's own quantiles, which may take a search.
        """
        rows = np.arange(len(pool)) if rows is None else rows
        answers = Answers.blank(len(rows), len(self.classes), self.classifies)
        columns = np.searchsorted(self.classes, self.present)
        for part in chunks(self.model, len(rows), len(self.support.y) * (1 if self.classifies else len(columns))):
            z = embed(self.model, pool, rows[part])
            predictive = self.predictor(z)
            answers.mean[part, columns] = self._mean(predictive).numpy()
            if isinstance(predictive, Distribution):
                self.answered_latent = not predictive.describes_targets
                answers.deviation[part] = self.encoding.restore_deviation(predictive.deviation[0]).numpy()
                for end, share in ((answers.lower, 0.025), (answers.upper, 0.975)) if ends else ():
                    end[part] = self.encoding.restore(predictive.quantile(share)[0]).numpy()
            if novelty and self.novelty is not None:
                score = self.novelty.score(cast(Tensor, z))
                answers.novelty[part] = score[0].numpy()
                answers.novel[part] = self.novelty.flags(score, predictive)[0].numpy()
        return answers

    def _mean(self, predictive: Predictive) -> Float[Tensor, "Q C"]:
        if isinstance(predictive, Categorical):
            temperature = self.model.temperature(len(self.present), len(self.support.y) / len(self.present))
            mean = (predictive.logits[0].double() / temperature).softmax(-1)
        else:
            mean = self.encoding.restore(predictive.mean[0])
        if not mean.isfinite().all():
            raise NonFiniteError(
                "The predictions are not finite. Check that the support and the queries are in the units "
                "that the model was trained on, and have no extreme values."
            )
        return mean


@torch.no_grad()
def embed(model: Model, pool: Pool, rows: np.ndarray) -> Inputs:
    """All that can be computed from these rows without regard to their task, `(1 N ...)`."""
    method, x = model.method.eval(), pool.fetch(torch.from_numpy(rows).unsqueeze(0))
    if isinstance(method.backbone, Pretrained) and method.backbone.frozen:
        x = method.backbone.extract(cast(Tensor, x)[0]).unsqueeze(0)  # past the disk cache, which queries would fill
    return method.embed(x) if isinstance(method, FeatureMethod) else x


def chunks(model: Model, count: int, extra: int = 0) -> Iterator[slice]:
    """Parts of `count` rows, each of which takes an input and `extra` further values."""
    size = int(np.clip(CHUNK_VALUES // (values_in(model.spec) + extra), *CHUNK_ROWS))
    return (slice(start, start + size) for start in range(0, count, size))


def require_size(model: Model | None, count: int, what: str = "The support") -> None:
    one_pass = model is not None and "image" in model.spec.preprocessing and not isinstance(model.method, FeatureMethod)
    inference = getattr(model.method, "inference", None) if model and model.spec.kind == "regression" else None
    usual = MOST_SUPPORT_INDUCED if isinstance(inference, Variational) else MOST_SUPPORT
    if count > (most := MOST_SUPPORT_IN_ONE_PASS if one_pass else usual):
        raise UserError(
            f"{what} has {count:,} examples, and the limit{' for this method' * one_pass} is {most:,}. "
            "Keep a sample of them, or with so many, train an ordinary model."
        )


def _joined(*parts: Inputs) -> Inputs:
    return map_inputs(lambda *tensors: torch.cat(tensors, 1), *parts)
