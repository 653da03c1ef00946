"""Deep Kernel Transfer (Patacchiola et al., 2020), Algorithm 1."""

from typing import Any

import torch
from gpytorch.kernels import Kernel
from gpytorch.means import ConstantMean, Mean
from jaxtyping import Float
from torch import Tensor, nn

from dkt_lightning.data.draws import Draws
from dkt_lightning.data.source import Tasks
from dkt_lightning.episode import Episode, Inputs, filled, observed
from dkt_lightning.gp.exact import Posterior
from dkt_lightning.gp.likelihoods import Gaussian, Likelihood
from dkt_lightning.gp.likelihoods.level import start_mean
from dkt_lightning.gp.model import GP
from dkt_lightning.gp.objectives import Inference, Objective
from dkt_lightning.gp.parameters import constrained_values, log_hyperprior
from dkt_lightning.gp.sites import Fit
from dkt_lightning.methods.base import FeatureMethod, SupportMask, SupportTargets

ROWS_LOOKED_AT = 256


class DKT(FeatureMethod):
    """A GP whose kernel acts on a network's features, k(F(x), F(x')) (equation 2), both shared by all tasks."""

    def __init__(
        self,
        backbone: nn.Module,
        normalise: nn.Module,
        kernel: Kernel,
        likelihood: Likelihood,
        inference: Inference,
        objective: Objective,
        mean: Mean | None = None,
    ) -> None:
        super().__init__(backbone)
        self.normalise = normalise
        self.gp = GP(kernel, likelihood, mean).to(inference.dtype)
        self.inference = inference
        self.objective = objective
        self.restricts_targets = not (isinstance(likelihood, Gaussian) or likelihood.classifies)

    @torch.no_grad()
    def prepare(self, tasks: Tasks, device: torch.device) -> None:
        """Check some targets, and start an untrained mean where they put it: counts may lie far from exp(0)."""
        if not self.restricts_targets:
            return
        self.to(device)
        likelihood, mean = self.gp.likelihood, self.gp.mean
        rows = tasks.rows(Draws.of(0, "prepare", torch.arange(ROWS_LOOKED_AT, device=device)))
        y = filled(rows.y, rows.mask)
        likelihood.check(y)
        if isinstance(mean, ConstantMean) and not mean.constant.any():
            start_mean(mean.raw_constant, likelihood, y, rows.mask, lambda guesses: guesses.nanmedian(0).values)

    def embed(self, x: Inputs) -> Float[Tensor, "B N D"]:
        return self.normalise(self.features(x))

    def loss(self, batch: Episode) -> Float[Tensor, ""]:
        loss = -self.objective(self.gp, self.inference, batch.with_inputs(self.embed(batch.x))).mean()
        if isinstance(log_prior := log_hyperprior(self.gp), Tensor):  # weighted as GPyTorch weights it
            loss = loss - (log_prior / observed(batch.y, batch.mask).sum((1, 2))).mean()
        return loss

    def adapt_features(self, z: Float[Tensor, "B S D"], y: SupportTargets, mask: SupportMask = None) -> Posterior | Fit:
        if self.restricts_targets and not self.training:
            self.gp.likelihood.check(filled(y, mask))
        return self.inference.condition(self.gp, z, y, mask)

    def parameter_groups(self, lr: float, gp_lr: float, weight_decay: float) -> list[dict[str, Any]]:
        network = [*self.backbone.parameters(), *self.normalise.parameters()]
        return [
            {"params": network, "lr": lr, "weight_decay": weight_decay},
            {"params": list(self.gp.parameters()), "lr": gp_lr, "weight_decay": 0.0},
        ]

    def hyperparameters(self) -> dict[str, Tensor]:
        return constrained_values(self.gp)
