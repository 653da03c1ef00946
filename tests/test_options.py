"""Every option of every config group is built, trained for a step, tested, saved and loaded."""

import math

import pytest

from dkt_lightning import options, run
from dkt_lightning.model_file import load_model

ELSEWHERE = {
    "backbone": {"hf", "timm", "columns"},  # test_pretrained.py and test_table*.py
    "dataset": {"folder", "table"},  # test_folder.py and test_table*.py
    "likelihood": {"poisson", "black_box", "forward_model"},  # test_likelihood_runs.py
    "method": {"latent_gp"},  # the default of every dataset without tasks
    "device": {"gpu", "ddp", "ddp_cpu"},  # test_step.py and test_ranks.py
}
GROUPS = (
    "kernel",
    "backbone",
    "method",
    "likelihood",
    "inference",
    "objective",
    "shots",
    "device",
    "logger",
    "dataset",
)
ON_SINES = {"mlp", "identity", "alpaca", "adkl", "dk_baseline"}
WITHOUT_TASKS = ("lgpm/", "coal", "jura", "energy", "mnist", "inversion")


def cases():
    for group in (*GROUPS, "experiment"):
        for name in sorted(set(options.names(group)) - ELSEWHERE.get(group, set())):
            if group in ("dataset", "experiment"):
                yield f"{group}={name}"
            else:
                images = (group in ("backbone", "method") and name not in ON_SINES) or name in ("softmax", "bernoulli")
                yield f"dataset={'omniglot' if images else 'sines'} {group}={name}"
    yield from (f"dataset=sines method={name}" for name in ("maml", "feature_transfer", "r2d2"))
    yield "dataset=sines method=maml method.first_order=true"
    yield "dataset=omniglot objective=loo"
    yield "dataset=omniglot objective=predictive device.bf16=true"


@pytest.mark.parametrize("overrides", list(cases()))
def test_option(train, small_images, overrides, tmp_path, monkeypatch):
    monkeypatch.setattr(run, "draw_figures", lambda *_: [])  # slow, and drawn in test_train.py
    small = [] if "sines" in overrides else small_images
    if overrides.partition("=")[2].startswith(WITHOUT_TASKS):
        small = [small_images[0], "method.inducing=8"]
    results = train(*overrides.split(), "train.episodes=1", "shots.train_way=2", *small)
    assert math.isfinite(results["test"].get("mse", results["test"].get("nll"))["mean"])
    model = load_model(tmp_path / "run")
    assert (results["train"]["episodes"] > 0) == model.method.meta_learns
    assert model.recipe["method"]["name"] == results["config"]["method"]["name"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("experiment=paper/cub", {"episodes": 60000, "lr": 1e-3, "gp_lr": 1e-4, "episodes_per_step": 1, "epochs": 200}),
        ("experiment=paper/mini_imagenet shots=5shot", {"episodes": 40000, "schedule": "constant", "epochs": 400}),
        ("experiment=paper/omniglot_emnist method=maml", {"episodes_per_step": 32}),
        ("experiment=paper/sines", {"episodes": 50000, "episodes_per_step": 1, "gp_lr": 1e-3, "weight_decay": 0}),
        ("experiment=paper/qmul", {"episodes": 2400, "lr": 1e-3}),
    ],
)
def test_the_papers_recipes(compose, overrides, expected):
    assert expected.items() <= compose(*overrides.split())["train"].items()


def test_the_papers_recipes_use_none_of_our_improvements(compose):
    sines, characters = compose("experiment=paper/sines"), compose("experiment=paper/omniglot_emnist", "kernel=rbf")
    assert (sines["kernel"]["form"], sines["backbone"]["shortcut"]) == ("paper", False)
    assert not any(characters["dataset"]["augment"].values()) and characters["kernel"]["lengthscale"] == 0.693
    assert characters["objective"]["name"] == "marginal"
    maml = compose("experiment=paper/omniglot_emnist", "method=maml")["method"]
    assert (maml["steps"], maml["lr"], maml["first_order"]) == (1, 0.1, False)
    assert compose("experiment=paper/cub", "method=baseline_pp")["method"]["scale"] == 2
