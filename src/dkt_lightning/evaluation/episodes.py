"""Running a method over a fixed list of held-out episodes."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from dkt_lightning.data.draws import Draws
from dkt_lightning.data.source import Tasks
from dkt_lightning.episode import Episode, Shots
from dkt_lightning.errors import NonFiniteError
from dkt_lightning.methods.base import FeatureMethod, Method
from dkt_lightning.predictive import Predictive

BATCH_VALUES = 2**21  # input values a batch, which bounds memory
LARGEST_BATCH = 250


@dataclass(frozen=True)
class Condition:
    """Episodes 0 to `count` - 1 of a split. Episode i depends only on the seed and i."""

    name: str
    tasks: Tasks
    shots: Shots
    count: int
    seed: int
    device: torch.device

    def draws(self, start: int, stop: int) -> Draws:
        return Draws.of(self.seed, self.name, torch.arange(start, min(stop, self.count), device=self.device))

    @property
    def fingerprint(self) -> str:
        """Equal for runs that saw the same episodes, whose scores may then be paired."""
        facts = self.name, self.tasks.identity, self.shots, self.count, self.seed
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


class Examiner:
    """Puts a condition's episodes to a method whose weights are fixed, embedding each input once if it can."""

    def __init__(self, method: Method, condition: Condition) -> None:
        method.eval()
        self.adapt: Callable[..., Callable[[Any], Predictive]] = method.adapt
        self.condition = condition
        if isinstance(method, FeatureMethod):
            self.adapt = method.adapt_features
            self.condition = replace(condition, tasks=condition.tasks.embedded(method.embed))

    def __call__(self, shots: Shots | None = None, count: int | None = None) -> Iterator[tuple[Episode, Predictive]]:
        """Batches of episodes with their predictions, in the condition's size and number unless told."""
        return self.over(range(count or self.condition.count), shots)

    def over(self, numbers: range, shots: Shots | None = None) -> Iterator[tuple[Episode, Predictive]]:
        """The batches of the episodes with these numbers, such as one rank's share."""
        condition = replace(self.condition, shots=shots or self.condition.shots, count=numbers.stop)
        start, size = numbers.start, 1
        while start < condition.count:
            with torch.no_grad():
                episode = condition.tasks.sample(condition.draws(start, start + size), condition.shots)
                predictive = self.adapt(episode.support_x, episode.support_y, episode.support_mask)(episode.query_x)
            if not predictive.mean.isfinite().all():
                raise NonFiniteError(
                    f"Predictions on the {condition.name} episodes are not finite. If the model diverged, lower "
                    "train.lr or the method's inner learning rate; for a GP, raise likelihood.noise."
                )
            yield episode, predictive
            start, size = start + size, _batch_size(episode)


def _batch_size(episode: Episode) -> int:
    x = episode.x
    # A network's activations are many times the size of the images that it is given.
    values = sum(t[0].numel() * (8 if t.ndim > 3 else 1) for t in (x.values() if isinstance(x, dict) else [x]))
    values += episode.support_y.shape[1] * episode.y.shape[1]  # kernel or attention matrices
    return max(1, min(LARGEST_BATCH, BATCH_VALUES // values))
