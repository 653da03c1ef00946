"""Several outputs that are mixtures of shared latent functions."""

import torch
from torch import nn

from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import require_positive
from dkt_lightning.gp.likelihoods.base import Likelihood, LogProb, Targets, Values
from dkt_lightning.gp.likelihoods.expectations import Latent
from dkt_lightning.gp.likelihoods.normal import register_noise
from dkt_lightning.gp.likelihoods.predictions import NormalMixture
from dkt_lightning.gp.parameters import positive
from dkt_lightning.predictive import normal_log_prob


class Mixed(Likelihood):
    """y_c ~ N(sum_l W_cl f_l, noise_c), with a learned W: an observed output informs one that is missing."""

    kinds = ("regression",)
    noise = positive("noise")

    def __init__(
        self, spec: TaskSpec, latents: int | None = None, noise: float = 0.1, learn_noise: bool = True
    ) -> None:
        require_positive("likelihood", latents=latents)
        super().__init__(spec)
        shape = spec.outputs, latents or spec.outputs
        self.mixing = nn.Parameter(torch.eye(*shape) + 0.1 * torch.randn(shape))
        register_noise(self, spec.outputs, noise, learn_noise)

    def latents(self, outputs: int) -> int:
        return self.mixing.shape[1]

    def mix(self, values: Values, power: int = 1) -> Targets:
        """The outputs' means from the latent means or, with power 2, their variances from the latent variances."""
        return values @ (self.mixing.to(values.dtype) ** power).mT

    def log_prob(self, y: Targets, f: Values) -> LogProb:
        return normal_log_prob((y - self.mix(f)).square(), self.noise)

    def expected_log_prob(self, y: Targets, mean: Values, variance: Values) -> LogProb:
        return normal_log_prob((y - self.mix(mean)).square() + self.mix(variance, 2), self.noise)

    def observe(self, latent: Latent) -> NormalMixture:
        means, variances = self.mix(latent.means), self.mix(latent.variances, 2) + self.noise
        return NormalMixture(*latent.moments, means=means, variances=variances, log_weights=latent.log_weights)
