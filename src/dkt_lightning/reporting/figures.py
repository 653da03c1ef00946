"""A run's figures: which apply to its model and data, and the numbers that go into each."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

import torch
from matplotlib.figure import Figure
from torch import Tensor

from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.data.qmul import YAWS, Trajectories
from dkt_lightning.data.sines import Sines
from dkt_lightning.data.source import TaskSource
from dkt_lightning.episode import Episode, observed
from dkt_lightning.evaluation.cutout import cut_out
from dkt_lightning.evaluation.episodes import Condition, Examiner
from dkt_lightning.evaluation.scores import Scores
from dkt_lightning.files import atomic
from dkt_lightning.methods.base import FeatureMethod, Method
from dkt_lightning.methods.dkt import DKT
from dkt_lightning.model_file import Model
from dkt_lightning.predictive import Distribution, Predictive
from dkt_lightning.reporting import plots
from dkt_lightning.reporting.row_figures import row_figures

TASKS_SHOWN = 3
POINTS_SHOWN = 300


@torch.no_grad()
def draw_figures(
    model: Model, dataset: str, source: TaskSource, tests: list[Condition], scores: dict[str, Scores], folder: Path
) -> list[Path]:
    paths = []
    for name, figure in _figures(model, dataset, source, tests, scores) if tests else ():
        paths.append(folder / f"{name}.png")
        with atomic(paths[-1]) as scratch:
            plots.save(figure, scratch)
    return paths


def _figures(
    model: Model, dataset: str, source: TaskSource, tests: list[Condition], scores: dict[str, Scores]
) -> Iterator[tuple[str, Figure]]:
    test, method = tests[0], model.method
    if reliability := scores[test.name].reliability:
        yield "reliability", plots.reliability(reliability)
    if not source.has_tasks:
        yield from row_figures(model, source, test, dataset)
    elif isinstance(test.tasks, Sines):
        yield "fit", _fit(method, tests)
    elif isinstance(test.tasks, Trajectories):
        yield "trajectory", _trajectory(method, test, ImageFormat.of(model.spec))
    elif "mse" in scores[test.name].episodes:  # a likelihood that is only a density predicts no target
        yield "fit", _against_truth(method, test)
    if isinstance(method, FeatureMethod):
        yield "latent", _latent(method, test, classes=model.spec.kind == "classification")


def _band(predictive: Predictive) -> Tensor:
    """The mean and the 95% interval of the first output, `(3 B Q)`. A point prediction's has no width."""
    ends = [predictive.quantile(p) if isinstance(predictive, Distribution) else predictive.mean for p in (0.025, 0.975)]
    return torch.stack([predictive.mean, *ends])[..., 0].cpu()


def _fit(method: Method, tests: list[Condition]) -> Figure:
    rows = {}
    for test in tests:
        tasks, draws = cast(Sines, test.tasks), test.draws(0, TASKS_SHOWN)
        episode = tasks.sample(draws, test.shots)
        grid = torch.linspace(tasks.low, tasks.high, 300, device=test.device).expand(len(draws.keys), -1)[..., None]
        band = _band(method.adapt(episode.support_x, episode.support_y)(grid))
        support = torch.cat([cast(Tensor, episode.support_x), episode.support_y], -1).cpu()
        truth = tasks.curve(draws, grid)[..., 0].cpu()
        rows[test.name] = [
            plots.Fit(grid[0, :, 0].cpu().numpy(), band[:, task].numpy(), truth[task].numpy(), support[task].numpy())
            for task in range(len(truth))
        ]
    return plots.fits(rows, trained_up_to=cast(Sines, tests[0].tasks).high)


def _trajectory(method: Method, test: Condition, image_format: ImageFormat) -> Figure:
    tasks, candidates = cast(Trajectories, test.tasks), test.draws(0, 10)
    lively = int(tasks.pick(candidates, test.shots).y.std((1, 2)).argmax())  # not one that stays level
    draws = test.draws(lively, lively + 1)
    yaws = (cast(Tensor, tasks.pick(draws, test.shots).x)[0] % len(YAWS)).cpu()
    episode = tasks.sample(draws, test.shots)
    frames = torch.cat(
        [cast(Tensor, episode.support_x), cut_out(cast(Tensor, episode.query_x), draws, image_format)], 1
    )
    band = _band(method.adapt(episode.support_x, episode.support_y)(frames))[:, 0]
    y, order, shot = episode.y[0, :, 0].cpu(), yaws.argsort(), test.shots.shot
    support = torch.stack([yaws[:shot], y[:shot]], -1)
    fit = plots.Fit(yaws[order].numpy(), band[:, order].numpy(), y[order].numpy(), support.numpy())
    return plots.trajectory(fit, frames[0].mean(1).cpu()[order].numpy(), cut=int(yaws[shot]))


def _against_truth(method: Method, test: Condition) -> Figure:
    truths, bands = [], []
    for episode, predictive in Examiner(method, test)(count=min(test.count, 50)):
        seen = observed(episode.query_y, episode.query_mask)[:, :4, 0].cpu()
        truths.append(episode.query_y[:, :4, 0].cpu()[seen])
        bands.append(_band(predictive)[..., :4][:, seen])
    return plots.against_truth(torch.cat(truths).numpy(), torch.cat(bands, 1).numpy())


def _latent(method: FeatureMethod, test: Condition, classes: bool) -> Figure:
    episode: Episode = test.tasks.embedded(method.embed).sample(test.draws(0, 1), test.shots)
    seen = observed(episode.y, episode.mask)[0, :, 0]
    z, y = cast(Tensor, episode.x)[0, seen][:POINTS_SHOWN], episode.y[0, seen][:POINTS_SHOWN]
    target = y.argmax(-1) if classes else y[:, 0]
    centred = (z - z.mean(0)).flatten(1).double()
    strengths, directions = torch.linalg.eigh(centred @ centred.T)
    components = (directions * strengths.clamp_min(0).sqrt()).flip(1)[:, : min(2, centred.shape[1])]
    kernel = None
    if isinstance(method, DKT):
        ordered = z[(target if classes else components[:, 0]).argsort(stable=True)][None].to(method.inference.dtype)
        kernel = method.gp.covariance(ordered, ordered)[0].cpu().numpy()
    return plots.latent(components.cpu().numpy(), target.cpu().numpy(), kernel, classes)
