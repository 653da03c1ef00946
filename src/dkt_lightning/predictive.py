"""What a method says about each query."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import ClassVar

from jaxtyping import Bool, Float
from torch import Tensor

from dkt_lightning.episode import Inputs


def normal_log_prob(squared_error: Tensor, variance: Tensor) -> Tensor:
    return -0.5 * (squared_error / variance + (2 * math.pi * variance).log())


@dataclass(frozen=True)
class Predictive:
    """Moments of the latent functions. On its own it is a point prediction, with no density."""

    latent_mean: Float[Tensor, "B Q C"]
    latent_variance: Float[Tensor, "B Q C"] | None = None

    @property
    def mean(self) -> Float[Tensor, "B Q C"]:
        """The expected target."""
        return self.latent_mean


@dataclass(frozen=True)
class Density(Predictive, ABC):
    """A prediction that gives every target a probability. It may have more latent functions than targets."""

    @abstractmethod
    def log_prob(self, y: Float[Tensor, "B Q C"]) -> Float[Tensor, "B Q K"]:
        """One value for each output, or one for the whole point."""


@dataclass(frozen=True)
class Distribution(Density):
    """A density over numbers, with a mean, a deviation and quantiles for each output."""

    describes_targets: ClassVar[bool] = True  # False: the mean, deviation and quantiles are the latent function's

    @property
    @abstractmethod
    def variance(self) -> Float[Tensor, "B Q C"]: ...

    @abstractmethod
    def quantile(self, probability: float) -> Float[Tensor, "B Q C"]: ...

    @property
    def deviation(self) -> Float[Tensor, "B Q C"]:
        return self.variance.sqrt()

    def covers(self, y: Float[Tensor, "B Q C"], share: float = 0.95) -> Bool[Tensor, "B Q C"]:
        """Whether each target lies in the central interval, ends included."""
        return (self.quantile((1 - share) / 2) <= y) & (y <= self.quantile((1 + share) / 2))


@dataclass(frozen=True, kw_only=True)
class Normal(Distribution):
    """y ~ N(latent mean, latent variance + noise), independently for each output."""

    noise: Float[Tensor, "*#shape"]

    @property
    def variance(self) -> Float[Tensor, "B Q C"]:
        latent = 0.0 if self.latent_variance is None else self.latent_variance
        return (latent + self.noise).expand_as(self.latent_mean)

    def quantile(self, probability: float) -> Float[Tensor, "B Q C"]:
        return self.mean + NormalDist().inv_cdf(probability) * self.deviation

    def log_prob(self, y: Float[Tensor, "B Q C"]) -> Float[Tensor, "B Q C"]:
        return normal_log_prob((y - self.mean).square(), self.variance)


@dataclass(frozen=True, kw_only=True)
class Categorical(Density):
    """p(class) = softmax(latent mean / temperature)."""

    temperature: float | Float[Tensor, ""] = 1.0

    @property
    def logits(self) -> Float[Tensor, "B Q C"]:
        return self.latent_mean / self.temperature

    @property
    def probabilities(self) -> Float[Tensor, "B Q C"]:
        return self.logits.softmax(-1)

    @property
    def mean(self) -> Float[Tensor, "B Q C"]:
        return self.probabilities

    def log_prob(self, y: Float[Tensor, "B Q C"]) -> Float[Tensor, "B Q 1"]:
        return self.logits.log_softmax(-1).where(y > 0, 0.0).sum(-1, keepdim=True)


Predictor = Callable[[Inputs], Predictive]
