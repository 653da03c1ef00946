"""A trained model, and the one file that holds it. Loading never unpickles, and imports only what it is allowed."""

import logging
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from dkt_lightning import options
from dkt_lightning.assembly import assemble
from dkt_lightning.backbones.hubs import LIBRARIES
from dkt_lightning.backbones.pretrained import Pretrained
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.files import atomic
from dkt_lightning.methods.base import Method
from dkt_lightning.methods.feature_transfer import RowTrained
from dkt_lightning.methods.frozen_gp import from_hub, use_feature_cache
from dkt_lightning.model_header import FILE_NAME as FILE_NAME
from dkt_lightning.model_header import FORMAT as FORMAT
from dkt_lightning.model_header import file_of, metadata_of, read_description
from dkt_lightning.options import Config

log = logging.getLogger(__name__)
STOCK = re.compile(r"gpytorch\.(kernels|means|priors|constraints)\.[A-Z]\w*|dkt_lightning\.data\.inversion\.meter")


@dataclass
class Model:
    method: Method
    spec: TaskSpec
    recipe: Config  # the options that rebuild the method
    temperatures: list[tuple[int, int, float]] = field(default_factory=list)  # way, shot, temperature
    trained_with: Config = field(default_factory=dict)  # the rest of the run's config, as defaults for a test
    seen: list[str] = field(default_factory=list)  # hashed names of the classes or tasks that it learned from

    def temperature(self, way: int, shot: float) -> float:
        """Interpolated in logarithms between the fitted sizes, first over shots and then over ways."""
        if not self.temperatures:
            return 1.0
        ways, shots, values = np.log(sorted(self.temperatures)).T
        at_shot = [np.interp(np.log(shot), shots[ways == each], values[ways == each]) for each in np.unique(ways)]
        return float(np.exp(np.interp(np.log(way), np.unique(ways), at_shot)))


def save_model(model: Model, path: Path) -> None:
    recipe = {group: options.portable(group, option) for group, option in model.recipe.items()}
    if isinstance(model.method.backbone, Pretrained) and recipe.get("backbone", {}).get("name") in LIBRARIES:
        recipe["backbone"] = recipe["backbone"] | model.method.backbone.saved_options
    description = {
        "spec": asdict(model.spec),
        "recipe": recipe,
        "temperatures": model.temperatures,
        "trained_with": model.trained_with,
        "seen": model.seen,
    }
    weights = {
        name: value.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, value in model.method.state_dict().items()
    }
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(weights, metadata_of(description)))


def load_model(path: str | Path, trust_code: bool = False, **ready: Any) -> Model:
    """Open a model file or a run directory. Pass the user's own parts as objects in `ready`, or trust their code."""
    if names_a_hub(path):
        hub, name = str(path).split(":", 1)
        backbone = options.builtin("backbone", hub) | {"model": name}
        return Model(*from_hub(hub, name), {"method": options.builtin("method", "frozen_gp"), "backbone": backbone})
    file = file_of(path)
    description = read_description(file)
    recipe, spec = description["recipe"], spec_of(description["spec"])
    require_trust([option for group, option in recipe.items() if group not in ready], file, trust_code)
    with torch.random.fork_rng(devices=[]):
        method = assemble(recipe, spec, **ready)
    load_weights(method, safetensors.torch.load_file(file), file)
    use_feature_cache(method)
    temperatures = [(way, shot, value) for way, shot, value in description["temperatures"]]
    return Model(method.eval(), spec, recipe, temperatures, description["trained_with"], description.get("seen", []))


def names_a_hub(path: str | Path) -> bool:
    """hf:NAME or timm:NAME, the classifier that needs no training."""
    return str(path).startswith(tuple(f"{hub}:" for hub in LIBRARIES))


def load_weights(method: Method, weights: dict[str, torch.Tensor], origin: str | Path) -> None:
    expected = {name: value.shape for name, value in method.state_dict().items()}
    found = {name: value.shape for name, value in weights.items()}
    if different := sorted({name for name, _ in expected.items() ^ found.items()}):
        raise UserError(
            f"The weights in {origin} do not fit this model, starting at '{different[0]}'. "
            "Use the method, backbone and kernel that it was trained with."
        )
    method.load_state_dict(weights)


def start_from(model: Model, start: Model, origin: str | Path) -> None:
    """Take a model's weights: of another method's only the backbone, and never a head over more or fewer classes."""
    own, weights = model.method.state_dict(), start.method.state_dict()
    if type(start.method) is not type(model.method):
        rest = {name: value for name, value in own.items() if not name.startswith("backbone.")}
        weights = rest | {name: value for name, value in weights.items() if name.startswith("backbone.")}
        log.info("Starting from the backbone of %s, which is another method's.", origin)
    elif isinstance(model.method, RowTrained) and model.method.classifies:
        head = {name: own[name] for name in own.keys() & weights.keys() if name.startswith("head.")}
        weights = weights | {name: value for name, value in head.items() if len(value) != len(weights[name])}
    load_weights(model.method, weights, origin)


def require_trust(stored: Any, origin: str | Path, trust_code: bool) -> None:
    """Refuse stored options that name code other than GPyTorch's stock parts, unless it is trusted."""
    if not trust_code and (own := [path for path in options.imports(stored) if not STOCK.fullmatch(path)]):
        raise UserError(
            f"{origin} uses code from outside dkt_lightning: {', '.join(own)}. If you trust it, pass "
            "--trust-code (in Python, trust_code=True, or pass the part itself to `load`)."
        )


def spec_of(stored: Config) -> TaskSpec:
    shape = stored["input_shape"]
    shape = {name: tuple(part) for name, part in shape.items()} if isinstance(shape, dict) else tuple(shape)
    return TaskSpec(stored["kind"], shape, stored["outputs"], stored["preprocessing"])
