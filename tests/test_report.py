"""`dkt report`, on run directories written by hand, and its page in a real browser."""

import csv
import json
import os
import select
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from markdown_it import MarkdownIt
from PIL import Image
from playwright.sync_api import sync_playwright
from safetensors.numpy import save_file
from scipy import stats

from dkt_lightning.cli.report import main
from dkt_lightning.errors import UserError
from dkt_lightning.reporting.charts import Axis, learning_curves, reliability_charts
from dkt_lightning.reporting.comparison import compare
from dkt_lightning.reporting.formats import latex_text
from dkt_lightning.reporting.runs import find_runs
from dkt_lightning.settings import defining

HOSTILE = '=1+1 | <img src=x onerror="window.hit=1"></script> *a* [b](c) $x_1$ 50% & {{7*7}} \\ é'
EPISODES = 40


def write_run(path, score=0.5, dataset="sines", method="dkt", kernel="rbf", seed=0, sets=None, **options):
    """A finished run whose episodes score about `score`. `sets` holds further dotted config keys."""
    classes = dataset not in ("sines", "qmul", "table")
    config = {
        "seed": seed,
        "experiment": None,
        "method": {"name": method, "_target_": f"methods.{method}"},
        "kernel": kernel and {"name": kernel} | ({"mixtures": 4} if kernel == "spectral" else {}),
        "objective": kernel and {"name": "marginal"},
        "backbone": {"name": {"sines": "mlp", "qmul": "conv3"}.get(dataset, "conv4"), "hidden": [40, 40]},
        "dataset": {"name": dataset},
        "shots": {"name": "any", "way": 5, "shot": 1 if classes else 5, "query": 15},
        "logger": {"name": "wandb"},
        "train": {"episodes": 1000, "lr": 0.001 if method == "dkt" else 0.01},
        "test": {"episodes": EPISODES, "seed": 0},
    }
    for key, value in (sets or {}).items():
        group, _, name = key.rpartition(".")
        (config[group] if group else config)[name] = value
    (path / "episodes").mkdir(parents=True)
    (path / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False), encoding="utf-8")

    metric = "accuracy" if classes else "mse"
    difficulty = np.random.default_rng(0).normal(size=EPISODES)
    rng = np.random.default_rng([seed, int(1000 * score)])
    scores = score * (1 + 0.1 * difficulty + 0.02 * rng.normal(size=EPISODES))
    metrics = {metric: {"mean": scores.mean(), "ci95": 1.96 * stats.sem(scores)}}
    others = {"accuracy_trivial": 0.2, "ece": 0.03} if classes else {"mse_trivial": 4.26, "coverage95": 0.93}
    metrics |= {name: {"mean": value, "ci95": None} for name, value in others.items()}
    results = {"format": 1, "config": config, "train": {"episodes": 1000, "seconds": 9.8}, "episodes": {}}
    results["world_size"] = options.get("world_size", 1)
    results["data"] = {"name": dataset, "edition": options.get("edition"), "source_resolution": "96 px"}
    for condition in options.get("conditions", ("val", "test")):
        results[condition] = metrics
        results["episodes"][condition] = {"count": EPISODES, "fingerprint": options.get("fingerprint", "ab")}
        pd.Series(scores, name=metric).to_csv(path / f"episodes/{condition}.csv", index_label="episode")
    if classes:
        count = [0, 10 + 20 * seed, 10]
        bins = {"confidence": [0, 0.5, 0.9], "accuracy": [0, 0.2 + 0.4 * seed, 0.8], "count": count}
        results["reliability"] = {"test": {"raw": bins, "calibrated": bins}}
    (path / "results.json").write_text(json.dumps(results))
    (path / "metrics.csv").write_text(f"episodes,train/loss,val/{metric}\n100,2,\n500,1,0.3\n1000,,{score}\n")
    return scores


def stop(path, error=None):
    write_run(path, seed=99)
    (path / "results.json").unlink()
    if error:
        (path / "error.txt").write_text(error, encoding="utf-8")


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report"


@pytest.fixture
def report(runs, out):
    def report(*roots):
        main([*map(str, roots or [runs]), "--out", str(out), "--wandb", "disabled"])
        return pd.read_csv(out / "comparison.csv").set_index("run")

    return report


def half_width(scores):
    low, high = stats.ttest_1samp(scores, 0).confidence_interval()
    return (high - low) / 2


