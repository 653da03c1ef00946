"""Episodes from rows that belong to tasks of any size."""

import logging
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from dkt_lightning.data.draws import Draws
from dkt_lightning.data.source import Pool, PooledTasks
from dkt_lightning.episode import Episode, Rows, Shots
from dkt_lightning.errors import UserError

WINDOW = 512
Drawn = tuple[Int[Tensor, "B _"], Bool[Tensor, "B _ 1"] | None]  # rows, and which are not padding

log = logging.getLogger(__name__)


class GroupedTasks(PooledTasks):
    """Rows in `groups`, numbered from 0, of two rows or more. A group is a task, or one class of a task."""

    def __init__(self, pool: Pool, identity: str, groups: np.ndarray) -> None:
        super().__init__(pool, identity)
        shuffled = np.random.RandomState(0).permutation(len(groups))
        self.order = torch.from_numpy(shuffled[np.argsort(groups[shuffled], kind="stable")])
        self.sizes = torch.from_numpy(np.bincount(groups))
        self.starts = self.sizes.cumsum(0) - self.sizes
        self.smallest, self.largest = int(self.sizes.min()), int(self.sizes.max())

    def fit(self, shots: Shots, training: bool = False) -> Shots:
        """No more than the largest group can fill."""
        shot = min(shots.shot, self.largest - 1)
        if shot < shots.shot and not training:
            log.warning(f"Scoring with shots.shot={shot}, as many as the held-out tasks allow.")
        return replace(shots, shot=shot, query=min(shots.query, self.largest - shot))

    def draw(self, draws: Draws, groups: Int[Tensor, "B G"], shots: Shots) -> tuple[Drawn, Drawn]:
        """Distinct support and query rows, group after group. A small group keeps one row to query,
        and every group of an episode has as many queries as its smallest.

        They come from a window at a random place in the shuffled group, so that a huge one costs no more.
        """
        count, sizes = shots.shot + shots.query, self.sizes[groups].unsqueeze(-1)
        window = torch.arange(max(min(self.largest, WINDOW), count), device=sizes.device)
        places = draws.choose_from("examples", count, window < sizes)
        places = (places + draws.bits("window", *sizes.shape[1:]) % sizes) % sizes
        rows = self.order[self.starts[groups].unsqueeze(-1) + places]

        learned = (sizes - 1).clamp_max(shots.shot)
        support, query = window[: shots.shot], learned + window[: shots.query]
        support_mask = (support < learned).flatten(1).unsqueeze(-1) if self.smallest <= shots.shot else None
        balanced = (window[: shots.query] < (sizes - learned).amin(1, keepdim=True)).expand_as(query)
        query_mask = balanced.flatten(1).unsqueeze(-1) if self.smallest < count else None
        support_rows = rows.gather(-1, support.minimum(learned - 1))  # padding never shows a query
        return (support_rows.flatten(1), support_mask), (rows.gather(-1, query).flatten(1), query_mask)


class RegressionTasks(GroupedTasks):
    """Each episode is one of the `tasks`, all equally likely."""

    def __init__(
        self,
        pool: Pool,
        identity: str,
        tasks: np.ndarray,
        y: Float[Tensor, "N C"],
        observed: Bool[Tensor, "N C"],
    ) -> None:
        super().__init__(pool, identity, np.unique(tasks, return_inverse=True)[1])
        self.y, self.observed = y, None if observed.all() else observed

    def pick(self, draws: Draws, shots: Shots) -> Episode:
        parts = self.draw(draws, draws.integers("task", len(self.sizes), 1), shots)
        (support, _), (query, _) = parts
        masks = [self._mask(rows, real) for rows, real in parts]
        return Episode(support, self.y[support], query, self.y[query], *masks)

    def _mask(self, rows: Tensor, real: Tensor | None) -> Tensor | None:
        if self.observed is None:
            return real
        return self.observed[rows] if real is None else self.observed[rows] & real


class LabelTasks(GroupedTasks):
    """Each episode is a few classes of one task, in random order, so tasks need not share labels."""

    def __init__(self, pool: Pool, identity: str, tasks: np.ndarray, labels: np.ndarray) -> None:
        task_codes = np.unique(tasks, return_inverse=True)[1]
        names, label_codes = np.unique(labels, return_inverse=True)
        pairs, groups = np.unique(task_codes * len(names) + label_codes, return_inverse=True)
        super().__init__(pool, identity, groups)
        self.labels, self.classes = torch.from_numpy(label_codes), len(names)
        self.ways = torch.from_numpy(np.bincount(pairs // len(names)))
        self.first_group = self.ways.cumsum(0) - self.ways
        self.fewest_ways, self.most_ways = int(self.ways.min()), int(self.ways.max())

    def fit(self, shots: Shots, training: bool = False) -> Shots:
        """No more classes than every task has."""
        if shots.way < 2:
            raise UserError(f"shots.{'train_' * training}way must be 2 or more, not {shots.way}.")
        if self.fewest_ways < shots.way and not training:
            log.info(f"Scoring with shots.way={self.fewest_ways}, as many classes as each held-out task has.")
        return replace(super().fit(shots, training), way=min(shots.way, self.fewest_ways))

    def pick(self, draws: Draws, shots: Shots) -> Episode:
        device, task = self.ways.device, draws.integers("task", len(self.ways), 1)
        present = torch.arange(self.most_ways, device=device) < self.ways[task]
        groups = self.first_group[task] + draws.choose_from("classes", shots.way, present)
        (support, support_mask), (query, query_mask) = self.draw(draws, groups, shots)

        def one_hot(each: int) -> Tensor:
            y = torch.eye(shots.way, device=device).unsqueeze(1).expand(len(task), -1, each, -1)
            return y.flatten(1, 2)

        return Episode(support, one_hot(shots.shot), query, one_hot(shots.query), support_mask, query_mask)

    def rows(self, draws: Draws) -> Rows:
        return self.labelled_rows(draws, self.labels, self.classes)
