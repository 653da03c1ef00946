"""The processes of one run, and all that they say to each other.

Every exchange opens with a check-in: one number, over gloo, whatever the device. A rank that fails checks in once
more to say so, which meets whichever exchange the others reach next. So none is left waiting, and NCCL, which does
not notice that a peer has gone, is entered only when all have arrived.
"""

import math
import pickle
import re
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from dkt_lightning.errors import LostRankError, UserError
from dkt_lightning.training import signals

T = TypeVar("T")


class Need(IntEnum):
    """What one rank needs of them all. The greatest is met."""

    NOTHING = 0
    CHECKPOINT = 1
    STOP = 2
    FAILURE = 3


class Ranks:
    """This process's place among those of its run. By default it is alone, and every exchange is trivial."""

    def __init__(self, rank: int = 0, size: int = 1, local_rank: int = 0, group: Any = None) -> None:
        self.rank, self.size, self.local_rank, self.group = rank, size, local_rank, group
        self.first = rank == 0
        self.checkpoint_at = math.inf  # by `time.monotonic`
        self.agreed, self.ended = Need.NOTHING, False

    @property
    def need(self) -> Need:
        """Equal on all ranks, since it is that of the last check-in."""
        return self.agreed if self.size > 1 else self._own_need()

    def share(self, count: int) -> range:
        """This rank's part of `range(count)`, which may be empty."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def check_in(self) -> None:
        """Wait for all ranks, and raise the error of any that has failed."""
        if self.size > 1:
            with self._exchange():
                pass

    def gather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        sent = pickle.dumps(value)  # nothing that can fail on one rank alone belongs within an exchange
        with self._exchange():
            received = self._gathered(sent)
        return [pickle.loads(each) for each in received]

    def from_first(self, compute: Callable[[], T]) -> T:
        """What `compute` returns on rank 0, where alone it is called."""
        if self.size == 1:
            return compute()
        box = [pickle.dumps(compute()) if self.first else b""]
        with self._exchange():
            dist.broadcast_object_list(box, 0, self.group)
        return pickle.loads(box[0])

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Sum over ranks, in place and on the device. All get the same bits."""
        with self._exchange():
            for tensor in tensors:
                dist.all_reduce(tensor)

    def copy_first(self, tensors: Sequence[Tensor]) -> None:
        """Give every rank the values of rank 0, in place."""
        if self.size > 1:
            flat = Flat(tensors)
            with self._exchange():
                for vector in flat.vectors:
                    dist.broadcast(vector.view(torch.uint8), 0)
            flat.write_back()

    def report(self, error: BaseException) -> None:
        """Tell the others why this rank is leaving, unless they know."""
        if self.ended:
            return
        self._end()
        if not isinstance(error, UserError | KeyboardInterrupt):
            error = LostRankError(f"Rank {self.rank} failed with {type(error).__name__}: {error}")
        with suppress(RuntimeError):
            self._greatest(Need.FAILURE)
            self._gathered(error)

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        with signals.held():
            try:
                self.agreed = self._greatest(self._own_need())
                if self.agreed == Need.FAILURE:
                    self._end()
                    raise next(error for error in self._gathered(None) if error)
                yield
            except RuntimeError as error:
                self._end()
                traceback.clear_frames(error.__traceback__)  # they hold connections open that others may wait on
                if dist.get_backend() == "nccl" and dist.group.WORLD:  # else the GPU waits for the lost rank's part
                    dist.group.WORLD.abort()
                cause = "Another process of this run has died, or has not answered within device.timeout seconds."
                if re.search("NCCL|CUDA", str(error)):  # the check-in needs neither, so all ranks had arrived
                    cause = f"Rank {self.rank}'s GPU failed in an exchange: {' '.join(str(error).split())}"
                raise LostRankError(
                    f"{cause} Repeat the command, or use resume=RUN, to go on from the last checkpoint."
                ) from error
            except BaseException:
                self._end()  # too late to check in: the others learn of it as the connections close
                raise

    def _own_need(self) -> Need:
        if signals.requested():
            return Need.STOP
        return Need.CHECKPOINT if time.monotonic() >= self.checkpoint_at else Need.NOTHING

    def _greatest(self, need: Need) -> Need:
        dist.all_reduce(number := torch.tensor([int(need)]), dist.ReduceOp.MAX, self.group)
        return Need(int(number))

    def _gathered(self, value: Any) -> list[Any]:
        dist.all_gather_object(values := [None] * self.size, value, self.group)
        return values

    def _end(self) -> None:
        self.ended = True
        signals.hold_to_the_end()


class Flat:
    """A copy of some tensors as one vector for each dtype, so that an exchange is not paid for each tensor."""

    @torch.no_grad()
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        dtypes = dict.fromkeys(tensor.dtype for tensor in tensors)
        self.groups = [[tensor for tensor in tensors if tensor.dtype == dtype] for dtype in dtypes]
        self.vectors = [torch.cat([tensor.flatten() for tensor in group]) for group in self.groups]

    @torch.no_grad()
    def write_back(self) -> None:
        for group, vector in zip(self.groups, self.vectors, strict=True):
            parts = vector.split([tensor.numel() for tensor in group])
            torch._foreach_copy_(group, [part.view(tensor.shape) for part, tensor in zip(parts, group, strict=True)])
