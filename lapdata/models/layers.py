"""Pieces that several networks are made of."""

from collections.abc import Callable

from torch import Tensor, nn
from torch.nn import functional as F

from lapdata.models.backbones import STRIDES
from lapdata.models.segmenter import resized


def convolution(
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    dilation: int = 1,
    activation: type[nn.Module] = nn.ReLU,
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, dilation * (kernel // 2), dilation, bias=False),
        nn.BatchNorm2d(outputs),
        activation(),
    )


def on_padded(layers: Callable[[Tensor], Tensor], pictures: Tensor, least_width: int = 0) -> Tensor:
    """Their maps of pictures of any size, which they get with sides that are multiples of 32."""
    height, width = pictures.shape[-2:]
    right = max(-width % STRIDES[-1], least_width - width)
    maps = layers(F.pad(pictures, (0, right, 0, -height % STRIDES[-1])))
    stride = (width + right) // maps.shape[-1]
    return maps[..., : -(-height // stride), : -(-width // stride)]


def resized_logits(logits: Tensor, like: Tensor) -> Tensor:
    """In full precision, and in planes: for few channels, that is faster than channels last."""
    return resized(logits.float().contiguous(), like)
