"""What meta-training maximises. Each objective takes episodes of features and scores them, per value."""

from collections.abc import Callable
from typing import cast

from jaxtyping import Float
from torch import Tensor

from dkt_lightning.episode import Episode, filled, mask_for, masked_mean, observed
from dkt_lightning.gp.episodic import Variational
from dkt_lightning.gp.exact import Exact
from dkt_lightning.gp.model import GP

Inference = Exact | Variational
Objective = Callable[[GP, Inference, Episode], Tensor]


def marginal(gp: GP, inference: Inference, episode: Episode) -> Float[Tensor, " B"]:
    """log p(y | x) of support and query together: equations 7 and 8, line 5 of Algorithm 1; or its lower bound."""
    y, mask = episode.y, episode.mask
    log_evidence = inference.log_evidence(gp, cast(Tensor, episode.x), y, mask)
    return log_evidence / observed(y, mask).sum((1, 2)).clamp_min(1)


def predictive(gp: GP, inference: Inference, episode: Episode) -> Float[Tensor, " B"]:
    """log p(y* | x*, support) of each query: a density, or for classes a cross-entropy."""
    posterior = inference.condition(gp, cast(Tensor, episode.support_x), episode.support_y, episode.support_mask)
    log_prob = posterior(cast(Tensor, episode.query_x)).log_prob(filled(episode.query_y, episode.query_mask))
    return masked_mean(log_prob, mask_for(log_prob, episode.query_mask))


def cross_validated(gp: GP, inference: Inference, episode: Episode) -> Float[Tensor, " B"]:
    """`predictive`, averaged over folds of the episode that are each the support in turn.

    The features are computed once, so the further folds cost next to nothing and make the gradient less noisy.
    """
    scores = predictive(gp, inference, episode.folds(gp.likelihood.classifies))
    return scores.view(len(episode.support_y), -1).mean(1)


def loo(gp: GP, inference: Inference, episode: Episode) -> Float[Tensor, " B"]:
    """log p(y_i | x_i, all other points) of support and query together.

    Label regression scores the Gaussian density of the +1 and -1 targets. A cross-entropy would reward centred
    features, which sum to zero, for giving a left-out label away.
    """
    y, mask = episode.y, episode.mask
    return inference.log_left_out(gp, cast(Tensor, episode.x), y, mask) / observed(y, mask).sum((1, 2)).clamp_min(1)
