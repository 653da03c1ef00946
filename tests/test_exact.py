"""Exact inference against GPyTorch's ExactGP, in float64."""

import copy

import gpytorch
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dkt_lightning import options
from dkt_lightning.assembly import assemble
from dkt_lightning.episode import Episode, TaskSpec
from dkt_lightning.gp import objectives
from dkt_lightning.gp.exact import Exact
from dkt_lightning.gp.kernels import RBF
from dkt_lightning.gp.likelihoods import Gaussian, OneVersusRest
from dkt_lightning.gp.model import GP

STOCK = gpytorch.kernels


class Reference(gpytorch.models.ExactGP):
    def __init__(self, x, y, kernel, noise, constant):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        self.mean, self.kernel = gpytorch.means.ConstantMean(), kernel
        self.double()
        self.likelihood.noise, self.mean.constant = noise.detach(), constant.detach()

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))

    def log_evidence(self):
        """GPyTorch divides by the number of points."""
        mll = gpytorch.mlls.ExactMarginalLogLikelihood(self.likelihood, self)
        return mll(self(*self.train_inputs), self.train_targets) * len(self.train_targets)


def rbf_gp(likelihood):
    gp = GP(RBF(3, lengthscale=1.3, outputscale=0.8), likelihood).double()
    with torch.no_grad():
        gp.mean.raw_constant.normal_()
        gp.likelihood.raw_noise.normal_(-1, 0.5)
    return gp


def references(gp, z, targets):
    """One ExactGP an output, all with the same stock kernel."""
    kernel = STOCK.ScaleKernel(STOCK.RBFKernel()).double()
    kernel.outputscale, kernel.base_kernel.lengthscale = gp.kernel.outputscale.detach(), gp.kernel.lengthscale.detach()
    noise, constant = (value.expand(targets.shape[1]) for value in (gp.likelihood.noise, gp.mean.constant))
    return [Reference(z, targets[:, c], kernel, noise[c], constant[c]) for c in range(targets.shape[1])]


def problem(kind, outputs):
    torch.manual_seed(outputs)
    z = torch.randn(2, 9, 3, dtype=torch.float64, requires_grad=True)
    if kind == "classes":
        y = torch.eye(outputs, dtype=torch.float64)[torch.randint(outputs, (2, 9))]
        return rbf_gp(OneVersusRest(learn_noise=True)), z, y, 2 * y - 1
    y = torch.randn(2, 9, outputs, dtype=torch.float64)
    return rbf_gp(Gaussian(outputs)), z, y, y


PROBLEMS = pytest.mark.parametrize(("kind", "outputs"), [("regression", 1), ("regression", 3), ("classes", 4)])


@PROBLEMS
def test_evidence_and_its_gradients_equal_gpytorch(kind, outputs):
    gp, z, y, targets = problem(kind, outputs)
    ours = Exact().log_evidence(gp, z, y)[1]
    ours.backward()

    z_copy = z[1].detach().requires_grad_()
    models = references(gp, z_copy, targets[1])
    theirs = sum(model.log_evidence() for model in models)
    theirs.backward()

    torch.testing.assert_close(ours, theirs, rtol=1e-9, atol=1e-9)
    noise = torch.cat([model.likelihood.raw_noise.grad for model in models])
    constant = torch.stack([model.mean.raw_constant.grad for model in models])
    for found, expected in [
        (z.grad[1], z_copy.grad),
        (gp.kernel.raw_outputscale.grad, models[0].kernel.raw_outputscale.grad),
        (gp.kernel.raw_lengthscale.grad, models[0].kernel.base_kernel.raw_lengthscale.grad),
        (gp.likelihood.raw_noise.grad, noise.sum_to_size(gp.likelihood.noise.shape)),
        (gp.mean.raw_constant.grad, constant.sum_to_size(gp.mean.constant.shape)),
    ]:
        torch.testing.assert_close(found, expected, rtol=1e-8, atol=1e-8)
    assert not z.grad[0].any()


