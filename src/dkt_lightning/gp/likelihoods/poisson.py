"""Counts, and the log-Gaussian Cox process."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool
from torch import Tensor

from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError, require_positive
from dkt_lightning.gp.likelihoods.base import Likelihood, LogProb, Targets, Values
from dkt_lightning.gp.likelihoods.expectations import SMALLEST_VARIANCE, Latent, hermite, mixture_moments
from dkt_lightning.gp.likelihoods.predictions import PerOutput, bracket
from dkt_lightning.predictive import Distribution, normal_log_prob

LARGEST_COUNT = 2.0**52  # beyond it, float64 skips whole numbers


def poisson_log_prob(y: Tensor, log_rate: Tensor) -> Tensor:
    return y * log_rate - log_rate.exp() - (y + 1).lgamma()


@dataclass(frozen=True, kw_only=True)
class Counts(Distribution):
    """y ~ Poisson(exp r), with a Gaussian mixture for r. Its quantiles are whole numbers, 0 or more.

    A large count pins r down far more closely than the mixture does, so each integral has its nodes where
    its narrower factor is.
    """

    log_rate: Latent

    @property
    def _moments(self) -> tuple[Tensor, Tensor]:
        rate = (self.log_rate.means + self.log_rate.variances / 2).exp()
        return mixture_moments(rate, rate + rate.square() * self.log_rate.variances.expm1(), self.log_rate.log_weights)

    @property
    def mean(self) -> PerOutput:
        return self._moments[0]

    @property
    def variance(self) -> PerOutput:
        return self._moments[1]

    def log_prob(self, y: PerOutput) -> PerOutput:
        """Gauss-Hermite quadrature about the integrand's mode, where u = r + log v solves u + exp u = x."""
        y, m, v = y.double(), self.log_rate.means, self.log_rate.variances
        with torch.no_grad():
            x = v.log() + m + v * y
            u = x.clamp_min(1).log().minimum(x)
            for _ in range(5):  # Newton's method, from the side on which it cannot overshoot
                u = u - (u + u.exp() - x) / (1 + u.exp())
            width, (nodes, log_weights) = (v / (1 + u.exp())).sqrt(), hermite(m)
            r = u - v.log() + width * nodes
            log_weights = log_weights + width.log() + 0.5 * (nodes.square() + math.log(2 * math.pi))
        terms = log_weights + poisson_log_prob(y, r) + normal_log_prob((r - m).square(), v)
        return (terms + self.log_rate.log_weights).logsumexp((0, 1))

    def cdf(self, y: PerOutput) -> PerOutput:
        """P(count <= y) = P(r < log g) for g ~ Gamma(y + 1), as an average over r or over log g."""
        shape, m, deviation = (y.double() + 1).clamp_min(1), self.log_rate.means, self.log_rate.variances.sqrt()
        nodes, log_weights = hermite(m)
        over_r = (log_weights.exp() * torch.special.gammaincc(shape, (m + deviation * nodes).exp())).sum(0)
        step = nodes / shape.sqrt()
        weights = (log_weights + nodes.square() / 2 + shape * (step - step.expm1())).softmax(0)
        over_g = (weights * torch.special.ndtr((shape.log() + step - m) / deviation)).sum(0)
        each = over_r.where(deviation.square() * shape < 1, over_g)
        return (self.log_rate.log_weights.exp() * each).sum(0).where(y >= 0, 0.0)

    @torch.no_grad()
    def quantile(self, probability: float) -> PerOutput:
        """The least count whose cumulative probability reaches `probability`."""
        low, high = (end.clamp(0, LARGEST_COUNT) for end in bracket(self, probability))
        low, high = low.floor() - 1, high.ceil()
        while (open_ := high - low > 1).any():
            middle = ((low + high) / 2).floor()
            below = self.cdf(middle) < probability
            low, high = middle.where(open_ & below, low), middle.where(open_ & ~below, high)
        return high

    def covers(self, y: PerOutput, share: float = 0.95) -> Bool[Tensor, "B Q C"]:
        return (self.cdf(y) >= (1 - share) / 2) & (self.cdf(y - 1) < (1 + share) / 2)


class Poisson(Likelihood):
    """p(y | f) = rate^y exp(-rate) / y!, with rate = exposure exp(f).

    For events counted in bins whose size is `exposure`, this is the log-Gaussian Cox process of intensity exp(f).
    """

    kinds = ("regression",)

    def __init__(self, spec: TaskSpec, exposure: float = 1.0, scatter: float = 0.01) -> None:
        require_positive("likelihood", exposure=exposure)
        if not scatter >= 0:
            raise UserError(f"likelihood.scatter is a variance, and cannot be {scatter}.")
        super().__init__(spec)
        self.log_exposure, self.scatter = math.log(exposure), scatter

    def check(self, y: Targets) -> None:
        self.refuse(y, ~((y >= 0) & (y % 1 == 0)), "counts (whole numbers, 0 or more)")

    def log_prob(self, y: Targets, f: Values) -> LogProb:
        return poisson_log_prob(y, f + self.log_exposure)

    def expected_log_prob(self, y: Targets, mean: Values, variance: Values) -> LogProb:
        """E[rate] = exposure exp(mean + variance / 2). In float64: at large counts, large terms nearly cancel."""
        y, log_rate = y.double(), mean.double() + self.log_exposure
        return (y * log_rate - (log_rate + variance / 2).exp() - (y + 1).lgamma()).to(mean.dtype)

    def guess(self, y: Targets) -> tuple[Targets, Tensor]:
        return (y + 0.5).log() - self.log_exposure, y + 0.5

    def observe(self, latent: Latent) -> Counts:
        means, variances = latent.means.double(), latent.variances.double().clamp_min(SMALLEST_VARIANCE)
        log_rate = Latent(means + self.log_exposure, variances, latent.log_weights.double())
        return Counts(*latent.moments, log_rate=log_rate)
