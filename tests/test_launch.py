"""Starting a job's ranks, and running as ranks that torchrun or srun started. Most jobs are those of stand_in.py."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import torch

from dkt_lightning.cli.ranks import outside_rank

ROOT = Path(__file__).parents[1]
TINY = ["train.episodes=128", "train.validations=1", "val.episodes=2", "test.episodes=0", "logger=csv"]
ALLOCATION = {"SLURM_JOB_ID": "4321", "SLURM_NTASKS": "4", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}


@pytest.fixture
def ranks(python):
    def start(*overrides, **variables):
        return python("stand_in", "train", "device=ddp_cpu", "hydra.run.dir=my run", *overrides, **variables)

    return start


def srun(rank, tasks=2, per_node="2", node=0, hosts="localhost"):
    step = {"ID": 0, "NUM_TASKS": tasks, "TASKS_PER_NODE": per_node, "NODELIST": hosts}
    given = {f"SLURM_STEP_{name}": value for name, value in step.items()}
    return ALLOCATION | given | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank % 2, "SLURM_NODEID": node}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_batch_script_starts_its_own_ranks_and_divides_the_cores(ranks):
    command = ranks(**ALLOCATION, OMP_NUM_THREADS=None)
    outcome = command.finish()
    first, second = (command.started("my run", rank) for rank in (0, 1))
    assert outcome.status == 0 and outcome.out.count("Saved in") == 1 and outcome.err == ""
    assert (first["LOCAL_RANK"], second["LOCAL_RANK"]) == ("0", "1") and first["MASTER_PORT"] == second["MASTER_PORT"]
    assert first["WORLD_SIZE"] == first["LOCAL_WORLD_SIZE"] == first["OMP_NUM_THREADS"] == "2"


def test_a_mistake_that_every_rank_meets_is_printed_once(ranks):
    outcome = ranks("+act=refuse").finish()
    assert (outcome.status, outcome.err) == (1, "Error: That will not do.\n")


@pytest.mark.parametrize(("act", "cause"), [("die", "signal 9"), ("crash", "a bug"), ("refuse", "will not do")])
def test_one_ranks_failure_ends_the_others_and_is_named(ranks, act, cause):
    command = ranks(f"+act={act}", "+actor=1")
    command.PATIENCE = 100  # well within the time that the other rank would wait
    outcome = command.finish()
    message = outcome.err.splitlines()[-1]
    assert outcome.status == 1 and "Rank 1 of 2 failed" in message and cause in message
    assert ("Traceback" in outcome.err) == (act == "crash") and ("To go on" in message) == (act == "die")
    assert "Rank 1 of 2 failed" in Path("my run/error.txt").read_text()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_lets_every_rank_save_and_resume_starts_them_again(ranks, python, stop):
    command = ranks("+act=wait")
    before = [command.started("my run", rank)["pid"] for rank in (0, 1)]
    os.killpg(command.pid, stop)
    outcome = command.finish()
    assert outcome.status == 130 and outcome.err.count(f"dkt train 'resume={Path('my run').absolute()}'") == 1
    assert len(list(Path("my run").glob("saved-*"))) == 2 and not Path("my run/error.txt").exists()
    Path("my run/go").touch()
    assert python("stand_in", "train", "resume=my run").finish().status == 0
    assert not {command.started("my run", rank)["pid"] for rank in (0, 1)} & set(before)


@pytest.mark.parametrize("stop", ["SIGKILL", "Ctrl-C again"])
def test_ranks_that_will_not_stop_end_with_their_parent(ranks, stop):
    command = ranks("+act=hang")
    for rank in (0, 1):
        command.started("my run", rank)
    command.PATIENCE = 100
    if stop == "SIGKILL":
        command.kill()
    else:
        command.until(lambda: command.send_signal(signal.SIGINT) or command.poll() is not None)
    outcome = command.finish()  # which waits for the ranks too, as they hold its pipes
    assert outcome.status != 0 and "Saved in" not in outcome.out


def test_sruns_tasks_are_the_ranks(python):
    first = python("stand_in", "train", "device=ddp_cpu", **srun(0))
    assert first.finish().out.count("Saved in") == 1
    (directory,) = Path("outputs").glob("*/*")
    noted = first.started(directory)
    assert (noted["pid"], noted["WORLD_SIZE"], noted["MASTER_ADDR"]) == (first.pid, "2", "localhost")
    other = python("stand_in", "train", "device=ddp_cpu", **srun(1)).finish()
    assert (other.status, other.out, other.err) == (0, "", "") and list(Path("outputs").glob("*/*")) == [directory]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (srun(3, 7, "2(x3),1", 1, "gpu[03-05],big1"), ["3", "1", "7", "2", "gpu03", "19321"]),
        (srun(6, 7, "2(x3),1", 3, "r[1-2]n[7,9]"), ["6", "0", "7", "1", "r1n7", "19321"]),
        (srun(0, hosts="a-1,b[2-3]") | {"SLURM_STEP_ID": 1}, ["0", "0", "2", "2", "a-1", "20318"]),
        (srun(0) | {"MASTER_ADDR": "fast0", "MASTER_PORT": 5}, ["0", "0", "2", "2", "fast0", "5"]),
        (srun(1) | {"RANK": 5, "LOCAL_RANK": 1, "WORLD_SIZE": 8, "LOCAL_WORLD_SIZE": 4}, ["1", "4", "5", "8"]),
        (srun(0, 1, "1"), []),
        (srun(0) | {"SLURM_PTY_PORT": 1}, []),
        (ALLOCATION, []),
    ],
)
def test_slurms_variables_become_torchruns(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert list(outside_rank().values()) == expected


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ("device=cpu", srun(0), "started as 2 ranks, and device=cpu is for one process"),
        ("-m device=ddp_cpu seed=0,1", srun(0), "would start the whole sweep"),
        ("device=ddp", {"CUDA_VISIBLE_DEVICES": "-1"}, "device=ddp needs a GPU"),
        ("device=ddp device.processes=3", {"CUDA_VISIBLE_DEVICES": "0,1"}, "there are 2"),
        ("device=ddp_cpu device.processes=null", {}, "device.processes=2"),
    ],
)
def test_a_mistake_gets_a_short_message(dkt, monkeypatch, arguments, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    outcome = dkt("train", *arguments.split())
    assert outcome.status == 1 and message in outcome.err and len(outcome.err.splitlines()) == 1


def test_each_node_states_an_error_once(dkt, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)
    said = []
    for rank in range(4):
        for name, value in srun(rank, 4, "2(x2)", rank // 2).items():
            monkeypatch.setenv(name, str(value))
        outcome = dkt("train", "device=ddp_cpu", "seed=x")
        said.append((outcome.status, outcome.err.partition(":")[0]))
    assert said == [(1, "Error"), (1, ""), (1, "Error on rank 2"), (1, "")]


def test_a_job_that_calls_exit_has_failed(python):
    outcome = python("stand_in", "train", "+act=exit").finish()
    assert outcome.status == 1 and "SystemExit" in outcome.err


@pytest.mark.parametrize(("status", "requeued"), [(130, True), (0, False), (1, False)])
def test_the_example_script_requeues_only_a_stopped_run(program, tmp_path, status, requeued):
    program("scontrol", 'echo scontrol "$@"')
    environment = {"PATH": program("srun", f'echo "$@"; exit {status}'), "SLURM_JOB_ID": "77"}
    done = subprocess.run(["bash", ROOT / "examples/train.sbatch", "seed=3"], env=environment, capture_output=True)
    assert b"dkt train device=ddp hydra.run.dir=outputs/slurm/77 seed=3" in done.stdout
    assert (b"scontrol requeue 77" in done.stdout) == requeued and done.returncode == status


def test_two_nodes_under_torchrun_train_what_spawned_ranks_do(python):
    """With the user's own parts, which each rank must be able to import."""
    job = ["dkt_lightning", "train", "--config-dir", ROOT / "examples/own_parts", "device=ddp_cpu", *TINY]
    job.append("backbone=residual")
    torchrun = ["torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    nodes = [python(*torchrun, f"--node-rank={node}", "-m", *job) for node in (0, 1)]
    outcomes = [node.finish() for node in nodes] + [python(*job, "hydra.run.dir=spawned").finish()]
    assert [(each.status, each.out.count("Saved in")) for each in outcomes] == [(0, 1), (0, 0), (0, 1)], outcomes
    (directory,) = Path("outputs").glob("*/*")
    outside, spawned = (json.loads(Path(run, "results.json").read_text()) for run in (directory, "spawned"))
    assert outside["world_size"] == spawned["world_size"] == 2 and outside["val"] == spawned["val"]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_ddp_starts_a_rank_for_each_gpu(python):
    job = ["dkt_lightning", "train", "device=ddp", "hydra.run.dir=run", *TINY]
    outcome = python(*job, CUDA_VISIBLE_DEVICES=os.environ.get("CUDA_VISIBLE_DEVICES")).finish()
    assert outcome.status == 0, outcome.err
    assert json.loads(Path("run/results.json").read_text())["world_size"] == torch.cuda.device_count()
