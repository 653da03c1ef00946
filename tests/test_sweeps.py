"""Sweeps under each launcher and sweeper. Most use the jobs of stand_in.py, which start in a moment."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
import yaml

from dkt_lightning.cli.machine import Board
from dkt_lightning.reporting.runs import find_runs

TINY = ["train.episodes=4", "train.validations=1", "val.episodes=2", "test.episodes=0"]  # so no figures
LAUNCHERS = ["basic", "joblib", "submitit_local"]


@pytest.fixture
def sweep(python):
    def start(launcher, *overrides, **variables):
        line = ["stand_in", "train", "-m", f"hydra/launcher={launcher}", "hydra.sweep.dir=sweep", *overrides]
        return python(*line, **variables)

    return start


def notes(pattern):
    return [json.loads(file.read_text()) for file in sorted(Path("sweep").glob(f"{pattern}/started-*.json"))]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_no_kind_of_failure_stops_the_other_jobs(sweep, launcher):
    outcome = sweep(launcher, "+act=refuse,crash,exit,die,finish").finish()
    causes = {"refuse": "That will not do.", "crash": "ZeroDivisionError", "exit": "SystemExit: 0", "die": "signal 9"}
    listed = {run.path.name: run for run in find_runs([Path("sweep")])}
    closing = outcome.err.rpartition("Error: The job")[2].splitlines()
    assert outcome.status == 1 and len(closing) == 4 and outcome.out.count("Saved in") == 1
    for line, (act, cause) in zip(closing, causes.items(), strict=True):
        assert f"act={act} failed." in line and cause in line
        assert listed[f"act={act}"].status == "failed" and cause in listed[f"act={act}"].message
    assert "stand_in.py" in listed["act=crash"].message and outcome.err.count("Traceback") == 2
    assert notes("act=finish")[0]["group"] == "sweep" and not Path("sweep/act=finish/error.txt").exists()


def test_a_serial_sweep_keeps_its_worker_and_lists_a_refused_config(sweep):
    outcome = sweep("basic", "seed=0,x,1").finish()
    first, second = notes("seed=[01]")
    assert outcome.status == 1 and first["pid"] == second["pid"]
    (run,) = find_runs([Path("sweep/seed=x")])
    assert run.status == "failed" and "seed must be a whole number" in run.message


def test_a_failure_spoils_no_run_that_was_there(sweep):
    for seed, name in enumerate(["results.json", "metrics.csv"]):
        Path(f"sweep/act=refuse,seed={seed}").mkdir(parents=True)
        for file in (name, "config.yaml"):
            Path(f"sweep/act=refuse,seed={seed}", file).write_text("mine")
    assert sweep("basic", "+act=refuse", "seed=0,1").finish().status == 1
    assert [file.read_text() for file in Path("sweep").glob("*/*")] == ["mine"] * 4


@pytest.mark.parametrize(
    ("launcher", "stop"),
    [("basic", "SIGTERM"), ("joblib", "Ctrl-C"), ("joblib", "SIGTERM"), ("submitit_local", "Ctrl-C")],
)
def test_a_signal_stops_the_whole_sweep_once_its_jobs_have_saved(sweep, launcher, stop):
    command = sweep(launcher, "+act=wait", "seed=0,1,2,3", CUDA_VISIBLE_DEVICES="0,1")
    running = [f"sweep/act=wait,seed={seed}" for seed in range(1 if launcher == "basic" else 2)]
    for folder in running:
        command.started(folder)
    os.killpg(command.pid, signal.SIGINT) if stop == "Ctrl-C" else command.terminate()
    outcome = command.finish()
    assert outcome.status == 130 and "Repeat the command" in outcome.err and "Traceback" not in outcome.err
    assert sorted(str(file.parent) for file in Path("sweep").glob("*/saved-0")) == running
    assert len(notes("*")) == len(running) and not list(Path("sweep").glob("*/error.txt"))


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_no_job_outlives_a_killed_sweep(sweep, launcher):
    command = sweep(launcher, "+act=wait", "seed=0,1", CUDA_VISIBLE_DEVICES="0,1")
    for seed in (0, 1):
        command.started(f"sweep/act=wait,seed={seed}")
    command.kill()
    command.PATIENCE = 100  # well within the time that the jobs would wait
    assert command.finish().status == -signal.SIGKILL  # this waits for all that hold its pipes
    assert launcher == "joblib" or len(list(Path("sweep").glob("*/saved-0"))) == 2


def test_each_job_takes_the_gpu_that_is_free(sweep):
    command = sweep("joblib", "+act=wait", "seed=0,1,2", CUDA_VISIBLE_DEVICES="5,GPU-7a")
    folders = [Path(f"sweep/act=wait,seed={seed}") for seed in range(3)]
    gpus = [command.started(folder)["CUDA_VISIBLE_DEVICES"] for folder in folders[:2]]
    assert sorted(gpus) == ["5", "GPU-7a"] and len(notes("*")) == 2
    (folders[gpus.index("GPU-7a")] / "go").touch()
    assert command.started(folders[2])["CUDA_VISIBLE_DEVICES"] == "GPU-7a"
    for folder in folders:
        (folder / "go").touch()
    assert command.finish().status == 0


def test_the_least_busy_gpu_is_not_the_next_in_turn(tmp_path):
    board = Board(tmp_path, 4, ["a", "b", "c"], None)
    with board.least_busy(2) as pair:
        with board.least_busy(1) as third, board.least_busy(1) as fourth:
            assert (pair, third, fourth) == (["a", "b"], ["c"], ["a"])
        with board.least_busy(2) as again:
            assert again == ["c", "a"]


def test_a_sweep_mixes_devices(sweep, program):
    path = program("nvidia-smi", "echo 'GPU 0: A (UUID: GPU-a)'; echo 'GPU 1: A (UUID: GPU-b)'")
    outcome = sweep("submitit_local", "device=cpu,ddp_cpu,ddp", PATH=path, CUDA_VISIBLE_DEVICES=None).finish()
    assert outcome.status == 0 and outcome.out.count("Saved in") == 3, outcome.err
    assert "RANK" not in notes("device=cpu")[0]
    for device in ("ddp_cpu", "ddp"):
        assert [(each["RANK"], each["WORLD_SIZE"]) for each in notes(f"device={device}")] == [("0", "2"), ("1", "2")]
    assert {each.get("CUDA_VISIBLE_DEVICES", "0,1") for each in notes("device=ddp")} == {"0,1"}


def test_cores_are_divided_among_jobs_and_their_ranks(sweep):
    pretend = Path("pretend").absolute()  # joblib's processes must see the same 12 cores
    pretend.mkdir()
    (pretend / "sitecustomize.py").write_text("from dkt_lightning.cli import machine\nmachine.cores = lambda: 12")
    variables = {"OMP_NUM_THREADS": None, "PYTHONPATH": f"{pretend}{os.pathsep}{Path(__file__).parent}"}
    assert sweep("joblib", "device=cpu,ddp_cpu", "hydra.launcher.n_jobs=5", **variables).finish().status == 0
    assert [each["OMP_NUM_THREADS"] for each in notes("*")] == ["6", "3", "3"]


def test_submitits_tasks_are_the_ranks(sweep):
    outcome = sweep("submitit_local", "device=cpu,ddp_cpu", "hydra.launcher.tasks_per_node=3").finish()
    ranks = notes("device=ddp_cpu")
    assert [each["RANK"] for each in ranks] == ["0", "1", "2"] and {each["WORLD_SIZE"] for each in ranks} == {"3"}
    assert len({each["parent"] for each in ranks}) == 3 and len({each["MASTER_PORT"] for each in ranks}) == 1
    assert outcome.status == 1 and outcome.out.count("Saved in") == 1
    assert "started as 3 ranks, and device=cpu" in Path("sweep/device=cpu/error.txt").read_text()


@pytest.fixture
def slurm(program):
    """The PATH of a cluster that runs one job, and runs it again if it asks to be requeued."""
    again = 'while rm -f requeued; SLURM_JOB_ID=77 bash "$1"; [ -e requeued ]; do :; done; touch over'
    program("sbatch", f'cp "$1" script; ({again}) >slurm.log 2>&1 &\necho Submitted batch job 77')
    program("srun", 'until [ -f "$1" ] && [ -x "$1" ]; do shift; done; exec "$@"')
    program("scontrol", "touch requeued")
    program("scancel", 'echo "$@" >cancelled')
    return program("sacct", "echo 'JobID|State|NodeList'; [ ! -e over ] || echo '77|NODE_FAIL|n1'")


@pytest.mark.parametrize("launcher", ["submitit_local", "submitit_slurm"])
def test_a_preempted_job_saves_and_goes_on_in_place(sweep, slurm, launcher):
    command, folder = sweep(launcher, "+act=wait", PATH=slurm), Path("sweep/act=wait")
    first = command.started(folder)
    if launcher == "submitit_slurm":
        for process in ("parent", "pid"):
            os.kill(first[process], signal.SIGTERM)
        command.until((folder / "saved-0").exists)
    os.kill(first["parent"], signal.SIGUSR2)
    command.until(lambda: command.started(folder)["pid"] != first["pid"])
    assert (folder / "saved-0").exists()
    (folder / "go").touch()
    outcome = command.finish()
    assert outcome.status == 0 and outcome.out.count("Saved in") == 1, outcome.err


def test_a_stopped_sweep_cancels_its_slurm_jobs(sweep, slurm):
    command = sweep("submitit_slurm", "+act=wait", "hydra.launcher.partition=short", PATH=slurm)
    command.started("sweep/act=wait")
    command.terminate()
    status = command.finish().status
    Path("sweep/act=wait/go").touch()
    assert status == 130 and Path("cancelled").read_text() == "77\n"
    assert "--partition=short" in Path("script").read_text()


def test_a_job_that_submitit_loses_is_named_and_the_rest_are_awaited(sweep):
    command = sweep("submitit_local", "+act=wait", "seed=0,1", CUDA_VISIBLE_DEVICES="0,1")
    lost, _ = (command.started(f"sweep/act=wait,seed={seed}") for seed in (0, 1))
    os.kill(lost["parent"], signal.SIGKILL)
    Path("sweep/act=wait,seed=1/go").touch()
    outcome = command.finish()
    assert outcome.status == 1 and "seed=0 failed" in outcome.err.splitlines()[-1] and "Saved in" in outcome.out
    assert "without a result" in Path("sweep/act=wait,seed=0/error.txt").read_text()


def best():
    return yaml.safe_load(Path("sweep/optimization_results.yaml").read_text())


@pytest.mark.parametrize(
    ("scores", "more", "name", "rate", "value"),
    [
        ("nll_mse", ["hydra.sweeper.direction=maximize"], "nll", 0.3, 0),
        ("accuracy_nll", ["hydra.sweeper.storage=sqlite:///trials.db"], "accuracy", 0.3, 1),
    ],
)
def test_a_search_follows_the_validation_score(sweep, scores, more, name, rate, value):
    grid = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "train.lr=0.1,0.3,0.6"]
    outcome = sweep("basic", *grid, f"+scores={scores}", *more).finish()
    assert outcome.status == 0 and f"Best validation {name}: {value}, with train.lr={rate}" in outcome.out, outcome.err
    assert (best()["score"], best()["best_value"]) == (f"val/{name}", value)
    assert best()["direction"] == ("maximize" if name == "accuracy" else "minimize")
    assert best()["run"].endswith(f"train.lr={rate}")


def test_a_search_is_seeded_and_outlives_its_failures(sweep):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "train.lr=interval(0.0,1.0)", "+act=finish,die"]
    found = []
    for launcher in ("basic", "joblib"):
        outcome = sweep(launcher, *search).finish()
        assert outcome.status == 1 and "Best validation" in outcome.out and "act=die" in outcome.err.splitlines()[-1]
        found.append((best(), sorted(Path("sweep").glob("act=*"))))
        shutil.rmtree("sweep")
    assert found[0] == found[1] and len(found[0][1]) == 3


def test_a_search_runs_equal_trials_once_and_may_find_nothing(sweep):
    search = ["hydra/sweeper=optuna", "hydra.sweeper.n_trials=4", "hydra.sweeper.n_jobs=4", "+act=choice(refuse)"]
    outcome = sweep("basic", *search).finish()
    assert outcome.status == 1 and outcome.out.count("Job ") == 1 and "Traceback" not in outcome.err
    assert "That will not do." in outcome.err.splitlines()[-1]


def test_a_search_does_not_compare_unlike_scores(sweep):
    search = ["hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "+scores=accuracy,mse"]
    outcome = sweep("basic", *search).finish()
    assert outcome.status == 1 and "to compare with the other trials" in outcome.err.splitlines()[-1]
    assert best()["score"] == "val/" + best()["best_params"]["+scores"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hydra/launcher=joblib", "Add -m"),
        ("-m hydra/launcher=joblb", "Did you mean 'joblib'?"),
        ("-m hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs must be 1 or more"),
        ("-m hydra/launcher=submitit_slurm", "This machine has no SLURM"),
        ("-m hydra/launcher=submitit_local hydra.launcher.nodes=2", "one machine"),
        ("-m hydra/sweeper=optuna hydra.sweeper.n_trials=0", "must be 1 or more"),
        ("-m hydra/sweeper=optuna train.lrr=interval(0.1,1.0)", "Did you mean 'train.lr'?"),
        ("-m train.lr=interval(0.1,1.0)", "hydra/sweeper=optuna"),
    ],
)
def test_a_mistake_gets_a_short_message(dkt, monkeypatch, arguments, message):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    outcome = dkt("train", *arguments.split())
    assert outcome.status == 1 and message in outcome.err and len(outcome.err.splitlines()) == 1


def test_a_missing_optuna_is_named(dkt, monkeypatch):
    from hydra.core.config_store import ConfigStore
    from hydra.core.plugins import Plugins

    Plugins.instance()
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["sweeper"], "optuna.yaml")
    assert "`sweeps` extra" in dkt("train", "-m", "hydra/sweeper=optuna").err


def test_parallel_jobs_fill_one_cache_and_log_apart(python, small_images, wandb_records, tmp_path):
    line = ["dkt_lightning", "train", "-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "seed=0,1"]
    line += ["hydra.sweep.dir=sweep", "dataset=omniglot_emnist", *small_images, *TINY]
    outcome = python(*line, DKT_CACHE_DIR=tmp_path / "cache").finish()
    assert outcome.status == 0 and outcome.out.count("Saved in") == 2, outcome.err
    first, second = (json.loads(file.read_text()) for file in Path("sweep").glob("*/results.json"))
    assert first["episodes"] == second["episodes"] and first["val"] != second["val"]
    assert list(tmp_path.glob("cache/*.bytes")) and not list(tmp_path.glob("cache/.partial*"))
    logs = map(wandb_records, Path("sweep").glob("*/wandb/offline-run-*/run-*.wandb"))
    runs = [next(record.run for record in records if record.HasField("run")) for records in logs]
    assert len({run.run_id for run in runs}) == 2 and {run.run_group for run in runs} == {"sweep"}


def test_a_real_search_is_continued_by_repeating_it(dkt):
    line = ["train", "-m", "hydra/sweeper=optuna", "hydra.sweep.dir=sweep", "train.lr=tag(log,interval(1e-4,0.1))"]
    line += [*TINY, "logger=csv"]
    assert dkt(*line, "hydra.sweeper.n_trials=2").status == 0
    assert dkt(*line, "hydra.sweeper.n_trials=3").err.count("Skipping") == 2
    scores = [json.loads(file.read_text())["val"]["nll"]["mean"] for file in Path("sweep").glob("*/results.json")]
    assert len(set(scores)) == 3 and best()["best_value"] == min(scores)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_parallel_jobs_train_on_gpus(python):
    line = ["dkt_lightning", "train", "-m", "hydra/launcher=joblib", "device=gpu", "seed=0,1", "logger=csv", *TINY]
    outcome = python(*line, CUDA_VISIBLE_DEVICES=os.environ.get("CUDA_VISIBLE_DEVICES")).finish()
    assert outcome.status == 0, outcome.err
    used = [json.loads(file.read_text())["hardware"] for file in Path("outputs").rglob("results.json")]
    assert len(used) == 2 and not any("CPU" in hardware for hardware in used)
