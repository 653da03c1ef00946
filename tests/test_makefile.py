"""Every cell that a Make target would train has a valid config."""

import itertools
import shlex
import subprocess
from pathlib import Path

import pytest

CELLS = {"table1": 15, "table2": 27, "table3": 9, "tables-5shot": 36, "calibration": 18, "kernels": 14, "resnet10": 16}


@pytest.mark.parametrize("target", CELLS)
def test_paper_targets(compose, target):
    plan = subprocess.check_output(["make", "--dry-run", "--silent", target], cwd=Path(__file__).parents[1], text=True)
    commands = [shlex.split(line)[1:] for line in plan.splitlines() if line.startswith(".venv/bin/dkt")]
    *sweeps, report = commands
    cells = set()
    for _, _, directory, *overrides in sweeps:
        assert directory.partition("=")[2] in report
        overrides.remove("seed=0,1,2")
        axes = [[f"{key}={value}" for value in values.split(",")] for key, values in (o.split("=") for o in overrides)]
        cells |= set(itertools.product(*axes))
        for cell in zip(*(itertools.cycle(axis) for axis in axes), range(max(map(len, axes))), strict=False):
            assert f"experiment=paper/{compose(*cell[:-1])['dataset']['name']}" in cell
    assert len(cells) == CELLS[target]


@pytest.mark.parametrize(("target", "count"), [("best", 5), ("ablations", 21), ("mini-imagenet-search", 17)])
def test_our_targets(compose, target, count):
    plan = subprocess.check_output(["make", "--dry-run", "--silent", target], cwd=Path(__file__).parents[1], text=True)
    commands = [
        shlex.split(line) for line in plan.replace("\\\n", "").splitlines() if line.startswith(".venv/bin/dkt t")
    ]
    configs = []
    for command in commands:
        overrides = [word.split("=") for word in command if "=" in word and not word.startswith(("seed=", "hydra."))]
        axes = [[f"{key}={value}" for value in values.split(",")] for key, values in overrides]
        configs += [compose(*cell) for cell in itertools.product(*axes)]
    assert len({str(config) for config in configs}) == count
    for config in configs if target != "best" else ():  # sines are made afresh, so another seed's are no test
        assert not config["test"]["episodes"] or (config["dataset"]["name"], config["test"]["seed"]) == ("sines", 1)
