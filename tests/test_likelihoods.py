"""Each likelihood against SciPy's densities and against sums over a fine grid."""

import math

import numpy as np
import pytest
import torch
from scipy import special, stats

from dkt_lightning.episode import TaskSpec
from dkt_lightning.errors import UserError
from dkt_lightning.gp import likelihoods as lk

ONE, TWO, CLASSES = (
    TaskSpec("regression", (1,), 1),
    TaskSpec("regression", (1,), 2),
    TaskSpec("classification", (1,), 9),
)


def point(*values):
    return torch.tensor(values, dtype=torch.float64).view(1, 1, -1)


def grid(mean, variance, size=None):
    """Latent values `(n L)` and their weights, for independent Gaussians."""
    steps = np.linspace(-9, 9, size or (40_001 if len(mean) == 1 else 401))
    e = np.stack(np.meshgrid(*[steps] * len(mean)), -1).reshape(-1, len(mean))
    return mean + np.sqrt(variance) * e, special.softmax(-0.5 * (e**2).sum(1))


def gumbel(y, f):
    return stats.gumbel_r.logpdf(y, f, 2)


def mixed():
    likelihood = lk.Mixed(TWO, noise=0.3)
    likelihood.mixing.data = torch.tensor([[1.0, 0.5], [-0.75, 0.25]])
    return likelihood


class Laplace(lk.Likelihood):
    def log_prob(self, y, f):
        return -(y - f).abs() - math.log(2)


# The likelihood, its distribution given f, a target, and the relative error allowed.
NUMBERS = {
    "gaussian": (lambda: lk.Gaussian(noise=0.3), lambda f: stats.norm(f, 0.3**0.5), [0.9], 1e-5),
    "mixed": (mixed, lambda f: stats.norm(f @ [[1, -0.75], [0.5, 0.25]], 0.3**0.5), [0.9, -1.0], 1e-5),
    "student_t": (lambda: lk.StudentT(ONE, 0.04, 3.0), lambda f: stats.t(3, f, 0.2), [0.9], 1e-3),
    "narrow student_t": (lambda: lk.StudentT(ONE, 4e-4, 2.5), lambda f: stats.t(2.5, f, 0.02), [30.0], 1e-3),
    "light student_t": (lambda: lk.StudentT(ONE, 0.25, 60.0), lambda f: stats.t(60, f, 0.5), [2.0], 1e-3),
    "heteroscedastic": (
        lambda: lk.Heteroscedastic(ONE, 0.25, 0.8),
        lambda f: stats.norm(f[:, :1], 0.5 * np.exp(0.4 * f[:, 1:])),
        [0.9],
        1e-4,
    ),
    "poisson": (lambda: lk.Poisson(ONE, exposure=2.0), lambda f: stats.poisson(2 * np.exp(f)), [4.0], 1e-4),
    "no events": (lambda: lk.Poisson(ONE, exposure=0.1), lambda f: stats.poisson(0.1 * np.exp(f)), [0.0], 1e-4),
    "large counts": (lambda: lk.Poisson(ONE, exposure=1e5), lambda f: stats.poisson(1e5 * np.exp(f)), [9e4], 1e-4),
    "bernoulli": (lambda: lk.Bernoulli(ONE, 0.5), lambda f: stats.bernoulli(special.expit(2 * f)), [0.0], 1e-5),
    "forward_model": (
        lambda: lk.ForwardModel(ONE, "numpy.tanh", noise=0.3),
        lambda f: stats.norm(np.tanh(f), 0.3**0.5),
        [0.9],
        2e-2,
    ),
}


def log_density(distribution, y):
    return (distribution.logpmf if hasattr(distribution, "logpmf") else distribution.logpdf)(y)


def close(found, expected, error):
    np.testing.assert_allclose(found.detach().flatten(), np.ravel(expected), rtol=error, atol=error)


@pytest.mark.parametrize("name", NUMBERS)
def test_density_and_its_expectation(name):
    make, given, y, error = NUMBERS[name]
    likelihood = make().double().eval()
    mean, variance = [0.3, -0.2][: (latents := likelihood.latents(len(y)))], [0.6, 0.4][:latents]
    f, weights = grid(mean, variance)
    expected = log_density(given(f), y)
    close(likelihood.log_prob(point(*y)[0], torch.from_numpy(f[::97])), expected[::97], 1e-5)
    close(likelihood.expected_log_prob(point(*y), point(*mean), point(*variance)), weights @ expected, error)


