"""Likelihoods for classes, and for targets that are 0 or 1."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import logsigmoid

from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import require_positive
from dkt_lightning.gp.likelihoods.base import PREDICTION_DRAWS, Likelihood, LogProb, Targets, Values
from dkt_lightning.gp.likelihoods.expectations import Latent, deviation_of, fixed_draws, hermite, leading
from dkt_lightning.gp.likelihoods.predictions import Averaged, PerOutput
from dkt_lightning.predictive import Distribution

DRAWS_AT_ONCE = 32  # bounds the memory of a prediction
WIDE = 4.0  # the deviation of a logit beyond which Gauss-Hermite nodes step over the sigmoid


class Softmax(Likelihood):
    """p(class c | f) = exp(f_c / T) / sum_k exp(f_k / T), with a latent function for each class.

    The fixed temperature T only rescales the prior: below 1, a kernel of unit scale can be confident.
    """

    kinds = ("classification",)

    def __init__(self, spec: TaskSpec, temperature: float = 1.0, samples: int = 32) -> None:
        require_positive("likelihood", temperature=temperature)
        super().__init__(spec, samples)
        self.temperature = temperature

    def check(self, y: Targets) -> None:
        self.refuse(y, ((y != 0) & (y != 1)) | (y.sum(-1, keepdim=True) != 1), "one-hot rows")

    def log_prob(self, y: Targets, f: Values) -> LogProb:
        logits = f / self.temperature
        return (y * logits).sum(-1, keepdim=True) - logits.logsumexp(-1, keepdim=True)

    def observe(self, latent: Latent) -> Averaged:
        means, deviations = latent.means / self.temperature, deviation_of(latent.variances) / self.temperature
        draws = fixed_draws(max(self.samples, PREDICTION_DRAWS), means)
        sums = [(means + deviations * some).softmax(-1).sum(0) for some in draws.split(DRAWS_AT_ONCE)]
        expected = (latent.log_weights.exp() * sum(sums)).sum(0) / len(draws)
        return Averaged(*latent.moments, log_expected=expected.clamp_min(torch.finfo(means.dtype).tiny).log())


@dataclass(frozen=True, kw_only=True)
class Binary(Distribution):
    """Each target is 1 with probability sigmoid(log_odds), and otherwise 0."""

    log_odds: Float[Tensor, "B Q C"]

    @property
    def mean(self) -> PerOutput:
        return self.log_odds.sigmoid()

    @property
    def variance(self) -> PerOutput:
        return self.mean * (-self.log_odds).sigmoid()

    def quantile(self, probability: float) -> PerOutput:
        return (1 - self.mean < probability).to(self.log_odds.dtype)

    def log_prob(self, y: PerOutput) -> PerOutput:
        return logsigmoid((2 * y - 1) * self.log_odds)


def log_mean_sigmoid(mean: Tensor, deviation: Tensor) -> Tensor:
    """log E[sigmoid(f)] = log P(e < f), for a Gaussian f and a logistic e, as an average over the narrower."""
    nodes, log_weights = hermite(mean)
    over_f = (log_weights + logsigmoid(mean + deviation * nodes)).logsumexp(0)
    e = leading(torch.arange(-20, 21, dtype=mean.dtype, device=mean.device), mean)
    log_below = torch.special.log_ndtr((mean - e) / deviation.clamp_min(WIDE))
    return over_f.where(deviation < WIDE, (logsigmoid(e) + logsigmoid(-e) + log_below).logsumexp(0))


class Bernoulli(Likelihood):
    """p(y = 1 | f) = sigmoid(f / T), for each column on its own, with T as in `Softmax`.

    Classes are learned one against the rest, and their probabilities are then scaled to sum to 1.
    """

    def __init__(self, spec: TaskSpec, temperature: float = 1.0) -> None:
        require_positive("likelihood", temperature=temperature)
        super().__init__(spec)
        self.temperature = temperature

    def check(self, y: Targets) -> None:
        self.refuse(y, (y != 0) & (y != 1), "0 or 1")

    def log_prob(self, y: Targets, f: Values) -> LogProb:
        return logsigmoid((2 * y - 1) / self.temperature * f)

    def expected_log_prob(self, y: Targets, mean: Values, variance: Values) -> LogProb:
        nodes, log_weights = hermite(mean)
        return (log_weights.exp() * self.log_prob(y, mean + deviation_of(variance) * nodes)).sum(0)

    def observe(self, latent: Latent) -> Averaged | Binary:
        means, deviations = latent.means / self.temperature, deviation_of(latent.variances) / self.temperature
        one, zero = ((latent.log_weights + log_mean_sigmoid(m, deviations)).logsumexp(0) for m in (means, -means))
        if self.classifies:
            return Averaged(*latent.moments, log_expected=one)
        return Binary(*latent.moments, log_odds=one - zero)
