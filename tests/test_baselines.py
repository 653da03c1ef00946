"""The contract that every baseline keeps, whatever it computes."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from dkt_lightning import options
from dkt_lightning.assembly import assemble, recipe_of
from dkt_lightning.backbones.conv import ConvNet
from dkt_lightning.episode import Episode, Rows, TaskSpec, map_inputs
from dkt_lightning.errors import UserError
from dkt_lightning.predictive import Categorical, Normal, Predictive

pytestmark = pytest.mark.usefixtures("seeded_float64")

IMAGE, WAY, OUTPUTS = (1, 4, 4), 3, 2
CLASSIFIERS = {
    "feature_transfer": {"steps": 5},
    "baseline_pp": {"steps": 5},
    "matchingnet": {"scale": 10.0},
    "protonet": {},
    "relationnet": {"channels": 8},
    "maml": {"steps": 2, "lr": 0.1},
    "maml/first_order": {"steps": 2, "lr": 0.1, "first_order": True},
    "r2d2": {},
}
REGRESSORS = {
    "feature_transfer": {"steps": 3},
    "feature_transfer/network": {"steps": 3, "finetune": "network", "optimiser": "sgd"},
    "maml": {"steps": 2},
    "dk_baseline": {"steps": 2},
    "r2d2": {},
    "alpaca": {},
    "adkl": {},
}
CASES = [("classification", name) for name in CLASSIFIERS] + [("regression", name) for name in REGRESSORS]
every_method = pytest.mark.parametrize(("kind", "name"), CASES)
every_learner = pytest.mark.parametrize(("kind", "name"), [c for c in CASES if c[1] != "dk_baseline"])
every_classifier = pytest.mark.parametrize("name", CLASSIFIERS)


def build(kind, name, backbone=None, **arguments):
    """By default on a network with batch norm, through which examples could leak into each other."""
    settings = (CLASSIFIERS if kind == "classification" else REGRESSORS)[name] | arguments
    parts = {"kernel": "rbf", "likelihood": "gaussian", "inference": "exact"}
    config = {part: options.builtin(part, option) for part, option in parts.items()}
    config |= {"method": {"name": name.partition("/")[0], **settings}, "backbone": {}}
    spec = TaskSpec(kind, IMAGE, WAY if kind == "classification" else OUTPUTS)
    return assemble(recipe_of(config), spec, backbone=backbone or ConvNet(IMAGE, 1, 1, 4))


def episodes(kind, count=3, way=WAY, shot=2):
    """Noisy copies of a pattern a class, or linear functions of the mean pixel."""

    def part():
        if kind == "classification":
            y = torch.eye(way).repeat(count, shot, 1)
            return (y @ patterns + 0.3 * torch.randn(*y.shape[:2], 16)).unflatten(2, IMAGE), y
        level = torch.randn(count, way * shot, 1)
        return (level + 0.1 * torch.randn(count, way * shot, 16)).unflatten(2, IMAGE), level * slopes

    patterns = torch.randn(way, 16, generator=torch.Generator().manual_seed(1))
    slopes = 1 + 0.3 * torch.randn(count, 1, OUTPUTS)
    return Episode(*part(), *part())


def batch_for(method, episode):
    if not method.batch_rows:
        return episode
    mask = None if episode.mask is None else episode.mask.flatten(0, 1)
    return Rows(map_inputs(lambda x: x.flatten(0, 1), episode.x), episode.y.flatten(0, 1), mask)


@torch.no_grad()
def predict(method, episode):
    return method.eval().adapt(episode.support_x, episode.support_y, episode.support_mask)(episode.query_x)


def moments(method, episode):
    predictive = predict(method, episode)
    return torch.stack([predictive.mean, *([predictive.variance] if isinstance(predictive, Normal) else [])])


def hide(episode, mask):
    """Mask the same entries of the support and the queries, and make their targets NaN."""
    support_y, query_y = (y.where(mask, math.nan) for y in (episode.support_y, episode.query_y))
    return Episode(episode.support_x, support_y, episode.query_x, query_y, mask, mask)


@every_method
def test_a_prediction_depends_on_its_own_support_and_query_alone(kind, name):
    method, episode = build(kind, name), episodes(kind)
    before = {key: value.clone() for key, value in method.state_dict().items()}
    together = moments(method, episode)
    alone = Episode(
        episode.support_x[1:2], episode.support_y[1:2], episode.query_x[1:2, 2:3], episode.query_y[1:2, 2:3]
    )
    assert_close(moments(method, alone), together[:, 1:2, 2:3])
    assert torch.equal(moments(method, episode), together)
    assert not torch.allclose(moments(method, replace(episode, support_y=episode.support_y.flip(1))), together)
    assert_close(method.state_dict(), before, rtol=0, atol=0)


@every_method
def test_any_way_and_shot_gives_the_right_kind_of_prediction(kind, name):
    method = build(kind, name)
    with_variance = name in ("dk_baseline", "alpaca", "adkl")
    expected = Categorical if kind == "classification" else Normal if with_variance else Predictive
    for way, shot in ((2, 1), (5, 3)):
        episode = episodes(kind, way=way, shot=shot)
        predictive = predict(method, episode)
        assert type(predictive) is expected
        assert predictive.mean.shape == episode.query_y.shape
        assert predictive.mean.isfinite().all()


@every_method
def test_masking_a_point_equals_removing_it(kind, name):
    method, episode = build(kind, name), episodes(kind)
    mask = torch.ones(3, 6, 1, dtype=torch.bool)
    mask[0, [1, 5]], mask[1, 0], mask[2] = False, False, False
    masked = moments(method, hide(episode, mask))
    assert masked.isfinite().all()
    for i in range(2):
        x, y = episode.support_x[i, mask[i, :, 0]], episode.support_y[i, mask[i, :, 0]]
        removed = Episode(x[None], y[None], episode.query_x[i, None], episode.query_y[i, None])
        assert_close(masked[:, i, None], moments(method, removed))


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_masked_output_is_ignored_and_the_others_at_its_point_count(name):
    method, episode = build("regression", name), episodes("regression")
    mask = torch.ones(3, 6, OUTPUTS, dtype=torch.bool)
    mask[:, 0, 1] = False
    masked = moments(method, hide(episode, mask))
    assert_close(masked, moments(method, replace(episode, support_mask=mask)))
    assert not torch.allclose(masked, moments(method, hide(episode, mask.all(-1, keepdim=True))))


@every_classifier
def test_relabelling_the_classes_relabels_the_prediction(name):
    method, episode, order = build("classification", name), episodes("classification"), [2, 0, 1]
    relabelled = replace(episode, support_y=episode.support_y[..., order])
    assert_close(moments(method, relabelled), moments(method, episode)[..., order])


@pytest.mark.parametrize(("kind", "name"), [c for c in CASES if c[1] != "matchingnet"])  # its LSTM reads in order
def test_the_order_of_the_support_does_not_matter(kind, name):
    method, episode = build(kind, name), episodes(kind)
    backwards = replace(episode, support_x=episode.support_x.flip(1), support_y=episode.support_y.flip(1))
    assert_close(moments(method, backwards), moments(method, episode))


@every_classifier
def test_a_class_without_examples_takes_no_probability_from_the_others(name):
    method, episode = build("classification", name), episodes("classification")
    y = nn.functional.pad(episode.support_y, (0, 1))
    wider = replace(episode, support_y=y, query_y=y)
    assert predict(method, wider).logits.isfinite().all()
    assert_close(moments(method, wider), nn.functional.pad(moments(method, episode), (0, 1)))


class TwoInputs(nn.Module):
    out_features = 16

    def forward(self, x):
        return x["image"].flatten(1) + x["column"]


@every_method
def test_dict_inputs_reach_the_backbone(kind, name):
    method, episode = build(kind, name, TwoInputs()), episodes(kind)
    column = torch.randn(3, 12, 1)
    apart = episode.with_inputs({"image": episode.x, "column": column})
    summed = episode.with_inputs({"image": episode.x + column[..., None, None], "column": 0 * column})
    assert_close(moments(method, apart), moments(method, summed))
    assert_close(method.train().loss(batch_for(method, apart)), method.loss(batch_for(method, summed)))


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **(kwargs or {}))


@every_learner
def test_a_masked_step_is_finite_and_never_waits_for_the_host(kind, name):
    method, mask = build(kind, name), (torch.arange(6) != 4).expand(3, 6).unsqueeze(-1)
    batch = batch_for(method, hide(episodes(kind), mask))
    with Operations() as seen:
        method.loss(batch).backward()
    waits = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "_linalg_check_errors", "lift_fresh"}
    assert "convolution_backward" in seen.names
    assert not seen.names & waits
    assert all(p.grad.isfinite().all() for p in method.parameters() if p.requires_grad)


@every_learner
def test_training_lowers_the_loss(kind, name):
    method = build(kind, name)
    batch = batch_for(method, episodes(kind))
    optimiser, losses = torch.optim.Adam(method.parameters(), 0.02), []
    for _ in range(15):
        optimiser.zero_grad()
        (loss := method.loss(batch)).backward()
        optimiser.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] - 0.2 * abs(losses[0])


def test_mistakes_name_their_key():
    with pytest.raises(UserError, match=r"method\.steps must be above 0"):
        build("regression", "maml", steps=0)
    with pytest.raises(UserError, match=r"method\.finetune=head"):
        build("classification", "feature_transfer", finetune="network")
    frozen = TwoInputs()
    frozen.frozen = True
    with pytest.raises(UserError, match=r"backbone\.frozen=false"):
        build("classification", "maml", frozen)


def test_one_row_a_step_is_refused_only_where_batch_norm_has_a_single_value():
    method = options.builtin("method", "feature_transfer") | {"batch_rows": 1}
    recipe = {"method": method, "backbone": options.builtin("backbone", "resnet10")}
    model = assemble(recipe, TaskSpec("classification", (3, 32, 32), 2))
    with torch.no_grad():
        assert model.loss(Rows(torch.randn(1, 3, 40, 40), torch.eye(2)[:1])).isfinite()
        with pytest.raises(UserError, match=r"method\.batch_rows to 2"):
            model.loss(batch := Rows(torch.randn(1, 3, 32, 32), torch.eye(2)[:1]))
        assert model.eval().loss(batch).isfinite()
