"""Data-parallel runs, in real processes that meet through gloo on this machine."""

import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

from dkt_lightning import options
from dkt_lightning.errors import LostRankError, NonFiniteError, UserError
from dkt_lightning.training import signals
from dkt_lightning.training.ranks import Ranks

sys.path.append(str(Path(__file__).parent))
from processes import BATCH, SAVE, STEP, Fault, Job, assert_same_run, attempt, launch, saved_steps, scores, spoil

TINY = "train.episodes=8 train.episodes_per_step=1 train.validations=2 train.logs=2 val.episodes=3 test.episodes=5"
NOISY = "dataset=sines backbone._target_=processes.Noisy train.episodes=24 train.logs=4"
ROWS = "dataset=table dataset.path=TABLE dataset.target=y dataset.exclude=site method=latent_gp method.inducing=6"
CASES = {
    "dkt": "dataset=omniglot IMAGES",
    "protonet": "dataset=omniglot IMAGES method=protonet",
    "matchingnet": "dataset=omniglot IMAGES method=matchingnet",
    "relationnet": "dataset=omniglot IMAGES method=relationnet",
    "maml": "dataset=omniglot IMAGES method=maml method.steps=1",
    "baseline_pp": "dataset=omniglot IMAGES method=baseline_pp method.steps=2 method.batch_rows=4",
    "feature_transfer": "dataset=sines method=feature_transfer method.steps=2 method.batch_rows=10",
    "r2d2": "dataset=sines method=r2d2",
    "alpaca": "dataset=sines method=alpaca",
    "adkl": "dataset=sines method=adkl",
    "latent_gp": f"{ROWS} method.batch_rows=8",
    "latent_gp mixture": f"{ROWS} method.batch_rows=8 method.components=2 objective=loo method.phase_steps=2",
    "second order": "dataset=sines method=maml",
    "dropout": NOISY,
    "table": "dataset=table dataset.path=TABLE dataset.target=y dataset.task=site shots.shot=2",
    "qmul": "dataset=qmul data_dir=MOCK dataset.image_size=32",
}
OTHERS = {
    "dk_baseline": "dataset=sines method=dk_baseline method.steps=2",
    "whole": f"{ROWS} method.update=collapsed likelihood=gaussian",
    "sines": "dataset=sines logger=wandb",
    "frozen_gp": "dataset=omniglot IMAGES method=frozen_gp",
    "streamed": "dataset=omniglot IMAGES device.stream=true",
    "one episode": "dataset=omniglot IMAGES val.episodes=1 test.episodes=1",
}


@pytest.fixture(scope="module")
def configure(compose, mock_data, small_images, tmp_path_factory):
    table, random = tmp_path_factory.mktemp("table") / "t.csv", np.random.default_rng(0)
    x = random.normal(size=80)
    pd.DataFrame({"site": np.arange(80) % 10, "x": x, "y": np.sin(x) + 0.1 * random.normal(size=80)}).to_csv(
        table, index=False
    )

    def config(line):
        words = f"{TINY} logger=csv device=ddp_cpu {line}".replace("TABLE", str(table)).split()
        images = [*small_images, "backbone.channels=4"]
        words = [each for word in words for each in (images if word == "IMAGES" else [word])]
        latest = {word.partition("=")[0]: word.replace("MOCK", str(mock_data)) for word in words}
        return compose(*latest.values())

    return config


@pytest.fixture(scope="module")
def pair(configure, tmp_path_factory):
    """The directory and the two ranks' outcomes of every case."""
    root, cases = tmp_path_factory.mktemp("pair"), CASES | OTHERS
    outcomes = launch([Job(configure(line), root / name) for name, line in cases.items()], ranks=2)
    assert {name: each.error for name, both in zip(cases, outcomes, strict=True) for each in both if each.error} == {}
    return {name: (root / name, *both) for name, both in zip(cases, outcomes, strict=True)}


def assert_equal(first, second):
    assert first
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_every_method_is_tried():
    assert set(options.names("method")) <= {*CASES, *OTHERS}


