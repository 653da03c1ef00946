"""Which settings tell runs apart, and the shortest names that say so."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

import yaml

from dkt_lightning import options
from dkt_lightning.reporting.runs import Run
from dkt_lightning.settings import OPERATIONAL_KEYS

T = TypeVar("T")
Settings = dict[str, Any]

BOOKKEEPING = {"seed", "model", "hydra", "paper", *OPERATIONAL_KEYS}  # `paper` only feeds other keys
OPTIONS = ("method", "kernel", "backbone", "likelihood", "inference", "objective")
ALWAYS_SAID = ("method", "kernel", "experiment", "trained_on")


def group_by(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def settings_of(run: Run) -> Settings:
    """All that may change a run's score, but for its seed. A group's option goes by the group's name.

    A saved model's path differs from seed to seed, so what it was trained on stands for it.
    """
    settings = _settings(run.config)
    if "model" in run.config:
        origin = _settings(run.origin)
        settings["trained_on"] = f"{origin.get('dataset', 'unknown')} {shots_text(origin) * run.has_tasks}".strip()
        settings |= {f"trained_on.{key}": value for key, value in origin.items()}
    return settings


def _settings(config: Settings) -> Settings:
    return {
        key.removesuffix(".name") if key.count(".") == 1 else key: value
        for key, value in config.items()
        if BOOKKEEPING.isdisjoint((key, key.split(".")[0])) and not key.endswith("_target_") and key != "shots.name"
    }


def is_circumstance(key: str) -> bool:
    """Whether a setting says where a recipe ran, or how it was logged and tested, rather than what it is."""
    return key == "train.logs" or (key.split(".")[0] in ("device", "test") and key != "device.bf16")


def shots_text(settings: Settings) -> str:
    """For example `5-way 1-shot`."""
    return " ".join(f"{settings[f'shots.{k}']}-{k}" for k in ("way", "shot") if f"shots.{k}" in settings)


def varying(rows: Sequence[Settings], absent_counts: bool = True) -> list[str]:
    """The keys that take more than one value. Not having a key is a value only if `absent_counts`."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [key for key in keys if len({row.get(key) for row in rows if absent_counts or key in row}) > 1]


def name_parts(rows: Sequence[Settings]) -> list[Settings]:
    """For each row, the settings that make up its name. Rows that differ get names that differ.

    A name holds the method, the kernel, and any other option or experiment that varies. Another setting counts only
    if it varies among rows that agree so far, so that whatever merely follows from an option stays out. It was then
    swept, and so counts for every row of that experiment to which it applies.
    """
    chosen = [key for key in OPTIONS if key in ALWAYS_SAID or key in varying(rows, False)]
    chosen += ["experiment"] * ("experiment" in varying(rows))
    parts = [{key: row[key] for key in chosen if key in row} for row in rows]

    def groups() -> list[list[int]]:
        return group_by(range(len(rows)), lambda i: tuple(parts[i].items()))

    def scope(row: Settings, key: str) -> tuple[Any, ...]:
        return row.get("experiment"), row.get("trained_on"), row.get(key.split(".")[0])

    for alike in groups():
        if "trained_on" in varying([rows[i] for i in alike]):
            for i in alike:
                parts[i]["trained_on"] = rows[i].get("trained_on")
    swept = [(key, rows[i]) for alike in groups() for key in _causes([rows[i] for i in alike]) for i in alike]
    for kin in group_by(rows, lambda row: scope(row, "dataset")):  # no option brings an augmentation of its own
        swept += [(key, kin[0]) for key in varying(kin) if key.startswith("dataset.augment.")]
    for key, where in dict.fromkeys((key, scope(row, key)) for key, row in swept):
        for row, part in zip(rows, parts, strict=True):
            if scope(row, key) == where:
                part[key] = row.get(key)
    return parts


def usual_parts(parts: Sequence[Settings]) -> Settings:
    """Each setting's commonest value, if it takes several and one is: the base of an ablation. A grid has none."""
    usual = {}
    for key in varying(parts, absent_counts=False):
        counts = Counter(each[key] for each in parts if key in each)
        (value, count), (_, runner_up) = counts.most_common(2)
        if count > runner_up:
            usual[key] = value
    return usual


def _causes(rows: Sequence[Settings]) -> list[str]:
    """The settings that vary, less those that an option's file computes from another of them."""
    keys = varying(rows)

    def follows(key: str, cause: str) -> bool:
        group, _, name = key.partition(".")
        formula = str(_option_file(group, rows[0][group]).get(name)) if group in OPTIONS and group in rows[0] else ""
        determined = len({(row.get(key), row.get(cause)) for row in rows}) == len({row.get(cause) for row in rows})
        return f"${{{cause}}}" in formula and determined

    return [key for key in keys if not any(follows(key, cause) for cause in keys)]


@cache
def _option_file(group: str, name: Any) -> Settings:
    known = name in options.names(group)
    return yaml.safe_load((options.CONF / group / f"{name}.yaml").read_bytes()) if known else {}


def label(parts: Settings) -> str:
    """For example `dkt · rbf · train.lr=0.001`."""
    words = (
        value_text(value) if key in (*OPTIONS, "experiment") else f"{key}={value_text(value)}"
        for key, value in parts.items()
        if value is not None or key not in (*OPTIONS, "experiment")
    )
    return " · ".join(words)


def value_text(value: Any) -> str:
    """A value as one would type it in an override."""
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
