"""The small convolutional networks of the few-shot literature, laid out channels-last."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from dkt_lightning.backbones.base import Backbone, image_shape
from dkt_lightning.backbones.first_block import FirstBlock
from dkt_lightning.episode import InputShape
from dkt_lightning.errors import require_positive


class Convolutional(Backbone):
    """Layers whose last feature map, of `map_shape`, is flattened with its channels innermost."""

    def __init__(self, layers: list[nn.Module], map_shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.map_shape = map_shape
        self.out_features = math.prod(map_shape)

    def forward(self, x: Float[Tensor, "N channels H W"]) -> Float[Tensor, "N D"]:
        return self.layers(x.to(memory_format=torch.channels_last)).permute(0, 2, 3, 1).flatten(1)


class ConvNet(Convolutional):
    """Conv-4 and Conv-6: 3x3 convolution, batch norm, ReLU and, in the first `pooled` blocks, 2x2 max-pool.

    Pooling before the ReLU, and leaving out a bias that batch norm would remove, is the same function in
    less time.
    """

    def __init__(self, input_shape: InputShape, blocks: int = 4, pooled: int = 4, channels: int = 64) -> None:
        require_positive("backbone", blocks=blocks, pooled=pooled, channels=channels)
        shrink = 2 ** min(pooled, blocks)
        inputs, height, width = image_shape(input_shape, smallest=shrink)
        layers: list[nn.Module] = [
            (nn.Sequential if block else FirstBlock)(
                nn.Conv2d(channels if block else inputs, channels, 3, padding=1, bias=False),
                nn.BatchNorm2d(channels),
                nn.MaxPool2d(2) if block < pooled else nn.Identity(),
                nn.ReLU(),
            )
            for block in range(blocks)
        ]
        super().__init__(layers, (channels, height // shrink, width // shrink))


class Conv3(Convolutional):
    """The paper's head-pose network: three 3x3 convolutions of stride 2 and dilation 2, with ReLUs.

    Such a layer reads only every second row and column of its input. Computing just those is the same function
    with a third of the arithmetic: drop the image's odd pixels, then convolve without dilation at strides 2, 2 and 1.
    """

    def __init__(self, input_shape: InputShape, channels: int = 36) -> None:
        require_positive("backbone", channels=channels)
        inputs, height, width = image_shape(input_shape, smallest=29)
        layers: list[nn.Module] = []
        for block, stride in enumerate((2, 2, 1)):
            layers += [nn.Conv2d(channels if block else inputs, channels, 3, stride), nn.ReLU()]
            height, width = (height - 3) // 2, (width - 3) // 2
        super().__init__(layers, (channels, height, width))

    def forward(self, x: Float[Tensor, "N channels H W"]) -> Float[Tensor, "N D"]:
        return super().forward(x[..., ::2, ::2])
