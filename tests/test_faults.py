"""Runs that are killed, that fill the disk or the memory, and whose files are cut short."""

import csv
import errno
import itertools
import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn

from dkt_lightning import files
from dkt_lightning.data.feature_cache import cached_features
from dkt_lightning.errors import DiskFullError, NonFiniteError, UserError
from dkt_lightning.run_directory import RunDirectory
from dkt_lightning.settings import LoggerSettings
from dkt_lightning.training.logger import RunLogger

sys.path.append(str(Path(__file__).parent))
from processes import BATCH, STEP, Fault, Job, assert_same_run, attempt, launch, refuse_large_files, saved_steps, scores

# 12 steps, logged after every third and validated after every sixth
TINY = ["train.episodes=12", "train.episodes_per_step=1", "train.validations=2", "train.logs=4"]
TINY += ["val.episodes=3", "test.episodes=3"]
NOISY = ["dataset=sines", "backbone._target_=processes.Noisy", *TINY]
RENAME = "pathlib:Path.replace"  # before which a file is whole, and not yet under its name
KILL, TERM, INT = signal.SIGKILL, signal.SIGTERM, signal.SIGINT


@pytest.fixture(scope="module")
def config(compose):
    return compose(*NOISY, "logger=csv", "device=cpu")


@pytest.fixture(scope="module")
def unbroken(config, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unbroken")
    assert alone(config, directory).results
    return directory


@pytest.fixture
def stopped(config, tmp_path):
    """A run that was stopped after 8 steps."""
    assert type(attempt(Job(config, tmp_path / "run", Fault(STEP, 8, INT))).error) is KeyboardInterrupt
    return tmp_path / "run"


def alone(config, directory, fault=None):
    return launch([Job(config, directory, fault)])[0][0]


def resume(directory, fault=None):
    return alone(RunDirectory(directory).config(), directory, fault)


def cut_short(file):
    os.truncate(file, file.stat().st_size // 2)


@pytest.mark.parametrize(
    ("function", "call", "number", "steps_left"),
    [
        ("dkt_lightning.run:source_for", 1, TERM, 12),
        (STEP, 1, INT, 11),
        (STEP, 5, TERM, 7),
        (STEP, 6, INT, 6),  # before its log and its validation
        (STEP, 8, signal.SIGUSR1, 4),
        (STEP, 12, TERM, 0),
        (BATCH, 1, TERM, 6),
        ("torch:save", 1, INT, 5),
        (BATCH, 7, TERM, 0),  # in the test
        ("dkt_lightning.run:draw_figures", 1, INT, 0),
        (STEP, 5, KILL, 12),
        (STEP, 11, KILL, 6),  # with a row logged since the checkpoint
        (BATCH, 3, KILL, 6),
        (BATCH, 7, KILL, 0),
        ("dkt_lightning.run:draw_figures", 1, KILL, 0),
    ],
)
def test_a_stopped_run_ends_as_the_unbroken_one(config, unbroken, tmp_path, function, call, number, steps_left):
    broken = alone(config, tmp_path, Fault(function, call, number))
    assert broken.killed if number == KILL else type(broken.error) is KeyboardInterrupt
    assert not (tmp_path / "results.json").exists() and not (tmp_path / "error.txt").exists()
    assert len(resume(tmp_path).drawn) == steps_left
    assert_same_run(tmp_path, unbroken)


def test_a_run_survives_a_kill_in_the_writing_of_each_file(config, unbroken, tmp_path):
    for call in itertools.count(1):
        directory = tmp_path / str(call)
        if not alone(config, directory, Fault(RENAME, call, KILL)).killed:
            break
        assert list(directory.rglob(".partial-*")) and not (directory / "results.json").exists()
        alone(config, directory)
        assert_same_run(directory, unbroken)
    assert call > 10


def test_checkpoints_come_by_the_clock_and_their_period_is_not_a_setting(config, unbroken, tmp_path):
    often = config | {"train": config["train"] | {"checkpoint_seconds": 1e-9}}
    for call, saved in [(3, 2), (3, 4), (5, 8)]:
        assert alone(often, tmp_path, Fault(STEP, call, KILL)).killed and saved_steps(tmp_path) == saved
    alone(config, tmp_path)
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize(
    ("overrides", "fault"),
    [
        ("dataset=qmul dataset.image_size=32", Fault(STEP, 12 + 8, KILL)),  # in the child run
        (
            "dataset=energy method.inducing=4 method.batch_rows=4 objective=loo method.phase_steps=2",
            Fault(STEP, 7, TERM),
        ),
        ("dataset=coal method.inducing=4", Fault(STEP, 4, TERM)),
        ("dataset=cub dataset.image_size=16 shots.way=2 shots.query=1 backbone.channels=4", Fault(STEP, 7, INT)),
        ("dataset=mnist method.inducing=4 method.batch_rows=4 device.stream=true", Fault(STEP, 8, TERM)),
    ],
)
def test_other_kinds_of_run_resume_exactly(compose, mock_data, tmp_path, overrides, fault):
    config = compose(*overrides.split(), *TINY, f"data_dir={mock_data}", "logger=csv", "device=cpu")
    (whole,), (broken,) = launch([Job(config, tmp_path / "whole"), Job(config, tmp_path / "broken", fault)])
    assert whole.results and not broken.results and resume(tmp_path / "broken").results
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_signal_handlers_are_put_back(config, tmp_path):
    numbers = (INT, TERM, signal.SIGUSR1)
    before = [signal.getsignal(number) for number in numbers]
    assert type(attempt(Job(config, tmp_path, Fault(STEP, 2, TERM))).error) is KeyboardInterrupt
    assert [signal.getsignal(number) for number in numbers] == before and attempt(Job(config, tmp_path)).results


def logged_losses(records):
    rows = [{item.key or item.nested_key[0]: item.value_json for item in record.history.item} for record in records]
    return sorted((int(row["episodes"]), float(row["train/loss"])) for row in rows if "train/loss" in row)


def test_a_resumed_run_continues_its_wandb_run(compose, tmp_path, wandb_records):
    alone(compose(*NOISY, "device=cpu"), tmp_path, Fault(STEP, 8, TERM))
    assert resume(tmp_path).results
    parts = [wandb_records(file) for file in tmp_path.glob("wandb/offline-run-*/run-*.wandb")]
    starts = [next(record.run for record in part if record.HasField("run")) for part in parts]
    assert len({start.run_id for start in starts}) == 1 and sorted(start.resume for start in starts) == [False, True]
    assert [episodes for episodes, _ in logged_losses(itertools.chain(*parts))] == [3, 6, 9, 12]


def test_curves_that_a_kill_may_have_kept_from_wandb_are_logged_again(compose, tmp_path, wandb_records):
    assert alone(compose(*NOISY, "device=cpu"), tmp_path, Fault(STEP, 8, KILL)).killed
    assert len(resume(tmp_path).drawn) == 6
    curves = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    (part,) = tmp_path.glob("wandb/latest-run/run-*.wandb")
    assert logged_losses(wandb_records(part)) == [(int(row["episodes"]), float(row["train/loss"])) for row in curves]


@pytest.mark.parametrize("has_key", [False, True])
def test_wandb_is_asked_for_its_key_without_a_prompt(config, tmp_path, has_key):
    wandb = mock.MagicMock(run=None, Error=ConnectionError)
    wandb.login.return_value, wandb.init.return_value.id = has_key, "id"
    with mock.patch.dict(sys.modules, wandb=wandb):
        if has_key:
            RunLogger(tmp_path, LoggerSettings("online"), config)
        else:
            with pytest.raises(UserError, match="wandb login"):
                RunLogger(tmp_path, LoggerSettings("online"), config)
    assert wandb.login.call_args.kwargs["prompt"] is False and wandb.init.called == has_key


def test_a_new_row_of_curves_is_appended(config, tmp_path):
    logger = RunLogger(tmp_path, LoggerSettings(), config)
    with mock.patch.object(files, "atomic", wraps=files.atomic) as rewrite:
        for step in range(1, 4):
            logger.log_metrics({"a": step / 2}, step)
        logger.log_metrics({"b": 7}, 3)
        logger.log_metrics({"a": 2}, 4)
    assert logger.file.read_text().split() == ["episodes,a,b", "1,0.5,", "2,1.0,", "3,1.5,7", "4,2,"]
    assert rewrite.call_count == 2


def test_a_disk_that_fills_at_any_file_is_named_and_loses_nothing(config, tmp_path):
    attempt(Job(config, tmp_path / "whole"))
    for room in itertools.count():
        directory, writes = tmp_path / str(room), itertools.count()

        def sync(path, _, room=room, writes=writes):
            if path.is_file() and next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with mock.patch.object(files, "_sync", sync):
            if not (error := attempt(Job(config, directory)).error):
                break
        assert type(error) is DiskFullError and f"Cannot write {directory}" in str(error)
        assert not (directory / "results.json").exists() and attempt(Job(config, directory)).results
        assert_same_run(directory, tmp_path / "whole")
    assert room > 10


@pytest.mark.parametrize(
    ("function", "call", "name"),
    [("torch:save", 2, "last.ckpt"), ("dkt_lightning.run:save_model", 1, "model.safetensors")],
)
def test_a_write_that_the_system_cuts_short_keeps_the_checkpoint(config, unbroken, tmp_path, function, call, name):
    error = alone(config, tmp_path, Fault(function, call, refuse_large_files)).error
    assert type(error) is DiskFullError and name in str(error) and name in (tmp_path / "error.txt").read_text()
    assert "other settings (seed)" in str(attempt(Job(config | {"seed": 1}, tmp_path)).error)
    assert len(resume(tmp_path).drawn) <= 6
    assert_same_run(tmp_path, unbroken)


def test_only_a_run_that_diverged_gives_way_to_other_settings(config, stopped):
    assert type(attempt(Job(config, stopped, Fault(STEP, 1, NonFiniteError("NaN")))).error) is NonFiniteError
    assert len(attempt(Job(config | {"seed": 1}, stopped)).drawn) == 12


@pytest.mark.parametrize("name", ["checkpoints/last.ckpt", "config.yaml", ".inputs.json"])
def test_a_file_that_is_cut_short_is_named(dkt, stopped, name):
    cut_short(stopped / name)
    outcome = dkt("train", f"resume={stopped}")
    assert outcome.status == 1 and f"{stopped / name} is damaged" in outcome.err


def test_no_part_of_a_config_passes_for_the_whole(stopped):
    whole = (stopped / "config.yaml").read_bytes()
    for size in [*range(0, len(whole), 97), *range(len(whole) - 40, len(whole))]:
        (stopped / "config.yaml").write_bytes(whole[:size])
        with pytest.raises(UserError, match="damaged"):
            RunDirectory(stopped).config()


def test_a_checkpoint_with_a_changed_weight_is_refused(config, stopped):
    file = stopped / "checkpoints/last.ckpt"
    weight = torch.load(file)["state_dict"]["method.backbone.0.weight"].numpy().tobytes()
    file.write_bytes(file.read_bytes().replace(weight, bytes(len(weight))))
    assert "last.ckpt is damaged" in str(attempt(Job(config, stopped)).error)


def test_curves_and_a_model_that_are_cut_short_are_written_again(dkt, config, unbroken, tmp_path):
    directory = shutil.copytree(unbroken, tmp_path / "run")
    for name in ("metrics.csv", "model.safetensors", "results.json"):
        cut_short(directory / name)
    assert "model.safetensors is damaged" in dkt("evaluate", "model=run", "logger=csv").err
    assert "results.json is damaged" in dkt("train", "resume=run").err
    (directory / "results.json").unlink()
    assert resume(directory).drawn == []
    assert_same_run(directory, unbroken)


def test_an_image_cache_that_is_cut_short_is_made_again(compose, small_images, monkeypatch, tmp_path):
    monkeypatch.setenv("DKT_CACHE_DIR", str(tmp_path / "cache"))
    config = compose("dataset=omniglot", *small_images, *TINY[-2:], "train.episodes=0", "logger=csv")
    first = attempt(Job(config, tmp_path / "first")).results
    cut_short(max((tmp_path / "cache").glob("*.bytes"), key=lambda file: file.stat().st_size))
    assert scores(attempt(Job(config, tmp_path / "second")).results) == scores(first)


def test_a_feature_cache_that_is_cut_short_is_named(monkeypatch, tmp_path):
    class Network:
        extract, fingerprint = nn.Flatten(), "network".lower

    monkeypatch.setenv("DKT_CACHE_DIR", str(tmp_path))
    cached_features(Network(), images := torch.rand(40, 1, 16, 16))
    cut_short(file := next(tmp_path.glob("*.sqlite")))
    with pytest.raises(UserError, match=f"{file.name}.*Delete it"):
        cached_features(Network(), images)


def test_a_killed_writers_scratch_is_removed_and_no_other(tmp_path):
    with files.atomic(tmp_path / "live.bytes") as live:
        live.touch()
        dead = (writer := files.atomic(tmp_path / "dead.bytes")).__enter__()
        dead.touch()
        files.remove_scratch(tmp_path / "dead.bytes")
        assert live.exists() and not dead.exists()
    del writer


def exhaust(*_):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("overrides", "fault", "advice"),
    [
        ("dataset=sines", Fault(STEP, 1, exhaust), "training. Lower train.episodes_per_step or shots.train_query"),
        ("dataset=sines method=maml", Fault(STEP, 1, torch.OutOfMemoryError("CUDA")), "GPU .*method.first_order=true"),
        ("dataset=sines method=feature_transfer", Fault(STEP, 1, MemoryError()), "Lower method.batch_rows, or"),
        ("dataset=energy method.inducing=4", Fault(BATCH, 1, exhaust), "validating. Lower method.inducing, or"),
        ("dataset=sines", Fault(BATCH, 5, exhaust), "testing. Lower shots.query .*dkt evaluate"),
        ("dataset=cub", Fault("dkt_lightning.run:source_for", 1, MemoryError()), "loading .*Lower dataset.image_size"),
    ],
)
def test_out_of_memory_says_what_to_lower(compose, mock_data, tmp_path, overrides, fault, advice):
    tiny = ["train.episodes=2", "train.validations=1", *TINY[-2:], f"data_dir={mock_data}", "logger=csv"]
    with pytest.raises(UserError, match=f"^Out of .*{advice}"):
        raise attempt(Job(compose(*overrides.split(), *tiny), tmp_path, fault)).error


def test_peak_memory_is_reported(config, tmp_path):
    def fill(*_):
        torch.ones(2**28, dtype=torch.uint8)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    attempt(Job(config, tmp_path, Fault(STEP, 1, fill)))
    peak = json.loads((tmp_path / "results.json").read_text())["peak_memory"]
    assert list(peak) == ["host_bytes"] and max(before, 2**28) <= peak["host_bytes"] < before + 2**30


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.gpu
@needs_gpu
def test_a_captured_run_resumes(compose, tmp_path):
    config = compose("dataset=sines", "train.episodes=24", *TINY[1:], "logger=csv", "device=gpu")
    stop = Fault("dkt_lightning.training.capture:Replay.__call__", 8, TERM)
    (whole,), _ = launch([Job(config, tmp_path / "whole"), Job(config, tmp_path / "broken", stop)])
    assert saved_steps(tmp_path / "broken") == 8
    results = resume(tmp_path / "broken").results
    assert results["train"]["captured"] and results["peak_memory"]["device_bytes"] > 0
    assert scores(results) == pytest.approx(scores(whole.results), rel=1e-3)


@pytest.mark.gpu
@needs_gpu
def test_a_step_too_large_for_the_gpu_says_what_to_lower(compose, tmp_path):
    config = compose(
        "dataset=sines", "train.episodes_per_step=512", "shots.train_query=20000", "logger=csv", "device=gpu"
    )
    assert "Out of GPU memory while training. Lower train.episodes_per_step" in str(alone(config, tmp_path).error)