def test_seeds_intervals_and_paired_differences_match_scipy(runs, report, capsys):
    rbf = np.array([write_run(runs / f"a{seed}", 0.5 + 0.1 * seed, seed=seed) for seed in range(3)])
    best = np.array([write_run(runs / f"b{seed}", 0.4, kernel="spectral", seed=seed) for seed in range(2)])
    table = report()
    assert list(table.index) == ["dkt · spectral", "dkt · rbf", "Non-Gaussian GP"]
    row = table.loc["dkt · rbf"]
    low, high = stats.ttest_rel(rbf.mean(0), best.mean(0)).confidence_interval()
    expected = {
        "mean": rbf.mean(),
        "sd_seeds": rbf.mean(1).std(ddof=1),
        "seeds": 3,
        "ci95_episodes": half_width(rbf.mean(0)),
        "delta_best": (low + high) / 2,
        "delta_best_ci95": (high - low) / 2,
        "trivial": 4.26,
        "published": 1.38,
    }
    assert row[list(expected)].to_dict() == pytest.approx(expected)
    printed = capsys.readouterr().out
    assert f"+{(low + high) / 2:.3f} ± {(high - low) / 2:.3f}" in printed
    assert "Trivial predictor" in printed


def test_rows_on_other_episodes_are_not_paired(runs, report, capsys):
    write_run(runs / "a", 0.1)
    write_run(runs / "b", 0.2, kernel="linear", fingerprint="cd")
    write_run(runs / "c", 0.3, kernel="matern")
    write_run(runs / "d", 0.3, kernel="matern", seed=1, fingerprint="cd")
    assert report().loc[["dkt · linear", "dkt · matern"], "delta_best"].isna().all()
    assert capsys.readouterr().out.count("unpaired") == 2


def test_a_run_counts_once_however_it_is_given(runs, report, capsys):
    write_run(runs / "a")
    write_run(runs / "a/out_of_range", 0.9, seed=1)
    write_run(runs / ".hydra", seed=2)
    shutil.copytree(runs / "a", runs / "copy")
    (runs / "link").symlink_to(runs / "a")
    (runs / "loop").symlink_to(runs)
    table = report(runs, runs / "a", runs / "link", runs / "a/out_of_range")
    assert table["seeds"].dropna().to_dict() == {"dkt · rbf": 1}
    assert "copy (repeat)" in capsys.readouterr().out


def test_names_hold_only_the_settings_that_tell_rows_apart(runs, report):
    bookkeeping = {"logger.name": "csv", "data_dir": "x", "resume": "y", "method._target_": "z"}
    write_run(runs / "a")
    write_run(runs / "b", seed=1, sets=bookkeeping)
    write_run(runs / "c", kernel="spectral")
    write_run(runs / "d", kernel="spectral", sets={"train.lr": 0.1})
    write_run(runs / "e", method="maml", kernel=None)
    write_run(runs / "f", kernel="linear")
    write_run(runs / "g", kernel="linear", sets={"experiment": "paper/sines", "train.lr": 0.5})
    assert report()["seeds"].dropna().to_dict() == {
        "dkt · rbf": 2,
        "dkt · spectral": 1,
        "dkt · spectral · train.lr=0.1": 1,
        "maml · train.lr=0.01": 1,
        "dkt · linear": 1,
        "dkt · linear · paper/sines": 1,
    }


def test_an_ablation_names_each_row_by_its_departure_from_the_base(runs, report, capsys):
    def ablate(name, score, method="dkt", warp=0.15, thicken=0.8, objective="predictive", way=20):
        sets = {"experiment": "best/x", "dataset.augment": {"warp": warp, "thicken": thicken}, "test.episodes": 0}
        sets |= {"dataset.augment": None} if warp is None else {}
        sets |= {"shots.train_way": way, "train.lr": 0.003} | ({"objective.name": objective} if method == "dkt" else {})
        kernel = "bncossim" if method == "dkt" else None
        return write_run(runs / name, score, "omniglot", method, kernel, sets=sets, conditions=["val"]).mean()

    base = ablate("base", 0.8)
    scores = {
        "dkt · bncossim": base,
        "dkt · bncossim · dataset.augment.warp=0": ablate("a", 0.7, warp=0),
        "dkt · bncossim · dataset.augment.warp=0 · dataset.augment.thicken=0": ablate("b", 0.6, warp=0, thicken=0),
        "dkt · bncossim · marginal": ablate("c", 0.75, objective="marginal"),
        "dkt · bncossim · shots.train_way=5": ablate("d", 0.85, way=5),
        "dkt · bncossim · dataset.augment=null": ablate("g", 0.55, warp=None),
        "protonet": ablate("e", 0.72, "protonet"),
        "protonet · dataset.augment.thicken=0": ablate("f", 0.65, "protonet", thicken=0),
    }
    table, printed = report(), capsys.readouterr().out
    assert table["mean"].to_dict() == pytest.approx(scores) and set(table["condition"]) == {"val"}
    assert "best/x have objective=predictive, dataset.augment.warp=0.15, dataset.augment.thicken=0.8, shots" in printed
    [line] = [line for line in printed.split("\n") if line.startswith("protonet  ")]
    assert "Δ base" in printed and f"{100 * (scores['protonet'] - base):+.2f} ± " in line


