"""Classification episodes: a few classes, and a few examples of each."""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor

from dkt_lightning.data.draws import Draws
from dkt_lightning.data.source import Pool, PooledTasks
from dkt_lightning.episode import Episode, Rows, Shots
from dkt_lightning.errors import UserError


class ClassTasks(PooledTasks):
    """Episodes over a pool that holds its classes one after another, with the `sizes` given by name.

    With `pad`, a class need only fill the support and one query, and its missing queries are masked.
    """

    def __init__(self, pool: Pool, identity: str, sizes: Mapping[str, int], split: str, pad: bool = False) -> None:
        super().__init__(pool, identity)
        self.class_sizes, self.split, self.pad = dict(sizes), split, pad
        self.largest, self.smallest = max(sizes.values(), default=0), min(sizes.values(), default=0)
        self.sizes = torch.tensor(list(sizes.values()), dtype=torch.long)
        self.starts = self.sizes.cumsum(0) - self.sizes
        self.labels = torch.arange(len(sizes)).repeat_interleave(self.sizes)

    def fit(self, shots: Shots, training: bool = False) -> Shots:
        key = "shots.train_" if training else "shots."
        if not 2 <= shots.way <= len(self.class_sizes):
            raise UserError(
                f"{key}way is {shots.way}, and the {self.split} split has {len(self.class_sizes)} classes. "
                "Choose from 2 ways up to the number of classes, or add classes."
            )
        queries = 1 if training or self.pad else shots.query
        if self.smallest < shots.shot + queries:
            name = min(self.class_sizes, key=self.class_sizes.__getitem__)
            fewer = f"{key}shot" if queries == 1 else f"{key}shot or {key}query"
            raise UserError(
                f"Class '{name}' of the {self.split} split has {self.smallest} images, and an episode needs "
                f"{shots.shot + queries}: {shots.shot} to learn from and {queries} to query. "
                f"Add images, or lower {fewer}."
            )
        return replace(shots, query=min(shots.query, (self.largest if self.pad else self.smallest) - shots.shot))

    def pick(self, draws: Draws, shots: Shots) -> Episode:
        device = self.sizes.device
        classes = draws.choose("classes", shots.way, among=len(self.class_sizes))
        sizes = self.sizes[classes].unsqueeze(-1)
        present = torch.arange(self.largest, device=device) < sizes
        places = draws.choose_from("examples", shots.shot + shots.query, present)
        rows = self.starts[classes].unsqueeze(-1) + places % sizes
        y = torch.eye(shots.way, device=device).unsqueeze(1).expand(*rows.shape, -1)

        def split(values: Tensor) -> tuple[Tensor, Tensor]:
            return values[:, :, : shots.shot].flatten(1, 2), values[:, :, shots.shot :].flatten(1, 2)

        (support_x, query_x), (support_y, query_y) = split(rows), split(y)
        padded = self.smallest < shots.shot + shots.query
        query_mask = split((places < sizes).unsqueeze(-1))[1] if padded else None
        return Episode(support_x, support_y, query_x, query_y, query_mask=query_mask)

    def rows(self, draws: Draws) -> Rows:
        return self.labelled_rows(draws, self.labels, len(self.class_sizes))
