"""AMAY-Net: a backbone, a multi-scale module, two attentions, and a YOLO-like head.

models/amay-net.md says which parts are the paper's and which fill its gaps.
"""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.models import losses
from lapdata.models.backbones import Backbone
from lapdata.models.layers import convolution, on_padded, resized_logits
from lapdata.models.segmenter import NetworkOptions, Segmenter, Truth, resized

_HEAD_CHANNELS = 64
_TERM_WEIGHTS = (1.0, 1.0, 0.5, 0.5)
"""Of the class, IoU, box and objectness losses."""


class AmayOptions(NetworkOptions):
    backbone: str
    channels: int = Field(default=128, ge=16, le=1024)
    multiscale: bool = True
    attention: bool = True
    balanced_loss: bool = True
    balance_power: float = Field(default=0.5, ge=0, le=1)
    adaptive: bool = False


_cbs = partial(convolution, activation=nn.SiLU)


class MultiScale(nn.Module):
    """Joins a map with two coarser versions of it, and with each of those enlarged again."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(_cbs(channels, channels, 3, stride=2) for _ in range(2))
        self.up = nn.ModuleList(_cbs(channels, channels, 3) for _ in range(2))
        self.reduce = _cbs(5 * channels, channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        half = self.down[0](features)
        quarter = self.down[1](half)
        enlarged = self.up[0](resized(half, features)), self.up[1](resized(quarter, half))
        scales = [resized(maps, features) for maps in (half, quarter, *enlarged)]
        joined: Tensor = self.reduce(torch.cat([features, *scales], 1))
        return joined


class SpatialAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.where = nn.Conv2d(2, 1, 7, padding=3)

    def forward(self, features: Tensor) -> Tensor:
        summary = torch.stack([features.mean(1), features.amax(1)], 1)
        return features * torch.sigmoid(self.where(summary))


class ChannelAttention(nn.Module):
    """Unlike CBAM, this adds the mean and the maximum before the MLP."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = channels // 16
        self.what = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels)
        )

    def forward(self, features: Tensor) -> Tensor:
        summary = features.mean((2, 3)) + features.amax((2, 3))
        return features * torch.sigmoid(self.what(summary))[:, :, None, None]


def gated_log_probabilities(classes: Tensor, objectness: Tensor) -> Tensor:
    """Foreground is softmax × σ(objectness). The background gets what remains of 1."""
    gated = classes.log_softmax(1) + F.logsigmoid(objectness)
    background = torch.logaddexp(gated[:, :1], F.logsigmoid(-objectness))
    return torch.cat([background, gated[:, 1:]], 1)


class AmayLoss(nn.Module):
    pixels: Tensor

    def __init__(self, options: AmayOptions, class_count: int) -> None:
        super().__init__()
        self._power = options.balance_power if options.balanced_loss else 0
        self._focus = 2 if options.balanced_loss else 0
        # Counted as training goes, which spares a pass over every mask before the first step.
        self.register_buffer("pixels", torch.zeros(class_count, dtype=torch.int64))
        self.log_variances = nn.Parameter(torch.zeros(4), requires_grad=options.adaptive)

    def forward(
        self, log_probabilities: Tensor, objectness: Tensor, boxes: Tensor, truth: Truth
    ) -> Tensor:
        masks = truth.masks
        if self.training:
            self.pixels += losses.class_pixels(masks, len(self.pixels))
        weights = losses.class_weights(self.pixels, self._power)
        known = losses.marginal(log_probabilities, truth)
        object_errors = F.binary_cross_entropy_with_logits(
            objectness[:, 0], (masks != BACKGROUND).float(), reduction="none"
        )
        decided = (masks != IGNORE) & ~losses.open_background(truth)
        terms = torch.stack(
            [
                losses.focal_loss(known, masks, weights, self._focus),
                losses.iou_loss(known, masks),
                losses.box_loss(boxes, masks),
                losses.weighted_mean(object_errors, decided),
            ]
        )
        scales = self.log_variances.clamp(-3, 3)
        return (terms.new_tensor(_TERM_WEIGHTS) * (torch.exp(-scales) * terms + scales)).sum()


class AmayNet(Segmenter):
    Options = AmayOptions
    backbone: Backbone

    def __init__(self, options: AmayOptions, class_count: int) -> None:
        super().__init__()
        channels = options.channels
        self.backbone = Backbone(options.backbone)
        finest, *coarser = self.backbone.channels
        self.lateral = nn.ModuleList(_cbs(inputs, channels, 1) for inputs in coarser)
        self.fuse = _cbs(channels, channels, 3)
        self.multiscale = MultiScale(channels) if options.multiscale else nn.Identity()
        self.attention = (
            nn.Sequential(SpatialAttention(), ChannelAttention(channels))
            if options.attention
            else nn.Identity()
        )
        self.narrow = _cbs(channels, _HEAD_CHANNELS, 1)
        self.detail = _cbs(finest, _HEAD_CHANNELS, 1)
        self.refine = _cbs(_HEAD_CHANNELS, _HEAD_CHANNELS, 3)
        self.classes = nn.Conv2d(_HEAD_CHANNELS, class_count, 1)
        self.objectness = nn.Conv2d(_HEAD_CHANNELS, 1, 1)
        self.boxes = nn.Conv2d(_HEAD_CHANNELS, 4, 1)
        self.objective = AmayLoss(options, class_count)

    def _features(self, padded: Tensor) -> Tensor:
        """The head's features at stride 4."""
        finest, *coarser = self.backbone(padded)
        eighth, sixteenth, coarsest = (
            lateral(maps) for lateral, maps in zip(self.lateral, coarser, strict=True)
        )
        top_down = eighth + resized(sixteenth + resized(coarsest, sixteenth), eighth)
        context = self.attention(self.multiscale(self.fuse(top_down)))
        features: Tensor = self.refine(resized(self.narrow(context), finest) + self.detail(finest))
        return features

    def _logits(self, features: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
        logits = torch.cat([self.classes(features), self.objectness(features)], 1)
        logits = resized_logits(logits, like)
        return logits[:, :-1], logits[:, -1:]

    def forward(self, pictures: Tensor) -> Tensor:
        return gated_log_probabilities(*self._logits(on_padded(self._features, pictures), pictures))

    def loss(self, pictures: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
        features = on_padded(self._features, pictures)
        classes, objectness = self._logits(features, truth.masks)
        log_probabilities = gated_log_probabilities(classes, objectness)
        boxes = self.boxes(features).float().sigmoid()
        return self.objective(log_probabilities, objectness, boxes, truth), log_probabilities
