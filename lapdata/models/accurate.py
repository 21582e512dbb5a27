"""The accurate network: frozen DINOv2 and a small backbone, read by five decoders that vote.

models/accurate.md describes it.
"""

from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from lapdata.models import losses
from lapdata.models.backbones import STRIDES, Backbone
from lapdata.models.encoder import CHANNELS, PATCH, Encoder
from lapdata.models.layers import convolution, resized_logits
from lapdata.models.segmenter import NetworkOptions, Segmenter, Truth, resized

_TAPS = (-7, -4, -1)
"""The encoder's blocks whose outputs are read, counted from its end."""
_FINE_CHANNELS = 32
_DROPOUT = 0.3
_BALANCE_POWER = 0.3


class AccurateOptions(NetworkOptions):
    backbone: str
    backbone_scale: float = Field(default=1, ge=0.5, le=1)
    encoder_blocks: int = Field(default=12, ge=1, le=12)
    channels: int = Field(default=64, ge=16, le=512)


@dataclass(frozen=True, slots=True)
class Encoded:
    """`features` are `AccurateNet.encode`'s of whole frames. `views` is (batch, 2, 3): from each
    training picture to its frame, as `affine_grid` takes it; None if they are the same."""

    features: Tensor
    views: Tensor | None = None


class Context(nn.Module):
    """Narrows the features of some of the taps, and lets each patch see most of the frame."""

    def __init__(self, taps: range, channels: int) -> None:
        super().__init__()
        self._read = slice(taps.start * CHANNELS, taps.stop * CHANNELS)
        self.narrow = convolution(len(taps) * CHANNELS, channels, 1)
        self.down = convolution(channels, channels, 3, stride=2)
        self.wide = nn.ModuleList(convolution(channels, channels, 3, dilation=d) for d in (2, 3))
        self.join = convolution(channels, channels, 3)

    def forward(self, encoded: Encoded) -> Tensor:
        patches = self.narrow(F.dropout2d(encoded.features[:, self._read], _DROPOUT, self.training))
        if encoded.views is not None:
            grid = F.affine_grid(encoded.views, list(patches.shape), align_corners=False)
            patches = F.grid_sample(patches.float(), grid.float(), align_corners=False)
            patches = patches.contiguous(memory_format=torch.channels_last)
        around = self.down(patches)
        for layer in self.wide:
            around = around + layer(around)
        patches = patches + resized(around, patches)
        joined: Tensor = patches + self.join(patches)
        return joined


class Pyramid(nn.Module):
    """The backbone's maps at strides 8, 16 and 32, added top-down."""

    def __init__(self, inputs: list[int], channels: int) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(convolution(count, channels, 1) for count in inputs)
        self.wide = convolution(channels, channels, 3, dilation=2)

    def forward(self, maps: list[Tensor]) -> Tensor:
        eighth, sixteenth, coarsest = (
            lateral(one) for lateral, one in zip(self.lateral, maps, strict=True)
        )
        sixteenth = sixteenth + resized(coarsest, sixteenth)
        joined: Tensor = eighth + resized(sixteenth + self.wide(sixteenth), eighth)
        return joined


class Edges(nn.Module):
    """From features at stride 8 to logits at stride 4, sharpened by the backbone's finest map."""

    def __init__(self, inputs: int, finest: int, channels: int, class_count: int) -> None:
        super().__init__()
        self.join = convolution(inputs, channels, 3)
        self.coarse = nn.Conv2d(channels, class_count, 1)
        self.narrow = nn.Conv2d(channels, _FINE_CHANNELS, 1)
        self.detail = convolution(finest, _FINE_CHANNELS, 1)
        self.fine = nn.Sequential(
            convolution(_FINE_CHANNELS, _FINE_CHANNELS, 3),
            nn.Conv2d(_FINE_CHANNELS, class_count, 1),
        )

    def forward(self, features: Tensor, finest: Tensor) -> Tensor:
        features = self.join(features)
        fine: Tensor = self.fine(resized(self.narrow(features), finest) + self.detail(finest))
        return fine + resized(self.coarse(features), finest)


