"""The defaults under `conf/`, and the user's own parts, put together without Hydra."""

import copy
import re
from collections.abc import Mapping
from typing import Any

import yaml
from gpytorch.kernels import Kernel
from torch import nn

from dkt_lightning import options
from dkt_lightning.assembly import PARTS, assemble, inference_for, recipe_of
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.gp.likelihoods import Likelihood
from dkt_lightning.model_file import Model
from dkt_lightning.options import Config
from dkt_lightning.prediction.stored import fitted_parts, object_option

GROUPS = ("method", *PARTS, "shots", "device")
BY_BACKBONE = re.compile(r"\$\{pick:\$\{oc\.select:backbone[\w.,]+\},\{[^}]*\},([\w.]+)\}")  # the default holds
BY_OPTION = re.compile(r"\$\{pick:\$\{(method|objective)(?:\.name)?\},\{([\w.:,]+)\},([\w.]+)\}")


def defaults(dataset: str, method: str = "dkt") -> Config:
    """What `dkt train dataset=NAME method=NAME` starts from, less the values that refer to anything else."""
    layers = [_read("config", method=method), _read(f"dataset/{dataset}", method=method)]
    entries = [entry for layer in layers for entry in layer.get("defaults", []) if isinstance(entry, dict)]
    chosen = {key.removeprefix("override /"): name for entry in entries for key, name in entry.items()}
    config = {group: options.builtin(group, (chosen | {"method": method})[group]) for group in GROUPS}
    config["likelihood"] = _builtin("likelihood", config["likelihood"]["name"], config)
    for layer in layers:
        for group in (*GROUPS, "train", "val", "test"):
            plain = {key: value for key, value in layer.get(group, {}).items() if "${" not in str(value)}
            config[group] = config.get(group, {}) | plain
    return config


def new_model(config: Config, spec: TaskSpec, backbone: Any, kernel: Any, likelihood: Any = None) -> Model:
    """The config's model. A part may be None, an option's name, an option, or an object, which is copied."""
    config, ready = dict(config), {}
    given = {
        "backbone": (backbone, nn.Module),
        "kernel": (kernel, Kernel),
        "likelihood": (_option(likelihood), Likelihood),
    }
    for group, (part, kind) in given.items():
        part = {"name": part} if isinstance(part, str) else part
        if isinstance(part, Mapping) and ("name" in part or "_target_" in part):
            config[group] = ({} if "_target_" in part else _builtin(group, part["name"], config)) | dict(part)
        elif isinstance(part, kind):
            config[group], ready[group] = object_option(part), copy.deepcopy(part)
        elif part is not None:
            raise UserError(
                f"{group} must be a {kind.__module__.split('.')[0]} {kind.__name__}, a dict with a 'name', or one "
                f"of {', '.join(options.names(group))}; not {part!r}."
            )
    if callable(function := config["likelihood"].get("function")):  # a file cannot hold it
        config["likelihood"], ready["likelihood"] = config["likelihood"] | {"function": None}, function
    recipe = recipe_of(config | {"inference": inference_for(config["likelihood"])})
    return Model(assemble(recipe, spec, **fitted_parts(ready, recipe, spec)).eval(), spec, recipe)


def scaling_for(likelihood: Any) -> bool | None:
    """Whether targets are standardised: not for counts, nor for the user's own code. None leaves it to the data."""
    option = _option(likelihood)
    name = "gaussian" if option is None else option.get("name") if isinstance(option, Mapping) else None
    return None if name == "auto" else name not in (None, "poisson", "bernoulli", "black_box", "forward_model")


def _option(likelihood: Any) -> Any:
    if callable(likelihood) and not isinstance(likelihood, nn.Module | type):
        return {"name": "black_box", "function": likelihood}
    return {"name": likelihood} if isinstance(likelihood, str) else likelihood


def _builtin(group: str, name: str, config: Config) -> Config:
    """The option, with the values that it picks for the config's method and objective."""
    option = options.builtin(group, name)
    picked = _read(f"{group}/{name}", method=config["method"]["name"], objective=config["objective"]["name"])
    return option | {key: value for key, value in picked.items() if isinstance(value, float)}


def _read(name: str, **chosen: str) -> Config:
    def pick(found: re.Match[str]) -> str:
        cases = dict(case.split(":") for case in found[2].split(","))
        return cases.get(chosen.get(found[1], ""), found[3])

    text = BY_BACKBONE.sub(r"\1", (options.CONF / f"{name}.yaml").read_text(encoding="utf-8"))
    return yaml.safe_load(BY_OPTION.sub(pick, text))
