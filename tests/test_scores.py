"""Scores and calibration against SciPy, scikit-learn and plain loops."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

from dkt_lightning.data.draws import Draws
from dkt_lightning.data.image_format import ImageFormat
from dkt_lightning.episode import Episode, TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.evaluation.calibration import Answers, fit_temperature
from dkt_lightning.evaluation.cutout import cut_out
from dkt_lightning.evaluation.scores import classification_scores, mean_and_interval, regression_scores
from dkt_lightning.gp.likelihoods import BlackBox
from dkt_lightning.predictive import Categorical, Normal, Predictive


def answers(temperature=1.0, episodes=200, padded=False):
    """Labels drawn from softmax(logits / temperature)."""
    torch.manual_seed(0)
    logits = 2 * torch.randn(episodes, 40, 4)
    y = torch.distributions.OneHotCategorical(logits=logits / temperature).sample()
    support = torch.eye(4).expand(episodes, 4, 4)
    mask = torch.rand(episodes, 40, 1) < 0.7 if padded else None
    return Answers.of([(Episode(support, support, y, y, query_mask=mask), Categorical(logits))])


def test_the_interval_is_students():
    values = torch.tensor([0.2, 0.9, 0.4, 0.7, 0.1], dtype=torch.float64)
    low, high = stats.ttest_1samp(values.numpy(), 0).confidence_interval()
    assert mean_and_interval(values) == pytest.approx({"mean": 0.46, "ci95": (high - low) / 2})
    assert mean_and_interval(values[:1])["ci95"] is None


def test_classification_scores_equal_scikit_learns():
    given = answers(3.0)
    summary, labels = classification_scores(given, 2.0).summary(), given.y.argmax(-1).flatten()
    for suffix, temperature in (("", 2.0), ("_raw", 1.0)):
        p = (given.logits.double() / temperature).softmax(-1).flatten(0, 1).numpy()
        assert summary[f"accuracy{suffix}"]["mean"] == pytest.approx(metrics.accuracy_score(labels, p.argmax(1)))
        assert summary[f"nll{suffix}"]["mean"] == pytest.approx(metrics.log_loss(labels, p), rel=1e-5)
        assert summary[f"brier{suffix}"]["mean"] == pytest.approx(metrics.brier_score_loss(labels, p), rel=1e-5)
    assert summary["accuracy_trivial"]["mean"] == pytest.approx(0.25)


def test_calibration_error_pools_the_unmasked_predictions():
    given = answers(3.0, padded=True)
    seen = given.mask[..., 0]
    confidence, chosen = given.logits[seen].softmax(-1).max(-1)
    right, bins = (chosen == given.y[seen].argmax(-1)).float(), np.digitize(confidence, np.linspace(0, 1, 16), True)
    gaps = {b: abs(confidence[bins == b].mean() - right[bins == b].mean()).item() for b in set(bins)}
    summary = classification_scores(given).summary()
    assert summary["ece"]["mean"] == pytest.approx(sum((bins == b).mean() * gaps[b] for b in gaps), abs=1e-5)
    assert summary["mce"]["mean"] == pytest.approx(max(gaps.values()), abs=1e-5)
    assert 0.005 < summary["ece"]["ci95"] < 0.02


@pytest.mark.parametrize("truth", [0.3, 3.0])
def test_the_fitted_temperature_is_the_true_one(truth):
    assert fit_temperature(answers(truth)) == pytest.approx(truth, rel=0.05)


def test_a_few_faultless_examples_do_not_make_a_model_certain():
    y = torch.eye(2).expand(30, 2, 2)
    faultless = Answers.of([(Episode(y, y, y, y), Categorical(y))])
    confidence = faultless.log_probabilities(fit_temperature(faultless, examples=18)).exp().max()
    assert confidence == pytest.approx(19 / 20, abs=1e-3)


def test_regression_scores_are_in_the_targets_units():
    torch.manual_seed(0)
    support, y, mean = torch.randn(3, 50, 30, 2, dtype=torch.float64)
    episode, scale = Episode(support, support, y, y), np.array([10.0, 0.5])
    predictive = Normal(mean, torch.full_like(mean, 0.75), noise=torch.tensor(0.25))
    summary = regression_scores([(episode, predictive)], scale.tolist()).summary()
    y, mean, support = (values.numpy() * scale for values in (y, mean, support))
    expected = {
        "mse": ((y - mean) ** 2).mean(),
        "mse_trivial": ((y - support.mean(1, keepdims=True)) ** 2).mean(),
        "nll": -stats.norm(mean, scale).logpdf(y).mean(),
        "coverage95": (np.abs(y - mean) < stats.norm.ppf(0.975) * scale).mean(),
    }
    assert {name: value["mean"] for name, value in summary.items()} == pytest.approx(expected)
    assert set(regression_scores([(episode, Predictive(predictive.mean))]).summary()) == {"mse", "mse_trivial"}


def test_cutout_blackens_95_percent_of_one_frame():
    image_format = ImageFormat(100, 1, 1.0, (0.0,), (1.0,))
    frames = cut_out(torch.ones(8, 3, 1, 100, 100), Draws.of(0, "test", torch.arange(8)), image_format)
    assert frames[:, 0].mean((1, 2, 3)).tolist() == pytest.approx([0.05] * 8, abs=0.01)
    assert frames[:, 1:].all() and len(frames[:, 0].flatten(1).unique(dim=0)) > 1


def test_a_density_of_the_whole_point_is_scored_on_the_rows_that_have_every_target():
    likelihood = BlackBox(TaskSpec("regression", (1,), 2), lambda y, f: stats.norm.logpdf(y).sum(1))
    y = torch.tensor([[[1.0, 2.0]], [[3.0, 0.0]], [[0.5, -1.0]]])
    predictive = likelihood.predictive(torch.zeros_like(y), torch.ones_like(y))

    def summary(mask):
        return regression_scores([(Episode(y, y, y, y, query_mask=mask), predictive)]).summary()

    found = summary(y != 0)
    assert found["nll"]["mean"] == pytest.approx(-stats.norm.logpdf(y[[0, 2]]).sum() / 2, rel=1e-5)
    assert found["complete"]["mean"] == pytest.approx(2 / 3)
    with pytest.raises(UserError, match="one for each target"):
        summary(torch.tensor([True, False]).expand_as(y))
