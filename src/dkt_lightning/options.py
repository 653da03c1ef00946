"""From the options under `conf/` to objects, without Hydra.

An option is a mapping: its `name`, the `_target_` to call and that call's arguments. Built-in options are
known by name alone, so a saved model does not depend on where their code lives.
"""

import inspect
import math
import pkgutil
import types
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import yaml

from dkt_lightning.errors import UserError, suggest

Config = dict[str, Any]

_PACKAGED = Path(__file__).with_name("conf")  # a wheel has it here, a checkout at its top level
CONF = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "conf"


def names(group: str) -> list[str]:
    """The built-in options of a config group."""
    folder = CONF / group
    return sorted(path.relative_to(folder).with_suffix("").as_posix() for path in folder.rglob("*.yaml"))


def builtin(group: str, name: str) -> Config:
    """A built-in option, less the values that depend on the rest of a config."""
    if name not in names(group):
        raise UserError(f"There is no {group} '{name}'. {suggest(name, names(group))}")
    option = yaml.safe_load((CONF / group / f"{name}.yaml").read_text(encoding="utf-8"))
    option = option.get(group, option)  # datasets are written at the top level of the config
    return {key: value for key, value in option.items() if "${" not in str(value) and key != "defaults"}


def portable(group: str, option: Config) -> Config:
    """The option without its import path if it is built in, and unchanged if it is the user's own."""
    name = option.get("name")
    if name in names(group) and builtin(group, name)["_target_"] == option.get("_target_"):
        return {key: value for key, value in option.items() if key != "_target_"}
    return option


def imports(value: Any) -> list[str]:
    """Every import path in an option, at any depth: each `_target_`, and a likelihood's `function`."""
    if isinstance(value, Mapping):
        paths = [str(value[key]) for key in ("_target_", "function") if value.get(key) is not None]
        return [*paths, *imports(list(value.values()))]
    return [path for item in value for path in imports(item)] if isinstance(value, list) else []


def target(group: str, option: Config) -> Callable[..., Any]:
    return imported(f"{group}._target_", option.get("_target_") or builtin(group, option["name"])["_target_"])


def imported(key: str, path: str) -> Any:
    """What `path`, the value of the config's `key`, names."""
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(
            f"{key}: cannot import '{path}' ({error}). Check the name, and that its module is installed, "
            "on PYTHONPATH or in --config-dir."
        ) from error


def build(group: str, option: Config, **context: Any) -> Any:
    """Call the option's target with its arguments, and with those of `context` that it names."""
    arguments = {
        key: _build_nested(f"{group}.{key}", value, context)
        for key, value in option.items()
        if key not in ("name", "_target_")
    }
    return call(group, target(group, option), arguments, **context)


def call(key: str, function: Callable[..., Any], arguments: Config, /, **context: Any) -> Any:
    """Call `function`, reporting a wrong name or type among `arguments` as a mistake in the config at `key`."""
    parameters = inspect.signature(function).parameters
    open_ended = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name, value in arguments.items():
        if name in parameters:
            _check_type(f"{key}.{name}", value, parameters[name].annotation)
        elif not open_ended:
            raise UserError(f"There is no key '{key}.{name}'. {suggest(name, set(parameters) - set(context))}")
    arguments = {name: value for name, value in context.items() if name in parameters} | arguments
    try:
        inspect.signature(function).bind(**arguments)
    except TypeError as error:
        raise UserError(f"The {key} option is incomplete ({error}). Add it with +{key}.NAME=VALUE.") from error
    return function(**arguments)


def _build_nested(key: str, value: Any, context: Config) -> Any:
    if isinstance(value, Mapping) and "_target_" in value:
        return build(key, dict(value), **context)
    return [_build_nested(key, item, context) for item in value] if isinstance(value, list) else value


_PLAIN = {int: "a whole number", float: "a number", bool: "true or false", str: "text", type(None): "null"}


def _check_type(key: str, value: Any, annotation: Any) -> None:
    if typing.get_origin(annotation) is typing.Literal:
        if value not in (choices := typing.get_args(annotation)):
            raise UserError(f"{key} cannot be {value!r}. {suggest(str(value), map(str, choices))}")
        return
    allowed = typing.get_args(annotation) if isinstance(annotation, types.UnionType) else (annotation,)
    if annotation == dict[str, Any] | None and not isinstance(value, dict | None):
        raise UserError(f"{key} is a set of keys, and cannot be {value!r}. Set one of them, or null for none.")
    if typing.get_origin(annotation) in (list, typing.get_origin(typing.Sequence)):
        if not isinstance(value, list | tuple):
            raise UserError(f"{key} must be a list such as [1,2], not {value!r}.")
        for item in value:
            _check_type(f"Each of {key}", item, typing.get_args(annotation)[0])
    elif all(isinstance(kind, type) and kind in _PLAIN for kind in allowed):
        given = (int, float) if type(value) is int else (type(value),)
        if not set(given) & set(allowed):
            raise UserError(f"{key} must be {' or '.join(_PLAIN[kind] for kind in allowed)}, not {value!r}.")
        if isinstance(value, float) and not math.isfinite(value):
            raise UserError(f"{key} must be a finite number, not {value}.")
