"""Scores for each episode, and their means with 95% intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from dkt_lightning.episode import Episode, filled, mask_for, masked_mean, observed
from dkt_lightning.errors import UserError
from dkt_lightning.evaluation.calibration import Answers, Reliability
from dkt_lightning.intervals import half_width
from dkt_lightning.predictive import Distribution, Predictive

Summary = dict[str, dict[str, float | None]]
COMPLETE = "complete"  # the share of queries that have every target, where only those have a density


def mean_and_interval(values: Float[Tensor, " episodes"]) -> dict[str, float | None]:
    """The mean, and the half-width of Student's 95% interval for it."""
    values = values.detach().double().cpu()
    return {"mean": values.mean().item(), "ci95": half_width(values.numpy()) if len(values) > 1 else None}


@dataclass(frozen=True)
class Scores:
    episodes: dict[str, Tensor]  # one value an episode
    pooled: Summary = field(default_factory=dict)  # scores of all predictions together
    reliability: dict[str, Any] | None = None

    def summary(self) -> Summary:
        episodes = dict(self.episodes)
        if COMPLETE in episodes:
            if not (scored := episodes[COMPLETE] > 0).any():
                raise UserError(
                    "The likelihood gives one log density for all targets together, and no held-out row has them "
                    "all. Make it return one for each target."
                )
            episodes["nll"] = episodes["nll"][scored]
        return {name: mean_and_interval(values) for name, values in episodes.items()} | self.pooled


def regression_scores(batches: Iterable[tuple[Episode, Predictive]], scale: list[float] | None = None) -> Scores:
    """Errors on the queries, with the targets' `scale` restored. The trivial predictor is the support mean.

    A likelihood that is only a density predicts no mean and no interval of the targets, and is scored by `nll` alone.
    """
    scored = []
    for episode, predictive in batches:
        y, unit = episode.query_y, episode.query_y.new_tensor(scale or [1.0], dtype=torch.float64)
        seen, mask = observed(episode.support_y, episode.support_mask), episode.query_mask
        support_mean = episode.support_y.where(seen, 0.0).sum(1, keepdim=True) / seen.sum(1, keepdim=True).clamp_min(1)
        values = {"mse": ((predictive.mean - y) * unit) ** 2, "mse_trivial": ((support_mean - y) * unit) ** 2}
        if isinstance(predictive, Distribution):
            log_prob = predictive.log_prob(filled(y, mask))
            values["nll"] = (unit.log() if log_prob.shape == y.shape else unit.log().sum()) - log_prob
            if predictive.describes_targets:
                values["coverage95"] = predictive.covers(y).double()
            else:
                del values["mse"], values["mse_trivial"]
        scores = {name: masked_mean(value, mask_for(value, mask)) for name, value in values.items()}
        if mask is not None and "nll" in values and values["nll"].shape[-1] < mask.shape[-1]:
            scores[COMPLETE] = masked_mean(mask.all(-1, keepdim=True).double(), mask.any(-1, keepdim=True))
        scored.append({name: value.cpu() for name, value in scores.items()})
    return Scores({name: torch.cat([batch[name] for batch in scored]) for name in scored[0]})


def classification_scores(answers: Answers, temperature: float = 1.0) -> Scores:
    """Each score after temperature scaling, and `_raw` before. The trivial predictor guesses the commonest class."""
    episodes: dict[str, Tensor] = {}
    pooled: Summary = {}
    diagrams = {}
    for suffix, diagram, divisor in (("", "calibrated", temperature), ("_raw", "raw", 1.0)):
        log_p = answers.log_probabilities(divisor)
        confidence = log_p.amax(-1, keepdim=True).exp()
        correct = answers.y.gather(-1, answers.logits.argmax(-1, keepdim=True))
        values = {
            "accuracy": correct,
            "nll": -(log_p * answers.y).sum(-1, keepdim=True),
            "brier": (log_p.exp() - answers.y).square().sum(-1, keepdim=True),
        }
        episodes |= {name + suffix: masked_mean(value, answers.mask) for name, value in values.items()}
        reliability = Reliability.of(confidence, correct, answers.mask)
        pooled |= {name + suffix: value for name, value in reliability.errors().items()}
        diagrams[diagram] = reliability.diagram()
    episodes["accuracy_trivial"] = masked_mean((answers.y * answers.guess).sum(-1, keepdim=True), answers.mask)
    return Scores(episodes, pooled, diagrams)
