"""Vivim: a backbone's four stages on single frames, each followed by Mamba layers on the clip.

models/vivim.md says which parts are the papers' and which fill their gaps.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self, cast

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from lapdata.models.boundary_losses import boundary_loss, region_loss
from lapdata.models.clip_segmenter import ClipOptions, ClipSegmenter
from lapdata.models.mamba import MambaLayer, Scan
from lapdata.models.segmenter import Truth, resized
from lapdata.models.stages import SEGFORMER_SIZES, SegformerStages, TimmStages


class VivimOptions(ClipOptions):
    backbone: str
    repository: str | None = Field(default=None, pattern=r"^\w[\w.-]*/\w[\w.-]*$")
    channels: int = Field(default=256, ge=16, le=1024)
    scans: tuple[Scan, ...] = ("Tf", "Tb", "S")
    layers: int = Field(default=2, ge=1, le=4)
    boundary: bool = True

    @model_validator(mode="after")
    def _names_its_weights(self) -> Self:
        if self.backbone not in SEGFORMER_SIZES:
            if self.repository:
                raise ValueError("`repository` is for SegFormer; timm knows where its weights are")
        elif self.pretrained and not self.repository:
            raise ValueError(
                "NVIDIA's SegFormer weights are for non-commercial use, so none are fetched "
                "unasked; name some as `repository`, or set `pretrained = false`"
            )
        return self

    @property
    def clip_frames(self) -> int:
        return self.frames if self.scans else 1


class Decoder(nn.Module):
    """SegFormer's. It never builds the concatenation of four wide maps at stride 4."""

    def __init__(self, stage_channels: Sequence[int], channels: int, class_count: int) -> None:
        super().__init__()
        self.widen = nn.ModuleList(nn.Linear(inputs, channels) for inputs in stage_channels)
        self.fuse = nn.Linear(len(stage_channels) * channels, channels, bias=False)
        self.classes = nn.Sequential(
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Conv2d(channels, class_count, 1),
        )

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        # Widening, resizing and fusing are all linear, so the two maps can be made one, first.
        slices = self.fuse.weight.chunk(len(stages), 1)[::-1]
        widening = cast(Iterable[nn.Linear], self.widen)
        finest, *coarser = (
            F.conv2d(maps, (fuse @ widen.weight)[..., None, None], fuse @ widen.bias)
            for maps, widen, fuse in zip(stages, widening, slices, strict=True)
        )
        logits: Tensor = self.classes(sum((resized(maps, finest) for maps in coarser), finest))
        return logits


class Vivim(ClipSegmenter):
    Options = VivimOptions
    backbone: SegformerStages | TimmStages

    def __init__(self, options: VivimOptions, class_count: int) -> None:
        super().__init__(options)
        self._class_count = class_count
        self.backbone = (
            SegformerStages(options.backbone, options.repository)
            if options.backbone in SEGFORMER_SIZES
            else TimmStages(options.backbone)
        )
        widths, layers = self.backbone.channels, options.layers if options.scans else 0
        self.mamba = nn.ModuleList(
            nn.Sequential(*(MambaLayer(width, options.scans) for _ in range(layers)))
            for width in widths
        )
        self.decoder = Decoder(widths, options.channels, class_count)
        self.boundary = nn.Conv2d(widths[0], 1, 1) if options.boundary else None

    def maps(self, pictures: Tensor, frames: int, wanted: Tensor) -> Tensor:
        def over_time(stage: int, maps: Tensor) -> Tensor:
            clips = torch.unflatten(maps.permute(0, 2, 3, 1), 0, (-1, frames)).contiguous()
            mixed: Tensor = self.mamba[stage](clips)
            return mixed.flatten(0, 1).permute(0, 3, 1, 2)

        stages = [maps[wanted] for maps in self.backbone.staged(pictures, over_time)]
        logits: Tensor = self.decoder(stages)
        if self.boundary is None:
            return logits
        return torch.cat([logits, self.boundary(stages[0])], 1)

    def _log_probabilities(self, logits: Tensor) -> Tensor:
        return logits[:, : self._class_count].log_softmax(1)

    def _loss(self, logits: Tensor, log_probabilities: Tensor, truth: Truth) -> Tensor:
        loss = region_loss(log_probabilities, truth)
        if self.boundary is None:
            return loss
        return loss + boundary_loss(logits[:, -1], log_probabilities, truth)

    def load_pretrained(self, weights: Path | None) -> None:
        self.backbone.load_pretrained(weights)
        for layer in self.mamba.modules():
            if isinstance(layer, MambaLayer):
                layer.start_as_identity()
