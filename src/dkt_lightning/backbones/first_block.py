"""A first convolutional block that trains without a pass of batch norm over its feature map.

That map is the network's largest by far, and normalising it, with the gradient, moves more bytes than any other
part of a step. But a convolution is linear in its 3x3 patches p, so a filter w has the batch statistics

    mean = w . E[p]        variance = w' Cov[p] w

An image has few channels, so Cov[p] is 9x9 or 27x27. Batch norm then becomes a scale on the filters and a shift
after the pooling, and autograd carries the statistics' gradient through these small matrices.
"""

from typing import cast

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

MOST_CHANNELS = 4  # with more, the patches take as many bytes as the feature map


class FirstBlock(nn.Sequential):
    """3x3 convolution, batch norm, max-pool and ReLU: the function and the weights of those layers in turn."""

    folds = True

    def forward(self, x: Float[Tensor, "N channels H W"]) -> Tensor:
        convolution, norm, pool = cast(nn.Conv2d, self[0]), cast(nn.BatchNorm2d, self[1]), self[2]
        if not (self.folds and norm.training and x.shape[1] <= MOST_CHANNELS):
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            filters = convolution.weight.flatten(1).double()
            patch_mean, patch_covariance = _patch_moments(x.to(convolution.weight.dtype))
            mean, variance = filters @ patch_mean, (filters @ patch_covariance * filters).sum(1).clamp_min(0)
            _track(norm, mean.detach(), variance.detach(), count=x[:, 0].numel())
            scale = norm.weight * (variance + norm.eps).rsqrt()
            shift = norm.bias - mean * scale
            weight = convolution.weight * scale.to(convolution.weight.dtype).view(-1, 1, 1, 1)
        pooled = pool(functional.conv2d(x, weight, padding=1))
        return (pooled + shift.to(pooled.dtype).view(-1, 1, 1)).relu_()


def run_layer_by_layer(network: nn.Module) -> None:
    """Turn the shortcut off, as a method must that changes what batch norm does."""
    for block in network.modules():
        if isinstance(block, FirstBlock):
            block.folds = False


def _patch_moments(x: Float[Tensor, "N channels H W"]) -> tuple[Float[Tensor, " K"], Float[Tensor, "K K"]]:
    """E[p] and Cov[p]. Images are summed in float64, since the variance of an edge filter is a small difference."""
    images, _, height, width = x.shape
    windows = functional.pad(x.contiguous(), (1, 1, 1, 1)).unfold(2, height, 1).unfold(3, width, 1)
    patches = windows.reshape(images, -1, height * width)
    mean = patches.mean(2).double().mean(0)
    return mean, (patches @ patches.mT).double().mean(0) / (height * width) - mean.outer(mean)


def _track(norm: nn.BatchNorm2d, mean: Float[Tensor, " C"], variance: Float[Tensor, " C"], count: int) -> None:
    """Update the running statistics as batch norm does."""
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    norm.num_batches_tracked += 1
    momentum = cast(float, norm.momentum)
    norm.running_mean.lerp_(mean.to(norm.running_mean.dtype), momentum)
    norm.running_var.lerp_((variance * (count / (count - 1))).to(norm.running_var.dtype), momentum)
