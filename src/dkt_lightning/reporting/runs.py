"""Finding run directories, and reading what each holds."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import nan
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import yaml

from dkt_lightning import options
from dkt_lightning.errors import UserError
from dkt_lightning.model_header import read_description
from dkt_lightning.run_directory import RESULTS_FORMAT
from dkt_lightning.settings import defining

MALFORMED = (OSError, ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError)
Status = Literal["finished", "failed", "unfinished", "damaged", "repeat"]


@dataclass(frozen=True)
class Estimate:
    """A mean, and the half-width of its 95% interval over episodes (NaN where it has none)."""

    mean: float
    ci95: float = nan


@dataclass(frozen=True)
class Condition:
    """One run's scores on one set of episodes. `bins` holds rows of confidence, accuracy and count."""

    metrics: dict[str, Estimate]
    fingerprint: str | None
    episodes: pd.DataFrame
    bins: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    status: Status
    message: str = ""
    config: dict[str, Any] = field(default_factory=dict)  # flat: "train.lr", "kernel.name", ...
    facts: dict[str, Any] = field(default_factory=dict)  # flat: "hardware", "data.edition", ...
    conditions: dict[str, Condition] = field(default_factory=dict)
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    origin: dict[str, Any] = field(default_factory=dict)  # flat: how an evaluated model was trained

    @property
    def tested(self) -> bool:
        return any(name.startswith("test") for name in self.conditions)

    @property
    def has_tasks(self) -> bool:
        return not any(key.startswith("data.rows.") for key in self.facts)


def find_runs(roots: Sequence[Path]) -> list[Run]:
    """Every run at or under `roots`, once each. What lies inside a run directory belongs to that run."""
    paths: set[Path] = set()
    for root in roots:
        if not root.is_dir():
            raise UserError(f"'{root}' is not a directory. Name a run directory, or one that holds runs.")
        if not (found := set(_run_directories(root.resolve(), set()))):
            raise UserError(f"No run under '{root}': a run directory holds config.yaml. Check the path.")
        paths |= found
    return [read_run(path) for path in sorted(paths) if paths.isdisjoint(path.parents)]


def _run_directories(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Links are followed, once each. Hidden folders (Hydra keeps a config.yaml in one) and W&B's are not."""
    if folder in seen:
        return
    seen.add(folder)
    if (folder / "config.yaml").is_file():
        yield folder
        return
    for child in folder.iterdir():
        if child.is_dir() and child.name[0] != "." and child.name != "wandb" and os.access(child, os.R_OK):
            yield from _run_directories(child.resolve(), seen)


def read_run(path: Path) -> Run:
    """A file that cannot be read marks its run as damaged; the other runs are still worth a report."""
    run, reading = Run(path, "unfinished", "No results yet: still running, or stopped."), "config.yaml"
    try:
        run = replace(run, config=_config(path))
        if not (path / "results.json").exists():
            if (path / (reading := "error.txt")).exists():
                message = (path / reading).read_text(encoding="utf-8", errors="replace").strip()
                return replace(run, status="failed", message=message)
            return run
        results = json.loads((path / (reading := "results.json")).read_bytes())
        if results["format"] != RESULTS_FORMAT:
            raise ValueError(f"it has format {results['format']}, and this version reads format {RESULTS_FORMAT}")
        conditions = {}
        for name in [name for name in results if name.startswith(("val", "test"))]:
            reading = f"episodes/{name}.csv"
            episodes = _numbers(path / reading, "episode")
            reading = "results.json"
            if results[name]:
                conditions[name] = _condition(results, name, episodes)
        facts = flatten({key: results.get(key) for key in ("data", "train", "hardware", "temperature", "world_size")})
        if "shot" in (size := results.get("episodes", {}).get("test", {})):  # the data may have allowed less
            run = replace(run, config=run.config | {"shots.way": size["way"], "shots.shot": size["shot"]})
        curves = _numbers(path / (reading := "metrics.csv"), "episodes")
        return Run(path, "finished", "", run.config, facts, conditions, curves, _origin(run.config))
    except MALFORMED as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        return replace(run, status="damaged", message=f"Cannot read {reading}: {reason}")


def _config(run: Path) -> dict[str, Any]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    written = yaml.load((run / "config.yaml").read_bytes(), loader)
    config = _completed(written)
    return config | {key: str(config[key]) for key in ("method.name", "dataset.name")}


def _completed(config: dict[str, Any]) -> dict[str, Any]:
    """Flat, with the keys that its release lacked: those that the settings list, and options' new switches, off."""
    flat = flatten(config) | flatten(defining(config))
    chosen = {key.removesuffix(".name"): name for key, name in flat.items() if key.endswith(".name")}
    parents = {key.rpartition(".")[0] for key in flat}  # less any that was set to null
    off = {key: value for option in chosen.items() for key, value in _switches(*option).items()}
    return flat | {key: value for key, value in off.items() if key not in flat and key.rpartition(".")[0] in parents}


@cache
def _switches(group: str, name: str) -> dict[str, Any]:
    """A built-in option's keys that ship as false or 0."""
    option = options.builtin(group, name) if name in options.names(group) else {}
    return {key: value for key, value in flatten(option, f"{group}.").items() if value == 0}


def _origin(config: dict[str, Any]) -> dict[str, Any]:
    """What an evaluated model's file says of its training data. Nothing, if the file has gone."""
    try:
        trained = read_description(config["model"])["trained_with"]
        return _completed({key: trained.get(key) for key in ("experiment", "dataset", "shots", "init_from")})
    except MALFORMED:
        return {}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Dotted keys and hashable values. Nulls are left out."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = value if isinstance(value, int | float) else str(value)
    return flat


def _numbers(file: Path, index: str) -> pd.DataFrame:
    return pd.read_csv(file, dtype=float).set_index(index) if file.exists() else pd.DataFrame()


def _condition(results: dict[str, Any], name: str, episodes: pd.DataFrame) -> Condition:
    metrics = {
        metric: Estimate(*(nan if x is None else float(x) for x in (score["mean"], score.get("ci95"))))
        for metric, score in results[name].items()
    }
    bins = {
        scaling: np.nan_to_num(np.array([bins["confidence"], bins["accuracy"], bins["count"]], dtype=float))
        for scaling, bins in (results.get("reliability") or {}).get(name, {}).items()
    }
    fingerprint = (results.get("episodes") or {}).get(name, {}).get("fingerprint")
    return Condition(metrics, fingerprint, episodes, bins)
