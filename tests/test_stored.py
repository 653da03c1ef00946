"""What a release stored must open in every later one. Never regenerate the files under `stored/`."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import yaml

from dkt_lightning.run_directory import RunDirectory
from dkt_lightning.settings import ADDED_KEYS, OPERATIONAL_KEYS, Settings

STORED = Path(__file__).with_name("stored")
TABLES = "--support support.csv --query query.csv"
PREDICT = {
    "sines": TABLES,
    "table": TABLES,
    "counts": TABLES,
    "latent": "--query query.csv",
    "images": "--support data/images --query data/images/0",
}
SINES = (
    "dataset=sines backbone.hidden=[4] train.episodes=64 train.validations=2 train.logs=1 val.episodes=3 "
    "test.episodes=3 logger=csv hydra.run.dir=sines"
)


@pytest.fixture(autouse=True)
def _stored(tmp_path, monkeypatch):
    monkeypatch.setattr("dkt_lightning.run.draw_figures", lambda *_: [])
    shutil.copytree(STORED / "format1", tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("run", PREDICT)
def test_a_model_predicts_as_it_did(dkt, run):
    assert dkt("predict", run, *PREDICT[run].split(), "--out", "now.csv").status == 0
    then = pd.read_csv(f"{run}/predictions.csv").drop(columns="novel", errors="ignore")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[then.columns], then, rtol=1e-3, atol=1e-4)


def test_a_checkpoint_gives_its_runs_result(dkt):
    then = json.loads(Path("sines/results.json").read_text())
    Path("sines/results.json").unlink()
    assert dkt("train", "resume=sines").status == 0
    assert json.loads(Path("sines/results.json").read_text())["test"]["mse"] == pytest.approx(then["test"]["mse"], 1e-3)


def test_a_checkpoint_keeps_its_curves_even_if_their_last_row_is_cut_short(dkt):
    then = pd.read_csv("sines/metrics.csv")
    Path("sines/results.json").unlink()
    Path("sines/metrics.csv").write_bytes(Path("sines/metrics.csv").read_bytes()[:-30])
    outcome = dkt("train", "resume=sines")
    assert outcome.status == 0 and "metrics.csv is damaged" in outcome.err
    pd.testing.assert_frame_equal(pd.read_csv("sines/metrics.csv")[:1], then[:1])


def test_a_checkpoint_from_between_two_logs_ends_as_its_unbroken_run(dkt, tmp_path):
    """It is of format 2, after 8 of 12 steps. Only the checkpoint then has the curves."""
    shutil.copytree(STORED / "format2", tmp_path, dirs_exist_ok=True)
    Path("stopped/metrics.csv").unlink()
    outcome = dkt("train", "resume=stopped")
    assert outcome.status == 0 and "16/24" in outcome.err
    now, then = (json.loads(Path(run, "results.json").read_text()) for run in ("stopped", "unbroken"))
    assert now["test"]["mse"] == pytest.approx(then["test"]["mse"], 1e-3)
    now, then = (pd.read_csv(f"{run}/metrics.csv").drop(columns="seconds") for run in ("stopped", "unbroken"))
    pd.testing.assert_frame_equal(now[then.columns], then, rtol=1e-3, atol=1e-5)


def test_the_command_of_a_finished_run_skips_it(dkt):
    outcome = dkt("train", *SINES.split())
    assert outcome.status == 0 and "Skipping" in outcome.err


@pytest.mark.parametrize("run", PREDICT)
def test_added_keys_do_not_make_another_run(compose, tmp_path, run):
    """Every key of the settings that today's configs have and a stored one lacks must be declared."""
    old, today = RunDirectory(tmp_path / run).config(), compose(f"dataset={run if run == 'sines' else 'cub'}")
    new = old | {group: today[group] | old[group] for group in ("shots", "train", "val", "test", "device")}
    added = {f"{group}.{key}" for group in new if new[group] != old[group] for key in new[group].keys() - old[group]}
    assert added | (today.keys() - old.keys()) <= {*ADDED_KEYS, *OPERATIONAL_KEYS}
    for key, neutral in ADDED_KEYS.items():
        group, name = key.split(".")
        if group in Settings.__annotations__:  # what the stored run resumes with
            assert getattr(getattr(Settings.of(old), group), name) == neutral
            new[group] = new[group] | {name: neutral}
    with RunDirectory(tmp_path / run).claim(new | {"data_dir": str(tmp_path / "data")}):
        assert yaml.safe_load((tmp_path / run / "config.yaml").read_text()) == old


def test_results_are_reported(dkt):
    assert dkt("report", *PREDICT, "--out", "report", "--wandb", "disabled").status == 0
    reported = pd.read_csv("report/comparison.csv").select_dtypes("number").round(6).to_numpy()
    for run in PREDICT:
        test = json.loads(Path(run, "results.json").read_text())["test"]
        assert round(test.get("accuracy", test.get("mse"))["mean"], 6) in reported
