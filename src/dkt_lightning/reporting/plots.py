"""Drawing a run's figures from arrays."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Real
from matplotlib.axes import Axes
from matplotlib.figure import Figure

PREDICTED, TRUE, MUTED = "#c8372d", "#1f5fa8", "#8a8f98"


@dataclass(frozen=True)
class Fit:
    x: Real[np.ndarray, " N"]
    band: Float[np.ndarray, "3 N"]  # the mean, and the ends of the 95% interval
    truth: Float[np.ndarray, " N"]
    support: Float[np.ndarray, "S 2"]

    def draw(self, axes: Axes, truth_style: str = "-") -> None:
        mean, lower, upper = self.band
        if (upper > lower).any():
            axes.fill_between(self.x, lower, upper, color=PREDICTED, alpha=0.2, linewidth=0, label="95% interval")
        axes.plot(self.x, self.truth, truth_style, color=TRUE, markerfacecolor="none", label="truth")
        axes.plot(self.x, mean, color=PREDICTED, linewidth=1.2, label="prediction")
        axes.plot(*self.support.T, "*", color="black", markersize=9, label="support")


def save(figure: Figure, path: Path) -> None:
    """A letter that the font lacks is drawn as a box, without a warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(path, dpi=110)


def canvas(width: float, height: float, rows: int = 1, columns: int = 1, **arguments: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, height), layout="constrained")
    grid = figure.subplots(rows, columns, squeeze=False, **arguments)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def top_legend(figure: Figure, axes: Axes) -> None:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=6, frameon=False)


def fits(rows: dict[str, list[Fit]], trained_up_to: float) -> Figure:
    """The paper's Figure 1a: a row for each test condition, and a column for each task."""
    columns = max(map(len, rows.values()))
    figure, grid = canvas(max(7, 3.6 * columns), 2.4 * len(rows) + 0.4, len(rows), columns)
    for panels, (condition, tasks) in zip(grid, rows.items(), strict=True):
        panels[0].set_ylabel(f"y, {condition.removeprefix('test').replace('_', ' ').strip() or 'in range'}")
        for axes, fit in zip(panels, tasks, strict=True):
            fit.draw(axes)
            axes.set_xlabel("x")
            if fit.x[-1] > trained_up_to:
                axes.axvspan(trained_up_to, fit.x[-1], color=MUTED, alpha=0.12, linewidth=0, label="unseen in training")
    top_legend(figure, grid[-1, 0])
    return figure


def trajectory(fit: Fit, frames: Float[np.ndarray, "N H W"], cut: int) -> Figure:
    """The paper's Figure 1b: a head's frames over the predicted tilt, with frame `cut` blacked out."""
    figure, ((strip,), (axes,)) = canvas(11, 3.8, rows=2, sharex=True, height_ratios=[1, 4.5])
    for yaw, frame in zip(fit.x, frames, strict=True):
        extent = (yaw - 0.48, yaw + 0.48, 0, 1)
        strip.imshow(frame, cmap="gray", vmin=frames.min(), vmax=frames.max(), extent=extent, aspect="auto")
    strip.axis("off")
    fit.draw(axes, truth_style="o")
    axes.axvspan(cut - 0.5, cut + 0.5, color=MUTED, alpha=0.2, linewidth=0, label="95% cut out")
    axes.set_xticks(fit.x, [f"{10 * yaw - 90}" for yaw in fit.x])
    axes.set(xlabel="yaw (degrees)", ylabel="tilt / 30 degrees", xlim=(fit.x[0] - 0.5, fit.x[-1] + 0.5))
    top_legend(figure, axes)
    return figure


def against_truth(truth: Float[np.ndarray, " N"], band: Float[np.ndarray, "3 N"]) -> Figure:
    figure, ((axes,),) = canvas(5.5, 5)
    mean, lower, upper = band
    axes.vlines(truth, lower, upper, color=PREDICTED, alpha=0.25, label="95% interval")
    axes.plot(truth, mean, ".", color=PREDICTED, label="prediction")
    axes.axline((0, 0), slope=1, color=TRUE, linewidth=1, label="truth")
    axes.set(xlabel="first target, standardised", ylabel="prediction")
    top_legend(figure, axes)
    return figure


def reliability(diagrams: dict[str, dict[str, list[Any]]]) -> Figure:
    """Accuracy against confidence, over the share of predictions in each bin."""
    figure, grid = canvas(8.5, 4.8, 2, 2, sharex=True, sharey="row", height_ratios=[3.5, 1])
    titles = {"raw": "Before temperature scaling", "calibrated": "After temperature scaling"}
    for (top, bottom), (name, title) in zip(grid.T, titles.items(), strict=True):
        confidence, accuracy, count = (np.array(diagrams[name][key]) for key in ("confidence", "accuracy", "count"))
        share = count / max(count.sum(), 1)
        top.plot([0, 1], [0, 1], "--", color=MUTED, linewidth=1)
        top.plot(confidence[count > 0], accuracy[count > 0], "o-", color=PREDICTED, markersize=4, clip_on=False)
        top.set(title=f"{title}: ECE {share @ np.abs(confidence - accuracy):.3f}", xlim=(0, 1), ylim=(0, 1))
        bottom.bar((np.arange(len(count)) + 0.5) / len(count), share, width=0.9 / len(count), color=TRUE)
        bottom.set_xlabel("confidence")
    grid[0, 0].set_ylabel("accuracy")
    grid[1, 0].set_ylabel("share")
    return figure


def latent(
    components: Float[np.ndarray, "N _"],
    target: Real[np.ndarray, " N"],
    kernel: Float[np.ndarray, "N N"] | None,
    classes: bool,
) -> Figure:
    """One test task's features on their principal components, and its kernel matrix if the method has one."""
    figure, (panels,) = canvas(5 if kernel is None else 10, 4.2, columns=1 if kernel is None else 2)
    flat = components.shape[1] == 1
    colours: dict[str, Any] = {"c": target % 10, "cmap": "tab10", "vmin": 0, "vmax": 9} if classes else {"c": target}
    points = panels[0].scatter(components[:, 0], target if flat else components[:, 1], s=18, **colours)
    panels[0].set(xlabel="first component", ylabel="target" if flat else "second component")
    panels[0].set_title("Features of one test task" + (", by class" if classes else ""))
    if not classes:
        figure.colorbar(points, label="target")
    if kernel is not None:
        limit = np.abs(kernel).max()
        figure.colorbar(panels[1].imshow(kernel, cmap="RdBu_r", vmin=-limit, vmax=limit), label="covariance")
        order = f"points, ordered by {'class' if classes else 'first component'}"
        panels[1].set(title="Kernel matrix", xlabel=order, xticks=[], yticks=[])
    return figure
