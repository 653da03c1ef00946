"""The episodic DataModule.

Batches are drawn inside the training step, on the device, so the loaders carry no data. Lightning is handed
ranges of steps to train and conditions to score, and its own cost is paid once a range.
"""

import itertools
import logging
import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Int
from pytorch_lightning import LightningDataModule
from torch import Tensor

from dkt_lightning.data.draws import Draws
from dkt_lightning.data.source import Tasks, TaskSource
from dkt_lightning.data.streaming import ReadAhead, image_pools
from dkt_lightning.episode import Episode, Rows, Shots
from dkt_lightning.errors import UserError
from dkt_lightning.evaluation.episodes import Condition
from dkt_lightning.methods.base import Method
from dkt_lightning.settings import Settings
from dkt_lightning.training.ranks import Ranks

log = logging.getLogger(__name__)


class EpisodicDataModule(LightningDataModule):
    """Splits are loaded on first use. One Lightning epoch is the stretch between two validations."""

    def __init__(
        self, source: TaskSource, settings: Settings, method: Method, device: torch.device, ranks: Ranks | None = None
    ) -> None:
        super().__init__()
        self.source, self.settings, self.device, self.ranks = source, settings, device, ranks or Ranks()
        self.batch_rows, self.meta_learns = method.batch_rows, method.meta_learns
        self.logged = 0

    @cached_property
    def batch_size(self) -> int:
        """On each rank. A dataset without tasks that fits in one minibatch is seen whole at every step."""
        if self.batch_rows:
            return self.batch_rows if self.source.has_tasks else min(self.batch_rows, self.train_tasks.examples or 1)
        return max(1, min(self.settings.train.episodes_per_step, self.settings.train.episodes // self.ranks.size))

    @cached_property
    def batches_per_step(self) -> int:
        """One for each rank, unless one batch is the whole dataset. Every rank then has that, and it counts once."""
        whole = not self.source.has_tasks and self.batch_size == self.train_tasks.examples
        return 1 if whole else self.ranks.size

    @cached_property
    def train_tasks(self) -> Tasks:
        return self._load("train")

    @cached_property
    def read_ahead(self) -> ReadAhead:
        return ReadAhead(self.train_tasks, self._sample, self.device)

    @cached_property
    def train_shots(self) -> Shots:
        shots = self.settings.shots
        fitted = self.train_tasks.fit(Shots(shots.train_way, shots.train_shot, shots.train_query), training=True)
        if fitted.query != shots.train_query and self.source.has_tasks:
            log.info("Training with %d queries, as many as the data allows.", fitted.query)
        return fitted

    @cached_property
    def episodes_per_step(self) -> float:
        """Over all ranks. Rows count as the episodes of as many examples. Without tasks, a minibatch is one."""
        if not self.source.has_tasks:
            return self.batches_per_step
        shots = self.train_shots
        examples = (shots.shot + shots.query) * (shots.way if self.source.spec.kind == "classification" else 1)
        size = self.batch_size * self.batches_per_step
        return size / examples if self.batch_rows else size

    @cached_property
    def steps(self) -> int:
        train = self.settings.train
        if not self.meta_learns or not train.episodes:
            return 0
        if not (self.batch_rows and train.epochs):
            return max(1, int(train.episodes / self.episodes_per_step + 1e-6))
        if self.train_tasks.examples is None:
            raise UserError("This dataset is generated afresh and has no epochs. Set train.episodes instead.")
        return math.ceil(train.epochs * self.train_tasks.examples / (self.batch_size * self.batches_per_step))

    @cached_property
    def periods(self) -> list[range]:
        return _divide(range(self.steps), self.settings.train.validations)

    @cached_property
    def periods_left(self) -> list[range]:
        return self.periods

    @property
    def validates(self) -> bool:
        """Without a validation split, the last weights are kept."""
        return "val" in self.source.splits

    @cached_property
    def validation(self) -> Condition:
        return self._condition("val", self.settings.val.episodes, seed=0)

    @cached_property
    def tests(self) -> list[Condition]:
        test = self.settings.test
        names = [name for name in self.source.splits if name.startswith("test") and test.episodes]
        return [self._condition(name, test.episodes, test.seed) for name in names]

    def episodes_after(self, steps: int) -> int:
        return round(steps * self.episodes_per_step) if steps else 0

    def batch_at(self, step: Int[Tensor, ""]) -> Episode | Rows:
        """This rank's training batch, as a function of the seed and the step alone."""
        return self._sample(self.train_tasks, step)

    def _sample(self, tasks: Tasks, step: Int[Tensor, ""]) -> Episode | Rows:
        size, batches = self.batch_size, self.batches_per_step
        first = self.ranks.rank % batches * size
        numbers = step * (batches * size) + torch.arange(first, first + size, device=step.device)
        draws = Draws.of(self.settings.seed, "train", numbers)
        return tasks.rows(draws) if self.batch_rows else tasks.sample(draws, self.train_shots)

    def continue_from(self, logged: int, validated: int) -> None:
        """Leave out the steps that a checkpoint has logged, and the periods that it has validated."""
        self.logged = logged
        self.periods_left = [period for period in self.periods if period.stop > validated]

    def train_dataloader(self) -> "_Items":
        """The ranges between two logs. An empty one leads to a validation that was cut short."""
        assert self.trainer is not None
        period = self.periods_left[min(self.trainer.current_epoch, len(self.periods_left) - 1)]
        ranges = _divide(period, math.ceil(self.settings.train.logs / len(self.periods)))
        return _Items([steps for steps in ranges if steps.stop > self.logged] or [range(period.stop, period.stop)])

    def val_dataloader(self) -> "_Items":
        return _Items([self.validation] if self.validates else [])

    def test_dataloader(self) -> "_Items":
        return _Items(self.tests)

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def _load(self, split: str) -> Tasks:
        tasks = self.source.splits[split]()
        for pool in image_pools(tasks):
            pool.streamed = self.settings.device.stream
        return tasks.to(self.device)

    def _condition(self, split: str, count: int, seed: int) -> Condition:
        tasks, shots = self._load(split), self.settings.shots
        fitted = tasks.fit(Shots(shots.way, shots.shot, shots.query))
        return Condition(split, tasks, fitted, tasks.count(count), seed, self.device)


class _Items:
    """A loader of ready items. Lightning would take a list for a list of loaders."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)


def _divide(steps: range, parts: int) -> list[range]:
    edges = sorted({steps.start + len(steps) * part // parts for part in range(parts + 1)})
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]
