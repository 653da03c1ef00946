"""Backbones for vectors."""

import itertools
import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from dkt_lightning.backbones.base import Backbone, require_widths
from dkt_lightning.episode import InputShape
from dkt_lightning.errors import UserError


class Identity(Backbone):
    """The flattened input, which makes DKT a plain GP with meta-learned hyperparameters."""

    def __init__(self, input_shape: InputShape) -> None:
        super().__init__()
        self.out_features = _width(input_shape)

    def forward(self, x: Float[Tensor, "N ..."]) -> Float[Tensor, "N D"]:
        return x.flatten(1)


class MLP(Backbone):
    """Linear layers of the `hidden` widths, each followed by a ReLU.

    With `shortcut`, the features are a linear map of the input plus a correction computed from those layers,
    and they start as the input itself. ReLU features alone extrapolate badly under a stationary kernel.
    """

    def __init__(self, input_shape: InputShape, hidden: Sequence[int] = (40, 40), shortcut: bool = False) -> None:
        require_widths(hidden)
        super().__init__()
        inputs = _width(input_shape)
        self.out_features = inputs if shortcut else hidden[-1]
        self.layers = nn.Sequential()
        for before, after in itertools.pairwise([inputs, *hidden]):
            self.layers.extend([nn.Linear(before, after), nn.ReLU()])
        self.shortcut = nn.Parameter(torch.zeros(inputs, inputs)) if shortcut else None
        if shortcut:
            correction = nn.Linear(hidden[-1], inputs, bias=False)
            nn.init.zeros_(correction.weight)
            self.layers.append(correction)

    def forward(self, x: Float[Tensor, "N ..."]) -> Float[Tensor, "N D"]:
        x = x.flatten(1)
        return self.layers(x) if self.shortcut is None else x + x @ self.shortcut + self.layers(x)


def _width(input_shape: InputShape) -> int:
    if isinstance(input_shape, dict):
        raise UserError("This backbone cannot take images together with other columns. Use backbone=columns.")
    return math.prod(input_shape)
