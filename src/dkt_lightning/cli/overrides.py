"""Hydra's override grammar, made kinder: paths need no quotes, and mistakes get a short message."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

import yaml
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import MissingConfigException, OverrideParseException

from dkt_lightning import options
from dkt_lightning.errors import suggest

OVERRIDE = re.compile(r"[+~]*[\w.@/]+=.*|~[\w.@/]+", re.DOTALL)
DIRECTORY_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
PATH_KEYS = (*DIRECTORY_KEYS, "data_dir", "dataset.path", "dataset.imagenet", "model", "init_from", "resume")
LONGEST_NAME = 120


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quote_paths(override: str, sweep: bool) -> str:
    """Quote a path, whatever characters it holds. In a sweep, commas divide a value that is not itself a path."""
    key, _, value = override.partition("=")
    if key_of(key) not in PATH_KEYS or value in ("", "null") or value[0] in "'\"":
        return override
    paths = _paths_in(value) if sweep and key_of(key) not in DIRECTORY_KEYS else [value]
    return f"{key}=" + ",".join(path if path == "null" else _quoted(path) for path in paths)


def _quoted(path: str) -> str:
    return QuotedString(os.path.expanduser(path), Quote.single).with_quotes()  # noqa: PTH111


def _paths_in(value: str) -> list[str]:
    """Divide at commas, except those within a path that exists, as a sweep's own directories have."""
    pieces = value.split(",")
    paths: list[str] = []
    while pieces:
        whole = (end for end in range(len(pieces), 1, -1) if os.path.exists(",".join(pieces[:end])))  # noqa: PTH110
        end = next(whole, 1)
        paths, pieces = [*paths, ",".join(pieces[:end])], pieces[end:]
    return paths


def job_name(overrides: Iterable[str]) -> str:
    """A directory name for these overrides. Where it has to drop characters, a hash keeps it distinct."""
    text = ",".join(sorted(item.lstrip("+") for item in overrides if not item.startswith("hydra"))) or "default"
    name = re.sub(r"[^\w=,.-]+", "-", text.replace("'", ""), flags=re.ASCII)
    if name == text and len(name) <= LONGEST_NAME:
        return name
    return f"{name[:LONGEST_NAME]}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def explain(error: Exception) -> str:
    """What went wrong in composing a config, and the fix."""
    text = str(error)
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        if not equals:
            return f"'{key}' is not a setting. Write settings as KEY=VALUE, such as dataset=sines."
        return f"Cannot read {error.override}. Odd names need Hydra's quotes, inside the shell's: \"{key}='{value}'\""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.partition("/")
        if error.missing_cfg_file == "hydra/sweeper/optuna":
            return "A search needs Optuna. Install the `sweeps` extra, as with pip install -e '.[sweeps]'."
        if group == "hydra":
            group, _, name = error.missing_cfg_file.rpartition("/")
        return f"There is no option {group}={name}. {suggest(name, {*options.names(group), *(error.options or ())})}"
    if group_and_value := re.search(r"Config group override must be a string.*|Could not override '(.+?)'", text):
        if (key := group_and_value[1]) is None:
            return "A group takes the name of an option, such as shots=5shot. For a number, use shots.shot=5."
        if key in (known := set(_known_keys())):
            if key.startswith("dataset."):
                return f"The chosen dataset has no key '{key}'. Your own data needs dataset=table or dataset=folder."
            return f"The chosen {key.split('.')[0]} has no key '{key}'. `dkt train --cfg job` lists the keys it has."
        return f"There is no key '{key}'. {suggest(key, known)}"
    if ambiguous := re.search(r"Ambiguous value for argument '(.+)'", text):
        return f"{ambiguous[1]} has several values. Add -m to sweep over them, or write a list as [a,b]."
    if "BasicSweeper does not support" in text:
        return "An interval is for a search. Add hydra/sweeper=optuna, or list the values."
    return text.strip().split("\n\n")[0]


def _known_keys() -> Iterator[str]:
    def dotted(prefix: str, values: Any) -> Iterator[str]:
        for key, value in values.items():
            if key != "defaults":
                yield prefix + key
                yield from dotted(f"{prefix}{key}.", value) if isinstance(value, dict) else ()

    for file in options.CONF.rglob("*.yaml"):
        text, folders = file.read_text(encoding="utf-8"), file.relative_to(options.CONF).parts[:-1]
        yield from folders[:1]
        yield from dotted(f"{folders[0]}." if folders and "_global_" not in text else "", yaml.safe_load(text))
