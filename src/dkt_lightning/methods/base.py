"""The interface behind which training, evaluation and the estimators see every method."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from dkt_lightning.data.source import Tasks
from dkt_lightning.episode import Episode, Inputs, Kind, first_input, known, map_inputs, masked_mean
from dkt_lightning.predictive import Density, Predictive, Predictor

SupportTargets = Float[Tensor, "B S C"]
SupportMask = Bool[Tensor, "B S #C"] | None
FeaturePredictor = Callable[[Tensor], Predictive]


class Method(nn.Module, ABC):
    """A way to learn from many tasks, and to adapt to a new one.

    Its constructor is given whichever of `spec`, `backbone`, `kernel`, `normalise`, `likelihood`,
    `inference` and `objective` it names, and the values in its YAML file.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("regression", "classification")
    adapts_by_descent: ClassVar[bool] = False  # slow to adapt, so calibrated at one way and shot only
    meta_learns: ClassVar[bool] = True  # False: there is nothing to train before the test
    owns_posterior: ClassVar[bool] = False  # True: it learns one dataset, and ignores any support
    batch_rows: int | None = None  # train on minibatches of this many `Rows`, instead of on episodes

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone
        self.bf16 = False  # for the backbone alone, and in training alone

    @abstractmethod
    def loss(self, batch: Any) -> Float[Tensor, ""]:
        """What to minimise on an `Episode`, or on `Rows`. It should never read a value on the host."""

    @abstractmethod
    def adapt(self, x: Inputs, y: SupportTargets, mask: SupportMask = None) -> Predictor:
        """Learn a batch of tasks from their support sets. Each query is then predicted on its own."""

    def prepare(self, tasks: Tasks, device: torch.device) -> None:
        """Look at the training split, once before training from the start."""

    def after_update(self, batch: Any, share: Float[Tensor, ""], healthy: Bool[Tensor, ""]) -> None:
        """Update what Adam does not, at this `share` of the peak rate, if the step was `healthy`. No host read."""

    def parameter_groups(self, lr: float, gp_lr: float, weight_decay: float) -> list[dict[str, Any]]:
        """What Adam trains, and how fast."""
        return [{"params": list(self.parameters()), "lr": lr, "weight_decay": weight_decay}]

    def hyperparameters(self) -> dict[str, Tensor]:
        """The few values worth a curve in the log."""
        return {}

    def features(self, x: Inputs) -> Float[Tensor, "B N D"]:
        """The backbone's features of inputs `(B N ...)`, in one pass."""
        first = first_input(x)
        reduced = self.bf16 and self.training
        with torch.autocast(first.device.type, torch.bfloat16, enabled=reduced, cache_enabled=False):
            z = self.backbone(map_inputs(lambda t: t.flatten(0, 1), x))
        return (z.float() if reduced else z).unflatten(0, first.shape[:2])


class FeatureMethod(Method):
    """A method that leaves its network alone at test, so that each input is embedded once for all episodes."""

    def embed(self, x: Inputs) -> Float[Tensor, "B N D"]:
        """All that is computed from an input without regard to its task."""
        return self.features(x)

    @abstractmethod
    def adapt_features(
        self, z: Float[Tensor, "B S D"], y: SupportTargets, mask: SupportMask = None
    ) -> FeaturePredictor:
        """`adapt`, on embedded inputs."""

    def adapt(self, x: Inputs, y: SupportTargets, mask: SupportMask = None) -> Predictor:
        predict = self.adapt_features(self.embed(x), y, mask)
        return lambda query_x: predict(self.embed(query_x))

    def loss(self, batch: Any) -> Float[Tensor, ""]:
        """By default, the error on an episode's queries after adapting to its support."""
        return self.query_loss(batch.with_inputs(self.embed(batch.x)))

    def query_loss(self, episode: Episode) -> Float[Tensor, ""]:
        """That error, on an episode of embedded inputs."""
        predict = self.adapt_features(cast(Tensor, episode.support_x), episode.support_y, episode.support_mask)
        return prediction_loss(predict(cast(Tensor, episode.query_x)), episode.query_y, episode.query_mask).mean()


def prediction_loss(
    predictive: Predictive, y: Float[Tensor, "B Q C"], mask: Bool[Tensor, "B Q #C"] | None = None
) -> Float[Tensor, " B"]:
    """Each episode's negative log-probability, or its squared error if the prediction is a point."""
    y = known(y, mask)
    if isinstance(predictive, Density):
        return masked_mean(-predictive.log_prob(y), mask)
    return masked_mean((predictive.mean - y).square(), mask)
