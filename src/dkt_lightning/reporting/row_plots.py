"""Drawing the figures of a dataset without tasks, from arrays."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dkt_lightning.reporting.plots import MUTED, PREDICTED, TRUE, canvas, top_legend

Band = Float[np.ndarray, "3 _"]  # the mean, and the ends of the 95% interval
Line = Float[np.ndarray, " _"]
Points = Float[np.ndarray, "_ 2"]
COMPONENTS = (PREDICTED, "#2e8b57", "#d98e04", "#7b4fa3")


@dataclass(frozen=True)
class Scatter:
    """One target's predictions at held-out rows, against its true values there."""

    name: str
    truth: Line
    band: Band

    def draw(self, axes: Axes) -> None:
        mean, lower, upper = self.band
        axes.vlines(self.truth, lower, upper, color=PREDICTED, alpha=0.25, label="95% interval")
        axes.plot(self.truth, mean, ".", color=PREDICTED, markersize=4, label="prediction")
        ends = [self.truth.min(), self.truth.max()] if len(self.truth) else []
        axes.plot(ends, ends, color=TRUE, linewidth=1, label="truth")
        axes.set(xlabel=f"true {self.name}", ylabel=f"predicted {self.name}")


def scatters(panels: list[Scatter], mixing: Float[np.ndarray, "C L"] | None = None) -> Figure:
    """A panel for each target and, if they mix latent functions, one for the weights."""
    columns = len(panels) + (mixing is not None)
    figure, (row,) = canvas(max(5.5, 4 * columns), 4.2, columns=columns)
    for axes, panel in zip(row, panels, strict=False):
        panel.draw(axes)
    if mixing is not None:
        limit = np.abs(mixing).max()
        row[-1].imshow(mixing, cmap="RdBu_r", vmin=-2 * limit, vmax=2 * limit)
        for (target, latent), weight in np.ndenumerate(mixing):
            row[-1].text(latent, target, f"{weight:.2f}", ha="center", va="center")
        row[-1].set_yticks(range(len(panels)), [panel.name for panel in panels])
        row[-1].set_xticks(range(mixing.shape[1]), map(str, range(1, mixing.shape[1] + 1)))
        row[-1].set(xlabel="latent function", title="Mixing weights, scaled")
    top_legend(figure, row[0])
    return figure


def curves(name: str, x: Line, targets: dict[str, tuple[Band, Points, Points]]) -> Figure:
    """Each target's function of the one input, over the training and the test rows."""
    figure, grid = canvas(8, 2.8 * len(targets) + 0.8, rows=len(targets), sharex=True)
    for (axes,), (target, (band, train, test)) in zip(grid, targets.items(), strict=True):
        _band(axes, x, band, "prediction")
        axes.plot(*train.T, ".", color=MUTED, markersize=3, label="training rows")
        axes.plot(*test.T, ".", color=TRUE, markersize=4, label="test rows")
        axes.set_ylabel(target)
    grid[-1, 0].set_xlabel(name)
    top_legend(figure, grid[0, 0])
    return figure


def intensity(years: Line, band: Band, bins: Points, bins_a_year: float) -> Figure:
    """Events a year: the posterior, the rate counted in each five years, and a tick for each bin with an event."""
    figure, ((axes,),) = canvas(9, 4)
    edges = np.linspace(years[0], years[-1], max(2, round((years[-1] - years[0]) / 5) + 1))
    events, exposure = (np.histogram(bins[:, 0], edges, weights=each)[0] for each in (bins[:, 1], None))
    axes.stairs(
        bins_a_year * events / exposure.clip(1), edges, color=TRUE, baseline=None, label="counted in five years"
    )
    _band(axes, years, band, "intensity")
    struck = bins[bins[:, 1] > 0, 0]
    axes.plot(struck, np.zeros_like(struck), "|", color="black", markersize=12, alpha=0.6, label="disasters")
    axes.set(xlabel="year", ylabel="disasters a year")
    top_legend(figure, axes)
    return figure


def maps(x: Line, y: Line, fields: dict[str, tuple[Float[np.ndarray, "Y X"], Points]], scored: Scatter) -> Figure:
    """Each metal's predicted map, with the sites where training saw it, and the hidden metal's test."""
    figure, (row,) = canvas(3.7 * (len(fields) + 1), 4.3, columns=len(fields) + 1)
    for axes, (name, (field, sites)) in zip(row, fields.items(), strict=False):
        mesh = axes.pcolormesh(x, y, field, cmap="YlOrBr")
        axes.plot(*sites.T, ".", color="black", markersize=2)
        axes.set(title=f"{name}, known at {len(sites)} sites", xlabel="km", aspect="equal")
        figure.colorbar(mesh, label="mg/kg", shrink=0.8)
    row[0].set_ylabel("km")
    scored.draw(row[-1])
    row[-1].set_title(f"{scored.name} at the {len(scored.truth)} test sites")
    row[-1].legend(frameon=False, fontsize=8)
    return figure


def posterior(x: Line, readings: Band, train: Points, components: list[tuple[float, Band]], truth: Points) -> Figure:
    """What was measured, and each component of the posterior over its cause, beside the two causes that fit."""
    figure, ((left, right),) = canvas(10.5, 4.2, columns=2)
    _band(left, x, readings, "prediction")
    left.plot(*train.T, ".", color="black", label="readings")
    left.set(xlabel="x", ylabel="reading", title="What the meter shows")
    for place, (weight, band) in enumerate(components):
        colour = COMPONENTS[place % len(COMPONENTS)]
        right.fill_between(x, band[1], band[2], color=colour, alpha=0.25, linewidth=0)
        right.plot(x, band[0], color=colour, linewidth=1.4, label=f"component of weight {weight:.2f}")
    right.plot(x, truth[:, 0], "-", color=TRUE, linewidth=1, label="the true field")
    right.plot(x, truth[:, 1], "--", color=TRUE, linewidth=1, label="its mirror image")
    right.set(xlabel="x", ylabel="field", title="The posterior, with 95% intervals")
    for axes in (left, right):
        axes.legend(frameon=False, fontsize=8)
    return figure


def doubts(
    sheets: dict[str, Int[np.ndarray, " _"]],
    images: Float[np.ndarray, "N H W"],
    truth: Int[np.ndarray, " N"],
    probabilities: Float[np.ndarray, "N C"],
) -> Figure:
    """Rows of test images, each with its label and the two likeliest classes."""
    across = max(map(len, sheets.values()))
    figure = Figure(figsize=(max(6.0, 1.0 * across), 1.9 * len(sheets)), layout="constrained")
    for part, (title, shown) in zip(figure.subfigures(len(sheets), squeeze=False)[:, 0], sheets.items(), strict=True):
        part.suptitle(title, x=0.005, ha="left")
        for place, row in enumerate(shown):
            axes, best = part.add_subplot(1, across, place + 1), np.argsort(-probabilities[row])[:2]
            axes.imshow(images[row], cmap="gray")
            axes.set(xticks=[], yticks=[])
            axes.set_title(f"label {truth[row]}", fontsize=8)
            caption = "\n".join(f"{each}: {probabilities[row, each]:.0%}" for each in best)
            axes.set_xlabel(caption, fontsize=8, color="black" if best[0] == truth[row] else PREDICTED)
    return figure


def _band(axes: Axes, x: Line, band: Band, label: str) -> None:
    axes.fill_between(x, band[1], band[2], color=PREDICTED, alpha=0.2, linewidth=0, label="95% interval")
    axes.plot(x, band[0], color=PREDICTED, linewidth=1.4, zorder=3, label=label)
