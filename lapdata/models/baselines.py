"""The papers' one-frame baselines: segmentation-models-pytorch's decoders on a timm backbone.

That library is imported only when one of them is built. models/baselines.md describes them.
"""

from abc import abstractmethod
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from lapdata.domain.classes import IGNORE
from lapdata.models import losses
from lapdata.models.backbones import STRIDES, Backbone
from lapdata.models.layers import on_padded, resized_logits
from lapdata.models.ranks import whole_batch
from lapdata.models.segmenter import NetworkOptions, Segmenter, Truth, resized

_WITH_STEM = (2, *STRIDES)
_ATROUS_RATES = (6, 12, 18)
_DROPOUT = 0.1
_NEARLY_CERTAIN = 1 - 1e-6


def dice_bce_loss(log_probabilities: Tensor, truth: Truth) -> Tensor:
    """1 - the mean soft Dice of the batch's classes, plus each class's binary cross-entropy."""
    known, masks = losses.marginal(log_probabilities, truth), truth.masks[:, None]
    counted = masks != IGNORE
    true = masks == torch.arange(known.shape[1], device=masks.device)[:, None, None]
    chances = known.exp() * counted
    errors = -known.where(true, torch.log1p(-chances.clamp(max=_NEARLY_CERTAIN)))
    overlap, predicted, pixels = (
        whole_batch(part.sum((0, 2, 3))) for part in (chances * true, chances, true)
    )
    missed = 1 - (2 * overlap + 1) / (predicted + pixels + 1)
    return losses.weighted_mean(missed, pixels > 0) + losses.weighted_mean(
        errors.mean(1, keepdim=True), counted
    )


class Baseline(Segmenter):
    """A backbone, a decoder, and `classes`, which turns the decoder's features into logits."""

    backbone: Backbone
    classes: nn.Conv2d

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone = backbone
        self.objective = nn.Identity()

    @abstractmethod
    def _decode(self, maps: list[Tensor]) -> Tensor:
        """Features from the backbone's maps, which come the finest first."""

    def _logits(self, padded: Tensor) -> Tensor:
        logits: Tensor = self.classes(self._decode(self.backbone(padded)))
        return logits

    def _log_probabilities(self, pictures: Tensor, like: Tensor) -> Tensor:
        # A group norm needs more than one value, even in the coarsest map.
        logits = on_padded(self._logits, pictures, least_width=2 * STRIDES[-1])
        return resized_logits(logits, like).log_softmax(1)

    def forward(self, pictures: Tensor) -> Tensor:
        return self._log_probabilities(pictures, pictures)

    def loss(self, pictures: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
        log_probabilities = self._log_probabilities(pictures, truth.masks)
        return dice_bce_loss(log_probabilities, truth), log_probabilities


class UNetOptions(NetworkOptions):
    backbone: str
    channels: list[Annotated[int, Field(ge=4, le=1024)]] = Field(
        default=[256, 128, 64, 32, 16], min_length=3, max_length=5
    )


class UNet(Baseline):
    """Each of `channels` is a block that doubles the size: five end at the input's."""

    Options = UNetOptions

    def __init__(self, options: UNetOptions, class_count: int) -> None:
        from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder

        # Three blocks need no map at stride 2, which some backbones lack.
        with_stem = len(options.channels) >= len(STRIDES)
        super().__init__(Backbone(options.backbone, _WITH_STEM if with_stem else STRIDES))
        inputs = [3, *self.backbone.channels]
        self.blocks = UnetDecoder(inputs, options.channels, len(options.channels)).blocks
        self.classes = nn.Conv2d(options.channels[-1], class_count, 3, padding=1)

    def _skip(self, level: int, skipped: Tensor, coarser: Tensor) -> Tensor:
        return skipped

    def _decode(self, maps: list[Tensor]) -> Tensor:
        features, *skips = reversed(maps)
        for level, block in enumerate(self.blocks):
            skip = self._skip(level, skips[level], features) if level < len(skips) else None
            features = block(features, 2 * features.shape[2], 2 * features.shape[3], skip)
        return features


class AttentionGate(nn.Module):
    """Additive attention: the coarser features decide how much of each skipped pixel passes."""

    def __init__(self, skipped: int, coarser: int) -> None:
        super().__init__()
        hidden = max(1, skipped // 2)
        self.skipped = nn.Conv2d(skipped, hidden, 2, stride=2, bias=False)
        self.coarser = nn.Conv2d(coarser, hidden, 1)
        self.share = nn.Conv2d(hidden, 1, 1)

    def forward(self, skipped: Tensor, coarser: Tensor) -> Tensor:
        share = self.share(F.relu(self.skipped(skipped) + self.coarser(coarser))).sigmoid()
        return skipped * resized(share, skipped)


class AttentionUNet(UNet):
    def __init__(self, options: UNetOptions, class_count: int) -> None:
        super().__init__(options, class_count)
        deepest, *skips = reversed(self.backbone.channels)
        self.gates = nn.ModuleList(
            map(AttentionGate, skips, [deepest, *options.channels], strict=False)
        )

    def _skip(self, level: int, skipped: Tensor, coarser: Tensor) -> Tensor:
        gated: Tensor = self.gates[level](skipped, coarser)
        return gated


class DeepLabOptions(NetworkOptions):
    backbone: str
    channels: int = Field(default=256, ge=16, le=1024)


class DeepLabV3Plus(Baseline):
    Options = DeepLabOptions

    def __init__(self, options: DeepLabOptions, class_count: int) -> None:
        from segmentation_models_pytorch.decoders.deeplabv3.decoder import DeepLabV3PlusDecoder

        super().__init__(Backbone(options.backbone, dilated=True))
        self.decoder = DeepLabV3PlusDecoder(
            encoder_channels=[0, 0, *self.backbone.channels],
            encoder_depth=5,
            out_channels=options.channels,
            atrous_rates=_ATROUS_RATES,
            output_stride=16,
            aspp_separable=True,
            aspp_dropout=_DROPOUT,
        )
        self.classes = nn.Conv2d(options.channels, class_count, 1)

    def _decode(self, maps: list[Tensor]) -> Tensor:
        # The decoder counts levels from stride 1, and reads only strides 4 and 16.
        features: Tensor = self.decoder([None, None, *maps])
        return features


class FpnOptions(NetworkOptions):
    backbone: str
    channels: int = Field(default=256, ge=64, le=1024, multiple_of=64)


class Fpn(Baseline):
    """The pyramid is `channels` wide, and its four heads half of that."""

    Options = FpnOptions

    def __init__(self, options: FpnOptions, class_count: int) -> None:
        from segmentation_models_pytorch.decoders.fpn.decoder import FPNDecoder

        super().__init__(Backbone(options.backbone))
        self.decoder = FPNDecoder(
            self.backbone.channels,
            pyramid_channels=options.channels,
            segmentation_channels=options.channels // 2,
            dropout=_DROPOUT,
        )
        self.classes = nn.Conv2d(options.channels // 2, class_count, 1)

    def _decode(self, maps: list[Tensor]) -> Tensor:
        features: Tensor = self.decoder(maps)
        return features
