"""The figure of `dkt predict --plot`."""

import math
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import ImageOps

from dkt_lightning.data.image_files import read_image
from dkt_lightning.data.tables.columns import Number
from dkt_lightning.data.tables.table import Table
from dkt_lightning.prediction.inputs import pool_of
from dkt_lightning.prediction.reading import Given
from dkt_lightning.prediction.task import Answers, Task
from dkt_lightning.reporting.plots import MUTED, PREDICTED, TRUE, save
from dkt_lightning.text import printable

ACROSS, TILES, POINTS, PANELS, CLASSES = 8, 32, 200, 3, 20


@dataclass(frozen=True)
class Scene:
    tasks: list[Task]
    names: list[str | None]
    codes: np.ndarray  # each query's place among the tasks
    support: Given | None
    queries: Given
    answers: Answers  # of the first queries

    @property
    def ids(self) -> list[str]:
        return self.queries.names(np.arange(len(self.answers.mean)))

    @property
    def title(self) -> str:
        shown, count = len(self.answers.mean), len(self.codes)
        return "Queries" if shown == count else f"The first {shown} of {count:,} queries"


def most_shown(task: Task) -> int:
    return TILES if task.classifies or task.encoding.pictures else POINTS


def draw(scene: Scene, path: Path) -> None:
    """A contact sheet of images, a grid of a table's class probabilities, or the fit."""
    plain = matplotlib.rc_context(
        {"text.parse_math": False, "text.usetex": False, "axes.formatter.use_mathtext": False}
    )
    with plain:
        drawer = _contact_sheet if scene.queries.images else _probabilities if scene.tasks[0].classifies else _fit
        save(drawer(scene), path)


