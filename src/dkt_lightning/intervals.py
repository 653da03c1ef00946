"""The interval that stands beside every mean score. It imports no torch."""

import math

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit


def half_width(values: Float[np.ndarray, " n"]) -> float:
    """Of Student's 95% interval for the mean: t(0.975, n - 1) s / sqrt(n). NaN for one value."""
    n = len(values)
    with np.errstate(invalid="ignore"):
        return float(stdtrit(n - 1, 0.975) * values.std(ddof=1) / math.sqrt(n)) if n > 1 else math.nan
