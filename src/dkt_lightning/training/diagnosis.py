"""Finding where a training step stopped being finite."""

from typing import Any

import torch
from torch import Tensor

from dkt_lightning.episode import observed
from dkt_lightning.errors import NonFiniteError
from dkt_lightning.gp.likelihoods import Likelihood
from dkt_lightning.methods.base import Method
from dkt_lightning.methods.dkt import DKT
from dkt_lightning.methods.latent_gp import LatentGP

SLOWER = "Lower train.lr and train.gp_lr, or set train.clip."
UNREPEATED = f"the loss or its gradient was not finite, in a way that did not repeat. {SLOWER}"


@torch.enable_grad()
def diagnose(method: Method, batch: Any) -> str:
    """Repeat the step a stage at a time, and describe the first that fails, with the likely fix."""
    inputs = batch.x.values() if isinstance(batch.x, dict) else [batch.x]
    if not all(map(_finite, inputs)) or not _finite(batch.y[observed(batch.y, batch.mask)]):
        return "the data holds NaN or infinity. Check the dataset's inputs and targets."
    for name, parameter in method.named_parameters():
        if not _finite(parameter):
            return f"the weight '{name}' has overflowed. {SLOWER}"

    outputs: list[Tensor] = []
    with method.backbone.register_forward_hook(lambda _, __, output: outputs.append(output)):
        method.zero_grad()
        for likelihood in (module for module in method.modules() if isinstance(module, Likelihood)):
            likelihood.eval()  # it then checks the values that it computes
        try:
            loss = method.loss(batch)
        except NonFiniteError as error:
            return str(error)
    if not method.adapts_by_descent and not all(map(_finite, outputs)):
        return f"the backbone's features hold NaN or infinity. {SLOWER}"
    if isinstance(method, LatentGP) and not _finite(method.prior(method.embed(batch.x)).projection):
        return (
            "the kernel matrix of the inducing inputs has no Cholesky factor. Check the kernel, lower method.inducing, "
            "or use method.dtype=float64."
        )
    if not _finite(loss):
        return _diagnose_gp(method, batch) if isinstance(method, DKT) else f"the loss is {loss.item()}. {SLOWER}"
    loss.backward()
    for name, parameter in method.named_parameters():
        if parameter.grad is not None and not _finite(parameter.grad.norm()):
            return f"the gradient of '{name}' is not finite. {SLOWER}"
    return UNREPEATED


def _diagnose_gp(method: DKT, batch: Any) -> str:
    z = method.embed(batch.x).to(method.inference.dtype)
    if not _finite(method.gp.covariance(z, z)):
        return f"the kernel matrix holds NaN or infinity. Try kernel.normalise=l2. {SLOWER}"
    if not _finite(method.adapt_features(z, batch.y, batch.mask).factor):
        return (
            "the kernel matrix is not positive definite, so it has no Cholesky factor. Check the kernel, raise "
            "likelihood.noise, or use inference.dtype=float64."
        )
    return f"the likelihood has overflowed. {SLOWER}"


def _finite(values: Tensor) -> bool:
    return bool(values.isfinite().all())
