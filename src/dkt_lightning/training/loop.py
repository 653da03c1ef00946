"""Lightning's Trainer, set up to train and to test a module."""

import logging
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment

from dkt_lightning.training import signals
from dkt_lightning.training.callbacks import Progress
from dkt_lightning.training.checkpoint import LastCheckpoint, WholeCheckpoints, read_checkpoint
from dkt_lightning.training.cluster import ExplicitDDP
from dkt_lightning.training.episodic import EpisodicModule
from dkt_lightning.training.logger import RunLogger


def fit(
    module: EpisodicModule,
    logger: Logger | None = None,
    checkpoint: Path | None = None,
    progress: bool = True,
) -> None:
    """Train, from `checkpoint` if that exists, and leave the module's model calibrated and at its best weights."""
    data, method, ranks = module.data, module.method, module.ranks
    if data.steps and any(parameter.requires_grad for parameter in method.parameters()):
        _ = data.train_shots, data.val_dataloader()  # load and check the data before the clock starts
        bf16, spec = data.settings.device.bf16, module.model.spec
        image_classes = spec.kind == "classification" and len(spec.input_shape) == 3
        native = data.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        method.bf16 = (image_classes and native) if bf16 is None else bf16
        callbacks: list[Callback] = [Progress()] if progress and ranks.first else []
        callbacks += [LastCheckpoint(checkpoint)] if checkpoint else []
        if not (checkpoint and _resumed(module, logger, checkpoint)):
            method.prepare(data.train_tasks, data.device)
        if epochs := len(data.periods_left):
            arguments = {"logger": logger or False, "callbacks": callbacks, "max_epochs": epochs}
            with _trainer(module, ranks.size > 1, **arguments) as trainer, signals.held():
                trainer.fit(module.train(), datamodule=data)
        if data.validates:
            method.load_state_dict(module.best_weights)
    if data.validates:
        module.to(data.device).conclude()


def test(module: EpisodicModule) -> None:
    """Score every test condition, into `module.scores`. The module shares the episodes out among ranks."""
    if module.data.tests:
        with _trainer(module, False, logger=False) as trainer:
            trainer.test(module, datamodule=module.data, verbose=False)
    module.to(module.data.device).eval()


def _resumed(module: EpisodicModule, logger: Logger | None, path: Path) -> bool:
    checkpoint = module.ranks.from_first(lambda: read_checkpoint(path, module.ranks.size))
    if checkpoint is None:
        return False
    module.resume(checkpoint, path)
    if isinstance(logger, RunLogger):
        logger.rewind(checkpoint["dkt_lightning"].get("metrics"), module.data.episodes_after(module.progress["steps"]))
    return True


@contextmanager
def _trainer(module: EpisodicModule, together: bool, **arguments: Any) -> Iterator[Trainer]:
    """A Trainer without Lightning's banners, tips and signal handlers."""
    device, on_interrupt = module.data.device, signal.getsignal(signal.SIGINT)
    if together:
        arguments |= {"strategy": ExplicitDDP(module.ranks), "num_nodes": module.ranks.size}
    logs = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [log.level for log in logs]
    for log in logs:
        log.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            trainer = Trainer(
                accelerator=device.type,
                devices=[device.index or 0] if device.type == "cuda" else 1,
                plugins=[WholeCheckpoints(), *([] if together else [LightningEnvironment()])],
                use_distributed_sampler=False,
                reload_dataloaders_every_n_epochs=1,
                num_sanity_val_steps=0,
                log_every_n_steps=1,
                inference_mode=False,  # methods that adapt by descent need gradients at test
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                **arguments,
            )
            # Its SIGTERM handler starts a broadcast in the midst of any other, and the run then ends with status 0.
            trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
            yield trainer
    except SystemExit as stop:  # how Lightning passes on a KeyboardInterrupt, after which it ignores Ctrl-C
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from stop
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)
