"""Cadmium at the Jura's 100 test sites: the multi-output model against independent GPs, ours and scikit-learn's.

Each model's settings are chosen by squared error at 30% of the 259 training sites, where cadmium is hidden. It is then
trained on all 259 and tested once. `--validate` stops before the test.

    OMP_NUM_THREADS=1 DKT_DATA_DIR=data python benchmarks/jura.py
"""

import contextlib
import io
import itertools
import os
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from dkt_lightning import load
from dkt_lightning.cli.main import main as dkt
from dkt_lightning.data.catalogue import find
from dkt_lightning.data.tables.public import PLACE
from dkt_lightning.data.tables.rows import split_rows
from dkt_lightning.intervals import half_width

VAL_SHARE = 0.3
Prediction = tuple[np.ndarray, np.ndarray]  # means and deviations
Fit = Callable[[Any, float, pd.DataFrame], Prediction]

FOLDER = find("jura", Path(os.environ.get("DKT_DATA_DIR", "data")))
KNOWN, NEW = (pd.read_csv(FOLDER / name) for name in ("prediction.dat", "validation.dat"))


def part(split: str, val_share: float) -> pd.DataFrame:
    return KNOWN.iloc[split_rows(np.zeros(len(KNOWN)), {"val": val_share}, seed=0)[split]]


def ours(overrides: str, val_share: float, sites: pd.DataFrame) -> Prediction:
    with tempfile.TemporaryDirectory() as run, contextlib.redirect_stdout(io.StringIO()):
        settings = [f"dataset.val_share={val_share}", "test.episodes=0", "logger=csv", f"hydra.run.dir={run}"]
        if "observed=[]" in overrides:  # every site with cadmium is an inducing input
            settings.append(f"method.inducing={len(part('train', val_share))}")
        if dkt(["train", "experiment=lgpm/jura", *overrides.split(), *settings]):
            sys.exit(1)
        mean, deviation = (each.reshape(len(sites), -1) for each in load(run).predict(sites[PLACE], return_std=True))
    return mean[:, 0], deviation[:, 0]


def scikit_learn(setting: tuple[float, bool], val_share: float, sites: pd.DataFrame) -> Prediction:
    (nu, ard), train = setting, part("train", val_share)
    kernel = kernels.ConstantKernel() * kernels.Matern([0.5, 0.5] if ard else 0.5, nu=nu) + kernels.WhiteKernel(0.3)
    model = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=2, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(train[PLACE], train.Cd).predict(sites[PLACE], return_std=True)


def scores(prediction: Prediction, truth: np.ndarray) -> pd.DataFrame:
    error, deviation = truth - prediction[0], prediction[1]
    nll = -stats.norm.logpdf(error, scale=deviation)
    return pd.DataFrame({"mae": abs(error), "mse": error**2, "nll": nll, "coverage": abs(error) < 1.96 * deviation})


def with_intervals(frame: pd.DataFrame) -> str:
    return "  ".join(f"{name} {frame[name].mean():.3f} +- {half_width(frame[name].to_numpy()):.3f}" for name in frame)


ALONE = "dataset.observed=[] likelihood=gaussian method.update=collapsed"
SMOOTHNESS = (0.5, 1.5, 2.5)
MODELS: dict[str, tuple[Fit, list[Any]]] = {
    "multi-output": (ours, [f"kernel.nu={nu}" for nu in SMOOTHNESS]),
    "independent": (ours, [f"{ALONE} kernel.nu={nu} kernel.ard={ard}" for nu in SMOOTHNESS for ard in (False, True)]),
    "scikit-learn": (scikit_learn, list(itertools.product((*SMOOTHNESS, np.inf), (False, True)))),
}


def main() -> None:
    val, tested = part("val", VAL_SHARE), {}
    for name, (fit, grid) in MODELS.items():
        errors = []
        for setting in grid:
            errors.append(scores(fit(setting, VAL_SHARE, val), val.Cd.to_numpy()).mse.mean())
            print(f"validation  {name}  {setting}  mse {errors[-1]:.3f}", flush=True)
        if "--validate" not in sys.argv:
            tested[name] = scores(fit(grid[int(np.argmin(errors))], 0.0, NEW), NEW.Cd.to_numpy()).astype(float)
    if tested:
        constant = np.full(len(NEW), KNOWN.Cd.mean()), np.full(len(NEW), KNOWN.Cd.std())
        tested["training mean"] = scores(constant, NEW.Cd.to_numpy()).astype(float)
    for name, frame in tested.items():
        print(f"test  {name}  {with_intervals(frame)}")
        if name != "multi-output":
            print(f"      minus multi-output  {with_intervals(frame - tested['multi-output'])}")


if __name__ == "__main__":
    main()
