"""A latent GP model of one dataset, under any likelihood (SAVIGP and AutoGP)."""

import math
from typing import Any, ClassVar, Literal, cast

import torch
from gpytorch.kernels import Kernel
from jaxtyping import Bool, Float
from torch import Tensor, nn

from dkt_lightning.data.draws import Draws
from dkt_lightning.data.rows import RowTasks
from dkt_lightning.data.source import Tasks
from dkt_lightning.episode import Inputs, Rows, TaskSpec, filled, first_input, map_inputs
from dkt_lightning.errors import UserError, require_positive
from dkt_lightning.gp.likelihoods import Gaussian, Likelihood
from dkt_lightning.gp.likelihoods.level import start_mean
from dkt_lightning.gp.objectives import Objective, loo, marginal
from dkt_lightning.gp.parameters import constrained_values, log_hyperprior
from dkt_lightning.gp.sparse.bounds import Collapsed, expected_log_likelihood, leave_one_out
from dkt_lightning.gp.sparse.natural import natural_step, weight_step
from dkt_lightning.gp.sparse.placement import place
from dkt_lightning.gp.sparse.posterior import Marginals, Mixture
from dkt_lightning.gp.sparse.prior import InducingPrior
from dkt_lightning.methods.base import Method, SupportMask, SupportTargets
from dkt_lightning.predictive import Predictive, Predictor

CHUNK = 1024  # rows at a time outside training, which bounds memory
ROWS_A_CENTRE = 16  # that k-means sees
LOO_SAMPLES = 32
EQUAL_WEIGHTS = 300  # steps, at the start


