"""Every example runs, at a small size, and learns what it says that it does."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch, capsys, tmp_path):
    """Runs one, and returns the number at the end of each of its last two lines that has one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)  # as Python does for a script

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return [float(line.rpartition(": ")[2]) for line in capsys.readouterr().out.splitlines()[-2:] if ": " in line]

    return run


def test_own_images(example, tmp_path):
    assert example("own_images.py", tmp_path, 4)[-1] > 0.6
    assert (tmp_path / "predictions.png").is_file()


def test_own_table(example, tmp_path):
    coverage, error = example("own_table.py", tmp_path, 160)
    assert coverage > 0.85 and error < 200


def test_own_parts(example, dkt, tmp_path):
    assert example("own_parts.py", tmp_path, 320)[-1] < 0.5
    untrusted = dkt("predict", "run", "--support", "support.csv", "--query", "queries.csv", "--out", "no.csv")
    assert untrusted.status == 1 and "my_parts.Residual" in untrusted.err and "--trust-code" in untrusted.err


def test_next_label(example):
    at_random, by_uncertainty = example("next_label.py", 240)
    assert by_uncertainty < at_random