@pytest.mark.parametrize("case", CASES)
def test_ranks_draw_different_batches_and_end_equal(pair, case):
    directory, first, second = pair[case]
    assert_equal(first.weights, second.weights)
    assert first.results == second.results and first.results["world_size"] == 2
    assert first.results["train"]["episodes"] == first.results["config"]["train"]["episodes"]
    assert first.drawn and not any(map(torch.equal, first.drawn, second.drawn))
    assert pd.read_csv(directory / "episodes/test.csv").episode.is_unique
    assert not list(directory.parent.glob("* of rank *"))


@pytest.mark.parametrize(
    ("case", "alone"),
    [
        ("sines", "train.episodes_per_step=2"),
        ("second order", "train.episodes_per_step=2"),
        ("feature_transfer", "method.batch_rows=20"),
        ("latent_gp", "method.batch_rows=16 train.episodes=4"),
        ("whole", ""),
        ("dk_baseline", ""),
    ],
)
def test_two_ranks_equal_one_with_twice_the_batch(pair, configure, tmp_path, case, alone):
    _, first, second = pair[case]
    one = attempt(Job(configure(f"{(CASES | OTHERS)[case]} {alone} logger=csv"), tmp_path))
    assert one.results["world_size"] == 1
    torch.testing.assert_close(first.weights, second.weights, rtol=0, atol=0)
    torch.testing.assert_close(first.weights, one.weights, rtol=1e-3, atol=1e-4)
    assert scores(first.results) == pytest.approx(scores(one.results), rel=1e-3)


@pytest.mark.parametrize("case", ["dkt", "maml", "latent_gp", "table", "frozen_gp", "one episode"])
def test_a_shared_test_is_the_test_of_one_process(pair, tmp_path, case):
    directory, first, _ = pair[case]
    one = attempt(Job(first.results["config"] | {"model": str(directory)}, tmp_path))
    assert one.results["episodes"]["test"] == first.results["episodes"]["test"]
    files = [pd.read_csv(run / "episodes/test.csv") for run in (directory, tmp_path)]
    pd.testing.assert_frame_equal(*files, rtol=1e-3, atol=1e-5)


def test_each_rank_streams_its_own_images(pair):
    for held, streamed in zip(pair["dkt"][1:], pair["streamed"][1:], strict=True):
        assert_equal(held.drawn, streamed.drawn)


def test_three_ranks_evaluate_two_episodes(pair, tmp_path):
    directory, trained, _ = pair["r2d2"]
    config = trained.results["config"] | {"model": str(directory), "test": {"episodes": 2, "seed": 0}}
    (three,) = launch([Job(config, tmp_path / "three")], ranks=3)
    assert three[0].results == three[2].results and three[0].results["world_size"] == 3
    assert scores(three[0].results) == pytest.approx(scores(attempt(Job(config, tmp_path / "one")).results), rel=1e-5)


def test_there_is_one_wandb_run_and_a_child_run_has_every_rank(pair):
    assert len(list(pair["sines"][0].glob("wandb/offline-run-*"))) == 1
    assert '"world_size": 2' in (pair["qmul"][0] / "out_of_range/results.json").read_text()


FAULTS = {
    "setup": (Fault("dkt_lightning.run:source_for", 1, UserError("No data here."), 1), UserError, "No data here."),
    "step": (Fault(STEP, 8, UserError("Bad step."), 1), UserError, "Bad step."),
    "log": (Fault("dkt_lightning.training.logger:RunLogger.log_metrics", 1, UserError("No log.")), UserError, "No log"),
    "validation": (Fault(BATCH, 1, MemoryError(), 1), UserError, "Out of memory while validating"),
    "checkpoint": (Fault(SAVE, 2, UserError("No room.")), UserError, "No room."),
    "sending": (Fault("torch:save", 1, MemoryError(), 1), UserError, "Out of memory"),  # as a tensor is pickled
    "figures": (Fault("dkt_lightning.run:draw_figures", 1, UserError("No figure.")), UserError, "No figure."),
    "not finite": (Fault(STEP, 2, spoil, 1), NonFiniteError, "at step 3: the backbone's features"),
    "stop in a step": (Fault(STEP, 7, signal.SIGTERM, 1), KeyboardInterrupt, ""),
    "stop in validation": (Fault(BATCH, 1, signal.SIGINT, 1), KeyboardInterrupt, ""),
    "stop in the test": (Fault("dkt_lightning.training.loop:test", 1, signal.SIGTERM), KeyboardInterrupt, ""),
}