def test_a_grid_has_no_base_and_names_every_value(runs, report):
    for lr in (0.1, 0.2):
        write_run(runs / str(lr), lr, sets={"train.lr": lr})
    assert list(report().index[:2]) == ["dkt · rbf · train.lr=0.1", "dkt · rbf · train.lr=0.2"]


def test_a_setting_that_follows_from_another_does_not_split_the_overview(runs, report, out):
    for dataset, steps, lr in [("sines", 1, 0.007), ("sines", 100, 0.001), ("qmul", 1, 0.01), ("qmul", 100, 0.01)]:
        sets = {"method.steps": steps, "method.lr": lr}
        write_run(runs / f"{dataset}{steps}", 1 / steps, dataset, "feature_transfer", None, sets=sets)
    report()
    overview = (out / "comparison.md").read_text("utf-8").split("## ")[1]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in overview.split("\n") if "transfer" in line]
    assert [name for name, *_ in rows] == [f"feature_transfer · method.steps={steps}" for steps in (100, 1)]
    assert all("-" not in row for row in rows)


def test_where_and_how_a_recipe_was_run_and_tested_makes_no_new_row(runs, report, capsys):
    cpu, ranks = {"device": {"name": "cpu", "threads": 1}}, {"device": {"name": "ddp_cpu", "processes": 2}}
    write_run(runs / "a-search", sets=cpu | {"test.episodes": 0}, conditions=["val"])
    write_run(runs / "b", sets=cpu)
    write_run(runs / "c", seed=1, sets=ranks | {"train.checkpoint_seconds": 5, "train.logs": 3}, world_size=2)
    write_run(runs / "d", seed=2, sets=cpu | {"test.episodes": 0}, conditions=["val"])
    table, printed = report().loc["dkt · rbf"], capsys.readouterr().out
    assert table.set_index("condition")["seeds"].to_dict() == {"test": 2, "val": 3}
    assert "a-search (repeat): Same settings and seed as 'b'" in printed and "different numbers of ranks" in printed
    write_run(runs / "e", sets=ranks, world_size=2)  # one seed on two devices is a comparison of devices
    seeds = report().query("condition == 'val'")["seeds"]
    assert seeds.to_dict() == {"dkt · rbf · device=cpu": 2, "dkt · rbf · device=ddp_cpu": 2}


def test_the_first_releases_results_group_with_todays(runs, report, compose):
    """A new key fails this until it is among the settings' ADDED_KEYS or OPERATIONAL_KEYS."""

    def over(today, then):
        both = today.keys() & then.keys()
        return today | then | {k: over(today[k], then[k]) for k in both if type(today[k]) is type(then[k]) is dict}

    for name in ("then", "now"):
        shutil.copytree(Path(__file__).parent / "stored/format1/sines", runs / name)
    then = yaml.safe_load((runs / "then/config.yaml").read_bytes())
    now = over(compose("dataset=sines"), defining(then)) | {"seed": 1}
    (runs / "now/config.yaml").write_text(yaml.safe_dump(now))
    assert now["train"].keys() > then["train"].keys() and report()["seeds"].dropna().tolist() == [2, 2]


def test_a_run_from_before_an_options_switch_had_it_off(runs, report):
    for seed, sets in enumerate([{}, {"method.cross_validated": False}, {"method.cross_validated": True}]):
        write_run(runs / str(seed), dataset="omniglot", method="protonet", kernel=None, seed=seed, sets=sets)
    seeds = report()["seeds"].to_dict()
    assert seeds == {"protonet · method.cross_validated=false": 2, "protonet · method.cross_validated=true": 1}


