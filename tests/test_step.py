"""The training step: its arithmetic, its independence of the host, and how it fails."""

import contextlib
import copy
import math
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

from dkt_lightning import options
from dkt_lightning.assembly import assemble, recipe_of
from dkt_lightning.errors import NonFiniteError
from dkt_lightning.settings import Settings
from dkt_lightning.training.capture import WARM_UP_STEPS, HostReads, Replay
from dkt_lightning.training.datamodule import EpisodicDataModule
from dkt_lightning.training.ranks import Ranks
from dkt_lightning.training.step import TrainingStep, make_optimizer

STOCK_RBF = ["dataset=sines", "kernel=linear", "kernel._target_=gpytorch.kernels.RBFKernel"]


@pytest.fixture
def make_step(compose):
    def make(*overrides, device="cpu"):
        config = compose("train.episodes=20", "train.episodes_per_step=2", *overrides)
        settings = Settings.of(config)
        source = options.build("dataset", config["dataset"], data_dir=Path(config["data_dir"]))
        torch.manual_seed(0)
        method = assemble(recipe_of(config), source.spec).to(device)
        data = EpisodicDataModule(source, settings, method, torch.device(device))
        method.prepare(data.train_tasks, data.device)
        optimizer = make_optimizer(method, settings.train)
        return TrainingStep(method, optimizer, data.batch_at, settings.train, range(data.steps))

    return make


def host_reads(step):
    step()  # the first creates the optimiser's state
    with HostReads() as reads:
        step()
    return reads.found


@pytest.mark.parametrize(
    "override",
    [
        *(f"kernel={name}" for name in options.names("kernel")),
        "kernel.form=paper",
        "objective=predictive",
        "objective=loo",
        "objective=cross_validated",
        "likelihood=student_t",
    ],
)
def test_the_step_on_sines_makes_no_host_read(make_step, override):
    assert host_reads(make_step("dataset=sines", override)) == []


@pytest.mark.parametrize(
    "overrides",
    [
        *(f"dataset={name}" for name in ("omniglot_emnist", "mini_imagenet", "qmul")),
        *(f"dataset=omniglot objective={name}" for name in ("predictive", "cross_validated")),
        *(f"dataset=omniglot method={name}" for name in ("protonet", "feature_transfer", "maml")),
    ],
)
def test_the_step_on_images_makes_no_host_read(make_step, small_images, overrides):
    step = make_step(*overrides.split(), *small_images)
    step.method.bf16 = "cross_validated" in overrides  # as on a GPU
    assert host_reads(step) == []


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: torch.equal(x, x),
        lambda x: torch.linalg.cholesky(x),
        lambda x: x + torch.tensor([1.0, 2.0]),
        lambda x: x.tolist(),
        lambda x: x.numpy(),
    ],
)
def test_host_reads_are_found(read):
    x = torch.eye(2)
    with HostReads() as reads:
        read(x)
    assert reads.found


@pytest.mark.parametrize("dataset", ["omniglot_emnist", "mini_imagenet objective=cross_validated", "qmul"])
def test_the_loss_uses_no_tensor_left_on_the_cpu(compose, small_images, dataset):
    """The meta device refuses to mix with CPU tensors, as a GPU does."""
    config = compose(*f"dataset={dataset}".split(), *small_images)
    source = options.build("dataset", config["dataset"], data_dir=Path(config["data_dir"]))
    method = assemble(recipe_of(config), source.spec).to("meta")
    data = EpisodicDataModule(source, Settings.of(config), method, torch.device("meta"))
    with mock.patch("torch.autocast", lambda *_, **__: contextlib.nullcontext()):
        method.loss(data.batch_at(torch.tensor(0, device="meta"))).backward()
    assert {parameter.grad.device.type for parameter in method.backbone.parameters()} == {"meta"}


@pytest.mark.parametrize("images", [False, True])
def test_the_step_equals_a_plain_loop(make_step, small_images, images):
    step = make_step(*(["dataset=cub", "train.clip=1.0", *small_images] if images else ["dataset=sines"]))
    plain, train = copy.deepcopy(step.method), step.settings
    optimizer = torch.optim.AdamW(plain.parameter_groups(train.lr, train.gp_lr, train.weight_decay))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step.total)
    for number in range(4):
        optimizer.zero_grad()
        (loss := plain.loss(step.batch_at(torch.tensor(number)))).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), train.clip)
        optimizer.step()
        schedule.step()
        step()
        assert step.read_loss() == pytest.approx(loss.item(), rel=2e-3 if images else 1e-5)


