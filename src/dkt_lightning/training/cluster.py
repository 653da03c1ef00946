"""Joining the processes that a launcher has started, and presenting them to Lightning. None is started here."""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy

from dkt_lightning.errors import LostRankError, UserError
from dkt_lightning.settings import DeviceSettings
from dkt_lightning.training import signals
from dkt_lightning.training.ranks import Ranks

ENVIRONMENT = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")  # as torchrun sets it


@contextmanager
def joined(settings: DeviceSettings) -> Iterator[Ranks]:
    """The ranks of one job, which all end if one does. Only the first logs."""
    if not settings.distributed or int(os.environ.get("WORLD_SIZE", 1)) == 1:
        with signals.listening():
            yield Ranks()
        return
    ranks, log = _connect(settings), logging.getLogger("dkt_lightning")
    level = log.level
    log.setLevel(level if ranks.first else logging.ERROR)
    with signals.listening():
        try:
            yield ranks
        except BaseException as error:
            ranks.report(error)
            raise
        finally:
            log.setLevel(level)
            ranks.group = None
            dist.destroy_process_group()


def _connect(settings: DeviceSettings) -> Ranks:
    if missing := [name for name in ENVIRONMENT if name not in os.environ]:
        raise UserError(f"WORLD_SIZE is set, and {missing[0]} is not. Start the ranks with torchrun, or unset it.")
    rank, local_rank, size = (int(os.environ[name]) for name in ENVIRONMENT[:3])
    address, timeout = f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}", timedelta(seconds=settings.timeout)
    # NCCL connects on first use. Until then, a rank without its GPU can still tell the others so.
    gpus = settings.accelerator != "cpu" and torch.cuda.is_available()
    try:
        store = _store(address, rank, size, timeout)
        # The store outlives a job, and holds the addresses of those before.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = dist.PrefixStore(f"dkt/{attempt}/{store.add(f'dkt/{attempt}/jobs/{rank}', 1)}", store)
        dist.init_process_group("nccl" if gpus else "gloo", store=store, rank=rank, world_size=size, timeout=timeout)
        return Ranks(rank, size, local_rank, dist.new_group(backend="gloo", timeout=timeout))
    except RuntimeError as error:
        if dist.is_initialized():
            dist.destroy_process_group()
        raise LostRankError(
            f"The {size} ranks did not meet at {address} ({str(error).splitlines()[0]}). Check that all have "
            "started, and that MASTER_ADDR and MASTER_PORT name a free port that each can reach."
        ) from error


@functools.lru_cache(maxsize=1)
def _store(address: str, rank: int, size: int, timeout: timedelta) -> Any:
    """Kept for the next job of these processes, which a quick rank may begin while rank 0 is ending this one."""
    return next(dist.rendezvous("env://", rank, size, timeout=timeout))[0]


class ExplicitDDP(DDPStrategy):
    """DDP without the wrapper whose hooks a graph's replay would bypass: the step averages its own gradients.

    Lightning's few exchanges go through `ranks`, so that they too end when a rank fails.
    """

    def __init__(self, ranks: Ranks) -> None:
        super().__init__(cluster_environment=_OneDeviceEach())
        self.ranks = ranks

    def _configure_launcher(self) -> None:
        """The processes exist."""

    def configure_ddp(self) -> None:
        """The model stays as it is."""

    def barrier(self, *_: Any, **__: Any) -> None:
        self.ranks.check_in()

    def broadcast(self, obj: Any, src: int = 0) -> Any:
        return self.ranks.gather(obj)[src]

    def reduce(self, tensor: Any, group: Any = None, reduce_op: Any = "mean") -> Any:
        values = torch.stack(self.ranks.gather(tensor.cpu())).to(tensor.device)
        return values.sum(0) if reduce_op == "sum" else values.mean(0)


class _OneDeviceEach(TorchElasticEnvironment):
    """To Lightning each rank is a node with one device, so that real nodes need not be alike."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()
