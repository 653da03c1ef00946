"""The baselines against answers computed another way: a library, a closed form, or one episode at a time."""

import copy

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn.functional import cosine_similarity, cross_entropy, mse_loss, normalize
from torch.testing import assert_close

from dkt_lightning.backbones.conv import ConvNet
from dkt_lightning.backbones.mlp import MLP, Identity
from dkt_lightning.episode import Episode, TaskSpec
from dkt_lightning.gp.exact import Exact
from dkt_lightning.gp.kernels import RBF
from dkt_lightning.gp.likelihoods import Gaussian
from dkt_lightning.gp.spectral import SpectralMixture
from dkt_lightning.methods import relationnet
from dkt_lightning.methods.alpaca import ALPaCA
from dkt_lightning.methods.baseline_pp import BaselinePP
from dkt_lightning.methods.dk_baseline import DKBaseline
from dkt_lightning.methods.feature_transfer import feature_transfer
from dkt_lightning.methods.maml import MAML
from dkt_lightning.methods.protonet import ProtoNet
from dkt_lightning.methods.r2d2 import R2D2

pytestmark = pytest.mark.usefixtures("seeded_float64")

REGRESSION, CLASSES = TaskSpec("regression", (4,), 2), TaskSpec("classification", (4,), 7)
LABELS = torch.tensor([0, 1, 2, 0, 0, 1])  # unequal classes


def tasks(spec, shape=(4,)):
    """Support inputs, their targets and query inputs, for two episodes."""
    y = torch.eye(3)[LABELS].repeat(2, 1, 1) if spec is CLASSES else torch.randn(2, 6, 2)
    return torch.randn(2, 6, *shape), y, torch.randn(2, 6, *shape)


@torch.no_grad()
def predict(method, x, y, query, mask=None):
    return method.eval().adapt(x, y, mask)(query)


def minimise(loss, parameters, name, lr, steps):
    sgd = {"momentum": 0.9, "dampening": 0.9, "weight_decay": 1e-3}
    optimiser = torch.optim.Adam(parameters, lr) if name == "adam" else torch.optim.SGD(parameters, lr, **sgd)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()


def test_protonet_equals_easyfsl():
    from easyfsl.methods import PrototypicalNetworks

    x, y, query = tasks(CLASSES)
    ours, theirs = predict(ProtoNet(Identity((4,))), x, y, query).logits, PrototypicalNetworks()
    for i in range(2):
        theirs.process_support_set(x[i], LABELS)
        scores = theirs(query[i])  # minus the distance, where the ProtoNet paper has minus its square
        assert torch.equal(ours[i].argmax(-1), scores.argmax(-1))
        assert_close(ours[i], -scores.square())


def test_a_cross_validated_protonet_has_the_mean_loss_of_the_folds():
    x, y = torch.randn(1, 6, 4), torch.eye(3).repeat(1, 2, 1)
    plain, crossed = ProtoNet(Identity((4,))), ProtoNet(Identity((4,)), cross_validated=True)
    folds = [Episode(x[:, :3], y[:, :3], x[:, 3:], y[:, 3:]), Episode(x[:, 3:], y[:, 3:], x[:, :3], y[:, :3])]
    assert_close(crossed.loss(folds[0]), (plain.loss(folds[0]) + plain.loss(folds[1])) / 2)


@pytest.mark.parametrize("spec", [REGRESSION, CLASSES])
def test_r2d2_equals_scikit_learns_ridge(spec):
    x, y, query = tasks(spec)
    mask = torch.rand(y.shape) > (0.3 if spec is REGRESSION else -1)
    ours = predict(R2D2(spec, Identity((4,)), penalty=0.7, scale=3.0), x, y, query, mask).latent_mean
    for i, c in np.ndindex(2, y.shape[-1]):
        ridge = Ridge(0.7, fit_intercept=False).fit(x[i, mask[i, :, c]].numpy(), y[i, mask[i, :, c], c].numpy())
        assert_close(ours[i, :, c].numpy(), ridge.predict(query[i].numpy()) * (3 if spec is CLASSES else 1))


def test_alpaca_equals_bayesian_linear_regression():
    method, (x, y, query) = ALPaCA(REGRESSION, Identity((4,)), rank=6), tasks(REGRESSION)
    noise = torch.tensor([0.2, 0.5])
    method.log_noise.data = noise.log()
    ours = predict(method, x, y, query)
    prior_precision = (method.prior_root.weight.T @ method.prior_root.weight).inverse()
    covariance = (x.mT @ x + prior_precision).inverse()
    weights = covariance @ (x.mT @ y + prior_precision @ method.prior_mean.weight.T)
    assert_close(ours.mean, query @ weights)
    assert_close(ours.variance, (1 + (query @ covariance * query).sum(-1, keepdim=True)) * noise)


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
@pytest.mark.parametrize(("spec", "part"), [(CLASSES, "head"), (REGRESSION, "head"), (REGRESSION, "network")])
def test_fine_tuning_equals_a_loop_over_episodes(spec, part, optimiser):
    method = feature_transfer(spec, MLP((4,), [5]), part, optimiser, steps=12, lr=0.05)
    x, y, query = tasks(spec)
    ours = predict(method, x, y, query).latent_mean
    for i in range(2):
        network = copy.deepcopy(nn.Sequential(method.backbone, method.head))
        if spec is CLASSES:
            network[1] = nn.Linear(5, 3)
            for parameter in network[1].parameters():
                nn.init.zeros_(parameter)
        error = cross_entropy if spec is CLASSES else mse_loss
        tuned = network if part == "network" else network[1]
        minimise(lambda: error(network(x[i]), y[i]), tuned.parameters(), optimiser, 0.05, 12)  # noqa: B023
        assert_close(ours[i], network(query[i]), atol=1e-6, rtol=1e-6)


