"""Training on more images than the device holds.

A batch is a function of its step alone, so the host can work out the rows of coming steps, and read them from the
memory-mapped store while the device trains. Each step's images are copied into one fixed buffer on the device,
where a CUDA graph finds them too.
"""

import copy
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import cast

import torch
from jaxtyping import Int
from torch import Tensor

from dkt_lightning.data.draws import Draws
from dkt_lightning.data.image_store import ImagePool, Pixels
from dkt_lightning.data.source import Pool, Tasks
from dkt_lightning.data.tables.pools import JointPool
from dkt_lightning.episode import Episode, Rows

READERS, STEPS_AHEAD = 4, 8
Sample = Callable[[Tasks, Tensor], Episode | Rows]  # a split's training batch at a step


def image_pools(tasks: Tasks) -> list[ImagePool]:
    pool = getattr(tasks, "pool", None)
    pools = pool.pools.values() if isinstance(pool, JointPool) else [pool]
    return [pool for pool in pools if isinstance(pool, ImagePool)]


class ReadAhead:
    """Feeds those of a split's image pools that are `streamed`."""

    def __init__(self, tasks: Tasks, sample: Sample, device: torch.device) -> None:
        self.pools = [pool for pool in image_pools(tasks) if pool.streamed]
        self.sample, self.device = sample, device
        self.buffers: list[Pixels] = []
        self.copied = torch.cuda.Event() if self.pools and device.type == "cuda" else None
        if self.pools:
            self.numbered = copy.copy(tasks)
            vars(self.numbered)["pool"] = _RowNumbers(len(self.pools[0]))
            self.numbered.to(torch.device("cpu"))

    def __call__(self, steps: range) -> Generator[int, None, None]:
        """Each step, once its images are in place. Close the iterator if you leave it early."""
        if not self.pools:
            yield from steps
            return
        try:
            with ThreadPoolExecutor(READERS) as readers:
                submitted = (readers.submit(self._read, step) for step in steps)
                waiting = deque(islice(submitted, STEPS_AHEAD))
                for step in steps:
                    waiting.extend(islice(submitted, 1))
                    self._stage(waiting.popleft().result())
                    yield step
        finally:
            for pool in self.pools:
                pool.staged = None

    def _read(self, step: int) -> list[Pixels]:
        rows = cast(Tensor, self.sample(self.numbered, torch.tensor(step)).x).flatten().numpy()
        return [torch.from_numpy(pool.pixels.numpy()[rows]) for pool in self.pools]  # NumPy starts no more threads

    def _stage(self, batch: list[Pixels]) -> None:
        self.buffers = self.buffers or [torch.empty_like(pixels, device=self.device) for pixels in batch]
        if self.copied is not None:  # else a host that outruns the GPU would pin a batch for each step in the queue
            self.copied.synchronize()
        for pool, buffer, pixels in zip(self.pools, self.buffers, batch, strict=True):
            pool.staged = buffer.copy_(pixels.pin_memory() if buffer.is_cuda else pixels, non_blocking=True)
        if self.copied is not None:
            self.copied.record()


class _RowNumbers(Pool):
    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def fetch(self, rows: Int[Tensor, "B N"], draws: Draws | None = None) -> Int[Tensor, "B N"]:
        return rows
