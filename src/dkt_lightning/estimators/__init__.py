"""The scikit-learn face. It needs no Hydra, and only training imports Lightning."""

from pathlib import Path
from typing import Any

import torch

from dkt_lightning.estimators.classifier import DKTClassifier
from dkt_lightning.estimators.latent_gp import LatentGPClassifier, LatentGPRegressor
from dkt_lightning.estimators.regressor import DKTRegressor
from dkt_lightning.prediction.stored import open_model

__all__ = ["DKTClassifier", "DKTRegressor", "LatentGPClassifier", "LatentGPRegressor", "load"]


@torch.inference_mode(False)
def load(path: str | Path, trust_code: bool = False, **parts: Any) -> Any:
    """An estimator whose prior is a saved file, a run directory, `hf:NAME` or `timm:NAME`.

    It is fitted if it was when it was saved. A latent GP always is. Pass your own `backbone=`, `kernel=` or
    `likelihood=` as a new object, into a copy of which the weights are loaded, or let `trust_code` import what a
    run's config named. A likelihood's function is passed as `likelihood=` too.
    """
    model, support = open_model(path, trust_code, **parts)
    classifies = model.spec.kind == "classification"
    if model.method.owns_posterior:
        estimator: Any = LatentGPClassifier() if classifies else LatentGPRegressor()
    else:
        estimator = DKTClassifier(model) if classifies else DKTRegressor(model)
    if support is not None:
        estimator._restore(model, support)
    return estimator