class BalancedLoss(nn.Module):
    """Cross-entropy that weighs rare classes up, plus 1 - IoU, averaged over the decoders."""

    pixels: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("pixels", torch.zeros(class_count, dtype=torch.int64))

    def forward(self, votes: list[Tensor], truth: Truth) -> Tensor:
        masks = truth.masks
        if self.training:
            self.pixels += losses.class_pixels(masks, len(self.pixels))
        weights = losses.class_weights(self.pixels, _BALANCE_POWER)
        known = (losses.marginal(logits.log_softmax(1), truth) for logits in votes)
        terms = [losses.focal_loss(k, masks, weights, 0) + losses.iou_loss(k, masks) for k in known]
        return torch.stack(terms).mean()


class AccurateNet(Segmenter):
    Options = AccurateOptions
    backbone: Backbone

    def __init__(self, options: AccurateOptions, class_count: int) -> None:
        super().__init__()
        channels, self._scale = options.channels, options.backbone_scale
        self.encoder = Encoder(options.encoder_blocks).requires_grad_(False)
        if not options.pretrained:
            self.encoder.vit.init_weights()
        self.taps = [
            options.encoder_blocks + tap for tap in _TAPS if -tap <= options.encoder_blocks
        ]
        self.backbone = Backbone(options.backbone)
        finest, *coarser = self.backbone.channels
        self.pyramid = Pyramid(coarser, channels)
        every = range(len(self.taps))
        self.context = Context(every, channels)
        self.from_encoder = nn.ModuleList(
            nn.Sequential(Context(taps, channels), nn.Conv2d(channels, class_count, 1))
            for taps in (every[:2], every[-2:][:1], every[-2:])
        )
        self.from_backbone = Edges(channels, finest, channels, class_count)
        self.from_both = Edges(2 * channels, finest, channels, class_count)
        self.objective = BalancedLoss(class_count)

    @torch.no_grad()
    def encode(self, pictures: Tensor) -> Tensor:
        """(batch, channels, rows, columns): all that the decoders need of the frozen encoder."""
        vit, inputs = self.encoder.vit, _stretched(pictures, 1, PATCH)
        *earlier, last = vit.forward_intermediates(
            inputs, self.taps, output_fmt="NLC", intermediates_only=True
        )
        tokens = torch.cat([F.layer_norm(t, [CHANNELS]) for t in (*earlier, vit.norm(last))], 2)
        return torch.unflatten(tokens, 1, (inputs.shape[2] // PATCH, -1)).permute(0, 3, 1, 2)

    def _votes(self, pictures: Tensor, encoded: Encoded, like: Tensor) -> list[Tensor]:
        """Each decoder's logits, at the size of `like`."""
        finest, *coarser = self.backbone(_stretched(pictures, self._scale, STRIDES[2]))
        seen = self.pyramid(coarser)
        both = torch.cat([seen, resized(self.context(encoded), seen)], 1)
        votes = (
            *(decoder(encoded) for decoder in self.from_encoder),
            self.from_backbone(seen, finest),
            self.from_both(both, finest),
        )
        return [resized_logits(logits, like) for logits in votes]

    def forward(self, pictures: Tensor) -> Tensor:
        return _consensus(self._votes(pictures, Encoded(self.encode(pictures)), pictures))

    def loss(
        self, pictures: Tensor, truth: Truth, encoded: Encoded | None = None
    ) -> tuple[Tensor, Tensor]:
        votes = self._votes(pictures, encoded or Encoded(self.encode(pictures)), truth.masks)
        return self.objective(votes, truth), _consensus(votes).detach()

    def load_pretrained(self, weights: Path | None) -> None:
        self.encoder.load_pretrained(weights)
        self.backbone.load_pretrained(weights)


def _consensus(votes: list[Tensor]) -> Tensor:
    return (sum(votes[1:], votes[0]) / len(votes)).log_softmax(1)


def _stretched(pictures: Tensor, scale: float, step: int) -> Tensor:
    """To the multiples of `step` that are nearest to `scale` times their size."""
    size = [max(1, round(side * scale / step)) * step for side in pictures.shape[-2:]]
    return F.interpolate(pictures, size, mode="bilinear")
