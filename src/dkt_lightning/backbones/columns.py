"""The backbone for a table's columns, and for the images that it names."""

import itertools
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from dkt_lightning.backbones.base import Backbone, require_widths
from dkt_lightning.backbones.conv import ConvNet
from dkt_lightning.episode import Inputs, InputShape
from dkt_lightning.errors import require_positive

GATE_SPEED = 5.0  # a gate is one number a column, so it can safely move faster than the weights
KNOTS, CURVES = 8, 2


class Columns(Backbone):
    """Four kinds of feature of standardised columns x, and of the gated columns u = exp(g) * x:

    u + u W, which starts as x; two curves of each column alone, as sums of Gaussian bumps; `learned`
    products (a . u)(b . u); and `learned` outputs of a small tanh network of u.

    The first three have few weights, so a dozen tasks are enough to learn them. A network alone needs many
    more, and meanwhile memorises rows through the irrelevant columns.
    """

    knots: Tensor

    def __init__(self, inputs: int, hidden: Sequence[int], learned: int) -> None:
        super().__init__()
        self.gates = nn.Parameter(torch.zeros(inputs))
        self.mixing = nn.Parameter(torch.zeros(inputs, inputs))
        self.register_buffer("knots", torch.linspace(-2.5, 2.5, KNOTS))
        self.curves = nn.Parameter(0.1 * torch.randn(inputs, KNOTS, CURVES))
        self.factors = nn.Linear(inputs, 2 * learned, bias=False)
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in itertools.pairwise([inputs, *hidden]))
        self.readout = nn.Linear(hidden[-1], learned, bias=False)
        self.out_features = (1 + CURVES) * inputs + 2 * learned

    def forward(self, x: Float[Tensor, "N columns"]) -> Float[Tensor, "N D"]:
        bumps = (-(x.unsqueeze(-1) - self.knots).square().clamp_max(30)).exp()  # denormals are slow
        curves = torch.einsum("ndk,dkc->ndc", bumps, self.curves).flatten(1)
        u = hidden = x * (GATE_SPEED * self.gates).exp()
        left, right = self.factors(u).chunk(2, -1)
        for layer in self.layers:
            hidden = layer(hidden).tanh()
        return torch.cat([u + u @ self.mixing, curves, left * right, self.readout(hidden)], -1)


class Pictures(Backbone):
    """A small ConvNet, projected to a few features so that an image does not drown the columns beside it."""

    def __init__(self, input_shape: tuple[int, ...], channels: int) -> None:
        super().__init__()
        self.network = ConvNet(input_shape, channels=channels)
        self.project = nn.Linear(self.network.out_features, 2 * channels)
        self.out_features = 2 * channels

    def forward(self, x: Float[Tensor, "N channels H W"]) -> Float[Tensor, "N D"]:
        return self.project(self.network(x))


class Joint(Backbone):
    """The features of each entry of a dict of inputs, side by side."""

    def __init__(self, parts: dict[str, Backbone]) -> None:
        super().__init__()
        self.parts = nn.ModuleDict(dict(sorted(parts.items())))
        self.out_features = sum(part.out_features for part in parts.values())

    def forward(self, x: Inputs) -> Float[Tensor, "N D"]:
        assert isinstance(x, dict)
        return torch.cat([part(x[key]) for key, part in self.parts.items()], -1)


def columns(input_shape: InputShape, hidden: Sequence[int] = (16,), learned: int = 4, channels: int = 16) -> Backbone:
    """`Columns` for a vector, `Pictures` for an image, and one of these for each entry of a dict."""
    require_positive("backbone", learned=learned, channels=channels)
    require_widths(hidden)
    if isinstance(input_shape, dict):
        return Joint({key: columns(shape, hidden, learned, channels) for key, shape in input_shape.items()})
    if len(input_shape) == 1:
        return Columns(input_shape[0], hidden, learned)
    return Pictures(input_shape, channels)
