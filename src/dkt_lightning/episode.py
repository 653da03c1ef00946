"""The values that describe tasks and carry their examples.

Shapes throughout: B episodes, S support points, Q queries, N points of either kind, D features, C outputs.
Targets are always `(... C)` floats: one column an output for regression, one-hot rows for classes.
A mask is True where a value is observed. Its last axis is 1 for whole points, or C for single outputs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor

Inputs = Tensor | dict[str, Tensor]
InputShape = tuple[int, ...] | dict[str, tuple[int, ...]]
Kind = Literal["regression", "classification"]


def map_inputs(function: Callable[..., Tensor], *inputs: Any) -> Any:
    """Apply `function` to tensors, or to the matching entries of dicts of tensors."""
    if isinstance(inputs[0], dict):
        return {key: function(*(x[key] for x in inputs)) for key in inputs[0]}
    return function(*inputs)


def first_input(x: Inputs) -> Tensor:
    """The tensor, or the first of a dict's. They all share their leading axes and their device."""
    return next(iter(x.values())) if isinstance(x, dict) else x


@dataclass(frozen=True)
class TaskSpec:
    """What a model must know of a family of tasks. It is saved with the weights, as JSON."""

    kind: Kind
    input_shape: InputShape
    outputs: int  # regression: the targets; classification: the classes of the training split
    preprocessing: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Shots:
    """The size of an episode: `shot` and `query` count a class's examples, or a regression task's."""

    way: int
    shot: int
    query: int


@dataclass(frozen=True)
class Rows:
    """A plain minibatch, for methods that train without episodes."""

    x: Inputs
    y: Float[Tensor, "N C"]
    mask: Bool[Tensor, "N #C"] | None = None


@dataclass(frozen=True)
class Episode:
    """A batch of tasks. Padding repeats real inputs, so that it is safe to pass through a network."""

    support_x: Inputs
    support_y: Float[Tensor, "B S C"]
    query_x: Inputs
    query_y: Float[Tensor, "B Q C"]
    support_mask: Bool[Tensor, "B S #C"] | None = None
    query_mask: Bool[Tensor, "B Q #C"] | None = None

    @property
    def x(self) -> Inputs:
        """Support and query inputs together."""
        return map_inputs(lambda *parts: torch.cat(parts, 1), self.support_x, self.query_x)

    @property
    def y(self) -> Float[Tensor, "B N C"]:
        return torch.cat([self.support_y, self.query_y], 1)

    @property
    def mask(self) -> Bool[Tensor, "B N #C"] | None:
        if self.support_mask is None and self.query_mask is None:
            return None
        width = max(mask.shape[-1] for mask in (self.support_mask, self.query_mask) if mask is not None)
        parts = observed(self.support_y, self.support_mask), observed(self.query_y, self.query_mask)
        return torch.cat([part[..., :width] for part in parts], 1)

    def with_inputs(self, x: Inputs) -> "Episode":
        """The same tasks with `x`, say features, in the place of `self.x`."""
        size = self.support_y.shape[1]
        support_x, query_x = map_inputs(lambda t: t[:, :size], x), map_inputs(lambda t: t[:, size:], x)
        return replace(self, support_x=support_x, query_x=query_x)

    def folds(self, classes: bool) -> "Episode":
        """Each episode as 1 + Q // S episodes, in which the support and then S of the queries are the support.

        Every other point is a query, unless it is of one of the `classes` that the support lacks. The S queries
        are evenly spaced, so where queries come class by class, each class gives as many.
        """
        size, queries, device = self.support_y.shape[1], self.query_y.shape[1], self.support_y.device
        first = torch.arange(size, device=device)
        others = size + first * queries // size + torch.arange(queries // size, device=device).unsqueeze(1)
        chosen = torch.cat([first.unsqueeze(0), others])
        x, y, given = self.x, self.y, self.mask
        mask = torch.ones_like(y[..., :1], dtype=torch.bool) if given is None else given

        def support(values: Tensor) -> Tensor:
            return values[:, chosen].flatten(0, 1)

        def query(values: Tensor) -> Tensor:
            return values.unsqueeze(1).expand(-1, len(chosen), *values.shape[1:]).flatten(0, 1)

        is_query = (torch.arange(size + queries, device=device) != chosen.unsqueeze(-1)).all(1).unsqueeze(-1)
        scored = (mask.unsqueeze(1) & is_query).flatten(0, 1)
        if classes:
            labels = known(y, mask)
            scored = scored & (query(labels) @ support(labels).sum(1).unsqueeze(-1) > 0)
        support_mask = None if given is None else support(mask)
        return Episode(map_inputs(support, x), support(y), map_inputs(query, x), query(y), support_mask, scored)


def observed(y: Float[Tensor, "*points C"], mask: Bool[Tensor, "*points #C"] | None) -> Bool[Tensor, "*points C"]:
    """The mask in the shape of `y`, all True where there is none."""
    return torch.ones_like(y, dtype=torch.bool) if mask is None else mask.expand_as(y)


def known(y: Float[Tensor, "*points C"], mask: Bool[Tensor, "*points #C"] | None) -> Float[Tensor, "*points C"]:
    """`y` with zeros where it is masked."""
    return y.where(observed(y, mask), 0.0)


def filled(y: Float[Tensor, "*points C"], mask: Bool[Tensor, "*points #C"] | None) -> Float[Tensor, "*points C"]:
    """`y` with each masked value replaced by its column's first observed one, which any likelihood accepts."""
    if mask is None:
        return y
    first = mask.expand_as(y).flatten(0, -2).byte().argmax(0, keepdim=True)
    return y.where(mask, y.flatten(0, -2).gather(0, first)[0].nan_to_num(0.0))


def mask_for(
    log_prob: Float[Tensor, "*points K"], mask: Bool[Tensor, "*points _"] | None
) -> Bool[Tensor, "*points #K"] | None:
    """The mask of log densities. One that is of the whole point counts only if all of the point is observed."""
    return mask.all(-1, keepdim=True) if mask is not None and log_prob.shape[-1] == 1 else mask


def masked_mean(values: Float[Tensor, "B N K"], mask: Bool[Tensor, "B N #K"] | None) -> Float[Tensor, " B"]:
    """Each episode's mean over its observed values."""
    if mask is None:
        return values.mean((1, 2))
    return values.where(mask, 0.0).sum((1, 2)) / mask.expand_as(values).sum((1, 2)).clamp_min(1)