def test_an_untested_run_shows_each_of_its_validations(runs, report, capsys):
    write_run(runs / "a", dataset="qmul", conditions=["val", "val_out_of_range"])
    assert report()["condition"].tolist() == ["val", "val_out_of_range"]
    assert "qmul, 5-shot: validation out of range" in capsys.readouterr().out


def test_each_problem_has_its_own_table_and_its_own_best(runs, report, out):
    write_run(runs / "a", 0.6, "cub", kernel="cossim")
    write_run(runs / "b", 0.5, "cub", "protonet", None)
    write_run(runs / "c", 0.7, "cub", "protonet", None, sets={"shots.shot": 5})
    write_run(runs / "d", conditions=("test", "test_out_of_range"))
    write_run(runs / "e", dataset="table", sets={"dataset.target": "x"})
    write_run(runs / "f", dataset="table", sets={"dataset.target": "y"})
    table = report().dropna(subset="mean")
    assert table["delta_best"].round(1).tolist() == [0, -0.1, 0, 0, 0, 0, 0]
    assert [line[3:] for line in (out / "comparison.md").read_text("utf-8").split("\n") if "## " in line] == [
        "Overview: Accuracy (%)",
        "Overview: MSE",
        "cub, 5-way 1-shot: test",
        "cub, 5-way 5-shot: test",
        "sines, 5-shot: test",
        "sines, 5-shot: test out of range",
        "table, dataset.target=x, 5-shot: test",
        "table, dataset.target=y, 5-shot: test",
    ]


def test_untested_runs_are_compared_on_validation(runs, report):
    write_run(runs / "a", 0.2, conditions=["val"])
    write_run(runs / "b", 0.1, kernel="linear", conditions=["val"])
    table = report()
    assert table["condition"].to_dict() == {"dkt · linear": "val", "dkt · rbf": "val"}
    assert table["published"].isna().all()


def test_a_condition_without_the_ranking_metric_gets_no_table(runs, report):
    write_run(runs / "a", dataset="qmul")
    results = json.loads((runs / "a/results.json").read_text())
    results["test_cutout"] = {"deviation": {"mean": 0.3, "ci95": None}}
    (runs / "a/results.json").write_text(json.dumps(results))
    assert report()["condition"].tolist() == ["test"]


def test_a_diverged_seed_is_not_averaged_away(runs, report, capsys):
    for seed in range(2):
        write_run(runs / f"a{seed}", 0.1, seed=seed)
    write_run(runs / "b", 0.9, kernel="linear")
    results = json.loads((runs / "a1/results.json").read_text())
    results["test"]["mse"]["mean"] = float("nan")
    (runs / "a1/results.json").write_text(json.dumps(results))
    table = report()
    assert table.index[0] == "dkt · linear"
    assert np.isnan(table.loc["dkt · rbf", "mean"])
    assert "not finite" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("run", "figure"),
    [
        ({"dataset": "cub", "kernel": "bncossim"}, 0.6296),
        ({"dataset": "omniglot_emnist", "method": "maml", "kernel": None, "sets": {"shots.shot": 5}}, 0.8354),
        ({"dataset": "qmul", "kernel": "spectral", "conditions": ["test_out_of_range"]}, 0.11),
        ({"method": "feature_transfer", "kernel": None, "sets": {"method.steps": 100}}, 2.67),
        ({"method": "feature_transfer", "kernel": None, "sets": {"method.steps": 10}}, None),
        ({"sets": {"dataset.noise": 0.3}}, None),
        ({"dataset": "qmul", "sets": {"dataset.train_yaws": 10}}, None),
        ({"dataset": "cub", "kernel": "rbf"}, None),
        ({"dataset": "cub", "kernel": "bncossim", "sets": {"backbone.name": "conv6"}}, None),
        ({"dataset": "cub", "kernel": "bncossim", "sets": {"shots.way": 20}}, None),
        ({"dataset": "cub", "kernel": "bncossim", "sets": {"objective.name": "predictive"}}, None),
        ({"dataset": "cub", "kernel": "bncossim", "sets": {"init_from": "pretrained"}}, None),
    ],
)
def test_a_published_figure_stands_only_beside_the_row_it_describes(runs, report, run, figure):
    write_run(runs / "a", **run)
    published = report().iloc[0]["published"]
    assert published == figure if figure else np.isnan(published)