class LatentGP(Method):
    """GP priors over a network's features or the raw inputs, a likelihood, and the one posterior that it fits."""

    owns_posterior: ClassVar[bool] = True
    batch_rows: int
    examples: Tensor
    steps: Tensor

    def __init__(
        self,
        spec: TaskSpec,
        backbone: nn.Module,
        normalise: nn.Module,
        kernel: Kernel,
        likelihood: Likelihood,
        objective: Objective = marginal,
        inducing: int = 128,
        shared: bool = True,
        components: int = 1,
        covariance: Literal["full", "diagonal"] = "full",
        update: Literal["auto", "natural", "adam", "collapsed"] = "auto",
        batch_rows: int = 512,
        natural_rate: float = 0.1,
        inducing_rate: float = 0.3,
        learn_prior: bool = True,
        phase_steps: int = 100,
        dtype: Literal["float64", "float32"] = "float64",
    ) -> None:
        require_positive("method", inducing=inducing, components=components, batch_rows=batch_rows)
        require_positive("method", natural_rate=natural_rate, phase_steps=phase_steps)
        if not natural_rate <= 1 or not inducing_rate >= 0:
            raise UserError("method.natural_rate must be at most 1, and method.inducing_rate at least 0.")
        super().__init__(backbone)
        self.batch_rows, self.phase_steps, self.dtype = batch_rows, phase_steps, getattr(torch, dtype)
        self.natural_rate, self.inducing_rate = natural_rate, inducing_rate
        self.leaves_one_out = _leaves_one_out(objective, likelihood)
        self.update = _update(update, components == 1 and covariance == "full", likelihood, self.leaves_one_out)

        latents, features = likelihood.latents(spec.outputs), cast(int, backbone.out_features)
        self.normalise, self.likelihood = normalise, likelihood.to(self.dtype)
        self.prior = InducingPrior(kernel, latents, inducing, features, shared).to(self.dtype)
        self.posterior = Mixture(latents, inducing, components, covariance == "full").to(self.dtype)
        if not learn_prior:
            self.prior.requires_grad_(False)
        others = (self.backbone, self.normalise, self.prior, self.likelihood)
        if self.update == "collapsed" and not any(each.requires_grad for part in others for each in part.parameters()):
            raise UserError("method.update=collapsed has nothing to learn in a fixed model. Use method.update=natural.")
        self.register_buffer("examples", torch.tensor(0))  # the training rows
        self.register_buffer("steps", torch.tensor(0))  # taken so far, which decides the phase

    @torch.no_grad()
    def prepare(self, tasks: Tasks, device: torch.device) -> None:
        """Count and check the training rows. In a model that is new, place the inducing inputs and the means."""
        if not (examples := tasks.examples):
            raise UserError("method=latent_gp needs a dataset with a fixed set of rows, such as dataset=table.")
        if self.update == "collapsed" and examples > self.batch_rows:
            raise UserError(
                f"method.update=collapsed needs all {examples} training rows in each step. "
                f"Set method.batch_rows={examples}, or use method.update=natural."
            )
        self.to(device).train()
        if isinstance(tasks, RowTasks):
            self.likelihood.check(filled(tasks.y, tasks.observed))
        if not self.examples:
            inducing = self.prior.inputs.shape[1]
            numbers = torch.arange(min(examples, max(CHUNK, ROWS_A_CENTRE * inducing)), device=device)
            batches = [
                tasks.rows(Draws.of(0, "inducing", some)) for some in numbers.tensor_split(len(numbers) // CHUNK + 1)
            ]
            self.prior.inputs.copy_(place(torch.cat([self.embed(batch.x) for batch in batches]), inducing))
            self.posterior.separate(self.prior(self.embed(batches[0].x)))
            if self.prior.mean.requires_grad:
                y, mask = self._targets(batches[0]), batches[0].mask
                start_mean(self.prior.mean, self.likelihood, y, mask, lambda guesses: guesses.nanmean(0))
        self.examples.fill_(examples)

    def embed(self, x: Inputs) -> Float[Tensor, "N D"]:
        return self.normalise(self.features(map_inputs(lambda t: t.unsqueeze(0), x)))[0].to(self.dtype)

    def loss(self, batch: Rows) -> Float[Tensor, ""]:
        """Minus the evidence lower bound, or in its phases the leave-one-out objective, for each training row."""
        given, y = self.prior(self.embed(batch.x)), self._targets(batch)
        log_prior = log_hyperprior(self.prior, self.likelihood)
        if self.update == "collapsed":
            bound = Collapsed.of(cast(Gaussian, self.likelihood), given, y, batch.mask).bound
            return -(bound + log_prior) / self.examples
        bound_phase = self.steps % (2 * self.phase_steps) < self.phase_steps if self.leaves_one_out else None
        q = self.posterior.marginals(given, learn=bound_phase)
        fit = expected_log_likelihood(self.likelihood, q, y, batch.mask).mean()
        value = fit - self.posterior.divergence() / self.examples
        if bound_phase is not None:
            value = value.where(bound_phase, leave_one_out(self.likelihood, q, y, batch.mask, LOO_SAMPLES).mean())
        return -(value + log_prior / self.examples)

    @torch.no_grad()
    def after_update(self, batch: Rows, share: Float[Tensor, ""], healthy: Bool[Tensor, ""]) -> None:
        rate = self.natural_rate * share.to(self.dtype) * self.examples  # the loss is for one row
        if self.update == "collapsed":
            given, likelihood = self.prior(self.embed(batch.x)), cast(Gaussian, self.likelihood)
            self.posterior.assign(*Collapsed.of(likelihood, given, self._targets(batch), batch.mask).optimum(), healthy)
        elif self.update == "natural":
            natural_step(self.posterior, rate, healthy)
            self.posterior.zero_grad()
        elif len(self.posterior.logits) > 1:  # a component that lost its weight early would never find its peak
            weight_step(self.posterior, rate, healthy & (self.steps >= EQUAL_WEIGHTS))
        self.steps += healthy

    def marginals(self, x: Inputs) -> Marginals:
        """The posterior of the latent functions at inputs `(N ...)`, a component at a time."""
        rows = len(first_input(x))
        chunks = (map_inputs(lambda t, at=start: t[at : at + CHUNK], x) for start in range(0, rows, CHUNK))
        parts = [self.posterior.marginals(self.prior(self.embed(chunk))) for chunk in chunks]
        mean, variance = torch.cat([q.mean for q in parts], 1), torch.cat([q.variance for q in parts], 1)
        return Marginals(parts[0].weights, mean, variance)

    def predict(self, x: Inputs) -> Predictive:
        """The predictive distribution at inputs `(B Q ...)`."""
        points = first_input(x).shape[:2]
        q = self.marginals(map_inputs(lambda t: t.flatten(0, 1), x))
        mean, variance = q.mean.unflatten(1, points), q.variance.unflatten(1, points)
        if len(q.weights) == 1:
            return self.likelihood.predictive(mean[0], variance[0])
        return self.likelihood.predictive(mean, variance, q.weights)

    def adapt(self, x: Inputs, y: SupportTargets, mask: SupportMask = None) -> Predictor:
        """The posterior already holds the training rows, and takes nothing from a support."""
        return self.predict

    def parameter_groups(self, lr: float, gp_lr: float, weight_decay: float) -> list[dict[str, Any]]:
        q, network = self.posterior, [*self.backbone.parameters(), *self.normalise.parameters()]
        rates = [
            ([*self.prior.kernels.parameters(), self.prior.mean, *self.likelihood.parameters()], gp_lr),
            ([self.prior.inputs], gp_lr * self.inducing_rate),
        ]
        if len(q.logits) == 1:  # it never moves, but Adam needs a parameter even where all else is fixed
            rates.append(([q.logits], 0.0))
        if self.update == "adam":
            rates.append(([q.mean, q.log_diagonal], gp_lr))
            if q.lower is not None:  # the M entries of a row together move as far as one other parameter
                rates.append(([q.lower], gp_lr / math.sqrt(q.lower.shape[-1])))
        gp = [{"params": params, "lr": rate, "weight_decay": 0.0} for params, rate in rates]
        return [{"params": network, "lr": lr, "weight_decay": weight_decay}, *gp]

    def hyperparameters(self) -> dict[str, Tensor]:
        values = {name: value for name, value in constrained_values(self.prior).items() if name != "inputs"}
        values |= {f"likelihood.{name}": value for name, value in constrained_values(self.likelihood).items()}
        return values | ({"weights": self.posterior.logits.detach().softmax(0)} if len(self.posterior.mean) > 1 else {})

    def _targets(self, batch: Rows) -> Float[Tensor, "N C"]:
        return filled(batch.y, batch.mask).to(self.dtype)


def _leaves_one_out(objective: Objective, likelihood: Likelihood) -> bool:
    if objective is marginal:
        return False
    if objective is not loo:
        raise UserError("method=latent_gp takes objective=marginal or objective=loo.")
    if not likelihood.differentiable:
        raise UserError("objective=loo needs a likelihood with gradients. Use objective=marginal.")
    return True


def _update(update: str, one_full_gaussian: bool, likelihood: Likelihood, leaves_one_out: bool) -> str:
    if update == "auto":
        return "natural" if one_full_gaussian else "adam"
    if update != "adam" and not one_full_gaussian:
        raise UserError(f"method.update={update} needs method.components=1 and method.covariance=full.")
    if update == "collapsed" and (leaves_one_out or not isinstance(likelihood, Gaussian)):
        raise UserError("method.update=collapsed needs likelihood=gaussian and objective=marginal.")
    return update
