import copy

import pytest
import torch
from torch import nn

from dkt_lightning.backbones.conv import Conv3, ConvNet
from dkt_lightning.backbones.first_block import run_layer_by_layer
from dkt_lightning.backbones.mlp import MLP
from dkt_lightning.backbones.resnet import ResNet


@pytest.mark.parametrize(
    ("build", "shape", "features"),
    [
        (ConvNet, (3, 84, 84), 1600),
        (ConvNet, (1, 28, 28), 64),
        (lambda shape: ConvNet(shape, blocks=6), (3, 84, 84), 1600),
        (Conv3, (1, 100, 100), 2916),
        (lambda shape: ResNet(shape, 10), (3, 64, 64), 512),
        (MLP, (1,), 40),
    ],
)
def test_widths_are_the_papers(build, shape, features):
    backbone = build(shape)
    assert backbone.out_features == features
    assert backbone(torch.randn(2, *shape)).shape == (2, features)


def test_conv4_is_the_usual_network():
    """The usual block has a bias, and its ReLU before the pool."""
    torch.manual_seed(0)
    ours, usual = ConvNet((3, 32, 32)).double(), nn.Sequential()
    for convolution, norm, *_ in ours.layers:
        nn.init.normal_(norm.weight)
        biased = nn.Conv2d(convolution.in_channels, 64, 3, padding=1).double()
        biased.weight.data = convolution.weight.data.contiguous()
        usual.extend([biased, norm, nn.ReLU(), nn.MaxPool2d(2)])
    x = torch.randn(4, 3, 32, 32, dtype=torch.float64)
    torch.testing.assert_close(ours(x), usual(x).permute(0, 2, 3, 1).flatten(1))


def folded_and_plain(shape, dtype):
    folded = ConvNet(shape).layers[0].to(dtype)
    for parameter in folded[1].parameters():  # a negative scale turns the pool's maximum into a minimum
        nn.init.normal_(parameter)
    run_layer_by_layer(plain := copy.deepcopy(folded))
    return folded, plain


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 17, 22)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-3)])
def test_the_folded_first_block_is_its_layers_in_turn(shape, dtype, tolerance):
    torch.manual_seed(0)
    x = 2 + torch.randn(6, *shape, dtype=dtype).cumsum(-1).clamp_min(0) / 4  # smooth, off centre, and partly blank
    weights, outcomes = torch.randn(6, 64, shape[1] // 2, shape[2] // 2, dtype=dtype), []
    for block, norm_calls in zip(folded_and_plain(shape, dtype), (0, 1), strict=True):
        calls = []
        block[1].register_forward_hook(lambda *_, calls=calls: calls.append(1))
        (weights * (output := block(x))).mean().backward()
        outcomes.append([output, *(1000 * p.grad for p in block.parameters()), *block.buffers()])
        assert len(calls) == norm_calls
    torch.testing.assert_close(*outcomes, rtol=tolerance, atol=tolerance)


def test_the_folded_first_block_rounds_no_worse_in_bf16():
    torch.manual_seed(0)
    (folded, plain), x = folded_and_plain((3, 20, 20), torch.float32), torch.randn(8, 3, 20, 20)
    exact = plain(x)
    with torch.autocast("cpu", torch.bfloat16):
        assert folded(x).dtype == torch.bfloat16
        assert (folded(x) - exact).norm() < 1.5 * (plain(x) - exact).norm()


@pytest.mark.parametrize("channels", [1, 3])
def test_activations_are_channels_last(channels):
    first_pool, seen = (backbone := ConvNet((channels, 16, 16))).layers[0][2], []
    first_pool.register_forward_hook(lambda _, inputs, __: seen.extend(inputs))
    backbone(torch.randn(2, channels, 16, 16))
    assert seen[0].is_contiguous(memory_format=torch.channels_last)


def test_the_shortcut_starts_as_the_input():
    x = torch.randn(5, 3)
    assert torch.equal(MLP((3,), shortcut=True)(x), x)


@pytest.mark.parametrize("size", [29, 32, 35, 100])
def test_conv3_is_the_papers_dilated_network(size):
    ours, x = Conv3((1, size, size)).double(), torch.randn(2, 1, size, size, dtype=torch.float64)
    expected = x
    for layer in ours.layers[::2]:
        expected = nn.functional.conv2d(expected, layer.weight, layer.bias, stride=2, dilation=2).relu()
    torch.testing.assert_close(ours(x), expected.permute(0, 2, 3, 1).flatten(1))
    assert ours.map_shape == expected.shape[1:]
