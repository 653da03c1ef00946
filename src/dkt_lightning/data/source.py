"""Where episodes come from."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from jaxtyping import Int
from torch import Tensor

from dkt_lightning.data.draws import Draws
from dkt_lightning.episode import Episode, Inputs, Rows, Shots, TaskSpec, map_inputs

Embed = Callable[[Inputs], Tensor]


class Tasks(ABC):
    """One split's tasks. Sampling keeps no state and never waits for the host."""

    identity: str  # equal only for splits that give equal episodes from equal draws
    examples: int | None = None  # the length of an epoch, if there is one

    @abstractmethod
    def sample(self, draws: Draws, shots: Shots) -> Episode: ...

    def fit(self, shots: Shots, training: bool = False) -> Shots:
        """The size that episodes will have. Training may get fewer queries than it asks for."""
        return shots

    def count(self, wanted: int) -> int:
        """The number of held-out episodes to score."""
        return wanted

    def rows(self, draws: Draws) -> Rows:
        """One example a draw, without regard to tasks."""
        episode = self.sample(draws, Shots(way=1, shot=1, query=0))
        mask = None if episode.support_mask is None else episode.support_mask[:, 0]
        return Rows(map_inputs(lambda x: x[:, 0], episode.support_x), episode.support_y[:, 0], mask)

    def embedded(self, embed: Embed) -> "Tasks":
        """The same episodes, with their inputs passed through a fixed function."""
        return _EmbeddedTasks(self, embed)

    def to(self, device: torch.device) -> "Tasks":
        """Move the tensors that sampling reads, in place."""
        for name, value in vars(self).items():
            if isinstance(value, Tensor | Pool):
                setattr(self, name, value.to(device))
        return self


class Pool(ABC):
    """A fixed collection of inputs, found by row number."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def fetch(self, rows: Int[Tensor, "B N"], draws: Draws | None = None) -> Inputs:
        """Network-ready inputs `(B N ...)`. A training pool augments them when it is given draws."""

    def to(self, device: torch.device) -> "Pool":
        return self


class PooledTasks(Tasks):
    """Tasks that pick their inputs from a pool."""

    def __init__(self, pool: Pool, identity: str) -> None:
        self.pool = pool
        self.identity = identity
        self.examples = len(pool)

    @abstractmethod
    def pick(self, draws: Draws, shots: Shots) -> Episode:
        """Episodes whose inputs are row numbers."""

    def sample(self, draws: Draws, shots: Shots) -> Episode:
        episode = self.pick(draws, shots)
        return episode.with_inputs(self.pool.fetch(cast(Tensor, episode.x), draws))

    def labelled_rows(self, draws: Draws, labels: Int[Tensor, " rows"], classes: int) -> Rows:
        """One example a draw, labelled among all of the split's classes."""
        rows = draws.integers("row", len(self.pool), 1)
        y = labels[rows] == torch.arange(classes, device=rows.device)
        return Rows(map_inputs(lambda x: x[:, 0], self.pool.fetch(rows, draws)), y.float())

    def embedded(self, embed: Embed) -> "PooledTasks":
        tasks = copy.copy(self)
        tasks.pool = _EmbeddedPool(self.pool, embed)
        return tasks


@dataclass(frozen=True)
class TaskSource:
    """A dataset. Its splits are `train`, `val`, `test` and any further `test_<condition>`, loaded on demand."""

    spec: TaskSpec
    splits: Mapping[str, Callable[[], Tasks]]
    provenance: dict[str, Any] = field(default_factory=dict)  # such as `edition` and `source_resolution`
    # Conditions that need a training run of their own, each with the dataset settings that it changes.
    child_runs: dict[str, dict[str, Any]] = field(default_factory=dict)
    ways: dict[str, int] = field(default_factory=dict)  # each split's classes, if default ways should shrink
    members: dict[str, list[str]] = field(default_factory=dict)  # the names of each split's classes or tasks
    has_tasks: bool = True  # False: one dataset of plain rows, for a method that owns its posterior


class _EmbeddedTasks(Tasks):
    def __init__(self, tasks: Tasks, embed: Embed) -> None:
        self.tasks, self.embed, self.identity = tasks, embed, tasks.identity

    def fit(self, shots: Shots, training: bool = False) -> Shots:
        return self.tasks.fit(shots, training)

    def sample(self, draws: Draws, shots: Shots) -> Episode:
        episode = self.tasks.sample(draws, shots)
        return episode.with_inputs(self.embed(episode.x))


class _EmbeddedPool(Pool):
    """Embeds a row the first time that it is asked for."""

    CHUNK = 64

    def __init__(self, pool: Pool, embed: Embed) -> None:
        self.pool, self.embed = pool, embed
        self.known = torch.zeros(len(pool), dtype=torch.bool)
        self.features = torch.empty(0)

    def __len__(self) -> int:
        return len(self.pool)

    def fetch(self, rows: Int[Tensor, "B N"], draws: Draws | None = None) -> Tensor:
        wanted = rows.unique().cpu()
        new = wanted[~self.known[wanted]]
        for start in range(0, len(new), self.CHUNK):
            chunk = new[start : start + self.CHUNK].to(rows.device)
            z = self.embed(self.pool.fetch(chunk.unsqueeze(0)))[0]
            if not len(self.features):
                self.features = z.new_empty(len(self), *z.shape[1:])
            self.features[chunk] = z
        self.known[new] = True
        return self.features[rows]