@pytest.mark.parametrize("components", [1, 2])
@pytest.mark.parametrize("name", NUMBERS)
def test_prediction(name, components):
    make, given, y, error = NUMBERS[name]
    likelihood = make().double().eval()
    latents, shares = likelihood.latents(len(y)), np.array([[1.0], [0.7, 0.3]][components - 1])
    means, variances = np.array([[[0.3, -0.2], [-1.0, 0.5]], [[0.6, 0.4], [0.05, 0.2]]])[:, :components, :latents]
    grids = [grid(*moments, 12_001 if latents == 1 else 121) for moments in zip(means, variances, strict=True)]
    truth = given(np.concatenate([f for f, _ in grids]))
    weights = np.concatenate([share * each for share, (_, each) in zip(shares, grids, strict=True)])
    moments = [torch.from_numpy(each)[:, None, None] for each in (means, variances)]
    arguments = [each[0] for each in moments] if components == 1 else [*moments, torch.from_numpy(shares)]
    found = likelihood.predictive(*arguments)

    close(found.log_prob(point(*y)), np.log(weights @ np.exp(log_density(truth, y))), error)
    close(found.mean, mean := weights @ truth.mean(), error)
    close(found.deviation, np.sqrt(weights @ (truth.var() + (truth.mean() - mean) ** 2)), error)
    for probability, outward in ((0.025, -1), (0.975, 1)):
        end = found.quantile(probability).detach()
        reached = weights @ truth.cdf(end[0].numpy())
        if hasattr(truth.dist, "pmf"):
            assert end >= 0 and end % 1 == 0
            assert weights @ truth.cdf(end[0].numpy() - 1) - 2e-5 < probability <= reached + 2e-5
            assert found.covers(end).all() and not found.covers(end + outward).any()
        else:
            np.testing.assert_allclose(reached, probability, atol=error / 5)
            assert found.covers(end - outward / 100).all() and not found.covers(end + outward / 100).any()


@pytest.mark.parametrize(
    ("log_rate", "variance", "count"), [(12, 0.01, 0), (-3, 9, 500), (0, 9, 0), (20, 1e-10, 485165195)]
)
def test_counts_far_from_the_prediction(log_rate, variance, count):
    f = np.linspace(-1, 1, 400_001) * (30 if variance > 1e-3 else 1e-4) + log_rate
    terms = stats.norm.logpdf(f, log_rate, variance**0.5) + stats.poisson.logpmf(count, np.exp(f))
    found = lk.Poisson(ONE).predictive(point(log_rate), point(variance)).log_prob(point(count))
    close(found, special.logsumexp(terms) + np.log(f[1] - f[0]), 2e-3)


@pytest.mark.parametrize(
    ("likelihood", "density"), [(Laplace(ONE), stats.laplace.logpdf), (lk.BlackBox(ONE, gumbel), gumbel)]
)
def test_a_density_alone_is_enough(likelihood, density):
    (f, weights), moments = grid([0.3], [0.6]), (point(0.3), point(0.6))
    close(likelihood.eval().expected_log_prob(point(1.0), *moments), weights @ density(1.0, f), 1e-2)
    found = likelihood.predictive(*moments)
    close(found.log_prob(point(1.0)), np.log(weights @ np.exp(density(1.0, f))), 1e-2)
    close(found.quantile(0.9), stats.norm.ppf(0.9, 0.3, 0.6**0.5), 1e-9)
    assert not found.describes_targets


def black_softmax(y, f):
    return (y * special.log_softmax(2 * f, 1)).sum(1)


@pytest.mark.parametrize("likelihood", [lk.Softmax(CLASSES, 0.5, samples=128), lk.BlackBox(CLASSES, black_softmax)])
def test_softmax(likelihood):
    mean, variance, y = [0.3, -0.2, 0.0], [0.3, 0.1, 0.2], point(0, 1, 0)
    f, weights = grid(mean, variance, 41)
    log_p = special.log_softmax(2 * f, 1)
    close(likelihood.log_prob(y[0], torch.from_numpy(f[::97])), log_p[::97, 1], 1e-9)
    close(likelihood.eval().expected_log_prob(y, point(*mean), point(*variance)), weights @ log_p[:, 1], 1e-2)
    close(likelihood.predictive(point(*mean), point(*variance)).probabilities, weights @ np.exp(log_p), 5e-3)


def test_bernoulli_classes_are_scaled_to_sum_to_one():
    f, weights = grid([0.3, -1.0], [0.6, 2.0], 81)
    each = weights @ special.expit(f)
    close(lk.Bernoulli(CLASSES).predictive(point(0.3, -1.0), point(0.6, 2.0)).probabilities, each / each.sum(), 1e-6)


@pytest.mark.parametrize(
    "likelihood", [lk.Softmax(CLASSES), lk.ForwardModel(TWO, "numpy.tanh"), lk.BlackBox(TWO, gumbel)], ids=type
)
def test_monte_carlo_at_test_is_repeatable_and_ignores_the_other_queries(likelihood):
    torch.manual_seed(0)
    mean, variance, y = torch.randn(2, 5, 2), torch.rand(2, 5, 2), torch.eye(2)[0].expand(2, 5, 2)

    def scores(*part):
        moments = mean[part], variance[part]
        return likelihood.predictive(*moments).log_prob(y[part]), likelihood.eval().expected_log_prob(y[part], *moments)

    alone = slice(1, 2), slice(3, 4)
    torch.testing.assert_close([each[alone] for each in scores(...)], scores(*alone))


