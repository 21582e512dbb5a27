"""What the networks share that see several frames at once."""

from abc import abstractmethod
from functools import partial
from typing import Literal

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from lapdata.domain.clips import CLIP_FRAMES
from lapdata.models.boundary_losses import region_loss
from lapdata.models.layers import on_padded, resized_logits
from lapdata.models.segmenter import NetworkOptions, Segmenter, Truth


class ClipOptions(NetworkOptions):
    """docs/video-models.md describes each key."""

    frames: int = Field(default=CLIP_FRAMES, ge=3, le=15)
    spacing_s: float | None = Field(default=None, ge=0.001, le=10)
    loss_on: Literal["centre", "labelled"] = "labelled"

    @field_validator("frames")
    @classmethod
    def _has_a_centre(cls, frames: int) -> int:
        if frames % 2 == 0:
            raise ValueError("must be odd, so that a clip has a centre")
        return frames

    @property
    def clip_frames(self) -> int:
        return self.frames


class ClipSegmenter(Segmenter):
    """Clips are (batch, frames, 3, height, width). In place of a clip, a still is repeated.

    `wanted` numbers frames through the whole batch. Only those are decoded.
    """

    def __init__(self, options: ClipOptions) -> None:
        super().__init__()
        self.clip_frames = options.clip_frames
        self.objective = nn.Identity()

    @abstractmethod
    def maps(self, pictures: Tensor, frames: int, wanted: Tensor) -> Tensor:
        """(wanted, classes or more, rows, columns): logits, the classes' first, at any stride.

        `pictures` is (batch × frames, 3, height, width), with sides that are multiples of 32.
        """

    def forward(self, pictures: Tensor, wanted: Tensor | None = None) -> Tensor:
        """(wanted, classes, height, width) log probabilities. By default, of each clip's centre."""
        return self._log_probabilities(self._logits(pictures, wanted, pictures))

    def loss(self, pictures: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
        logits = self._logits(pictures, truth.frames, truth.masks)
        log_probabilities = self._log_probabilities(logits)
        return self._loss(logits, log_probabilities, truth), log_probabilities

    def _log_probabilities(self, logits: Tensor) -> Tensor:
        return logits.log_softmax(1)

    def _loss(self, logits: Tensor, log_probabilities: Tensor, truth: Truth) -> Tensor:
        return region_loss(log_probabilities, truth)

    def _logits(self, clips: Tensor, wanted: Tensor | None, like: Tensor) -> Tensor:
        if clips.ndim == 4:
            clips = clips[:, None].expand(-1, self.clip_frames, -1, -1, -1)
        batch, frames = clips.shape[:2]
        if wanted is None:
            wanted = torch.arange(frames // 2, batch * frames, frames, device=clips.device)
        maps = partial(self.maps, frames=frames, wanted=wanted)
        return resized_logits(on_padded(maps, clips.flatten(0, 1)), like)
