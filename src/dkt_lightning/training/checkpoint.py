"""The one checkpoint of a run: when it is written, and reading it back."""

import io
import math
import time
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.plugins.io import TorchCheckpointIO

from dkt_lightning.errors import UserError
from dkt_lightning.files import atomic

CHECKPOINT_FORMAT = 2  # format 1 was written only at validations, by one process


class LastCheckpoint(Callback):
    """Saves after every validation, and between any two steps when the clock or a signal asks.

    Lightning's `save_last` goes stale when the monitored score stalls.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        module.save = partial(self._save, trainer, module)
        _set_clock(module)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        module.progress["validated_steps"] = module.progress["steps"]
        module.save()

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        module.save, module.ranks.checkpoint_at = lambda: None, math.inf

    def _save(self, trainer: Trainer, module: Any) -> None:
        module.ranks.checkpoint_at = math.inf
        trainer.save_checkpoint(self.path, weights_only=False)
        _set_clock(module)


def _set_clock(module: Any) -> None:
    module.ranks.checkpoint_at = time.monotonic() + (module.data.settings.train.checkpoint_seconds or math.inf)


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own writing goes through TMPDIR, and `torch.save` hides a full disk in a RuntimeError."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        torch.save(checkpoint, content := io.BytesIO())
        with atomic(Path(path)) as scratch:
            scratch.write_bytes(content.getbuffer())


def read_checkpoint(path: Path, world_size: int) -> dict[str, Any] | None:
    """The checkpoint, if there is one. Training continues from its count of steps, not from Lightning's loops."""
    if not path.exists():
        return None
    content = io.BytesIO(path.read_bytes())
    try:
        if part := zipfile.ZipFile(content).testzip():  # torch.load does not look at the checksums
            raise zipfile.BadZipFile(part)
        content.seek(0)
        checkpoint = torch.load(content, "cpu", weights_only=True)
        version = checkpoint["dkt_lightning"]["format"]
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise UserError(f"The checkpoint {path} is damaged. Delete it to train from the start.") from error
    if version > CHECKPOINT_FORMAT:
        raise UserError(f"{path} has format {version}, not {CHECKPOINT_FORMAT}. Upgrade dkt_lightning.")
    if (written_by := checkpoint["dkt_lightning"].get("world_size", 1)) != world_size:
        raise UserError(
            f"{path} was written by a run of world size {written_by}, and this one's is {world_size}, which "
            "would change its steps. Continue it on as many processes as before, or delete it to train from the start."
        )
    return checkpoint