@PROBLEMS
def test_posterior_equals_gpytorch(kind, outputs):
    gp, z, y, targets = problem(kind, outputs)
    queries = torch.randn(2, 5, 3, dtype=torch.float64)
    ours = Exact().condition(gp, z, y)(queries)
    for c, model in enumerate(references(gp, z[1].detach(), targets[1])):
        theirs = model.eval()(queries[1])
        torch.testing.assert_close(ours.latent_mean[1, :, c], theirs.mean, rtol=1e-9, atol=1e-9)
        torch.testing.assert_close(ours.latent_variance[1, :, c], theirs.variance, rtol=1e-9, atol=1e-9)
        if kind == "regression":
            torch.testing.assert_close(ours.variance[1, :, c], model.likelihood(theirs).variance)


def test_predictive_objective_is_the_evidence_that_a_query_adds():
    gp, z, y, _ = problem("regression", 3)
    score = objectives.predictive(gp, Exact(), Episode(z[:, :8], y[:, :8], z[:, 8:], y[:, 8:]))
    added = Exact().log_evidence(gp, z, y) - Exact().log_evidence(gp, z[:, :8], y[:, :8])
    torch.testing.assert_close(score, added / 3)


def test_cross_validation_is_the_predictive_objective_of_each_fold():
    gp, z, y, _ = problem("regression", 3)
    scores = []
    for support in ([0, 1], [2, 5], [3, 6], [4, 7]):  # the last of the seven queries is never support
        rest = [place for place in range(9) if place not in support]
        scores.append(objectives.predictive(gp, Exact(), Episode(z[:, support], y[:, support], z[:, rest], y[:, rest])))
    score = objectives.cross_validated(gp, Exact(), Episode(z[:, :2], y[:, :2], z[:, 2:], y[:, 2:]))
    torch.testing.assert_close(score, torch.stack(scores).mean(0))


