"""Reusing a model, a directory or a file never gives a stale or flattering answer in silence."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dkt_lightning.cli.overrides import quote_paths
from dkt_lightning.estimators.recipes import defaults

TABLE = ["dataset=table", "dataset.path=t.csv", "dataset.task=site", "dataset.target=y"]
TINY = ["train.episodes=4", "train.validations=1", "val.episodes=2", "test.episodes=3", "logger=csv"]


@pytest.fixture
def frame(dkt):
    random = np.random.default_rng(0)
    columns = {"site": np.arange(10).repeat(30), "x": random.normal(size=300), "y": random.normal(size=300)}
    table = pd.DataFrame(columns | {"sick": np.tile(["yes"] * 4 + ["no"] * 26, 10)})
    table.to_csv("t.csv", index=False)
    return table


def test_shots_apply_to_tables(compose):
    assert [compose("dataset=table", *more)["shots"]["shot"] for more in ([], ["shots=1shot"])] == [10, 1]


def test_testing_on_training_tasks_warns(dkt, train, frame):
    train(*TABLE, "dataset.split_seed=3", "dataset.exclude=sick")
    assert "flatter" not in dkt("evaluate", "model=run", "dataset=table", "logger=csv").err
    assert "8 of the 10" in dkt("evaluate", "model=run", "dataset.test_share=1", "logger=csv").err
    frame.assign(site=frame.site + 10).drop(columns="sick").to_csv("new.csv", index=False)
    outcome = dkt("evaluate", "model=run", "dataset.path=new.csv", "dataset.test_share=1", "logger=csv")
    assert outcome.status == 0 and "flatter" not in outcome.err
    assert "Choose a dataset like" in dkt("evaluate", "model=run", "dataset=sines").err


def test_testing_on_training_classes_warns(dkt, train, small_images):
    train("dataset=omniglot_emnist", *small_images)
    outcome = dkt("evaluate", "model=run", "dataset=omniglot", *small_images, "test.episodes=2", "logger=csv")
    assert "3 of the 3" in outcome.err


def test_rare_classes_get_as_many_queries_and_the_true_size_is_reported(dkt, train, frame):
    results = train(*TABLE, "dataset.target=sick", "shots.shot=3")
    assert results["test"]["accuracy_trivial"]["mean"] == 0.5
    assert train(*TABLE, "dataset.target=sick", name="ten")["test"]["accuracy_trivial"]["mean"] == 0.5
    assert "2-way 3-shot" in dkt("report", "run", "--out", "report", "--wandb", "disabled").out


def test_a_changed_table_is_not_answered_from_the_old_run(dkt, frame):
    command = ["train", *TABLE, *TINY, "hydra.run.dir=run"]
    assert dkt(*command).status == 0 and "Skipping" in dkt(*command).err
    frame.assign(y=1000 * frame.y).to_csv("t.csv", index=False)
    assert "the contents of dataset.path" in dkt(*command).err


def test_a_users_files_are_not_overwritten(dkt, frame):
    before = Path("t.csv").rename("metrics.csv").read_bytes()
    outcome = dkt("train", *TABLE, "dataset.path=metrics.csv", "hydra.run.dir=.")
    assert "would overwrite" in outcome.err and Path("metrics.csv").read_bytes() == before


def test_a_sweeps_directories_can_be_swept_over(dkt):
    dkt("train", "-m", "dataset=sines", "seed=0,1", *TINY, "hydra.sweep.dir=trained")
    models = ",".join(str(file.parent) for file in sorted(Path("trained").glob("*/results.json")))
    assert dkt("evaluate", "-m", f"model={models}", "logger=csv", "hydra.sweep.dir=tested").status == 0
    assert {json.loads(file.read_text())["config"]["seed"] for file in Path("tested").glob("*/results.json")} == {0, 1}


def test_null_among_a_sweeps_paths_is_no_path():
    assert quote_paths("init_from=null,runs/first", sweep=True) == "init_from=null,'runs/first'"


def test_a_tilde_is_the_home_directory():
    assert quote_paths("hydra.run.dir=~/runs", sweep=False) == f"hydra.run.dir='{Path.home()}/runs'"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test=0", "test.episodes=100"),
        ("~seed", "cannot be removed"),
        ("data_dir=null", "must be a folder"),
        ("train.epochs=inf", "finite"),
        ("dataset=cub dataset.augment=true", "set of keys"),
        ("-m seed=0,1 hydra.run.dir=here", "hydra.sweep.dir"),
        ("dataset.path=t.csv", "dataset=table"),
        ("dataset=qmul dataset.image_size=32 shots.shot=10", "dataset.out_of_range=false"),
    ],
)
def test_refused_before_any_training(dkt, mock_data, monkeypatch, arguments, message):
    monkeypatch.setenv("DKT_DATA_DIR", str(mock_data))
    outcome = dkt("train", *arguments.split())
    assert outcome.status == 1 and message in outcome.err and "Training" not in outcome.err


@pytest.mark.parametrize("method", ["dkt", "latent_gp"])
def test_the_estimators_train_as_the_command_line_does(compose, method):
    command_line, estimators = compose("dataset=table", f"method={method}"), defaults("table", method)
    assert estimators["train"] == command_line["train"]
    assert estimators["shots"]["shot"] == command_line["shots"]["shot"]


def test_the_estimators_train_on_images_as_the_command_line_does(compose):
    command_line, estimators = compose("dataset=folder", "dataset.path=images"), defaults("folder")
    for group in ("train", "objective", "likelihood"):
        assert estimators[group] == command_line[group]
