"""How much memory a job took, and what to lower when there was too little."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from dkt_lightning.errors import UserError
from dkt_lightning.options import Config

# The CPU allocator, and CUDA's libraries, raise a plain RuntimeError.
REFUSED = re.compile(r"can't allocate memory|not enough memory|out of memory|bad_alloc|_ALLOC_FAILED")
DOING = {"setup": "loading the data and the model", "train": "training", "val": "validating"}


def peak(device: torch.device) -> dict[str, int]:
    """The most that this process has held in main memory, and the job's tensors on a GPU."""
    peaks = {"device_bytes": torch.cuda.max_memory_allocated(device)} if device.type == "cuda" else {}
    if sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        peaks["host_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return peaks


@contextmanager
def explained(config: Config, phase: Callable[[], str] = lambda: "setup") -> Iterator[None]:
    """Turn a lack of memory into advice. `phase` gives "setup", "train" or the name of the condition being scored."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError | torch.OutOfMemoryError) and not REFUSED.search(str(error)):
            raise
        memory = "GPU memory" if re.search("CUDA|CUBLAS|CUDNN|CUSOLVER", str(error)) else "memory"
        advice = f"Lower {' or '.join(keys)}, or choose" if (keys := _to_lower(config, phase())) else "Choose"
        message = f"Out of {memory} while {DOING.get(phase(), 'testing')}. {advice} a smaller backbone."
        if phase() == "train" and config["method"].get("first_order") is False:
            message += " method.first_order=true also needs less."
        if phase() not in DOING and not config["model"]:
            message += " The model is saved, and `dkt evaluate model=RUN` tests it with other shots."
        raise UserError(message) from error


def _to_lower(config: Config, phase: str) -> list[str]:
    """The keys that this config has, that bear on the phase, and that can still go down."""
    method = config["method"]
    if "inducing" in method:
        keys = ["method.batch_rows"] * (phase == "train") + ["method.inducing"]
    elif phase == "setup":
        keys = []
    elif phase != "train":
        keys = ["shots.query", "shots.shot"]
    elif "batch_rows" in method:
        keys = ["method.batch_rows"]
    else:
        keys = ["train.episodes_per_step", "shots.train_query", "shots.train_shot"]
        keys += ["method.steps"] * ("first_order" in method)
    places = (key.split(".") for key in [*keys, "dataset.image_size"])
    return [f"{group}.{name}" for group, name in places if (config[group].get(name) or 0) > 1]