def test_quoted_methods_and_other_editions_are_marked(runs, report, capsys):
    write_run(runs / "a", dataset="mini_imagenet", kernel="bncossim", edition="pre-shrunk")
    write_run(runs / "b", dataset="cub", kernel="bncossim", edition="2011")
    table, printed = report(), capsys.readouterr().out
    assert table.loc["LLAMA", ["published", "published_second_hand"]].tolist() == [0.494, True]
    assert "49.40 ± 1.83*†" in printed
    assert "49.73 ± 0.07†" in printed
    assert "62.96 ± 0.62 " in printed
    assert printed.count("Not comparable") == 1


def test_stroke_thickening_and_unequal_budgets_are_disclosed(runs, report, capsys):
    write_run(runs / "a", dataset="omniglot_emnist", sets={"dataset.augment": {"thicken": 0.0}})
    report()
    printed = capsys.readouterr().out
    assert "stroke thickening" not in printed and "Train episodes" not in printed
    write_run(runs / "b", 0.6, "omniglot_emnist", "maml", None, sets={"dataset.augment": {"thicken": 0.8}})
    results = runs / "b/results.json"
    results.write_text(results.read_text().replace('"episodes": 1000', '"episodes": 5000'))
    report()
    printed = capsys.readouterr().out
    assert "\nmaml · dataset.augment.thicken=0.8: trained with stroke thickening" in printed and "5,000" in printed


def test_evaluations_aggregate_by_what_their_models_were_trained_on(runs, report, tmp_path):
    origins = [{"name": "cub"}, {"name": "omniglot", "warp": False}, {"name": "omniglot", "warp": True}]
    for i, dataset in enumerate(origins):
        for seed in range(2):
            (model := tmp_path / f"model{i}{seed}").mkdir()
            trained = {"trained_with": {"seed": seed, "dataset": dataset, "shots": {"way": 5, "shot": 1}}}
            save_file({"w": np.ones(1)}, model / "model.safetensors", {"dkt_lightning": json.dumps(trained)})
            sets = {"model": str(model / "model.safetensors" if seed else model)}
            write_run(runs / model.name, dataset="cub", kernel="cossim", seed=seed, sets=sets)
            (runs / model.name / "metrics.csv").unlink()
    table = report().dropna(subset="mean").sort_index()
    assert table["seeds"].tolist() == [2, 2, 2]
    assert table["published"].dropna().to_dict() == {"dkt · cossim · trained_on=cub 5-way 1-shot": 0.6337}


def test_real_runs_are_read_as_they_are_written(dkt, train, out, tmp_path):
    results = [train("dataset=sines", "kernel=rbf", f"seed={seed}", name=f"runs/{seed}") for seed in range(2)]
    dkt("evaluate", f"model={tmp_path}/runs/0", "logger=csv", f"hydra.run.dir={tmp_path}/runs/again")
    assert dkt("report", "runs", "--out", out, "--wandb", "disabled").status == 0
    table = pd.read_csv(out / "comparison.csv").query("condition == 'test'").dropna(subset="mean")
    scores = [each["test"]["mse"]["mean"] for each in results]
    assert table.set_index("seeds")["mean"].to_dict() == pytest.approx({1: scores[0], 2: np.mean(scores)})
    assert table["delta_best"].max() == pytest.approx(abs(scores[0] - scores[1]) / 2, rel=1e-4)
    assert table["published"].tolist() == [1.38, 1.38]
    page = (out / "index.html").read_text("utf-8")
    assert page.count("<img") == len(list(tmp_path.glob("runs/*/figures/*.png"))) > 0
    assert page.count("<polyline") == 2 * 2


def test_two_saved_models_with_one_seed_are_two_rows(runs, report):
    for name in "ab":
        write_run(runs / name, sets={"model": f"{name}.safetensors"})
    assert list(report().index[:2]) == [f"dkt · rbf · model={name}.safetensors" for name in "ab"]


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("results.json", '{"format": 1, "te'),
        ("results.json", "[]"),
        ("results.json", '{"format": 2}'),
        ("results.json", '{"format": 1, "test": {"mse": {"mean": "low"}}}'),
        ("config.yaml", "a: ["),
        ("config.yaml", "another: tool"),
        ("metrics.csv", ""),
        ("episodes/test.csv", "episode,mse\n0,x"),
    ],
)
def test_a_damaged_file_is_named_and_the_other_runs_are_reported(runs, report, capsys, file, content):
    write_run(runs / "good")
    write_run(runs / "bad", seed=1)
    (runs / "bad" / file).write_text(content)
    assert report().loc["dkt · rbf", "seeds"] == 1
    assert f"bad (damaged): Cannot read {file}" in capsys.readouterr().out


