"""What the dashboard's charts show. Positions are percentages of the plot; the template draws them as SVG."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import isfinite, nan

import numpy as np
from matplotlib.ticker import LogLocator, MaxNLocator

from dkt_lightning.reporting.comparison import Benchmark, Row
from dkt_lightning.reporting.naming import group_by, value_text
from dkt_lightning.reporting.notation import condition_title, in_units, metric_title, number
from dkt_lightning.reporting.published import data_difference, figure_for
from dkt_lightning.reporting.tables import trivial_scores

MAX_POINTS = 120


class Axis:
    """Spans `values` with a margin. It is logarithmic if allowed and they differ more than twentyfold."""

    def __init__(self, title: str, values: Iterable[float], may_be_log: bool = False) -> None:
        finite = [float(value) for value in values if isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        self.log = may_be_log and 0 < 20 * low < high
        self.title = title + ", log scale" * self.log
        low, high = np.log10([low, high]) if self.log else (low, high)
        margin = 0.04 * ((high - low) or abs(high) or 1)
        self.low, self.high = low - margin, high + margin
        if self.log:
            locator = LogLocator(subs=(1, 3) if high - low < 3 else (1,), numticks=7)
            ticks = locator.tick_values(10**self.low, 10**self.high)
        else:
            ticks = MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(self.low, self.high)
        self.ticks = [(self.at(tick), f"{tick:,.7g}") for tick in ticks if 0 <= self.at(tick) <= 100]

    def at(self, value: float) -> float:
        position = np.log10(max(value, 1e-300)) if self.log else value
        return round(float(100 * (position - self.low) / (self.high - self.low)), 2)


@dataclass(frozen=True)
class LineChart:
    """Each line is a row's index and its (x, y) points."""

    title: str
    x: Axis
    y: Axis
    lines: list[tuple[int, np.ndarray]]
    diagonal: bool = False


@dataclass(frozen=True)
class Lane:
    name: str
    dots: Sequence[float]
    text: str = ""
    mean: float = nan
    ci95: float = nan
    published: float = nan
    is_row: bool = False


@dataclass(frozen=True)
class LaneChart:
    title: str
    caption: str
    x: Axis
    lanes: list[Lane]
    reference: float = nan


def learning_curves(benchmark: Benchmark, rows: Sequence[Row]) -> list[LineChart]:
    """One line for each seed, averaged in blocks down to `MAX_POINTS`."""
    charts, metric = [], benchmark.metric
    budget = "Training episodes" if benchmark.has_tasks else "Training steps"
    for title, column, name in (("Validation", f"val/{metric}", metric), ("Training", "train/loss", "loss")):
        lines = []
        for index, run in [(i, run) for i, row in enumerate(rows) for run in row.runs if column in run.curves]:
            points = np.column_stack([run.curves.index, run.curves[column] * in_units(1.0, name)])
            if len(points := points[np.isfinite(points).all(axis=1)]):
                blocks = np.array_split(points, min(len(points), MAX_POINTS))
                lines.append((index, np.array([block.mean(axis=0) for block in blocks])))
        if lines:
            xs, ys = np.concatenate([points for _, points in lines]).T
            y = Axis("Loss" if name == "loss" else metric_title(name), ys, name != "accuracy")
            charts.append(LineChart(title, Axis(budget, [0, *xs]), y, lines))
    return charts


def reliability_charts(benchmark: Benchmark, rows: Sequence[Row]) -> list[LineChart]:
    """Accuracy against confidence, with each row's seeds pooled by their bins' counts."""
    charts = []
    for condition in benchmark.conditions:
        for scaling, title in (("raw", "Before"), ("calibrated", "After")):
            lines = []
            for index, row in enumerate(rows):
                found = [run.conditions[condition].bins for run in row.runs if condition in run.conditions]
                if bins := [one[scaling] for one in found if scaling in one]:
                    count = np.sum([one[2] for one in bins], axis=0)
                    totals = np.sum([one[:2] * one[2] for one in bins], axis=0)
                    lines.append((index, (100 * totals[:, count > 0] / count[count > 0]).T))
            if lines:
                axes = Axis("Confidence (%)", [0, 100]), Axis("Accuracy (%)", [0, 100])
                title = f"{title} temperature scaling: {condition_title(condition)}"
                charts.append(LineChart(title, *axes, lines, diagonal=True))
    return charts