@pytest.fixture(scope="module")
def failed(configure, tmp_path_factory):
    """Each fault's outcomes, and then those of the same job without it."""
    root, config = tmp_path_factory.mktemp("failed"), configure(NOISY)
    jobs = [Job(config, root / name, each) for name, (fault, *_) in FAULTS.items() for each in (fault, None)]
    outcomes = launch(jobs, ranks=2)
    return {name: (root / name, *outcomes[2 * place : 2 * place + 2]) for place, name in enumerate(FAULTS)}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_on_one_rank_ends_both_and_the_run_continues(pair, failed, name):
    (directory, broken, again), (_, kind, message) = failed[name], FAULTS[name]
    for outcome in broken:
        assert type(outcome.error) is kind and message in str(outcome.error)
    assert_same_run(directory, pair["dropout"][0])
    if kind is KeyboardInterrupt:
        assert len(broken[0].drawn) + len(again[0].drawn) == 12  # no step was lost


def test_a_bug_on_one_rank_is_named_by_the_other(configure, tmp_path):
    ((first, second),) = launch([Job(configure(NOISY), tmp_path / "run", Fault(STEP, 1, KeyError("odd"), 1))], ranks=2)
    assert type(second.error) is KeyError and str(first.error) == "Rank 1 failed with KeyError: 'odd'"


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank_ends_the_other_and_leaves_a_run_to_resume(pair, configure, tmp_path, rank):
    config, directory = configure(f"{NOISY} train.checkpoint_seconds=1e-9"), tmp_path / "run"
    (outcomes,) = launch([Job(config, directory, Fault(STEP, 9, signal.SIGKILL, rank))], ranks=2)
    survivor = outcomes[1 - rank].error
    assert outcomes[rank].killed and type(survivor) is LostRankError and "resume=RUN" in str(survivor)
    assert saved_steps(directory) == 8

    assert "world size 2, and this one's is 1" in str(attempt(Job(config, directory)).error)
    assert "other settings (seed)" in str(attempt(Job(config | {"seed": 1}, directory)).error)
    launch([Job(config, directory)], ranks=2)
    assert_same_run(directory, pair["dropout"][0])


def test_a_killed_rank_ends_those_that_were_not_talking_to_it(configure, tmp_path):
    (outcomes,) = launch([Job(configure(NOISY), tmp_path / "run", Fault(STEP, 2, signal.SIGKILL, 2))], ranks=4)
    assert [type(outcome.error) for outcome in outcomes if not outcome.killed] == [LostRankError] * 3


def test_a_failure_of_nccl_is_not_taken_for_a_lost_rank():
    refusal = torch.distributed.DistBackendError("NCCL error\nLast error:\nDuplicate GPU detected")
    calls = {"all_reduce": mock.Mock(side_effect=[None, refusal]), "get_backend": mock.Mock()}
    with signals.listening(), mock.patch.multiple(torch.distributed, **calls), pytest.raises(LostRankError) as lost:
        Ranks(1, 2).add_up([torch.ones(1)])
    assert "Rank 1's GPU failed" in str(lost.value) and "Duplicate GPU detected" in str(lost.value)


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@pytest.mark.parametrize("case", ["dkt", "maml", "latent_gp", "second order"])
def test_two_gpus_end_equal_and_their_graphs_give_the_eager_steps_losses(configure, tmp_path, case):
    line = f"{CASES[case]} device=ddp device.bf16=false train.episodes=24"
    jobs = [Job(configure(f"{line} device.capture={flag}"), tmp_path / flag) for flag in ("true", "false")]
    captured, eager = launch(jobs, ranks=2)
    for first, second in (captured, eager):
        assert_equal(first.weights, second.weights)
    assert captured[0].results["train"]["captured"] and not eager[0].results["train"]["captured"]
    losses = [pd.read_csv(job.directory / "metrics.csv")["train/loss"].tolist() for job in jobs]
    assert losses[0] == pytest.approx(losses[1], rel=2e-2)