def test_failed_and_unfinished_runs_are_listed_even_alone(runs, report, out):
    stop(runs / "a", "The loss is NaN.\nMore.")
    stop(runs / "b")
    assert report().empty
    markdown = (out / "comparison.md").read_text("utf-8")
    assert "- a (failed): The loss is NaN.\n- b (unfinished)" in markdown


def test_mistaken_paths_are_named(runs, report, out):
    with pytest.raises(UserError, match="runs' is not a directory"):
        report()
    runs.mkdir()
    with pytest.raises(UserError, match="No run under"):
        report()
    write_run(runs / "a")
    out.write_text("a file")
    with pytest.raises(UserError, match="Give --out a directory"):
        report()


def test_names_stay_text_in_csv_markdown_latex_and_the_terminal(runs, report, out, capsys):
    write_run(runs / "a", method=HOSTILE, kernel=None)
    write_run(runs / "b", 0.9, method="two\nlines\x1b[2J", kernel=None)
    report()
    assert "\x1b" not in capsys.readouterr().out
    with (out / "comparison.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["run"] == "'" + HOSTILE
    tokens = MarkdownIt().enable("table").parse((out / "comparison.md").read_text("utf-8"))
    cells = [[(child.type, child.content) for child in token.children or []] for token in tokens]
    assert [("text", HOSTILE)] in cells
    assert [("text", "two lines [2J")] in cells
    assert latex_text(r"[a_b] 5% & \x^") == r"{[}a\_b{]} 5\% \& \textbackslash{}x\textasciicircum{}"
    assert latex_text(HOSTILE) + " & " in (out / "comparison.tex").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_the_latex_compiles(runs, report, out):
    write_run(runs / "a", method=HOSTILE, kernel=None)
    write_run(runs / "b", 0.9, method="[x] #1 ~ ^", kernel=None)
    write_run(runs / "c", dataset="cub", kernel="cossim", edition="2010")
    report()
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    (out / "paper.tex").write_text(preamble + r"\begin{document}\input{comparison}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=out, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout


def test_charts_pool_bins_by_count_and_skip_blank_cells(runs):
    for seed in range(2):
        write_run(runs / str(seed), dataset="cub", seed=seed)
    [benchmark], _ = compare(find_runs([runs]))
    [(_, pooled)] = reliability_charts(benchmark, benchmark.rows)[0].lines
    np.testing.assert_allclose(pooled, [[50, (10 * 20 + 30 * 60) / 40], [90, 80]])
    validation, training = learning_curves(benchmark, benchmark.rows)
    np.testing.assert_allclose(validation.lines[0][1], [[500, 30], [1000, 50]])
    np.testing.assert_allclose(training.lines[0][1], [[100, 2], [500, 1]])
    assert Axis("", [0.01, 100], may_be_log=True).at(1) == Axis("", [-3, 5]).at(1) == 50


def run_command(tmp_path, *args):
    """In a fresh process with an empty home and no W&B settings; it fails if torch gets imported."""
    (home := tmp_path / "home").mkdir()
    env = {k: v for k, v in os.environ.items() if not k.startswith(("WANDB", "XDG", "NETRC"))}
    env |= {"HOME": str(home), "MPLCONFIGDIR": str(tmp_path / "matplotlib")}
    code = "import sys, dkt_lightning.cli.report as r; r.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, *map(str, args)]
    with socket.create_server(("127.0.0.1", 0)) as server:  # stands for W&B's, and nothing may call it
        env["WANDB_BASE_URL"] = f"http://127.0.0.1:{server.getsockname()[1]}"
        done = subprocess.run(command, env=env, cwd=home, input="", capture_output=True, text=True, timeout=300)
        assert not select.select([server], [], [], 0)[0]
    return done


def test_wandb_gets_the_comparison_offline_under_out(runs, out, tmp_path, wandb_records):
    write_run(runs / "a", sets={"train.clip": "auto"})
    write_run(runs / "b", 0.7, sets={"train.clip": 4})
    done = run_command(tmp_path, runs, "--out", out)
    assert done.returncode == 0, done.stderr
    assert not [path for path in (tmp_path / "home").rglob("*") if path.is_file()]
    [file] = out.glob("wandb/offline-run-*/files/media/table/comparison*.table.json")
    logged, written = json.loads(file.read_bytes()), pd.read_csv(out / "comparison.csv")
    table = pd.DataFrame(logged["data"], columns=logged["columns"])
    pd.testing.assert_frame_equal(table[["run", "mean", "published"]], written[["run", "mean", "published"]])
    [log] = out.glob("wandb/offline-run-*/run-*.wandb")
    history = [item for record in wandb_records(log) for item in record.history.item]
    assert any(item.nested_key[:1] == ["comparison"] and file.name in item.value_json for item in history)


def test_wandb_online_without_a_key_says_so_and_keeps_the_report(runs, out, tmp_path):
    write_run(runs / "a")
    done = run_command(tmp_path, runs, "--out", out, "--wandb", "online")
    assert "UserError: --wandb online needs a key" in done.stderr
    assert (out / "index.html").exists()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def open_page(browser, report, out, tmp_path):
    """Opens a lone copy of the page, and afterwards checks that it fetched nothing and logged nothing."""
    page, requests, messages = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.on("pageerror", lambda error: messages.append(str(error)))

    def open_page():
        report()
        page.goto((out / "index.html").rename(tmp_path / "alone.html").as_uri())
        return page

    yield open_page
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "alone.html").as_uri()]
    assert messages == []


