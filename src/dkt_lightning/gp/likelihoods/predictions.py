"""The predictions that several likelihoods share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from dkt_lightning.gp.likelihoods.expectations import deviation_of, mixture_moments
from dkt_lightning.predictive import Categorical, Distribution, normal_log_prob

BISECTIONS = 50
PerOutput = Float[Tensor, "B Q C"]


def bracket(distribution: Distribution, probability: float) -> tuple[Tensor, Tensor]:
    """Values on either side of a quantile, by Cantelli's inequality."""
    mean, deviation, odds = distribution.mean, distribution.deviation, math.sqrt(probability / (1 - probability))
    return mean - deviation / odds, mean + deviation * odds


@dataclass(frozen=True, kw_only=True)
class NormalMixture(Distribution):
    """y ~ sum_j w_j N(means_j, variances_j), for each output on its own."""

    means: Float[Tensor, "#J B Q outputs"]
    variances: Float[Tensor, "*#components"]
    log_weights: Float[Tensor, "J #B #Q 1"]

    @property
    def mean(self) -> PerOutput:
        return (self.log_weights.exp() * self.means).sum(0)

    @property
    def variance(self) -> PerOutput:
        return mixture_moments(self.means, self.variances, self.log_weights)[1]

    def log_prob(self, y: PerOutput) -> PerOutput:
        return (self.log_weights + normal_log_prob((y - self.means).square(), self.variances)).logsumexp(0)

    def cdf(self, y: PerOutput) -> PerOutput:
        return (self.log_weights.exp() * torch.special.ndtr((y - self.means) * self.variances.rsqrt())).sum(0)

    @torch.no_grad()
    def quantile(self, probability: float) -> PerOutput:
        low, high = bracket(self, probability)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            below = self.cdf(middle) < probability
            low, high = middle.where(below, low), high.where(below, middle)
        return high

    def covers(self, y: PerOutput, share: float = 0.95) -> Bool[Tensor, "B Q C"]:
        return (self.cdf(y) - 0.5).abs() <= share / 2


@dataclass(frozen=True, kw_only=True)
class LatentSummary(Distribution):
    """For a likelihood that is only a density. `log_prob` is of the targets; all else describes the latent values.

    Output c is given latent function c, or c modulo their number where they are fewer.
    """

    describes_targets = False
    outputs: int
    density: Callable[[Tensor], Tensor]

    def _each_output(self, values: Tensor) -> PerOutput:
        return values[..., torch.arange(self.outputs, device=values.device) % values.shape[-1]]

    @property
    def mean(self) -> PerOutput:
        return self._each_output(self.latent_mean)

    @property
    def variance(self) -> PerOutput:
        assert self.latent_variance is not None
        return self._each_output(self.latent_variance)

    def quantile(self, probability: float) -> PerOutput:
        return self.mean + NormalDist().inv_cdf(probability) * deviation_of(self.variance)

    def log_prob(self, y: PerOutput) -> Float[Tensor, "B Q K"]:
        return self.density(y)


@dataclass(frozen=True, kw_only=True)
class Averaged(Categorical):
    """p(class) is proportional to E[p(class | f)]^(1 / temperature), and so allows for the doubt about f."""

    log_expected: Float[Tensor, "B Q classes"]

    @property
    def logits(self) -> PerOutput:
        return self.log_expected / self.temperature
