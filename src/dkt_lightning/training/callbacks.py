"""The progress bar."""

import sys
from typing import Any

from pytorch_lightning import Callback, Trainer
from tqdm import tqdm

from dkt_lightning.training.checkpoint import LastCheckpoint

__all__ = ["LastCheckpoint", "Progress"]


class Progress(Callback):
    """Counts episodes, and shows the best validation score so far. In a log file it writes twice a minute."""

    bar: Any = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        data = module.data
        self.bar = tqdm(
            desc="Training",
            initial=module.progress["steps"],
            total=data.steps,
            unit=" episodes" if data.source.has_tasks else " steps",
            unit_scale=data.episodes_per_step,
            bar_format="{l_bar}{bar}| {n:.0f}/{total:.0f} [{elapsed}<{remaining}, {rate_noinv_fmt}{postfix}]",
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=30,
        )
        module.after_step = self.bar.update

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self.bar.set_postfix_str(f"best val {module.best_score}", refresh=False)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        if self.bar is not None:
            self.bar.close()
