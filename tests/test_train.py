"""`dkt train`, from the command line to the run directory."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.numpy
import torch
import yaml
from PIL import Image

from dkt_lightning.training.modules import EpisodicModule

QUICK = ["train.episodes=64", "train.validations=2", "train.logs=2", "val.episodes=4", "test.episodes=5"]


def rows(path):
    with Path(path).open() as lines:
        return list(csv.DictReader(lines))


def test_sines_are_learned(dkt):
    outcome = dkt(
        "train", "dataset=sines", "train.episodes=24000", "test.episodes=300", "train.validations=3", "logger=csv"
    )
    (directory,) = Path("outputs").glob("*/*")
    results = json.loads((directory / "results.json").read_text())
    assert results["test"]["mse"]["mean"] < 0.025 and results["test_out_of_range"]["mse"]["mean"] < 0.1
    assert 0.92 < results["test"]["coverage95"]["mean"] < 0.98 and results["test"]["mse_trivial"]["mean"] > 4
    assert (results["format"], results["world_size"], results["train"]["episodes"]) == (1, 1, 24000)
    assert f"{results['test']['mse']['mean']:.4g} +-" in outcome.out and "24000/24000" in outcome.err

    per_episode = [float(row["mse"]) for row in rows(directory / "episodes/test.csv")]
    assert sum(per_episode) / 300 == pytest.approx(results["test"]["mse"]["mean"])
    curves = rows(directory / "metrics.csv")
    assert float(curves[-1]["train/loss"]) < float(curves[0]["train/loss"])
    assert float(curves[-1]["gp/likelihood.noise"]) == pytest.approx(0.01, rel=0.3)
    assert yaml.safe_load((directory / "config.yaml").read_text()) == results["config"]
    assert Image.open(directory / "figures/fit.png").width > 500
    assert torch.load(directory / "checkpoints/last.ckpt", weights_only=True)["dkt_lightning"]["steps"] == 750


def test_classification_results(train, small_images, tmp_path):
    results = train("dataset=omniglot_emnist", *small_images, "val.episodes=20", "test.episodes=20")
    assert {f"{name}{twin}" for name in ("accuracy", "nll", "ece", "mce", "brier") for twin in ("", "_raw")} < set(
        results["test"]
    )
    assert results["test"]["accuracy"]["mean"] > 0.8 and results["test"]["accuracy_trivial"]["mean"] == 0.5
    assert results["val"]["nll"]["mean"] < results["val"]["nll_raw"]["mean"] and results["temperature"] < 1
    assert results["data"] == {
        "name": "omniglot_emnist",
        "edition": "Dong and Xing subset",
        "source_resolution": "8 px",
    }
    assert {path.stem for path in (tmp_path / "run/figures").iterdir()} == {"reliability", "latent"}


def test_qmul_reports_both_conditions_and_the_cutout(train, mock_data, tmp_path):
    results = train("dataset=qmul", f"data_dir={mock_data}", "dataset.image_size=32")
    child = json.loads((tmp_path / "run/out_of_range/results.json").read_text())
    assert results["test_out_of_range"] == child["test"] != results["test"]
    assert child["config"]["dataset"]["train_yaws"] == 10 and results["cutout"]["ratio"]["mean"] > 1
    assert (tmp_path / "run/figures/trajectory.png").exists()


def test_a_sweep_gives_a_result_and_a_wandb_run_for_each_kernel(dkt, wandb_records):
    kernels = "linear,rbf,matern,poly1,poly2,cossim,bncossim,spectral"
    assert dkt("train", "-m", "dataset=sines", f"kernel={kernels}", *QUICK).status == 0
    (sweep,) = Path("outputs/sweeps").iterdir()
    runs = {}
    for file in sweep.glob("*/results.json"):
        (log,) = file.parent.glob("wandb/offline-run-*/run-*.wandb")
        results = json.loads(file.read_text())
        runs[results["config"]["kernel"]["name"]] = results, wandb_records(log)
    assert set(runs) == set(kernels.split(","))
    starts = [next(record.run for record in records if record.HasField("run")) for _, records in runs.values()]
    assert len({start.run_id for start in starts}) == 8 and {start.run_group for start in starts} == {sweep.name[-128:]}

    results, records = runs["rbf"]
    start = next(record.run for record in records if record.HasField("run"))
    assert json.loads(next(item.value_json for item in start.config.update if item.key == "kernel"))["name"] == "rbf"
    history = {item.key or item.nested_key[0]: item.value_json for record in records for item in record.history.item}
    assert {"train/loss", "val/mse", "gp/kernel.lengthscale", "figures/fit", "figures/latent"} < set(history)
    assert float(history["test/mse"]) == results["test"]["mse"]["mean"]
    assert any(record.HasField("exit") for record in records)


def test_a_repeated_sweep_skips_what_has_finished(dkt):
    arguments = ["train", "-m", "dataset=sines", "logger=csv", *QUICK[:-1], "test.episodes=0"]
    dkt(*arguments, "seed=0,1")
    written = {file: file.stat().st_mtime_ns for file in Path("outputs").rglob("results.json")}
    assert dkt(*arguments, "seed=0,1,2").err.count("Skipping") == 2
    assert len(list(Path("outputs").rglob("results.json"))) == 3
    assert all(
        file.stat().st_mtime_ns == time and "test" not in json.loads(file.read_text()) for file, time in written.items()
    )


def test_a_failed_job_does_not_stop_a_sweep(dkt):
    outcome = dkt(
        "train", "-m", "dataset=sines", "backbone=conv4,mlp", "logger=csv", "hydra.sweep.dir=my sweep", *QUICK
    )
    failed, finished = sorted(path for path in Path("my sweep").iterdir() if path.is_dir())
    assert outcome.status == 1 and failed.name in outcome.err
    assert "takes images" in (failed / "error.txt").read_text() and (finished / "results.json").exists()


def test_seeds_fix_a_run_and_every_method_meets_the_same_test(train):
    first, again, other = (
        train("dataset=sines", f"seed={seed}", name=name) for name, seed in zip("abc", "001", strict=True)
    )
    assert first["test"] == again["test"] != other["test"]
    baseline, reseeded = (
        train("dataset=sines", "method=r2d2", name="d"),
        train("dataset=sines", "test.seed=1", name="e"),
    )
    assert first["test"]["mse_trivial"] == other["test"]["mse_trivial"] == baseline["test"]["mse_trivial"]
    assert first["episodes"] == baseline["episodes"] != reseeded["episodes"] and baseline["config"]["kernel"] is None
    assert first["test"]["mse_trivial"] != reseeded["test"]["mse_trivial"] and first["val"] == reseeded["val"]


def test_the_best_weights_are_tested_and_not_the_last(train, tmp_path):
    results = train(
        "dataset=sines", "train.episodes=320", "train.validations=10", "train.gp_lr=1.5", "train.schedule=constant"
    )
    scores = [float(row["val/nll"]) for row in rows(tmp_path / "run/metrics.csv") if row["val/nll"]]
    assert results["val"]["nll"]["mean"] == min(scores) < scores[-1]


def test_resuming_ends_as_the_unbroken_run_does(dkt, train, monkeypatch, tmp_path):
    overrides = [
        "dataset=sines",
        "train.episodes=384",
        "train.validations=3",
        "train.logs=6",
        "val.episodes=2",
        "test.episodes=3",
    ]
    unbroken, training_step = train(*overrides), EpisodicModule.training_step

    def stop_late(self, steps):
        if steps.start == 10:
            raise SystemExit(0)  # what Lightning makes of SIGTERM
        training_step(self, steps)

    with monkeypatch.context() as patch:
        patch.setattr(EpisodicModule, "training_step", stop_late)
        stopped = dkt("train", *overrides, "logger=csv", "hydra.run.dir=broken")
    assert stopped.status == 130 and "resume=" in stopped.err and not Path("broken/results.json").exists()
    assert "other settings (seed)" in dkt("train", *overrides, "seed=1", "hydra.run.dir=broken").err
    assert "256/384" in dkt("train", "resume=broken").err
    assert json.loads(Path("broken/results.json").read_text())["test"] == unbroken["test"]
    assert [row["train/loss"] for row in rows("broken/metrics.csv")] == [
        row["train/loss"] for row in rows("run/metrics.csv")
    ]


def test_init_from_starts_at_a_runs_weights(train):
    first = train("dataset=sines", "train.episodes=320")
    assert train("dataset=sines", "init_from=run", "train.episodes=0", "seed=5", name="next")["test"] == first["test"]


def test_another_method_starts_from_the_backbone_alone(train, small_images):
    train("dataset=omniglot", *small_images, "method=baseline_pp", "train.episodes=16")
    train("dataset=omniglot", *small_images, "init_from=run", "train.episodes=0", "seed=5", name="next")
    first, then = (safetensors.numpy.load_file(f"{run}/model.safetensors") for run in ("run", "next"))
    backbone = [name for name in then if name.startswith("backbone.")]
    assert backbone and all((first[name] == then[name]).all() for name in backbone)
    assert "head.weight" in first.keys() - then.keys()


def test_a_finished_run_is_never_overwritten(dkt, train):
    train("dataset=sines", name="a run [1], é")
    before = {file: file.read_bytes() for file in Path("a run [1], é").rglob("*") if file.is_file()}
    outcome = dkt("train", "dataset=sines", "kernel=rbf", "hydra.run.dir=a run [1], é")
    assert outcome.status == 1 and "other settings" in outcome.err
    assert all(file.read_bytes() == content for file, content in before.items())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train train.epsiodes=5", "Did you mean 'train.episodes'?"),
        ("train kernal=rbf", "Did you mean 'kernel'?"),
        ("train kernel=rfb", "no option kernel=rfb"),
        ("train experiment=paper/sine", "Did you mean 'paper/sines'?"),
        ("train +train.epsiodes=5", "Did you mean 'episodes'?"),
        ("train +kernel.mixture=5", "Did you mean 'mixtures'?"),
        ("train kernel=rbf kernel.mixtures=2", "The chosen kernel has no key"),
        ("train shots=5", "shots=5shot"),
        ("train sines", "KEY=VALUE"),
        ("train seed=1,2", "Add -m"),
        ("train seed=abc", "seed must be a whole number"),
        ("train train.lr=fast", "train.lr must be a number"),
        ("train train.episodes=-1", "train.episodes must be 0 or more"),
        ("train shots.shot=0", "shots.shot must be above 0"),
        ("train kernel.form=slow", "Choose from: fast, paper."),
        ("train backbone.hidden=40", "must be a list"),
        ("train dataset=table dataset.task=subject#", "\"dataset.task='subject#'\""),
        ("train backbone=conv4", "Use backbone=mlp"),
        ("train method=protonet", "method=protonet cannot do regression"),
        ("train kernel._target_=nowhere.Kernel", "cannot import 'nowhere.Kernel'"),
        ("train dataset=omniglot data_dir=nowhere", "dkt data prepare omniglot"),
        ("train dataset=omniglot data_dir=MOCK", "has 6 images, and an episode needs 16"),
        ("train dataset=cub data_dir=MOCK", "shots.way is 5, and the test split has 3 classes"),
        ("train dataset=cub data_dir=MOCK dataset.image_size=8", "16 px or more"),
        ("train train.lr=1e30 train.episodes=320 train.validations=1 logger=csv", "Training stopped at step"),
        ("train resume=nowhere", "no training run to resume"),
        ("train init_from=nowhere", "no model at nowhere"),
        ("evaluate", "dkt evaluate model=RUN"),
        ("evaluate model=nowhere", "no model at nowhere"),
        ("evaluate model=nowhere kernel=rbf", "A saved model fixes 'kernel'"),
        ("trian", "Did you mean 'train'?"),
        ("data prepare omniglott", "Did you mean 'omniglot'?"),
    ],
)
def test_a_mistake_gets_a_short_message(dkt, mock_data, arguments, message):
    outcome = dkt(*(argument.replace("MOCK", str(mock_data)) for argument in arguments.split()))
    last_line = outcome.err.splitlines()[-1]
    assert outcome.status == 1 and message in last_line and len(last_line) < 400 and outcome.err.count("Error") == 1
    assert not list(Path().rglob("results.json"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_named(dkt):
    assert "Use device=cpu" in dkt("train", "device=gpu").err


def test_help_and_config_checks_import_no_torch(tmp_path):
    script = """
import contextlib, sys
from dkt_lightning.cli.main import main
for line in ("--help", "train --help", "predict --help", "report -h", "data list", "train seed=x", "train sed=1"):
    with contextlib.suppress(SystemExit):
        main(line.split())
    assert "torch" not in sys.modules, line
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "bncossim" in done.stdout
