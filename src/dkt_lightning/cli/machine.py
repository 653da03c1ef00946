"""This machine's GPUs and cores, and how the jobs of a parallel sweep share them."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them."""
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in listed.replace(" ", "").split(",") if name.isdigit() or name[:4] in ("GPU-", "MIG-")]
    if not shutil.which("nvidia-smi"):
        return []
    lines = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout.splitlines()
    return [str(index) for index, _ in enumerate(line for line in lines if line.startswith("GPU "))]


def cores() -> int:
    """Those that this process may use, under its affinity and its container's quota."""
    import joblib

    return joblib.cpu_count(only_physical_cores=True)


@dataclass(frozen=True)
class Board:
    """What a sweep tells the jobs that it runs side by side, and the folder in which they tell each other."""

    folder: Path
    jobs: int  # at once
    gpus: list[str]  # the sweep's own view of these two, since launchers change both variables
    threads: str | None

    @property
    def running(self) -> FileLock:
        """Held by the sweep for as long as it wants its jobs to go on. If it is killed, the system lets go."""
        return FileLock(self.folder / "running.lock")

    def called_off(self) -> bool:
        if not self.folder.exists():
            return True
        try:
            with self.running.acquire(timeout=0):
                return True
        except Timeout:
            return False

    @contextmanager
    def least_busy(self, count: int) -> Iterator[list[str]]:
        """Take the `count` GPUs that have the fewest of the sweep's jobs, for the length of the block."""
        with ExitStack() as tickets:
            with FileLock(self.folder / "gpus.lock"):
                load = [len(list(self.folder.glob(f"gpu{place}-*"))) for place in range(len(self.gpus))]
                taken = sorted(range(len(load)), key=load.__getitem__)[:count]
                for place in taken:
                    tickets.enter_context(tempfile.NamedTemporaryFile(dir=self.folder, prefix=f"gpu{place}-"))
            yield [self.gpus[place] for place in taken]