def coverage_charts(benchmark: Benchmark) -> list[LaneChart]:
    charts = []
    for condition in benchmark.conditions:
        rows = [row for row, _ in benchmark.ranked(condition)]
        if lanes := _lanes(rows, condition, "coverage95", published=False):
            caption = "How often the 95% interval holds the target. Dashed: 95%."
            charts.append(_chart(f"Coverage: {condition_title(condition)}", caption, "coverage95", lanes, 95))
    return charts


def ablation_charts(benchmark: Benchmark) -> list[LaneChart]:
    """Every row's score; then, if several settings vary, the rows' scores by the value of each setting."""
    charts, metric = [], benchmark.metric
    for condition in benchmark.conditions:
        ranked, where = benchmark.ranked(condition), condition_title(condition)
        lanes = _lanes([row for row, _ in ranked], condition, metric, not data_difference(benchmark))
        unit = "episodes" if benchmark.has_tasks else "rows"
        caption = f"Large dot: mean, with its 95% interval over {unit}. Small dots: seeds."
        caption += " Diamond: published." * any(isfinite(lane.published) for lane in lanes)
        # Chance accuracy lies so far below the rows that it would squeeze them together.
        trivial = [s.mean for _, s in trivial_scores(benchmark, condition) if metric != "accuracy"]
        reference = trivial[0] if len(trivial) == 1 else nan
        caption += " Dashed: trivial predictor." * isfinite(reference)
        charts.append(_chart(f"All rows: {where}", caption, metric, lanes, reference))
    for key in dict.fromkeys(key for row in benchmark.rows for key in row.parts):
        charts += [chart for c in benchmark.conditions if (chart := _by_setting(benchmark, c, key))]
    return charts


def _by_setting(benchmark: Benchmark, condition: str, key: str) -> LaneChart | None:
    """None unless the setting takes several values, and some value has several rows."""
    metric = benchmark.metric
    scores = [(row.parts[key], s.mean) for row, s in benchmark.ranked(condition) if key in row.parts]
    lanes = []
    for group in group_by(scores, lambda pair: pair[0]):
        (value, best), dots = group[0], [in_units(mean, metric) for _, mean in group]
        lanes.append(Lane(value_text(value), dots, number(best, metric), dots[0]))
    caption = "Small dots: the rows with that value. Large dot: the best of them."
    title = f"By {key}: {condition_title(condition)}"
    return _chart(title, caption, metric, lanes) if 1 < len(lanes) < len(scores) else None


def _lanes(rows: Sequence[Row], condition: str, metric: str, published: bool) -> list[Lane]:
    lanes = []
    for row in rows:
        if score := row.score(condition, metric):
            figure = figure_for(row, condition) if published else None
            marks = score.mean, score.ci95, figure.mean if figure else nan
            mean, ci95, cited = (in_units(x, metric) for x in marks)
            seeds = [in_units(x, metric) for x in score.seeds]
            lanes.append(Lane(row.name, seeds, number(score.mean, metric), mean, ci95, cited, is_row=True))
    return lanes


def _chart(title: str, caption: str, metric: str, lanes: list[Lane], reference: float = nan) -> LaneChart:
    values = [x for lane in lanes for x in (*lane.dots, lane.mean + lane.ci95, lane.published)]
    values += [lane.mean - lane.ci95 for lane in lanes if lane.mean > lane.ci95]
    axis = Axis(metric_title(metric), [*values, reference], metric in ("mse", "rmse"))
    return LaneChart(title, caption, axis, lanes, reference)
