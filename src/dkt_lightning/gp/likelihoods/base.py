"""A likelihood is a log density. All else has a default, which closed forms and quadrature override."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import gpytorch
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from dkt_lightning.episode import Kind, TaskSpec, filled
from dkt_lightning.errors import NonFiniteError, UserError
from dkt_lightning.gp.likelihoods.expectations import Latent, deviation_of, fixed_draws, score_function_mean
from dkt_lightning.gp.likelihoods.predictions import Averaged, LatentSummary
from dkt_lightning.predictive import Density

Targets = Float[Tensor, "... C"]
Values = Float[Tensor, "... L"]  # of the L latent functions
LogProb = Float[Tensor, "... K"]  # K = C, one for each output, or K = 1 for the whole point
PREDICTION_DRAWS = 256

log = logging.getLogger(__name__)


class Likelihood(gpytorch.Module):
    """p(y | f) for one point. Only `log_prob` is required.

    In training mode, Monte Carlo takes new draws for every point. Otherwise all points share one fixed set, so
    that a result is repeatable and does not depend on the other points.
    """

    kinds: ClassVar[tuple[Kind, ...]] = ("regression", "classification")
    differentiable: bool = True  # False: score-function gradients, and the step runs eagerly
    control_variate: bool = True
    scatter: float = 0.0  # above 0, DKT learns a variance, from this one, that each point adds to its own f

    def __init__(self, spec: TaskSpec | None = None, samples: int = 64) -> None:
        if samples < 4:
            raise UserError(f"likelihood.samples must be 4 or more, not {samples}.")
        super().__init__()
        self.classifies, self.outputs, self.samples, self.held = False, 1, samples, False
        if spec is not None:
            self.serve(spec)

    def serve(self, spec: TaskSpec) -> None:
        """Take on these tasks, unless they are of a kind that it cannot do."""
        if spec.kind not in self.kinds:
            raise UserError(
                f"The {type(self).__name__} likelihood is for {self.kinds[0]}, and these tasks are {spec.kind}. "
                f"Choose another likelihood or, for a table, set dataset.kind={self.kinds[0]}."
            )
        self.classifies = spec.kind == "classification"
        self.outputs = 1 if self.classifies else spec.outputs  # classes share their parameters

    def log_prob(self, y: Targets, f: Values) -> LogProb:
        """log p(y | f). The leading axes of `f` may hold samples, over which `y` broadcasts."""
        raise UserError(f"The likelihood {type(self).__name__} needs a method log_prob(y, f). Give it one.")

    def latents(self, outputs: int) -> int:
        """The number of latent functions for this many target columns."""
        return outputs

    def guess(self, y: Targets) -> tuple[Targets, Tensor] | None:
        """Where each target alone puts its output's latent function, and how precisely. Inference starts there."""
        return None

    def check(self, y: Targets) -> None:
        """Refuse targets outside the support. It reads values on the host, so it is no part of a step."""
        self.refuse(y, ~y.isfinite(), "finite numbers")

    @torch.no_grad()
    def check_missing(self, y: Float[Tensor, "N C"], mask: Bool[Tensor, "N C"]) -> None:
        """One density for the whole point can use only the rows that have every target."""
        if not (partial := int((mask.any(1) & ~mask.all(1)).sum())):
            return
        one = filled(y, mask)[:1].double()
        if self.evaluate(one, one.new_zeros(1, self.latents(y.shape[1]))).shape[1] == 1:
            cause = f"The likelihood {self.label} gives one log density for all targets together"
            if not mask.all(1).any():
                raise UserError(f"{cause}, and no row has them all. Make it return one for each target.")
            log.warning(f"{cause}, so {partial} row(s) that lack one count for nothing. Return one for each target.")

    def refuse(self, y: Targets, wrong: Tensor, allowed: str) -> None:
        if wrong.any():
            place = wrong.nonzero()[0]
            raise UserError(
                f"The {type(self).__name__} likelihood takes {allowed}, and target column {int(place[-1]) + 1} holds "
                f"{float(y[tuple(place)]):g}. Correct the data, set dataset.scale_targets=false if a table's targets "
                "were standardised, or choose another likelihood."
            )

    def expected_log_prob(self, y: Targets, mean: Values, variance: Values) -> LogProb:
        """E[log p(y | f)] for f ~ N(mean, variance), by Monte Carlo."""
        if self.training and not self.held:
            draws = torch.randn(self.samples, *mean.shape, dtype=mean.dtype, device=mean.device)
        else:
            draws = fixed_draws(self.samples, mean)
        f = mean + deviation_of(variance) * draws
        if self.differentiable:
            return self.evaluate(y, f).mean(0)
        return score_function_mean(self.evaluate(y, f.detach()), draws, mean, variance, self.control_variate)

    @contextmanager
    def repeatable(self) -> Iterator[None]:
        """Use the fixed draws in training too, so that two estimates can be compared."""
        before, self.held = self.held, True
        try:
            yield
        finally:
            self.held = before

    def evaluate(self, y: Targets, f: Values) -> LogProb:
        """`log_prob`, with its shape checked, and its values too unless a training step would have to wait."""
        values, shapes = self.log_prob(y, f), [(*f.shape[:-1], width) for width in sorted({1, y.shape[-1]})]
        if not isinstance(values, Tensor) or values.shape not in shapes:
            found = f"the shape {tuple(values.shape)}" if isinstance(values, Tensor) else type(values).__name__
            raise UserError(
                f"The likelihood {self.label} returned {found} for f of shape {tuple(f.shape)}. Return a tensor of "
                f"shape {' or '.join(map(str, shapes))}: a log density for the point, or one for each target."
            )
        if not (self.training and self.differentiable):
            self.require_finite(values, y, f)
        return values

    def require_finite(self, values: LogProb, y: Targets, f: Values) -> None:
        if (wrong := ~values.isfinite() & f.isfinite().all(-1, keepdim=True)).any():
            *point, column = wrong.nonzero()[0].tolist()
            value, at = float(values.detach()[(*point, column)]), (y.expand(*f.shape[:-1], -1), f)
            targets, latent = (", ".join(f"{each:.4g}" for each in part[tuple(point)].tolist()) for part in at)
            raise NonFiniteError(
                f"The likelihood {self.label} returned {'NaN' if value != value else value} at y = [{targets}], "
                f"f = [{latent}]. It must be finite for every real f, so pass f through a link such as exp; and "
                "check that this target is inside its support."
            )

    @property
    def label(self) -> str:
        """What a message calls it."""
        return type(self).__name__

    def predictive(
        self,
        mean: Float[Tensor, "*M B Q L"],
        variance: Float[Tensor, "*M B Q L"],
        weights: Float[Tensor, " components"] | None = None,
    ) -> Density:
        """p(y) = E[p(y | f)] for f ~ N(mean, variance), or with `weights` for a mixture of M such."""
        return self.observe(Latent.of(mean, variance, weights))

    def log_predictive(self, y: Targets, mean: Values, variance: Values) -> LogProb:
        """log E[p(y | f)], for `(B Q _)` points."""
        return self.predictive(mean, variance).log_prob(y)

    def observe(self, latent: Latent) -> Density:
        """`predictive`, by Monte Carlo. Classes can be listed; of numbers, a density alone gives no mean."""

        def density(y: Tensor) -> Tensor:
            f, log_weights = latent.draw(max(self.samples, PREDICTION_DRAWS), self.differentiable)
            values = self.evaluate(y.to(f.dtype), f)
            return (log_weights + (values.sum(-1, keepdim=True) if self.classifies else values)).logsumexp(0)

        mean, variance = latent.moments
        if not self.classifies:
            return LatentSummary(mean, variance, outputs=self.outputs, density=density)
        labels = torch.eye(mean.shape[-1], device=mean.device)
        return Averaged(mean, variance, log_expected=torch.cat([density(label) for label in labels], -1))