def _contact_sheet(scene: Scene) -> Figure:
    task, answers, support = scene.tasks[0], scene.answers, scene.support
    captions = [f"{_short(name)}\n{_verdict(task, answers, place)}" for place, name in enumerate(scene.ids)]
    title = scene.title + " (framed: unlike the support)" * bool(answers.novel.any())
    sections = {title: list(zip(scene.queries.images[0], captions, answers.novel, strict=False))}
    if support is not None and support.y is not None:
        rows, count = np.arange(len(support.y)), len(support.y)
        if task.classifies:  # a second example of a class is shown only after the first of every class
            turns = [int((support.y[:row] == support.y[row]).sum()) for row in rows[:2000]]
            rows = np.array(sorted(np.argsort(turns, kind="stable")[: 2 * ACROSS], key=support.y.__getitem__))
        known = [(row, _short(support.y[row]) if task.classifies else f"{support.y[row, 0]:.4g}") for row in rows]
        tiles = [(support.images[0][row], caption, False) for row, caption in known[: 2 * ACROSS]]
        sections = {"Support" if len(tiles) == count else f"{len(tiles)} of {count:,} support images": tiles} | sections

    heights = [1.75 * math.ceil(len(tiles) / ACROSS) + 0.35 for tiles in sections.values()]
    figure = Figure(figsize=(1.35 * ACROSS, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(sections), squeeze=False, height_ratios=heights)[:, 0]
    for part, (heading, tiles) in zip(parts, sections.items(), strict=True):
        part.suptitle(heading, x=0.005, ha="left")
        grid = part.subplots(math.ceil(len(tiles) / ACROSS), ACROSS, squeeze=False).ravel()
        for axes, (file, caption, novel) in zip(grid, tiles, strict=False):
            axes.imshow(np.asarray(ImageOps.pad(read_image(file, 3), (128, 128), color="white")))
            axes.set(xticks=[], yticks=[])
            axes.set_xlabel(caption, fontsize=8, color=PREDICTED if novel else "black")
            axes.spines[:].set(color=PREDICTED if novel else MUTED, linewidth=3 if novel else 0.5)
        for axes in grid[len(tiles) :]:
            axes.set_axis_off()
    return figure


def _verdict(task: Task, answers: Answers, place: int) -> str:
    mean = answers.mean[place]
    if task.classifies:
        return f"{_short(task.classes[mean.argmax()], 14)} {mean.max():.0%}"
    half = answers.interval[1][place, 0] - mean[0]
    return f"{mean[0]:.4g}" + ("" if np.isnan(half) else f" ± {half:.2g}")


def _probabilities(scene: Scene) -> Figure:
    answers, classes = scene.answers, scene.tasks[0].classes
    shown = np.sort(np.argsort(-answers.mean.max(0), kind="stable")[:CLASSES])
    figure = Figure(figsize=(max(6, 3.5 + 0.45 * len(shown)), 2.4 + 0.2 * len(answers.mean)), layout="constrained")
    axes = figure.subplots()
    grid = axes.imshow(answers.mean[:, shown], cmap="Blues", vmin=0, vmax=1, aspect="auto")
    labels = [_short(name) + " (novel)" * bool(novel) for name, novel in zip(scene.ids, answers.novel, strict=True)]
    axes.set_yticks(range(len(labels)), labels, fontsize=8)
    axes.set_xticks(range(len(shown)), [_short(name) for name in classes[shown]], rotation=45, ha="right")
    axes.set(title=scene.title, xlabel="class" if len(shown) == len(classes) else "the likeliest classes", ylabel="id")
    figure.colorbar(grid, label="probability")
    return figure


def _fit(scene: Scene) -> Figure:
    """A column for each of the first tasks, and a row for each of the first targets."""
    encoding, codes = scene.tasks[0].encoding, scene.codes[: len(scene.answers.mean)]
    targets, shown = encoding.target_names[:PANELS], np.unique(codes)[:PANELS]
    figure = Figure(figsize=(max(7, 4 * len(shown)), 3 * len(targets) + 0.9), layout="constrained")
    grid = figure.subplots(len(targets), len(shown), squeeze=False)
    one_number = len(encoding.columns) == 1 and isinstance(encoding.columns[0], Number) and not encoding.columns[0].date
    known = scene.support is not None or scene.tasks[0].model.method.owns_posterior  # a saved support has no inputs
    for (target, column), axes in np.ndenumerate(grid):
        code = int(shown[column])
        rows = np.flatnonzero(codes == code)
        x = (_curve if one_number and known else _ranked)(axes, scene, code, rows, target)
        mean, novel = scene.answers.mean[rows, target], scene.answers.novel[rows]
        axes.plot(x, mean, ".", color=PREDICTED, label="prediction")
        if scene.tasks[code].novelty:
            axes.plot(x[novel], mean[novel], "o", color="black", markerfacecolor="none", label="unlike the support")
        axes.set(ylabel=_short(targets[target], 30), title=_short(scene.names[code] or "", 30))
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle(scene.title + f", in {len(shown)} of {len(scene.tasks)} tasks" * (len(shown) < len(scene.tasks)))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _curve(axes: Axes, scene: Scene, code: int, rows: np.ndarray, target: int) -> np.ndarray:
    """The function of the one input. Returns where the queries lie."""
    task, support, queries = scene.tasks[code], scene.support, scene.queries.table
    assert queries is not None
    (name,) = task.encoding.input_names
    known, x = np.empty(0), queries.numbers(name)[rows]
    if support is not None and support.table is not None:
        own = slice(None) if scene.names[code] is None else support.tasks == scene.names[code]
        known = support.table.numbers(name)[own]
    ends = np.concatenate([known, x])
    line = np.linspace(np.nanmin(ends), np.nanmax(ends), POINTS)
    answers = task.answer(pool_of(Table.of(line, names=[name]), task.model.spec, task.encoding))
    if not np.isnan(answers.deviation).all():
        lower, upper = (end[:, target] for end in answers.interval)
        axes.fill_between(line, lower, upper, color=PREDICTED, alpha=0.2, linewidth=0, label="95% interval")
    axes.plot(line, answers.mean[:, target], color=PREDICTED, linewidth=1)
    if len(known):
        axes.plot(known, task.support.y[:, target], "*", color=TRUE, markersize=9, zorder=3, label="support")
    axes.set_xlabel(_short(name, 30))
    return x


def _ranked(axes: Axes, scene: Scene, code: int, rows: np.ndarray, target: int) -> np.ndarray:
    """With several inputs, the queries stand in the order of their means, after the support's values."""
    x = scene.answers.mean[rows, target].argsort().argsort() + 1
    if not np.isnan(scene.answers.deviation).all():
        lower, upper = (end[rows, target] for end in scene.answers.interval)
        axes.vlines(x, lower, upper, color=PREDICTED, alpha=0.3, label="95% interval")
    if len(known := scene.tasks[code].support.y[:, target]):
        axes.plot(np.full(len(known), -0.04 * len(x)), known, "*", color=TRUE, markersize=9, label="support")
    axes.set(xlabel="queries, by predicted value", xticks=[])
    return x


def _short(text: object, most: int = 20) -> str:
    shown = printable(str(text), "?")
    return shown if len(shown) <= most else f"{shown[: most // 2]}…{shown[1 - most // 2 :]}"
