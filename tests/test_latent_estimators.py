"""The latent GP's estimators, and likelihoods on the few-shot ones."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.utils import estimator_checks

from dkt_lightning import DKTClassifier, DKTRegressor, LatentGPClassifier, LatentGPRegressor, load
from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.gp.likelihoods import Gaussian, Likelihood, Mixed, Poisson

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-3, 3, (120, 1))
WAVE = np.sin(X[:, 0])
COUNTS = RANDOM.poisson(np.exp(0.5 + 1.5 * WAVE))
CHECKS = (
    "check_no_attributes_set_in_init",
    "check_estimators_unfitted",
    "check_estimators_overwrite_params",
    "check_estimators_pickle",
    "check_fit_idempotent",
    "check_n_features_in_after_fitting",
    "check_methods_subset_invariance",
)


def poisson(y, f):
    return y * f - np.exp(f) - special.gammaln(y + 1)


class Laplace(Likelihood):
    def log_prob(self, y, f):
        return -(y - f).abs() / 0.2 - np.log(0.4)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("kind", [LatentGPRegressor, LatentGPClassifier])
def test_scikit_learns_checks(kind, check):
    getattr(estimator_checks, check)(kind.__name__, kind(steps=2, inducing=4))


def test_the_regressor_agrees_with_scikit_learns_exact_gp():
    y = 300 + 20 * WAVE + np.random.default_rng(1).normal(0, 3, len(X))
    mean, deviation = LatentGPRegressor(kernel="rbf", inducing=12, steps=250).fit(X, y).predict(X, return_std=True)
    kernel = kernels.ConstantKernel() * kernels.RBF() + kernels.WhiteKernel()
    exact = GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y).predict(X, return_std=True)
    assert mean == pytest.approx(exact[0], abs=0.6) and deviation == pytest.approx(exact[1], rel=0.1)


def test_labels_keep_their_type_and_order_through_a_file(dkt):
    labels, frame = np.array([10, 2, -1])[np.digitize(X[:, 0], [-1, 1])], pd.DataFrame({"dose": X[:, 0]})
    model = LatentGPClassifier(inducing=8, steps=25).fit(frame, labels)
    assert model.score(frame, labels) > 0.9
    model.save("model.safetensors")
    loaded = load("model.safetensors")
    assert isinstance(loaded, LatentGPClassifier) and loaded.classes_.tolist() == [-1, 2, 10]
    with pytest.raises(UserError, match="and no prior"):
        DKTClassifier("model.safetensors").fit(frame, labels)
    frame.to_csv("in.csv", index=False)
    dkt("predict", "model.safetensors", "--query", "in.csv", "--out", "out.csv")
    for probabilities in (loaded.predict_proba(frame), pd.read_csv("out.csv")[["p_-1", "p_2", "p_10"]].to_numpy()):
        assert probabilities == pytest.approx(model.predict_proba(frame), abs=1e-6)


def test_a_plain_function_learns_what_its_built_in_twin_does(tmp_path):
    built_in, own = (LatentGPRegressor(each, inducing=8, steps=50).fit(X, COUNTS) for each in ("auto", poisson))
    assert np.abs(own.predict(X) - np.log(built_in.predict(X))).mean() < 0.1  # a bare density predicts f
    own.save(tmp_path / "own.safetensors")
    with pytest.raises(UserError, match="likelihood=that_function"):
        load(tmp_path / "own.safetensors")
    assert load(tmp_path / "own.safetensors", likelihood=poisson).predict(X) == pytest.approx(own.predict(X))


def test_a_likelihood_object_serves_several_targets(tmp_path):
    y = np.stack([WAVE, -WAVE], 1)
    y[::10, 0], y[:30, 1] = 8, np.nan
    model = LatentGPRegressor(Laplace(), inducing=8, steps=60).fit(X, y)
    assert np.abs(model.predict(X) - np.stack([WAVE, -WAVE], 1)).mean() < 0.1
    model.save(tmp_path / "own.safetensors")
    assert load(tmp_path / "own.safetensors", likelihood=Laplace()).predict(X) == pytest.approx(model.predict(X))


def test_few_shot_counts_have_whole_bounds_and_are_checked(dkt):
    model = DKTRegressor(likelihood="poisson", episodes=2).meta_fit(X, COUNTS, np.arange(len(X)) % 6)
    model.save("prior.safetensors")
    rows = pd.DataFrame({"x": X[:20, 0], "y": COUNTS[:20]})
    rows.to_csv("rows.csv", index=False)
    arguments = "predict", "prior.safetensors", "--support", "rows.csv", "--query", "rows.csv", "--out", "out.csv"
    assert dkt(*arguments).status == 0
    out = pd.read_csv("out.csv")
    assert out.lower.dtype == out.upper.dtype == int and out.lower.min() == 0
    assert (out.upper >= stats.poisson.ppf(0.975, out["mean"])).all()  # doubt about the rate can only widen it
    assert out.upper.tolist() == model.fit(X[:20], COUNTS[:20]).predict_interval(X[:20])[1].tolist()
    rows.assign(y=rows.y - 0.5).to_csv("rows.csv", index=False)
    assert "whole numbers" in dkt(*arguments).err


def test_student_t_ignores_outliers_and_has_its_own_quantiles():
    x, y = X[:40], WAVE[:40] + 0.05 * np.random.default_rng(1).normal(size=40) + 4 * (np.arange(40) % 13 == 0)
    robust, gaussian = (DKTRegressor(likelihood=each).fit(x, y) for each in ("student_t", None))
    assert np.abs(robust.predict(x) - WAVE[:40]).mean() < np.abs(gaussian.predict(x) - WAVE[:40]).mean() / 2
    (lower, upper), (_, deviation) = robust.predict_interval(x), robust.predict(x, return_std=True)
    assert np.median((upper - lower) / deviation) != pytest.approx(2 * 1.96, abs=0.01)


def test_a_few_shot_softmax_needs_no_prior():
    labels = np.digitize(X[:, 0], [-1, 1])
    assert DKTClassifier(likelihood="softmax").fit(X[:24], labels[:24]).score(X, labels) > 0.8


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (DKTClassifier(likelihood=Gaussian()), WAVE > 0, "likelihood='gaussian'"),
        (DKTClassifier(likelihood=Poisson(TaskSpec("regression", (1,), 1))), WAVE > 0, "is for regression"),
        (DKTRegressor(likelihood=Mixed(TaskSpec("regression", (1,), 1))), np.c_[WAVE, WAVE], "made for 1 target"),
        (DKTRegressor(likelihood=Gaussian(3)), np.c_[WAVE, WAVE], "made for 3 target"),
    ],
)
def test_a_likelihood_made_for_other_tasks_is_refused(estimator, y, message):
    with pytest.raises(UserError, match=message):
        estimator.fit(X, y)


def test_a_target_of_arrays_that_has_no_values_is_named():
    with pytest.raises(UserError, match="'y1' has no values"):
        LatentGPRegressor().fit(X.reshape(-1, 2, 3), np.c_[WAVE[:20], np.full(20, np.nan)])


@pytest.mark.parametrize("estimator", [DKTRegressor(), LatentGPRegressor(steps=1, inducing=2)])
def test_rows_that_a_density_of_the_whole_point_cannot_use_are_reported(estimator, caplog):
    estimator.set_params(likelihood=lambda y, f: -((y - f) ** 2).sum(1))
    y = np.array([[0.1, np.nan], [np.nan, 0.2], [0.3, 0.4]])
    with pytest.raises(UserError, match="no row has them all"):
        estimator.fit(X[:2], y[:2])
    estimator.fit(X[:3], y)
    assert "2 row(s) that lack one" in caplog.text


def test_the_callers_inference_mode_changes_nothing(tmp_path):
    with torch.inference_mode():
        DKTRegressor(likelihood="poisson").fit(X[:5], COUNTS[:5]).save(tmp_path / "model")
        found = load(tmp_path / "model").predict(X)
    assert found == pytest.approx(DKTRegressor(likelihood="poisson").fit(X[:5], COUNTS[:5]).predict(X))


@pytest.mark.parametrize(
    ("log_density", "y", "level"),
    [
        (lambda y, f: -((y - f) ** 2), 500 + WAVE, 500),
        (lambda y, f: y * f - np.vectorize(math.exp)(f), 2000 + COUNTS, math.log(2000)),  # exp(2000) raises
    ],
)
def test_targets_far_from_zero_are_reached_under_a_bare_log_density(log_density, y, level):
    fitted = LatentGPRegressor(likelihood=log_density, steps=1, inducing=4).fit(X, y)
    assert fitted.predict(X).mean() == pytest.approx(level, abs=1)
