"""Where to start the prior mean of a new model: counts, for one, may lie far from exp(0)."""

import math
from collections.abc import Callable

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from dkt_lightning.episode import observed
from dkt_lightning.gp.likelihoods.base import Likelihood

HOPELESS = 10.0  # nats a point


def start_mean(
    mean: Float[Tensor, " L"],
    likelihood: Likelihood,
    y: Float[Tensor, "N C"],
    mask: Bool[Tensor, "N #C"] | None,
    centre: Callable[[Tensor], Tensor],
) -> None:
    """Set `mean` where the targets put it. `centre` reduces each column of guesses, in which the missing are NaN."""
    if (guess := likelihood.guess(y)) is not None:
        typical = centre(guess[0].where(observed(y, mask), torch.nan))
        mean[: len(typical)] = typical.nan_to_num(0.0)
    elif (level := _distant_level(likelihood, y.to(mean.dtype))) is not None:
        mean[: len(level)] = level


def _distant_level(likelihood: Likelihood, y: Float[Tensor, "N C"]) -> Float[Tensor, " C"] | None:
    """The targets' medians or their logarithms, if as constant f they explain `y` far better than zero does.

    Such targets are not standardised, and Adam would take thousands of steps to carry a mean to, say, 500.
    """
    outputs = y.shape[1]
    if likelihood.classifies or (latents := likelihood.latents(outputs)) < outputs:
        return None

    def fit(level: Tensor) -> float:
        f = torch.cat([level, level.new_zeros(latents - outputs)]).expand(len(y), -1)
        try:
            return float(likelihood.log_prob(y, f).nan_to_num(-math.inf).median())
        except ValueError:  # the user's function need not take so large an f
            return -math.inf

    median = y.median(0).values
    best = max((median, median.clamp_min(1).log()), key=fit)
    return best if fit(best) > fit(torch.zeros_like(best)) + HOPELESS else None
