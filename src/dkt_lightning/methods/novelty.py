"""How unlike its support a query is, for any method whose predictions have a posterior variance."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from dkt_lightning.episode import known
from dkt_lightning.methods.base import FeatureMethod, FeaturePredictor, Method, SupportMask, SupportTargets
from dkt_lightning.predictive import Predictive

FOLDS = 10
FALSE_ALARMS = 0.05
SMALL_SIZES = (1, 2, 4, 8)  # a small class counts as the largest of these that it reaches; from 16, as any other


@dataclass(frozen=True)
class Novelty:
    """`score(z)`, of embedded queries, is the share of the prior variance that the support leaves.

    It runs from 0, where the support says all, to 1, where it says nothing. `flags` says which pass their threshold.
    """

    score: Callable[[Tensor], Tensor]  # (B Q D) to (B Q)
    threshold: Float[Tensor, "B 1"]
    class_thresholds: Float[Tensor, "B C"] | None = None  # `threshold`, or higher for a small class

    def flags(self, scores: Float[Tensor, "B Q"], predictive: Predictive) -> Bool[Tensor, "B Q"]:
        """A query is held to the threshold of its predicted class."""
        if self.class_thresholds is None:
            return scores > self.threshold
        return scores > self.class_thresholds.gather(1, predictive.mean.argmax(2))


@torch.no_grad()
def fit_novelty(
    method: Method,
    z: Float[Tensor, "B S D"],
    y: SupportTargets,
    mask: SupportMask = None,
    classes: bool = True,
) -> Novelty | None:
    """From the embedded support, whose `y` holds `classes` or numbers. None if the method has no variance.

    Each example is scored with its fold held out. The threshold is the conformal 95% point of those scores,
    or the largest where there are under 19: about 5% of queries like the support pass it, or 1 in n + 1.
    The only example of a class is a stranger to the rest, and is not counted, nor is a small class. If all are
    strangers, the threshold is their median: a flagged query is stranger than a typical example of another class.
    """
    if not isinstance(method, FeatureMethod):
        return None
    mask = torch.ones_like(y[..., :1], dtype=torch.bool) if mask is None else mask
    posterior = method.adapt_features(z, y, mask)
    if posterior(z[:, :1]).latent_variance is None:
        return None
    prior = method.adapt_features(z[:, :1], y[:, :1], torch.zeros_like(mask[:, :1]))

    @torch.no_grad()
    def share(predictor: FeaturePredictor, queries: Tensor) -> Tensor:
        left, whole = predictor(queries).latent_variance, prior(queries).latent_variance
        assert left is not None and whole is not None
        return (left / whole).nan_to_num(0.0).clamp(0, 1).mean(2).double()

    def without(hidden: Tensor) -> Tensor:
        """Each example's score, given the support less those `hidden`."""
        return share(method.adapt_features(z, y, mask & ~hidden.unsqueeze(2)), z)

    # Folds are dealt out class by class, so that they share each class evenly in any order of the support.
    order = y.argmax(2).argsort(dim=1, stable=True).argsort(1) if classes else torch.arange(y.shape[1]).to(z.device)
    folds = (order % FOLDS).expand(y.shape[:2])
    held_out = z.new_zeros(y.shape[:2], dtype=torch.float64)
    for fold in range(min(FOLDS, y.shape[1])):
        held_out = without(folds == fold).where(folds == fold, held_out)

    present, labels = mask.any(2), known(y, mask)
    sizes = labels.sum(1, keepdim=True)
    counted = (labels * ((sizes > 1) & ~_small(sizes))).sum(2) > 0 if classes else present
    threshold = torch.stack([_threshold(*task) for task in zip(held_out, counted, present, strict=True)]).unsqueeze(1)
    by_class = _class_thresholds(without, labels, threshold) if classes else None
    return Novelty(lambda queries: share(posterior, queries), threshold, by_class)


def _small(sizes: Tensor) -> Tensor:
    """Which classes are at most half the size of the largest."""
    return (2 * sizes <= sizes.amax(-1, keepdim=True)) & (sizes < 2 * SMALL_SIZES[-1])


def _class_thresholds(
    without: Callable[[Tensor], Tensor], labels: Float[Tensor, "B S C"], threshold: Float[Tensor, "B 1"]
) -> Float[Tensor, "B C"]:
    """Fewer examples leave more variance, so a small class gets a threshold of its own.

    The larger classes take turns to be thinned to its size, and the examples taken out are scored as queries of such
    a class: conformal prediction within a category (Vovk, 2012), here the size.
    """
    sizes = labels.sum(1)
    place, own_size = ((labels.cumsum(1) - 1) * labels).sum(2), (labels * sizes.unsqueeze(1)).sum(2).clamp_min(1)
    thresholds = threshold.expand_as(sizes)
    for size in SMALL_SIZES:
        small = _small(sizes) & (size <= sizes) & (sizes < 2 * size)
        if not small.any():
            continue
        large = sizes >= 2 * size
        count, hidden = large.sum(1, keepdim=True).clamp_min(1), []
        for turn in range(FOLDS):
            thinned = large & (large.cumsum(1) - 1 == turn % count)
            kept = (place - size * (turn // count)) % own_size < size
            hidden.append(((labels * thinned.unsqueeze(1)).sum(2) > 0) & ~kept)
        scores, counted = torch.cat([without(each) for each in hidden], 1), torch.cat(hidden, 1)
        own = torch.stack([_threshold(*task, torch.ones_like(task[1])) for task in zip(scores, counted, strict=True)])
        thresholds = own.unsqueeze(1).maximum(threshold).where(small, thresholds)
    return thresholds


def _threshold(scores: Tensor, counted: Tensor, present: Tensor) -> Tensor:
    if not (count := int(counted.sum())):
        return scores[present].median()
    return scores[counted].kthvalue(min(count, math.ceil((1 - FALSE_ALARMS) * (count + 1)))).values
