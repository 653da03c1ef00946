"""The figures of a dataset without tasks: the numbers that go into each, in the data's own units."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.figure import Figure
from scipy.spatial import KDTree
from torch import Tensor

from dkt_lightning.data import inversion
from dkt_lightning.data.rows import RowTasks
from dkt_lightning.data.source import TaskSource
from dkt_lightning.data.tables.columns import Number
from dkt_lightning.data.tables.encoding import Encoding
from dkt_lightning.data.tables.public import BIN_DAYS, DAYS_A_YEAR
from dkt_lightning.episode import Inputs, Rows, map_inputs, observed
from dkt_lightning.evaluation.calibration import Answers
from dkt_lightning.evaluation.episodes import Condition, Examiner
from dkt_lightning.gp.likelihoods import Mixed, Poisson
from dkt_lightning.methods.latent_gp import LatentGP
from dkt_lightning.model_file import Model
from dkt_lightning.predictive import Distribution, Predictive
from dkt_lightning.reporting import row_plots
from dkt_lightning.text import printable

TARGETS_SHOWN, ROWS_SHOWN, IMAGES_ACROSS = 3, 1000, 12
GRID, MAP_GRID, MAP_REACH = 300, 70, 0.35  # a map stops this many km from the nearest site


def row_figures(model: Model, source: TaskSource, test: Condition, dataset: str) -> Iterator[tuple[str, Figure]]:
    if model.spec.kind == "classification":
        if dataset == "mnist":
            yield "digits", _doubts(model, test)
        return
    view = View.of(model, source, test)
    if dataset == "coal" and isinstance(view.method.likelihood, Poisson):
        yield "intensity", _intensity(view)
    elif dataset == "jura":
        yield "maps", _maps(view)
    elif dataset == "inversion":
        yield "peaks", _posterior(view)
    elif model.spec.input_shape == (1,) and view.columns:
        yield "fit", _curves(view)
    else:
        yield "fit", row_plots.scatters([view.scatter(target) for target in view.shown], _mixing(view))


@dataclass(frozen=True)
class View:
    """A regression model beside some rows of each split."""

    method: LatentGP
    splits: dict[str, Rows]
    columns: list[Number]  # the inputs, if they are all plain numbers
    outputs: list[Number]
    device: torch.device

    @staticmethod
    def of(model: Model, source: TaskSource, test: Condition) -> "View":
        splits = {}
        for name, load in source.splits.items():
            tasks = cast(RowTasks, load().to(test.device))
            splits[name] = tasks.take(tasks.order[:ROWS_SHOWN])
        columns = [Number("x")] * (model.spec.input_shape == (1,))
        outputs = [Number(f"target {place + 1}") for place in range(model.spec.outputs)]
        if "table" in model.spec.preprocessing:
            encoding = Encoding.of(model.spec)
            columns = [each for each in encoding.columns if isinstance(each, Number) and not each.date]
            outputs = encoding.outputs
        return View(cast(LatentGP, model.method).eval(), splits, columns, outputs, test.device)

    @property
    def shown(self) -> range:
        return range(min(len(self.outputs), TARGETS_SHOWN))

    def predict(self, x: Inputs) -> Predictive:
        return self.method.predict(map_inputs(lambda t: t.unsqueeze(0).to(self.device), x))

    def band(self, x: Inputs) -> Float[np.ndarray, "3 N C"]:
        predictive = cast(Distribution, self.predict(x))
        band = torch.cat([predictive.mean, predictive.quantile(0.025), predictive.quantile(0.975)])
        return _restored(band, self.outputs)

    def points(self, target: int, *splits: str) -> Float[np.ndarray, "N _"]:
        """The inputs and then the target, of the rows that have it. `dkt evaluate` may have no training rows."""
        parts = [np.empty((0, len(self.columns) + 1))]
        for rows in (self.splits[name] for name in splits if name in self.splits):
            both = torch.cat([cast(Tensor, rows.x), rows.y[:, [target]]], 1)[observed(rows.y, rows.mask)[:, target]]
            parts.append(_restored(both, [*self.columns, self.outputs[target]]))
        return np.concatenate(parts)

    def axis(self, column: int, count: int, margin: float = 0.0) -> Float[Tensor, " count"]:
        values = torch.cat([cast(Tensor, rows.x)[:, column] for rows in self.splits.values()])
        return torch.linspace(float(values.min()) - margin, float(values.max()) + margin, count)

    def scatter(self, target: int) -> row_plots.Scatter:
        rows = self.splits["test"]
        seen = observed(rows.y, rows.mask)[:, target].cpu().numpy()
        truth, band = _restored(rows.y, self.outputs)[seen, target], self.band(rows.x)[..., target][:, seen]
        return row_plots.Scatter(_plain(self.outputs[target].name), truth, band)


def _curves(view: View) -> Figure:
    x = view.axis(0, GRID).unsqueeze(1)
    band = view.band(x)
    targets = {
        _plain(view.outputs[target].name): (
            band[..., target],
            view.points(target, "train"),
            view.points(target, "test"),
        )
        for target in view.shown
    }
    return row_plots.curves(_plain(view.columns[0].name), _restored(x, view.columns)[:, 0], targets)


def _intensity(view: View) -> Figure:
    """The rate is log-normal: with mean r and latent variance v, its quantiles are r exp(z sqrt(v) - v / 2)."""
    x = view.axis(0, GRID).unsqueeze(1)
    predictive, bins_a_year = view.predict(x), DAYS_A_YEAR / BIN_DAYS
    rate, variance = bins_a_year * predictive.mean[0, :, 0], cast(Tensor, predictive.latent_variance)[0, :, 0]
    band = torch.stack([rate, *(rate * (z * variance.sqrt() - variance / 2).exp() for z in (-1.96, 1.96))])
    years, bins = _restored(x, view.columns)[:, 0], view.points(0, *view.splits)
    return row_plots.intensity(years, band.cpu().numpy(), bins, bins_a_year)


def _posterior(view: View) -> Figure:
    x = view.axis(0, GRID).unsqueeze(1)
    q, field = view.method.marginals(x.to(view.device)), inversion.field(x)
    bands = torch.stack([q.mean + z * q.variance.sqrt() for z in (0, -1.96, 1.96)], 1)[..., 0].cpu().numpy()
    components = list(zip(q.weights.tolist(), bands, strict=True))
    truth = torch.cat([field, 2 * inversion.REFERENCE - field], 1).numpy()
    return row_plots.posterior(x[:, 0].numpy(), view.band(x)[..., 0], view.points(0, "train"), components, truth)


def _maps(view: View) -> Figure:
    grid = torch.stack(torch.meshgrid(*(view.axis(column, MAP_GRID, 0.3) for column in (0, 1)), indexing="xy"), -1)
    means = _restored(view.predict(grid.flatten(0, 1)).mean[0], view.outputs).reshape(MAP_GRID, MAP_GRID, -1)
    places = _restored(grid, view.columns)
    means[KDTree(view.points(0, *view.splits)[:, :2]).query(places)[0] > MAP_REACH] = math.nan
    fields = {view.outputs[each].name: (means[..., each], view.points(each, "train")[:, :2]) for each in view.shown}
    return row_plots.maps(places[0, :, 0], places[:, 0, 1], fields, view.scatter(0))


def _mixing(view: View) -> Float[np.ndarray, "C L"] | None:
    """Each weight, times the deviation of its latent function over the test rows."""
    if not isinstance(likelihood := view.method.likelihood, Mixed) or len(view.outputs) < 2:
        return None
    deviation = view.predict(view.splits["test"].x).latent_mean[0].std(0, correction=0)
    return (likelihood.mixing * deviation)[:TARGETS_SHOWN].cpu().numpy()


def _doubts(model: Model, test: Condition) -> Figure:
    answers = Answers.of(Examiner(model.method, test)(count=min(test.count, 2 * ROWS_SHOWN)))
    probabilities = answers.log_probabilities(model.temperature(model.spec.outputs, 1))[:, 0].exp()
    truth, (confidence, guess) = answers.y[:, 0].argmax(1), probabilities.max(1)
    order = confidence.argsort()
    sheets = {
        "The first test images": torch.arange(len(order)),
        f"The least certain of the first {len(order):,}": order,
        "The most confident mistakes among them": order[(guess != truth)[order]].flip(0),
    }
    images = cast(Tensor, cast(RowTasks, test.tasks).take(torch.arange(len(order), device=test.device)).x)
    shown = {title: rows[:IMAGES_ACROSS].numpy() for title, rows in sheets.items() if len(rows)}
    return row_plots.doubts(shown, images.mean(1).cpu().numpy(), truth.numpy(), probabilities.numpy())


def _restored(values: Float[Tensor, "*points C"], columns: list[Number]) -> Float[np.ndarray, "*points C"]:
    return values.double().cpu().numpy() * [each.deviation for each in columns] + [each.mean for each in columns]


def _plain(name: str) -> str:
    """A column's name, short, and with nothing that Matplotlib would take for mathematics."""
    return printable(name[:40], "?").replace("$", r"\$")
