"""What training and inference need of any network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn
from torch.nn import functional as F

from lapdata.domain.arrays import Picture

Size = tuple[int, int]
"""(width, height) in pixels."""

_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_DEVIATION = (58.395, 57.12, 57.375)


class NetworkOptions(BaseModel):
    """A recipe's `[network]` table. Each architecture adds its own keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    architecture: str
    pretrained: bool = True

    @property
    def clip_frames(self) -> int:
        """How many frames the network sees at once."""
        return 1


@dataclass(frozen=True, slots=True)
class Truth:
    """`masks` is (batch, height, width), int64. `unknown` is (batch, classes), and true for a
    class that nobody looked for in that frame. In a batch of clips, `frames` says which of all
    their frames the masks are of."""

    masks: Tensor
    unknown: Tensor
    frames: Tensor | None = None


class Segmenter(nn.Module, ABC):
    """Pictures are (batch, 3, height, width) of any size, as `network_input` makes them.

    `backbone` is the part that may be pretrained. `objective` holds what only the loss needs.
    """

    Options: ClassVar[type[NetworkOptions]]
    backbone: Any
    objective: nn.Module
    clip_frames = 1

    @abstractmethod
    def forward(self, pictures: Tensor) -> Tensor:
        """(batch, classes, height, width) log probabilities."""

    @abstractmethod
    def loss(self, pictures: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
        """The loss, and log probabilities at the masks' size, which may be below the pictures'."""

    def load_pretrained(self, weights: Path | None) -> None:
        """Fill the backbone from the hub, or from the folder `weights`."""
        self.backbone.load_pretrained(weights)

    def freeze_first_stage(self) -> None:
        """Stop training the backbone's finest layers, which cost most and change least."""
        self.backbone.freeze_first_stage()


def shrunk(picture: Picture, size: Size) -> Picture:
    """The whole picture, stretched to the network's input size."""
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA))


def network_input(pictures: NDArray[np.uint8], device: torch.device) -> Tensor:
    """Normalise (batch, height, width, 3) RGB. The channels stay last in memory, for speed."""
    return normalised(torch.from_numpy(pictures).to(device))


def normalised(pictures: Tensor) -> Tensor:
    values = pictures.permute(0, 3, 1, 2).float()
    mean, deviation = values.new_tensor([_IMAGENET_MEAN, _IMAGENET_DEVIATION])[..., None, None]
    return values.sub(mean).div(deviation)


def resized(maps: Tensor, like: Tensor) -> Tensor:
    """`maps` at the height and width of `like`."""
    return F.interpolate(maps, like.shape[-2:], mode="bilinear")
