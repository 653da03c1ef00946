"""`dkt train` with jobs that import no torch, for the tests of launching and sweeping.

`+act=NAME` chooses what a job does, and `+actor=RANK` lets a rank other than 0 do it while the others wait.
Each job notes its process and environment in its directory, as `started-RANK.json`.
"""

import json
import os
import signal
import sys
import time

import yaml

from dkt_lightning.errors import UserError
from dkt_lightning.files import write_text

NOTED = ("RANK", "LOCAL_", "WORLD_SIZE", "MASTER_", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")


def work(job):
    config, rank = job.config, int(os.environ.get("RANK", 0))
    stops = []
    signal.signal(signal.SIGTERM, lambda *_: stops.append(1))
    notes = {"pid": os.getpid(), "parent": os.getppid(), "group": config["logger"]["group"]}
    act = config.get("act", "finish") if config.get("actor", rank) == rank else "hang"
    while config.get("actor") == rank and not (job.directory / "started-0.json").exists():
        time.sleep(0.02)
    if act == "refuse":
        raise UserError("That will not do.")
    if rank == 0:
        write_text(job.directory / "config.yaml", yaml.safe_dump(config))
    notes |= {name: value for name, value in os.environ.items() if name.startswith(NOTED)}
    write_text(job.directory / f"started-{rank}.json", json.dumps(notes))
    if act == "crash":
        raise ZeroDivisionError("a bug")
    if act == "exit":
        sys.exit(0)
    if act == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    deadline = time.monotonic() + 300
    while act in ("wait", "hang") and not (job.directory / "go").exists() and time.monotonic() < deadline:
        if stops and act == "wait":
            # A checkpoint takes time, and must be given it. Left alone, submitit's local executor gives a second.
            time.sleep(1.5 if "SUBMITIT_LOCAL_JOB_ID" in os.environ else 0.3)
            write_text(job.directory / f"saved-{rank}", "")
            raise KeyboardInterrupt
        time.sleep(0.02)

    x = config["train"]["lr"]  # validation is best at 0.3, and the test at 1
    names = config.get("scores", "nll_mse").split("_")
    val = {"accuracy": 1 - abs(x - 0.3), "nll": abs(x - 0.3) if "accuracy" not in names else x, "mse": (x - 0.6) ** 2}
    return {
        "config": config,
        "train": {"episodes": 0},
        "data": {},
        "episodes": {},
        "val": {name: {"mean": val[name], "ci95": None} for name in names},
        "test": {name: {"mean": x if name == "accuracy" else 1 - x, "ci95": None} for name in names},
    }


if __name__ == "__main__":
    import stand_in

    from dkt_lightning.cli import machine, train, workers
    from dkt_lightning.cli.main import main

    train._train, machine.cores = stand_in.work, lambda: 4
    if "+actor=1" in sys.argv:  # the other rank will never end by itself
        workers.AFTER_FAILURE = 0.2
    if "hydra/launcher=submitit_local" in sys.argv:
        import submitit

        submitit.Job._results_timeout_s = 1  # its wait for a lost job's result
    status = main()
    sys.exit("torch was imported" if "torch" in sys.modules else status)