def test_the_cosine_head_equals_a_loop_over_episodes():
    x, y, query = tasks(CLASSES)
    ours = predict(BaselinePP(CLASSES, Identity((4,)), steps=12, lr=0.5, scale=3.0), x, y, query).logits

    def fit(x, query):
        means = torch.stack([normalize(x)[c == LABELS].mean(0) for c in range(3)])
        w = normalize(means).requires_grad_()
        minimise(lambda: cross_entropy(3 * cosine_similarity(x[:, None], w, -1), LABELS), [w], "sgd", 0.5, 12)
        return 3 * cosine_similarity(query[:, None], w, -1)

    assert_close(ours, torch.stack([fit(x[i], query[i]) for i in range(2)]))


@pytest.mark.parametrize("kernel", [RBF, SpectralMixture])
def test_dk_baseline_equals_a_loop_over_episodes(kernel):
    method = DKBaseline(MLP((4,), [5]), nn.Identity(), kernel(5), Gaussian(2), Exact(), steps=4, lr=0.05)
    x, y, query = tasks(REGRESSION)
    ours = predict(method, x, y, query)

    def fit(model, x, y, query):
        def posterior():
            return Exact().condition(model.gp, model.features(x), y)

        minimise(lambda: -posterior().log_evidence()[0] / y.numel(), model.parameters(), "adam", 0.05, 4)
        return posterior()(model.features(query))

    for i in range(2):
        theirs = fit(copy.deepcopy(method), x[i, None], y[i, None], query[i, None])
        assert_close((ours.mean[i], ours.variance[i]), (theirs.mean[0], theirs.variance[0]), atol=1e-6, rtol=0)


@pytest.mark.parametrize("first_order", [False, True])
@pytest.mark.parametrize("spec", [REGRESSION, CLASSES])
def test_mamls_gradient_equals_a_loop_over_episodes(spec, first_order):
    method = MAML(spec, ConvNet((1, 4, 4), 1, 1, 3), steps=3, lr=0.1, first_order=first_order)
    (x, y, query), error = tasks(spec, (1, 4, 4)), cross_entropy if spec is CLASSES else mse_loss
    learned = [parameter for parameter in method.parameters() if parameter.requires_grad]

    def network(x, support, kernel, scale, shift, head, bias):
        variance, mean = torch.var_mean(torch.conv2d(support, kernel, padding=1), (0, 2, 3), correction=0, keepdim=True)
        h = (torch.conv2d(x, kernel, padding=1) - mean) / (variance + 1e-5).sqrt()
        h = torch.max_pool2d((h * scale[:, None, None] + shift[:, None, None]).relu(), 2)
        return h.permute(0, 2, 3, 1).flatten(1) @ head.T + bias

    expected = 0
    for i in range(2):
        weights = list(learned)
        if spec is CLASSES:
            weights += [torch.zeros(3, 12, requires_grad=True), torch.zeros(3, requires_grad=True)]
        for _ in range(3):
            loss = error(network(x[i], x[i], *weights), y[i])
            gradients = torch.autograd.grad(loss, weights, create_graph=not first_order)
            weights = [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)]
        expected += error(network(query[i], x[i], *weights), y[i]) / 2
    ours = method.loss(Episode(x, y, query, y))
    assert_close(ours, expected)
    assert_close(torch.autograd.grad(ours, learned), torch.autograd.grad(expected, learned))


def test_relationnets_halves_equal_one_convolution_of_stacked_maps(monkeypatch):
    monkeypatch.setattr(relationnet, "PAIR_VALUES", 1000)  # several chunks
    method = relationnet.RelationNet(ConvNet((1, 8, 10), 1, 1, 3), channels=4)
    x, y, query = tasks(CLASSES, (1, 8, 10))
    ours = predict(method, x, y, query).logits
    kernel = torch.cat([method.class_half.weight, method.query_half.weight], 1)
    for i, c in np.ndindex(2, 3):
        queries = method.backbone.layers(query[i])
        mean = method.backbone.layers(x[i, c == LABELS]).mean(0).expand_as(queries)
        scores = method.relation(torch.conv2d(torch.cat([mean, queries], 1), kernel, padding=1))
        assert_close(ours[i, :, c], scores[:, 0])