def poisson(y, f):
    return y * f - (f.exp() if torch.is_tensor(f) else np.exp(f)) - math.lgamma(6)  # for y = 5


def gradient_estimates(likelihood, y=5.0, count=2000):
    """Independent estimates `(2 count)` of the gradient for the mean and for the variance, at N(1, 0.25)."""
    torch.manual_seed(0)
    moments = [torch.full((count, 1), value, dtype=torch.float64, requires_grad=True) for value in (1.0, 0.25)]
    total = likelihood.expected_log_prob(torch.full((count, 1), y), *moments).sum()
    return torch.stack(torch.autograd.grad(total, moments))[..., 0]


def agree(first, second):
    return ((first.mean(1) - second.mean(1)).abs() < 4 * ((first.var(1) + second.var(1)) / first.shape[1]).sqrt()).all()


def test_score_function_gradients_are_unbiased_and_the_control_variate_helps():
    controlled, plain = lk.BlackBox(ONE, poisson), lk.BlackBox(ONE, poisson)
    plain.control_variate = False
    reparameterised = lk.BlackBox(ONE, poisson, differentiable=True)
    exact, *estimates = map(gradient_estimates, (lk.Poisson(ONE), controlled, plain, reparameterised))
    assert all(agree(each, exact) for each in estimates) and agree(estimates[0], estimates[2])
    assert (estimates[0].var(1) < estimates[1].var(1) / 2).all()


def test_a_forward_model_has_the_same_gradients_without_derivatives():
    models = lk.ForwardModel(ONE, "numpy.sin").double(), lk.ForwardModel(ONE, "torch.sin", differentiable=True).double()
    assert agree(*(gradient_estimates(each, y=0.2) for each in models))
    gradients = []
    for model in models:
        inputs = point(1.0).requires_grad_(), point(0.25).requires_grad_(), model.raw_noise
        gradients.append(torch.autograd.grad(model.predictive(*inputs[:2]).log_prob(point(0.2)), inputs))
    torch.testing.assert_close(*gradients, rtol=0.1, atol=0.01)


class Summed(lk.Likelihood):
    def log_prob(self, y, f):
        return -(y - f).square().sum()


@pytest.mark.parametrize(
    ("make", "y", "message"),
    [
        (lambda: lk.BlackBox(ONE, lambda y, f: np.log(y) - f), [-2], r"'<lambda>' returned NaN at y = \[-2\]"),
        (lambda: lk.BlackBox(ONE, lambda y, f: np.log(1 + f)), [1], r"returned NaN at y = \[1\], f = \[-"),
        (lambda: lk.BlackBox(ONE, lambda y, f: y.log() - f, differentiable=True), [0], r"returned -inf at y = \[0\]"),
        (lambda: lk.BlackBox(ONE, lambda y, f: f.sum()), [1], r"returned the shape \(\) for 1 points"),
        (lambda: lk.BlackBox(ONE, lambda y, f: y[:, 0] - f), [1], r"returned the shape \(64, 64\) for 64 points"),
        (lambda: lk.BlackBox(ONE, lambda y, f: f.exp()), [1], "failed with AttributeError.*given NumPy arrays"),
        (lambda: lk.BlackBox(ONE, lambda y, f: f.detach(), differentiable=True), [1], "differentiable=false"),
        (lambda: lk.ForwardModel(TWO, lambda f: f[:, 0]), [1, 1], r"shape \(1,\) for 1 points. Return \(1, 2\)"),
        (lambda: Summed(ONE), [1], r"Summed returned the shape \(\)"),
        (lambda: lk.BlackBox(ONE), [1], "Set likelihood.function"),
        (lambda: lk.BlackBox(ONE, "numpy.nothing"), [1], "cannot import 'numpy.nothing'"),
        (lambda: lk.Poisson(TWO), [1, 2.5], "takes counts .* column 2 holds 2.5"),
        (lambda: lk.Poisson(ONE), [-1], "takes counts .* column 1 holds -1"),
        (lambda: lk.Bernoulli(ONE), [2], "takes 0 or 1"),
        (lambda: lk.Softmax(ONE), [1], "is for classification, and these tasks are regression"),
        (lambda: lk.StudentT(ONE, degrees=1.0), [1], "likelihood.degrees must be above"),
    ],
)
def test_mistakes_are_named(make, y, message):
    with pytest.raises(UserError, match=message):
        likelihood, y = make().eval(), point(*y)
        likelihood.check(y)
        likelihood.expected_log_prob(y, torch.zeros_like(y, requires_grad=True), torch.ones_like(y))


@pytest.mark.parametrize("deviation", [3.9, 4.1, 30.0])
def test_bernoulli_is_right_where_f_is_far_less_certain_than_the_sigmoid_is_wide(deviation):
    for mean in deviation * np.array([0.1, 0.3, 2.0, 4.0]):
        f, weights = grid([mean], [deviation**2])
        found = lk.Bernoulli(ONE).predictive(point(mean), point(deviation**2))
        close(found.log_prob(point(0.0)), np.log(weights @ special.expit(-f)), 1e-3)
