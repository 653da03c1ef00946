"""Runs gathered into rows: the seeds of one recipe."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from dkt_lightning.intervals import half_width
from dkt_lightning.reporting.naming import (
    ALWAYS_SAID,
    Settings,
    group_by,
    is_circumstance,
    label,
    name_parts,
    settings_of,
    usual_parts,
    varying,
)
from dkt_lightning.reporting.runs import Estimate, Run


@dataclass(frozen=True)
class Score:
    """A metric over a row's seeds: `sd` is their spread, `ci95` the mean's interval over episodes."""

    seeds: tuple[float, ...]
    mean: float
    sd: float
    ci95: float


@dataclass(frozen=True, eq=False)
class Row:
    name: str
    parts: Settings
    settings: Settings
    runs: list[Run]
    unsaid: Settings = field(default_factory=dict)  # the parts at their commonest value, left out of its name
    is_base: bool = False  # of an ablation: its experiment's other rows each depart from it

    def metrics(self, condition: str) -> list[str]:
        found = [run.conditions[condition] for run in self.runs if condition in run.conditions]
        return list(dict.fromkeys(metric for one in found for metric in one.metrics))

    def score(self, condition: str, metric: str) -> Score | None:
        found = [run.conditions[condition] for run in self.runs if condition in run.conditions]
        if not (estimates := [one.metrics[metric] for one in found if metric in one.metrics]):
            return None
        means = pd.Series([estimate.mean for estimate in estimates])
        # The mean of the seeds' half-widths bounds that of their mean from above, however they correlate.
        ci95 = float(np.mean([estimate.ci95 for estimate in estimates]))
        if len(means) > 1 and (shared := self.episodes(condition, metric)):
            ci95 = interval(shared[1]).ci95
        return Score(tuple(means), means.mean(skipna=False), means.std(skipna=False), ci95)

    def episodes(self, condition: str, metric: str) -> tuple[str, pd.Series] | None:
        """The episodes' fingerprint and each one's score averaged over seeds, if all seeds saw the same."""
        found = [run.conditions[condition] for run in self.runs if condition in run.conditions]
        if not found or not (fingerprint := found[0].fingerprint):
            return None
        if any(one.fingerprint != fingerprint or metric not in one.episodes for one in found):
            return None
        return fingerprint, sum(one.episodes[metric] for one in found) / len(found)

    def minus(self, other: "Row", condition: str, metric: str) -> Estimate | None:
        """The paired difference, if both rows saw the same episodes."""
        mine, theirs = self.episodes(condition, metric), other.episodes(condition, metric)
        return interval(mine[1] - theirs[1]) if mine and theirs and mine[0] == theirs[0] else None

    def fact(self, key: str) -> float:
        """The mean over seeds of a number such as `train.seconds`."""
        return pd.to_numeric(pd.Series([run.facts.get(key) for run in self.runs]), errors="coerce").mean()


def interval(scores: pd.Series) -> Estimate:
    return Estimate(float(scores.mean(skipna=False)), half_width(scores.to_numpy(float)))


def rows_of(runs: list[Run]) -> tuple[list[Row], list[Run]]:
    """The rows of one problem's runs, and the runs that only repeat another."""
    recipes = group_by(runs, lambda run: frozenset(_recipe(run).items()))
    names = name_parts([_recipe(alike[0]) for alike in recipes])
    rows, repeats = [], []
    for alike, parts in zip(recipes, names, strict=True):
        kin = [other for other in names if other.get("experiment") == parts.get("experiment")]
        usual = {key: value for key, value in usual_parts(kin).items() if key in parts}
        unsaid = {key: value for key, value in usual.items() if parts[key] == value and key not in ALWAYS_SAID}
        is_base = bool(unsaid) and all(parts[key] == usual.get(key) for key in varying(kin, False) if key in parts)
        for apart, seeds in _apart(alike):
            counted = [same[0] for same in seeds]
            first, *others = map(settings_of, counted)
            shared = {key: value for key, value in first.items() if all(each.get(key) == value for each in others)}
            said = {_as_typed(key, first): value for key, value in parts.items() if key not in unsaid}
            rows.append(Row(label(said | apart), parts | apart, shared | apart, counted, unsaid, is_base and not apart))
            for one, *again in seeds:
                message = f"Same settings and seed as '{one.path.name}', which is counted."
                repeats += [replace(run, status="repeat", message=message) for run in again]
    return rows, repeats


def _as_typed(key: str, settings: Settings) -> str:
    """`dataset.augment=null` stands for all the keys that it removed."""
    parent = key.rpartition(".")[0]
    return parent if "." in parent and not any(each.startswith(f"{parent}.") for each in settings) else key


def _recipe(run: Run) -> Settings:
    return {key: value for key, value in settings_of(run).items() if not is_circumstance(key)}


def _apart(runs: list[Run]) -> list[tuple[Settings, list[list[Run]]]]:
    """One recipe's runs, seed by seed, with a tested run before one that was only validated.

    They are one row, unless a seed was run in several circumstances or names several saved models. That is a
    comparison of those, and each then gets a row, with the settings that set it apart.
    """
    tested = [run for run in runs if run.tested]
    rivals = [run for run in runs if run.tested or all(_seed(run) != _seed(other) for other in tested)]
    circumstances = {run: _circumstances(run) for run in rivals}
    keys = [key for same in group_by(rivals, _seed) for key in varying([circumstances[run] for run in same])]
    keys = _fewest(list(dict.fromkeys(keys)), list(circumstances.values()))
    rows = group_by(rivals, lambda run: tuple(circumstances[run].get(key) for key in keys))
    found = [({key: circumstances[row[0]].get(key) for key in keys}, group_by(row, _seed)) for row in rows]
    for run in (run for run in runs if run not in circumstances):
        next(same for _, seeds in found for same in seeds if _seed(same[0]) == _seed(run)).append(run)
    return found


def _circumstances(run: Run) -> Settings:
    """The likeliest causes of the others come first."""
    settings = settings_of(run)
    chief = {"model": run.config.get("model"), "device": settings.get("device")}
    rest = {key: value for key, value in settings.items() if is_circumstance(key)}
    return chief | {"world_size": run.facts.get("world_size", 1)} | rest


def _fewest(keys: list[str], rows: list[Settings]) -> list[str]:
    """Less each key that tells no more rows apart than those before it."""

    def kinds(some: list[str]) -> int:
        return len({tuple(row.get(key) for key in some) for row in rows})

    return [key for place, key in enumerate(keys) if kinds(keys[: place + 1]) > kinds(keys[:place])]


def _seed(run: Run) -> object:
    return run.config.get("seed")
