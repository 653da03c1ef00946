"""Likelihoods made of a user's function: a log density, or a simulator to invert."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dkt_lightning import options
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError, require_positive
from dkt_lightning.gp.likelihoods.base import PREDICTION_DRAWS, Likelihood, LogProb, Targets, Values
from dkt_lightning.gp.likelihoods.expectations import Latent
from dkt_lightning.gp.likelihoods.normal import register_noise
from dkt_lightning.gp.likelihoods.predictions import NormalMixture
from dkt_lightning.gp.parameters import positive
from dkt_lightning.predictive import normal_log_prob

Function = str | Callable[..., Any] | None


class Own(Likelihood):
    """Calls a function on matrices with a row a point: tensors if it is differentiable, or else float64 arrays."""

    def __init__(
        self,
        spec: TaskSpec,
        function: Function = None,
        latents: int | None = None,
        differentiable: bool = False,
        samples: int = 64,
    ) -> None:
        require_positive("likelihood", latents=latents)
        super().__init__(spec, samples)
        if latents and self.classifies:
            raise UserError("Classes have one latent function each. Leave likelihood.latents out.")
        self.function, self.width, self.differentiable = _imported(function), latents, differentiable
        self.path = function if isinstance(function, str) else getattr(function, "__name__", repr(function))

    @property
    def label(self) -> str:
        return f"function '{self.path}'"

    def latents(self, outputs: int) -> int:
        return self.width or outputs

    def check(self, y: Targets) -> None:
        """The function is tried on every target, at f = 0."""
        super().check(y)
        f = y.new_zeros(*y.shape[:-1], self.latents(y.shape[-1]), dtype=torch.float64)
        self.require_finite(self.evaluate(y.double(), f), y, f)

    def call(self, widths: set[int], *arguments: Tensor) -> Tensor:
        """The function's result, with one of these `widths` and the leading axes of f, the last argument."""
        f = arguments[-1]
        rows = [each.expand(*f.shape[:-1], -1).flatten(0, -2) for each in arguments]
        given = rows if self.differentiable else [np.array(each.detach().cpu().numpy(), np.float64) for each in rows]
        try:
            with np.errstate(all="ignore"):  # what is not finite gets a message of its own
                result = self.function(*given)
            if not self.differentiable:
                result = torch.from_numpy(np.asarray(result).astype(np.float64))
        except Exception as error:
            raise UserError(
                f"The likelihood {self.label} failed with {type(error).__name__}: {error}. It is given "
                f"{'tensors' if self.differentiable else 'NumPy arrays'} (see likelihood.differentiable) of shape "
                f"{' and '.join(str(tuple(each.shape)) for each in rows)}."
            ) from error
        if not isinstance(result, Tensor) or (rows[-1].requires_grad and self.differentiable > result.requires_grad):
            raise UserError(
                f"The likelihood {self.label} returned no tensor with a gradient. Set likelihood.differentiable=false."
            )
        count = len(rows[0])
        shapes = [(count,)] * (1 in widths) + [(count, width) for width in sorted(widths)]
        if result.shape not in shapes:
            raise UserError(
                f"The likelihood {self.label} returned the shape {tuple(result.shape)} for {count} points. "
                f"Return {' or '.join(map(str, shapes))}."
            )
        return result.to(f.device, f.dtype).reshape(*f.shape[:-1], -1)


class BlackBox(Own):
    """log p(y | f) = function(y, f), from y `(n C)` and f `(n L)` to `(n)`, or to `(n C)` for separate outputs."""

    def log_prob(self, y: Targets, f: Values) -> LogProb:
        return self.call({1, y.shape[-1]}, y, f)


class ForwardModel(Own):
    """y ~ N(function(f), noise), for a simulator from f `(n L)` to `(n C)`. Inferring f inverts it."""

    kinds = ("regression",)
    noise = positive("noise")

    def __init__(
        self,
        spec: TaskSpec,
        function: Function = None,
        latents: int | None = None,
        differentiable: bool = False,
        samples: int = 64,
        noise: float = 0.1,
        learn_noise: bool = True,
    ) -> None:
        super().__init__(spec, function, latents, differentiable, samples)
        register_noise(self, spec.outputs, noise, learn_noise)

    def log_prob(self, y: Targets, f: Values) -> LogProb:
        return normal_log_prob((y - self.call({self.outputs}, f)).square(), self.noise)

    def observe(self, latent: Latent) -> NormalMixture:
        f, log_weights = latent.draw(max(self.samples, PREDICTION_DRAWS), self.differentiable)
        means = self.call({self.outputs}, f)
        return NormalMixture(*latent.moments, means=means, variances=self.noise, log_weights=log_weights)


def _imported(function: Any) -> Callable[..., Any]:
    if function is None:
        raise UserError("This likelihood needs your function. Set likelihood.function=MODULE.NAME.")
    found = options.imported("likelihood.function", function) if isinstance(function, str) else function
    if not callable(found):
        raise UserError(f"likelihood.function must name a function, as MODULE.NAME, not {function!r}.")
    return found
