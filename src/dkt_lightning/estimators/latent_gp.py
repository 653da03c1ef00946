"""A latent GP of one dataset, under any likelihood."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import nn

from dkt_lightning.data.rows import row_source
from dkt_lightning.data.tables.rows import MOST_CLASSES
from dkt_lightning.data.tables.table import Table
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.estimators.base import Estimator, random_state_kept
from dkt_lightning.estimators.classifier import Classifier
from dkt_lightning.estimators.examples import describe, examples_of, require_lengths, tabulated
from dkt_lightning.estimators.recipes import defaults, scaling_for
from dkt_lightning.estimators.regressor import Regressor
from dkt_lightning.methods.latent_gp import LatentGP
from dkt_lightning.model_file import save_model
from dkt_lightning.options import Config
from dkt_lightning.prediction.inputs import encoding_of
from dkt_lightning.prediction.stored import with_support
from dkt_lightning.prediction.task import Support, Task


class LatentGPEstimator(Estimator):
    """`fit` trains on every row, as `dkt train method=latent_gp dataset=table` does on its training rows."""

    def __init__(
        self,
        likelihood: Any = "auto",
        *,
        backbone: Any = None,
        kernel: Any = None,
        inducing: Any = None,
        components: Any = None,
        steps: Any = None,
        lr: Any = None,
        device: Any = "auto",
        random_state: Any = 0,
        verbose: Any = False,
    ) -> None:
        self.likelihood, self.backbone, self.kernel = likelihood, backbone, kernel
        self.inducing, self.components, self.steps, self.lr = inducing, components, steps, lr
        self.device, self.random_state, self.verbose = device, random_state, verbose

    @torch.inference_mode(False)
    def fit(self, X: Any, y: Any) -> Any:
        """Learn the posterior, the kernel, the likelihood and any backbone together."""
        self._forget()
        values, examples = self._targets(y), examples_of(X)
        require_lengths(X=len(examples), y=len(values))
        inputs, targets = tabulated(examples), self._target_table(y, values)
        given = self.get_params(deep=False) | {"likelihood": "auto" if self.likelihood is None else self.likelihood}
        own_network = isinstance(self.backbone, nn.Module)
        spec = describe(inputs, targets, self._kind, None, own_network, scaling_for(given["likelihood"]))
        classes = None
        if self._kind == "classification":
            spec = _with_classes(spec, classes := np.unique(values))
            encoded = torch.from_numpy(values[:, None] == classes).float()
        else:
            encoded, observed = encoding_of(spec).targets(targets)
            encoded = encoded.where(observed, torch.nan)
        with random_state_kept():
            from dkt_lightning.estimators.meta import seed_of, trained, training_pool

            source = row_source(spec, {"train": (training_pool(spec, inputs), encoded)})
            model = trained(self._config(spec, len(values)) | {"seed": seed_of(self.random_state)}, source, given)
        cast(LatentGP, model.method).likelihood.check_missing(encoded, ~encoded.isnan())
        self.task_ = Task(model, Support.of_training(model, classes))
        self._remember(X, y, examples)
        return self

    def save(self, path: str | Path) -> None:
        """Write a model file for `load` and `dkt predict`."""
        check_is_fitted(self)
        model, support = self.task_.model, self.task_.support  # which holds the labels, in their own type
        save_model(with_support(model, support) if self.task_.classifies else model, self._file(path))

    def _config(self, spec: TaskSpec, rows: int) -> Config:
        config = defaults("table", "latent_gp")
        config["method"]["inducing"] = min(config["method"]["inducing"], rows)
        if isinstance(spec.input_shape, dict):  # images beside columns have no single array to flatten
            config["backbone"] = defaults("table")["backbone"]
        chosen = {
            "method": {"inducing": self.inducing, "components": self.components},
            "train": {"episodes": self.steps, "lr": self.lr, "validations": 1, "logs": 10},
            "shots": {"train_way": 1, "train_shot": 1},  # unused, but part of any run's settings
            "device": {"accelerator": self.device},
        }
        for group, values in chosen.items():
            config[group] |= {key: np.asarray(value).item() for key, value in values.items() if value is not None}
        if config["train"]["episodes"] == 0:
            raise UserError("steps=0 would learn nothing. Set it to 1 or more, or to None.")
        return config | {"logger": {}}


class LatentGPRegressor(Regressor, LatentGPEstimator):
    """A sparse variational GP for numbers or counts. Of several targets, some may be NaN in a row.

    - `likelihood`: an option's name, an option as a dict, a `Likelihood`, or a function log p(y | f) of arrays.
      "auto" is Poisson for small counts that start at 0, and otherwise Gaussian.
    - `backbone`, `kernel`: an `nn.Module` and a GPyTorch kernel, which are copied, or the names of options.
    - `inducing`, `components`: the number of inducing inputs, and of Gaussians in the posterior.
    - `steps`, `lr`: the number of minibatches, and the network's learning rate.
    - `device` ("auto", "cpu" or "gpu"), `random_state` and `verbose` (a progress bar) are for `fit` alone.

    None takes what `dkt train method=latent_gp dataset=table` does.
    """


class LatentGPClassifier(Classifier, LatentGPEstimator):
    """A sparse variational GP with a latent function for each class.

    Its arguments are those of `LatentGPRegressor`. The likelihood "auto" is softmax.
    """


def _with_classes(spec: TaskSpec, classes: np.ndarray) -> TaskSpec:
    """Latent functions follow the labels' own order, in which 2 comes before 10."""
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise UserError(f"y has {len(classes)} class{'es' * (len(classes) != 1)}. Give it 2 to {MOST_CLASSES}.")
    if "table" not in spec.preprocessing:
        return spec
    table = spec.preprocessing["table"] | {"classes": list(Table.of(classes, "y", ["label"]).labels("label"))}
    return replace(spec, outputs=len(classes), preprocessing=spec.preprocessing | {"table": table})
