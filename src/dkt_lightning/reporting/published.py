"""Published figures, and which of our rows each describes. The figures themselves are in published.yaml."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from math import nan

import yaml

from dkt_lightning.reporting.comparison import Benchmark, Row
from dkt_lightning.reporting.naming import Settings, shots_text

# True of every published figure. A run that has no such setting is not held to it.
ALWAYS = {
    "likelihood": "gaussian",
    "inference": "exact",
    "objective": "marginal",
    "dataset.noise": 0.1,
    "dataset.train_yaws": 19,
}
INFORMED = {
    ("thicken",): "stroke thickening, chosen knowing that EMNIST's strokes are thicker",
    ("slant", "zoom"): "slant or zoom, chosen knowing that EMNIST's characters are more slanted and larger",
}
OTHER_EDITIONS = {
    "2010": "the 2010 edition of CUB, where the papers use the 2011 edition at full size",
    "pre-shrunk": "pre-shrunk mini-ImageNet, where the papers crop from full-size images",
}


@dataclass(frozen=True)
class Published:
    """Accuracy is a fraction here. `name` is set for a method that we do not build."""

    name: str | None
    when: Settings
    condition: str
    mean: float
    spread: float
    source: str
    second_hand: bool


@cache
def catalogue() -> list[Published]:
    figures = []
    for table in yaml.safe_load(files(__package__).joinpath("published.yaml").read_bytes()):
        unit = 100 if "shots.way" in table["when"] else 1
        for entry in table["entries"]:
            for (dataset, condition), cell in zip(table["columns"], entry["cells"], strict=True):
                if cell is not None:
                    mean, spread = (round(x / unit, 6) for x in (cell if type(cell) is list else (cell, nan)))
                    when = {"dataset": dataset} | table["when"] | entry.get("when", {})
                    credit = table["source"], entry.get("second_hand", False)
                    figures.append(Published(entry.get("name"), when, condition, mean, spread, *credit))
    return figures


def figure_for(row: Row, condition: str) -> Published | None:
    """The figure for the same model, trained from scratch on the problem that it is tested on."""
    settings = row.settings
    at_home = f"{settings['dataset']} {shots_text(settings)}"
    if settings.keys() & {"init_from", "trained_on.init_from"} or settings.get("trained_on", at_home) != at_home:
        return None
    if any(settings.get(key, value) != value for key, value in ALWAYS.items()):
        return None
    ours = (figure for figure in catalogue() if not figure.name and figure.condition == condition)
    return next((figure for figure in ours if figure.when.items() <= settings.items()), None)


def published_only(benchmark: Benchmark, condition: str) -> list[Published]:
    """Methods that we do not build, on the same problem, best first."""
    figures = [
        figure
        for figure in catalogue()
        if figure.name
        and figure.condition == condition
        and all(benchmark.problem.get(key) == value for key, value in figure.when.items() if key != "backbone")
    ]
    return sorted(figures, key=lambda figure: figure.mean, reverse=benchmark.metric == "accuracy")


def data_difference(benchmark: Benchmark) -> str | None:
    """Why published figures on this dataset are not comparable with ours, if they are not."""
    edition = str(benchmark.problem.get("data.edition", ""))
    if differences := [text for name, text in OTHER_EDITIONS.items() if name in edition]:
        resolution = benchmark.rows[0].runs[0].facts.get("data.source_resolution")
        suffix = f" (our source resolution: {resolution})" if resolution else ""
        return f"Not comparable: these runs use {' and '.join(differences)}{suffix}."
    if benchmark.problem["dataset"] == "qmul":
        return "Not like for like: the paper's error includes the support points, and ours is on queries only."
    return None


def published_notes(cited: list[Published], difference: str | None) -> list[str]:
    if not cited:
        return []
    sources = "; ".join(dict.fromkeys(figure.source for figure in cited))
    backbone = " All use Conv-4." * any(figure.when.get("backbone") == "conv4" for figure in cited)
    notes = [f"Published, with the spread as printed: {sources}.{backbone} Training recipes may differ."]
    notes += ["* Second-hand: quoted by one paper from another."] * any(f.second_hand for f in cited)
    return notes + ([f"† {difference}"] if difference else [])


def thickening_note(benchmark: Benchmark) -> list[str]:
    """These augmentations use knowledge of the test domain, so a table that holds their results says so."""
    notes = []
    for keys, text in INFORMED.items() if benchmark.problem["dataset"] == "omniglot_emnist" else ():
        using = [row.name for row in benchmark.rows if any(_augmentation(row, key) for key in keys)]
        others = [row.name for row in benchmark.rows if row.name not in using]
        most = "All rows" + " but " * bool(others) + "; ".join(others)
        notes += [f"{most if len(others) < len(using) else '; '.join(using)}: trained with {text}."] * bool(using)
    return notes


def _augmentation(row: Row, key: str) -> float | None:
    return row.settings.get("trained_on." * ("trained_on" in row.settings) + f"dataset.augment.{key}")
