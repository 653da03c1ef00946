"""The config groups that are plain values, checked without importing torch. `conf/config.yaml` explains each key."""

from dataclasses import dataclass
from typing import Literal

from dkt_lightning import options
from dkt_lightning.errors import UserError, require_positive
from dkt_lightning.options import Config

# Keys that the first release lacked, each with the value at which a run is what it was then. That must also be the
# key's default below, which is what an old run resumes with.
ADDED_KEYS: Config = {"device.distributed": False, "device.processes": 1, "method.cross_validated": False}
# A run is the same run whatever these are.
OPERATIONAL_KEYS = ("logger", "resume", "data_dir", "train.checkpoint_seconds", "device.timeout", "device.stream")


def defining(config: Config, prefix: str = "") -> Config:
    """The part of a config that decides its run's outcome, equal for one command under any release."""
    added = {key.removeprefix(prefix): value for key, value in ADDED_KEYS.items() if key.startswith(prefix)}
    return {
        key: defining(value, f"{prefix}{key}.") if isinstance(value, dict) else value
        for key, value in ({key: value for key, value in added.items() if "." not in key} | config).items()
        if f"{prefix}{key}" not in OPERATIONAL_KEYS
    }


@dataclass(frozen=True)
class ShotSettings:
    way: int
    shot: int
    query: int
    train_way: int
    train_shot: int
    train_query: int

    def __post_init__(self) -> None:
        require_positive("shots", **vars(self))


@dataclass(frozen=True)
class TrainSettings:
    episodes: int
    epochs: float | None = None
    episodes_per_step: int = 1
    lr: float = 1e-3
    gp_lr: float = 1e-3
    weight_decay: float = 0.0
    schedule: Literal["cosine", "constant"] = "cosine"
    clip: float | None = None
    validations: int = 10
    logs: int = 100
    checkpoint_seconds: float | None = 60.0

    def __post_init__(self) -> None:
        keys = ("epochs", "episodes_per_step", "clip", "validations", "logs", "checkpoint_seconds")
        require_positive("train", **{key: getattr(self, key) for key in keys})
        for key in ("episodes", "lr", "gp_lr", "weight_decay"):
            if not getattr(self, key) >= 0:
                raise UserError(f"train.{key} must be 0 or more, not {getattr(self, key)}.")


@dataclass(frozen=True)
class ValSettings:
    episodes: int = 600

    def __post_init__(self) -> None:
        require_positive("val", episodes=self.episodes)


@dataclass(frozen=True)
class TestSettings:
    episodes: int = 3000
    seed: int = 0

    def __post_init__(self) -> None:
        if self.episodes < 0:
            raise UserError(f"test.episodes must be 0 (no test) or more, not {self.episodes}.")


@dataclass(frozen=True)
class DeviceSettings:
    accelerator: Literal["auto", "cpu", "gpu"] = "auto"
    bf16: bool | None = None
    capture: bool = True
    threads: int | None = None
    distributed: bool = False
    processes: int | None = 1  # on this node; None: one for each visible GPU
    timeout: float = 1800.0  # seconds that a rank waits for the others
    stream: bool | None = None

    def __post_init__(self) -> None:
        require_positive("device", threads=self.threads, processes=self.processes, timeout=self.timeout)


@dataclass(frozen=True)
class LoggerSettings:
    """Where to log besides `metrics.csv`."""

    mode: Literal["offline", "online", "disabled"] = "disabled"
    project: str = "dkt_lightning"
    entity: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class Settings:
    seed: int
    shots: ShotSettings
    train: TrainSettings
    val: ValSettings
    test: TestSettings
    device: DeviceSettings
    logger: LoggerSettings

    @staticmethod
    def of(config: Config) -> "Settings":
        if type(config["seed"]) is not int or not 0 <= config["seed"] < 2**63:
            raise UserError(f"seed must be a whole number, 0 or more, not {config['seed']!r}.")
        groups = {}
        for group, kind in Settings.__annotations__.items():
            if group != "seed":
                values = {key: value for key, value in config[group].items() if key != "name"}
                groups[group] = options.call(group, kind, values)
        return Settings(config["seed"], **groups)
