"""Where a process stands among a job's ranks, in the environment variables that torchrun sets."""

import os
import re
import socket


def outside_rank() -> dict[str, str]:
    """This process's variables if torchrun, srun or submitit started it as a rank, and otherwise none."""
    given = os.environ
    if "RANK" in given and "WORLD_SIZE" in given and ("LOCAL_RANK" in given or given["WORLD_SIZE"] != "1"):
        found = {"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1", "RANK": given["RANK"], "WORLD_SIZE": given["WORLD_SIZE"]}
        return {name: given.get(name, value) for name, value in found.items()}
    if (tasks := int(given.get("SUBMITIT_LOCAL_NTASKS", 1))) > 1:
        rank, port = int(given["SUBMITIT_LOCAL_GLOBALID"]), _agreed_port(int(given["SUBMITIT_LOCAL_JOB_ID"]))
        return _variables(rank, rank, tasks, tasks, "127.0.0.1", port)
    # SLURM_NTASKS alone describes an allocation. Only srun makes a step, and with --pty only one task has a shell.
    if (tasks := int(given.get("SLURM_STEP_NUM_TASKS", 1))) > 1 and "SLURM_PTY_PORT" not in given:
        per_node = _tasks_per_node(given["SLURM_STEP_TASKS_PER_NODE"])[int(given["SLURM_NODEID"])]
        address = given.get("MASTER_ADDR") or _first_host(given["SLURM_STEP_NODELIST"])
        port = _agreed_port(int(given["SLURM_JOB_ID"]) + 997 * int(given["SLURM_STEP_ID"]))
        rank, local_rank = int(given["SLURM_PROCID"]), int(given["SLURM_LOCALID"])
        return _variables(rank, local_rank, tasks, per_node, address, int(given.get("MASTER_PORT", port)))
    return {}


def own_rank() -> int:
    return int(outside_rank().get("RANK", 0))


def outside_ranks() -> int:
    return int(outside_rank().get("WORLD_SIZE", 1))


def local_ranks(count: int) -> list[dict[str, str]]:
    """The variables of `count` ranks that meet on this machine."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [_variables(rank, rank, count, count, "127.0.0.1", port) for rank in range(count)]


def _variables(rank: int, local_rank: int, size: int, local_size: int, address: str, port: int) -> dict[str, str]:
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
    return dict(zip(names, map(str, (rank, local_rank, size, local_size, address, port)), strict=True))


def _agreed_port(job: int) -> int:
    """A port that ranks can each work out, below those that the system hands out."""
    return 15000 + job % 15000


def _tasks_per_node(text: str) -> list[int]:
    """2(x3),1 means 2, 2, 2, 1."""
    return [int(tasks) for tasks, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", text) for _ in range(int(times or 1))]


def _first_host(hosts: str) -> str:
    """gpu[03-05,9],big1 starts with gpu03."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", hosts).partition(",")[0]