@pytest.mark.parametrize(("way", "shot", "query"), [(5, 1, 3), (3, 2, 5), (2, 5, 16), (4, 3, 2)])
def test_every_fold_has_the_shots_of_each_class(way, shot, query):
    x, labels = torch.arange(way * (shot + query)).view(1, -1, 1), torch.eye(way).unsqueeze(0)
    support_y, query_y = labels.repeat_interleave(shot, 1), labels.repeat_interleave(query, 1)
    folds = Episode(x[:, : way * shot], support_y, x[:, way * shot :], query_y).folds(classes=True)
    assert folds.support_y.sum(1).tolist() == [[shot] * way] * (1 + query // shot)
    assert len(folds.support_x.unique()) == folds.support_x.numel()
    for support, queries, scored in zip(folds.support_x, folds.query_x, folds.query_mask, strict=True):
        assert sorted([*support.flatten().tolist(), *queries[scored].tolist()]) == x.flatten().tolist()


def test_a_fold_neither_learns_from_padding_nor_scores_a_class_that_it_lacks():
    z, y = torch.randn(1, 6, 3), torch.eye(2)[[0, 1, 0, 0, 1, 1]].unsqueeze(0)
    real = torch.tensor([True, True, True, False]).view(1, 4, 1)
    folds = Episode(z[:, :2], y[:, :2], z[:, 2:], y[:, 2:], query_mask=real).folds(classes=True)
    assert folds.support_mask[..., 0].tolist() == [[True, True], [True, True], [True, False]]
    assert folds.query_mask[..., 0].int().tolist() == [[0, 0, 1, 1, 1, 0], [1, 1, 0, 1, 0, 0], [1, 0, 1, 0, 0, 0]]


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(st.lists(st.booleans(), min_size=27, max_size=27), st.booleans())
def test_masked_values_count_for_nothing(flags, whole_points):
    gp, z, y, _ = problem("regression", 3)
    z, y = z[:1].detach(), y[:1]
    mask = torch.tensor(flags).view(1, 9, 3)[..., : 1 if whole_points else 3].clone()
    mask[0, 0] = True
    posterior = Exact().condition(gp, z, y.where(mask, torch.nan), mask)
    queries = torch.randn(1, 4, 3, dtype=torch.float64)

    evidence = 0
    for c, seen in enumerate(mask[0].expand(9, 3).T):
        model = references(gp, z[0, seen], y[0, seen])[c]
        evidence += model.log_evidence()
        torch.testing.assert_close(posterior(queries).mean[0, :, c], model.eval()(queries[0]).mean)
    torch.testing.assert_close(posterior.log_evidence()[0], evidence)


def dkt(kernel, features, kind="regression", dtype="float64"):
    recipe = {
        group: options.builtin(group, name)
        for group, name in [
            ("method", "dkt"),
            ("backbone", "identity"),
            ("likelihood", "gaussian"),
            ("objective", "marginal"),
        ]
    }
    recipe |= {"kernel": kernel, "inference": {"name": "exact", "dtype": dtype}}
    return assemble(recipe, TaskSpec(kind, (features,), 1))


def test_a_stock_kernel_with_a_prior_has_gpytorchs_loss():
    prior = {"_target_": "gpytorch.priors.GammaPrior", "concentration": 3.0, "rate": 2.0}
    method = dkt({"_target_": "gpytorch.kernels.RQKernel", "lengthscale_prior": prior}, 3)
    _, z, y, _ = problem("regression", 1)
    gp = method.gp
    model = Reference(z[0], y[0, :, 0], copy.deepcopy(gp.kernel), gp.likelihood.noise[0], gp.mean.constant[0])
    loss = method.loss(Episode(z[:1, :4], y[:1, :4], z[:1, 4:], y[:1, 4:]))
    torch.testing.assert_close(loss, -model.log_evidence() / 9)


KERNELS = [options.builtin("kernel", name) for name in options.names("kernel")]
KERNELS.append(options.builtin("kernel", "spectral") | {"form": "paper"})


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("case", ["duplicates", "constant", "zero", "wide"])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel["name"] + kernel.get("form", ""))
def test_degenerate_features_stay_finite(kernel, case, dtype):
    torch.manual_seed(0)
    x = {
        "duplicates": 30 * torch.randn(1, 3, 8).repeat(1, 4, 1),
        "constant": torch.full((1, 12, 8), 5.0),
        "zero": torch.zeros(1, 12, 8),
        "wide": torch.randn(1, 12, 2916).relu(),
    }[case].requires_grad_()
    y = torch.randn(1, 12, 1)
    method = dkt(kernel, x.shape[-1], dtype=dtype)
    loss = method.loss(Episode(x[:, :6], y[:, :6], x[:, 6:], y[:, 6:]))
    loss.backward()
    predictive = method.eval().adapt(x[:, :6], y[:, :6])(x[:, 6:])
    gradients = [x.grad, *(parameter.grad for parameter in method.parameters())]
    assert all(value.isfinite().all() for value in [loss, predictive.mean, predictive.deviation, *gradients])


def test_inference_ignores_autocast():
    gp, z, y, _ = problem("regression", 1)
    gp, z, y, exact = gp.float(), z.float(), y.float(), Exact("float32")
    with torch.autocast("cpu", torch.bfloat16):
        inside = exact.condition(gp, z, y)(z).deviation
    assert torch.equal(inside, exact.condition(gp, z, y)(z).deviation)


def test_no_other_solver_takes_over_on_large_supports():
    torch.manual_seed(0)
    gp, z, y = rbf_gp(Gaussian()), torch.randn(1, 900, 3).double(), torch.randn(1, 900, 1).double()
    covariance = gp.covariance(z, z)[0] + gp.likelihood.noise * torch.eye(900)
    expected = torch.distributions.MultivariateNormal(gp.prior_mean(z)[0, :, 0], covariance).log_prob(y[0, :, 0])
    torch.testing.assert_close(Exact().log_evidence(gp, z, y)[0], expected)