def spoil_data(step):
    batch_at = step.batch_at
    step.batch_at = lambda number: replace(batch := batch_at(number), query_x=batch.query_x * math.nan)


def spoil_features(step):
    step.method.backbone.register_forward_hook(lambda _, __, z: z / 0)


def spoil_kernel(step):
    step.method.gp.kernel.forward = lambda x1, x2, **_: -(x1 @ x2.mT)


def spoil_gradient(step):
    step.method.backbone.register_forward_hook(lambda _, __, z: z + (z - z).sqrt())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (spoil_data, "the data holds NaN"),
        (spoil_features, "the backbone's features"),
        (spoil_kernel, "not positive definite"),
        (spoil_gradient, "the gradient of 'backbone"),
    ],
)
def test_a_non_finite_step_changes_no_weight_and_is_explained(make_step, spoil, cause):
    step = make_step("dataset=sines")
    step()
    weights = copy.deepcopy(step.method.state_dict())
    spoil(step)
    for _ in range(3):
        step()
    with pytest.raises(NonFiniteError, match=f"at step 2: .*{cause}"):
        step.read_loss()
    torch.testing.assert_close(step.method.state_dict(), weights, rtol=0, atol=0)


@pytest.fixture
def pretend_cuda():
    with mock.patch(
        "dkt_lightning.training.capture.torch", wraps=torch, cuda=mock.MagicMock(), bool=torch.bool
    ) as fake:
        yield fake.cuda


def test_a_clean_step_is_captured_after_warming_up(make_step, pretend_cuda):
    replay = Replay(make_step("dataset=sines"), enabled=True)
    for _ in range(WARM_UP_STEPS + 2):
        replay()
    assert pretend_cuda.graph.call_count == 1 and pretend_cuda.CUDAGraph().replay.call_count == 2


def test_a_step_of_several_ranks_is_two_graphs_around_its_exchange(make_step, small_images, pretend_cuda):
    step, calls = make_step("dataset=omniglot", *small_images), mock.Mock()
    step.ranks = Ranks(size=2)
    step.ranks.add_up = lambda vectors: calls.exchange(vectors[0].sum().item())  # a real one reads on the host too
    pretend_cuda.CUDAGraph.side_effect = [calls.first, calls.last]
    replay = Replay(step, True, (step.backward, step.exchange, step.update))
    for _ in range(WARM_UP_STEPS + 1):
        replay()
    made = [name for name, *_ in calls.mock_calls]
    assert made == ["exchange"] * WARM_UP_STEPS + ["first.replay", "exchange", "last.replay"]


def test_training_goes_on_after_a_capture_that_failed(make_step, mock_data, pretend_cuda, caplog):
    """A capture computes nothing, so the gradients that it leaves are garbage. Adam does not own the posterior's."""
    step, plain = (make_step("dataset=coal", f"data_dir={mock_data}", "method.inducing=4") for _ in range(2))

    def fail(*_, **__):
        for parameter in step.method.parameters():
            parameter.grad = torch.ones_like(parameter)
        raise RuntimeError("operation not permitted")

    pretend_cuda.graph.side_effect = fail
    replay = Replay(step, enabled=True)
    for _ in range(WARM_UP_STEPS + 1):
        replay(), plain()
    assert "capture failed (operation not permitted)" in caplog.text and replay.graph is None
    torch.testing.assert_close(step.method.state_dict(), plain.method.state_dict(), rtol=0, atol=0)


def test_a_stock_kernel_runs_eagerly_and_says_so(make_step, pretend_cuda, caplog):
    replay = Replay(step := make_step(*STOCK_RBF), enabled=True)
    for _ in range(WARM_UP_STEPS + 2):
        replay()
    assert not pretend_cuda.graph.called and step.number == WARM_UP_STEPS + 2
    assert "Training eagerly" in caplog.text and "equal" in caplog.text


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("dataset", ["sines", "omniglot_emnist", "mini_imagenet", "cub objective=cross_validated"])
def test_the_captured_step_gives_the_eager_steps_losses(make_step, small_images, dataset):
    losses = {}
    for captured in (False, True):
        step = make_step(*f"dataset={dataset}".split(), *([] if dataset == "sines" else small_images), device="cuda")
        replay = Replay(step, enabled=captured)
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            losses[captured] = [replay() or step.read_loss() for _ in range(10)]
        assert (replay.graph is not None) == captured
    assert losses[True] == pytest.approx(losses[False], rel=1e-3)
