"""method = backbone x kernel x likelihood x inference x objective: building one from its options."""

import inspect
from typing import Any

from torch import Tensor, nn

from dkt_lightning import options
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.gp.exact import Exact
from dkt_lightning.gp.likelihoods import Gaussian
from dkt_lightning.gp.normalise import Normalise
from dkt_lightning.methods.base import Method
from dkt_lightning.options import Config

PARTS = ("backbone", "kernel", "likelihood", "inference", "objective")


def recipe_of(config: Config) -> Config:
    """The options that define a model: the method, and the parts that its constructor names."""
    wanted = inspect.signature(options.target("method", config["method"])).parameters
    return {"method": config["method"]} | {part: config[part] for part in PARTS if part in wanted}


def assemble(recipe: Config, spec: TaskSpec, **ready: Any) -> Method:
    """Build the recipe's method. A part given in `ready`, as an object, takes the place of its option."""
    method, name = options.target("method", recipe["method"]), recipe["method"].get("name")
    if spec.kind not in getattr(method, "kinds", Method.kinds):
        raise UserError(f"method={name} cannot do {spec.kind}. Choose another method, such as method=dkt.")

    parts = {"spec": spec, "input_shape": spec.input_shape, **ready}
    if "backbone" not in parts:
        parts["backbone"] = options.build("backbone", recipe["backbone"], **parts)
    if not hasattr(parts["backbone"], "out_features"):
        raise UserError("The backbone must report the width of its features: give it an `out_features` attribute.")
    parts["features"] = parts["backbone"].out_features

    if "kernel" in recipe:
        kernel = dict(recipe["kernel"])
        normalise = {"normalise": kernel.pop("normalise", "none")}
        parts["normalise"] = options.call("kernel", Normalise, normalise, **parts)
        recipe = recipe | {"kernel": kernel}
    for part in ("kernel", "likelihood", "inference"):
        if part in recipe and part not in parts:
            parts[part] = options.build(part, recipe[part], **parts)
    if "objective" in recipe and "objective" not in parts:
        parts["objective"] = options.target("objective", recipe["objective"])
    _require_compatible(method, recipe, parts)
    built = options.build("method", recipe["method"], **parts)
    if built.batch_rows == 1:
        for layer in built.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.register_forward_pre_hook(_require_spread)
    return built


def inference_for(likelihood: Config) -> Config:
    """The inference option that a likelihood option brings, as it does on the command line."""
    return options.builtin("inference", "exact" if likelihood.get("name") == "gaussian" else "variational")


def _require_compatible(method: Any, recipe: Config, parts: Config) -> None:
    wanted = inspect.signature(method).parameters
    if "inference" not in wanted or "likelihood" not in wanted:
        return
    exact, gaussian = isinstance(parts["inference"], Exact), isinstance(parts["likelihood"], Gaussian)
    if wanted["inference"].annotation is Exact and not (exact and gaussian):
        raise UserError(
            f"method={recipe['method'].get('name')} takes only likelihood=gaussian and inference=exact. "
            "Leave both out, or use method=dkt."
        )
    if exact and not gaussian:
        raise UserError(
            f"inference=exact needs a Gaussian likelihood, not likelihood={recipe['likelihood'].get('name')}. "
            "Use inference=variational."
        )


def _require_spread(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """One row is enough for batch norm only where its feature map has several positions."""
    if layer.training and inputs[0][:, 0].numel() == 1:
        raise UserError(
            "method.batch_rows=1 leaves this model's batch normalisation a single value to normalise. "
            "Set method.batch_rows to 2 or more."
        )


def suited_likelihood(spec: TaskSpec) -> Any:
    """`likelihood=auto`: softmax for classes, Poisson for a table's counts, and otherwise Gaussian."""
    counts = spec.preprocessing.get("table", {}).get("counts")
    name = "softmax" if spec.kind == "classification" else "poisson" if counts else "gaussian"
    return options.build("likelihood", options.builtin("likelihood", name), spec=spec)
