"""From the config that Hydra has composed to a job's plain one."""

from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from dkt_lightning import options
from dkt_lightning.errors import UserError
from dkt_lightning.options import Config
from dkt_lightning.settings import Settings

GROUPS = (
    "method",
    "backbone",
    "kernel",
    "likelihood",
    "inference",
    "objective",
    "dataset",
    "shots",
    "device",
    "logger",
)


def resolve(composed: DictConfig, choices: dict[str, Any]) -> Config:
    """Plain values, with each group under the name of its option."""
    if missing := [key for key in ("seed", "data_dir", "model", "init_from", "resume") if key not in composed]:
        raise UserError(f"The key '{missing[0]}' cannot be removed. Leave out ~{missing[0]}.")
    if not isinstance(composed.data_dir, str):
        raise UserError(f"data_dir must be a folder, not {composed.data_dir}.")
    for group in ("train", "val", "test"):
        if not isinstance(composed.get(group), DictConfig):
            raise UserError(f"{group} is a set of keys. Set one of them, such as {group}.episodes=100.")
    for group in GROUPS:
        if not isinstance(composed.get(group), DictConfig):
            raise UserError(f"{group} needs an option. Choose from: {', '.join(options.names(group))}.")
        if "name" not in composed[group]:  # a user's option goes by its file's name
            OmegaConf.update(composed, f"{group}.name", choices.get(group), force_add=True)
    config = cast(Config, OmegaConf.to_container(composed, resolve=True, throw_on_missing=False))
    config.pop("paper", None)  # values that options have already taken up
    config["experiment"] = choices.get("experiment")
    for group in GROUPS:
        option, name = config[group], config[group]["name"]
        if "_target_" in option and name in options.names(group) and "_target_" in options.portable(group, option):
            option["name"] = option["_target_"].rpartition(".")[2]  # no longer the option that it was set over
    config["shots"]["name"] = f"{config['shots']['shot']}shot"
    for key, value in config["dataset"].items():
        if value == "???":
            raise UserError(f"dataset={config['dataset']['name']} needs dataset.{key}=VALUE.")
    Settings.of(config)
    return config


def unchecked(composed: DictConfig) -> Config:
    """A config that `resolve` may have refused, as written, with the names by which a report lists its job."""
    config = cast(Config, OmegaConf.to_container(composed))
    config.pop("hydra", None)
    for group in ("method", "dataset", "logger"):
        config[group] = {"name": "unknown"} | (config[group] if isinstance(config.get(group), dict) else {})
    return dict.fromkeys(("model", "resume", "data_dir", "experiment")) | config
