"""What an estimator adds to a model file: its support set, and a note of the parts that it was given as objects."""

import base64
import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from dkt_lightning import options
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.gp.likelihoods import Gaussian, Likelihood, Mixed
from dkt_lightning.model_file import Model, load_model, names_a_hub, spec_of
from dkt_lightning.model_header import read_description
from dkt_lightning.options import Config
from dkt_lightning.prediction.task import Support

OBJECT = "object"  # the name of an option that only its object can stand for: its arguments are not known
MOST_BYTES = 64_000_000  # safetensors allows a header of 100 MB


def with_support(model: Model, support: Support) -> Model:
    """The model with a support set in its description. That is features, unless the method needs the inputs."""
    tensors = support.z if isinstance(support.z, dict) else {"": support.z}
    data = safetensors.torch.save({key: value.contiguous() for key, value in tensors.items()})
    if len(data) > MOST_BYTES:
        raise UserError(
            f"The support takes {len(data) / 1e6:.0f} MB, and a model file holds {MOST_BYTES / 1e6:.0f}. "
            "Save with support=False, and fit again after loading."
        )
    labels = [value.item() if isinstance(value, np.generic) else value for value in support.y.tolist()]
    stored = {"z": base64.b64encode(data).decode(), "y": labels, "dtype": support.y.dtype.str}
    return replace(model, spec=replace(model.spec, preprocessing=model.spec.preprocessing | {"support": stored}))


def open_model(path: str | Path, trust_code: bool = False, **parts: Any) -> tuple[Model, Support | None]:
    """`load_model`, and the support that was saved with the model, if any. The `parts` are copied."""
    description, parts = {} if names_a_hub(path) else read_description(path), copy.deepcopy(parts)
    for group, option in description.get("recipe", {}).items():
        if option.get("name") == OBJECT and group not in parts:
            raise UserError(
                f"{path} was saved from Python with its {group} given as an object, a {option['class']}. "
                f"Open it with dkt_lightning.load(path, {group}=...), and a new one of the same shape."
            )
        if group == "likelihood" and option.get("function", "") is None and group not in parts:
            raise UserError(
                f"{path} was saved from Python with a function in its likelihood. Open it with "
                "dkt_lightning.load(path, likelihood=that_function)."
            )
    if description:
        parts = fitted_parts(parts, description["recipe"], spec_of(description["spec"]))
    with torch.random.fork_rng(devices=[]):
        model = load_model(path, trust_code, **parts)
    if (stored := model.spec.preprocessing.pop("support", None)) is None:
        return model, Support.of_training(model) if model.method.owns_posterior else None
    tensors = safetensors.torch.load(base64.b64decode(stored["z"]))
    return model, Support(tensors.get("", tensors), np.array(stored["y"], stored["dtype"]))


def object_option(part: Any) -> Config:
    return {"name": OBJECT, "class": type(part).__name__}


def fitted_parts(parts: dict[str, Any], recipe: Config, spec: TaskSpec) -> dict[str, Any]:
    """Copies of the user's objects, made ready for these tasks. A function goes into the recipe's likelihood."""
    parts = dict(parts)
    if "backbone" in parts:
        parts["backbone"] = as_backbone(parts["backbone"], spec.input_shape)
    if isinstance(likelihood := parts.get("likelihood"), Likelihood):  # it may have been made without a spec
        _require_suited(likelihood, spec)
        likelihood.serve(spec)
    elif likelihood is not None:
        if "function" not in recipe.get("likelihood", {}):
            raise UserError("This model's likelihood takes no function. Leave `likelihood` out, or pass a Likelihood.")
        parts["likelihood"] = options.build("likelihood", recipe["likelihood"] | {"function": likelihood}, spec=spec)
    return parts


def _require_suited(likelihood: Likelihood, spec: TaskSpec) -> None:
    """One noise may serve several targets. Otherwise an object made for other tasks would answer nonsense."""
    name, classifies = type(likelihood).__name__, spec.kind == "classification"
    if isinstance(likelihood, Gaussian) and likelihood.classifies != classifies:
        raise UserError(f"A {name} likelihood object cannot do {spec.kind}. Pass likelihood='gaussian'.")
    shareable = likelihood.outputs == 1 and not isinstance(likelihood, Mixed)
    if not classifies and not shareable and likelihood.outputs != spec.outputs:
        raise UserError(
            f"The {name} likelihood was made for {likelihood.outputs} target(s), and there are {spec.outputs}. "
            "Make it for as many, or pass an option's name."
        )


def as_backbone(network: nn.Module, shape: tuple[int, ...] | dict[str, tuple[int, ...]]) -> nn.Module:
    """A copy of the user's network, with the `out_features` that two inputs of zeros show it to have."""
    network = copy.deepcopy(network).float().cpu().eval()
    x = (
        {key: torch.zeros(2, *each) for key, each in shape.items()}
        if isinstance(shape, dict)
        else torch.zeros(2, *shape)
    )
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            z = network(x)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise UserError(
            f"The backbone fails on inputs that each have shape {shape} ({error}). Make it take that shape: "
            "a table's has a column for each level of a category, and one more for a number with empty cells."
        ) from error
    if not isinstance(z, torch.Tensor) or z.ndim != 2:
        raise UserError("The backbone must return a tensor of shape (examples, features). End it with nn.Flatten().")
    if getattr(network, "out_features", None) != z.shape[1]:
        network.out_features = z.shape[1]  # type: ignore[assignment]
    return network