def test_the_page_sorts_filters_and_draws_on_request(runs, open_page):
    kernels = ["spectral", *(f"k{i}" for i in range(8)), "rbf"]
    for i, kernel in enumerate(kernels):
        write_run(runs / kernel, 2.0 + 3 * i, kernel=kernel)
    page = open_page()
    names = page.locator("table.sortable tbody tr[data-name] th:visible")
    ranked = [f"dkt · {kernel}" for kernel in kernels]
    assert names.all_inner_texts() == ranked
    for expected in (ranked, ranked[::-1]):
        page.get_by_role("button", name="MSE").click()
        assert names.all_inner_texts() == expected
    for expected in (["dkt · spectral", "dkt · rbf"], ["dkt · rbf", "dkt · spectral"]):
        page.get_by_role("button", name="Published").click()
        assert names.all_inner_texts()[:2] == expected
    page.get_by_role("button", name="Run").click()
    assert names.all_inner_texts() == sorted(ranked)

    budget = page.get_by_role("cell", name="1,000")
    assert budget.count() == 0
    page.get_by_label("All columns").check()
    assert budget.count() == 10

    lines = page.locator(".curves polyline:visible")
    assert lines.count() == 2 * 8
    page.locator(".curves").get_by_label("dkt · rbf").check()
    page.get_by_role("searchbox").hover()
    assert lines.count() == 2 * 9
    page.get_by_role("searchbox").fill("RBF dkt")
    assert names.all_inner_texts() == ["dkt · rbf"]
    assert lines.count() == 2


def test_the_page_shows_names_as_text_with_figures_and_failures(runs, open_page):
    write_run(runs / "a", dataset=HOSTILE, method=HOSTILE, kernel=None, sets={"train.note": HOSTILE})
    stop(runs / "<b>failed", HOSTILE)
    stop(runs / "stopped")
    (figures := runs / "a/figures").mkdir()
    Image.new("RGB", (4000, 1000), "teal").save(figures / '"><i>fit.png')
    (figures / "torn.png").write_bytes(b"\x89PNG")
    page = open_page()
    for selector in ("tbody th", ".lane span", ".curves label", ".calibration label", ".problems pre"):
        assert page.locator(selector).first.text_content() == HOSTILE
    assert page.locator("nav a").first.text_content() == f"{HOSTILE}, 5-way 1-shot"
    assert page.locator(".status").all_inner_texts() == ["failed", "unfinished"]
    assert [page.locator(tag).count() for tag in ("img", "script", "b, i")] == [1, 1, 0]
    page.locator("summary").click()
    page.locator("img").click()
    assert page.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 2000
    assert page.get_by_text("torn: the file cannot be read").is_visible()
