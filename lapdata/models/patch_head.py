"""A light head that names each of the frozen encoder's patches: a linear discriminant.

It has a closed form, and with a few dozen frames it does better than a trained hidden layer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND
from lapdata.domain.errors import LapdataError
from lapdata.models.encoder import CHANNELS, FEATURE_SIZE, PATCH

GRID = FEATURE_SIZE[0] // PATCH, FEATURE_SIZE[1] // PATCH
"""Patches across and down."""

_AXES, _CONTEXT_AXES = 192, 32
_CONTEXT_RADIUS = 3
_CELLS = 4
"""Samples of the mask along each side of a patch."""
_AXIS_FRAMES = 100
_SHRINKAGE = 1.3
"""Added to every variance, over the root of the number of frames."""
_TEMPERATURE = 2
"""A discriminant is too sure of itself."""
_NEVER = -1e4
"""The logit of a class that no frame shows."""
_REFITS = 2


@dataclass(frozen=True, slots=True)
class LabelledPatches:
    """One frame to fit on. `read` gives its `Features.patches`, which are too many to keep.

    `shares` is (patches, classes): how much of each patch each class covers. `unknown` is
    (classes,), and true for a class that nobody looked for, which may lie in the background.
    """

    read: Callable[[], NDArray[np.float32]]
    shares: NDArray[np.float32]
    unknown: NDArray[np.bool_]

    @classmethod
    def of(
        cls,
        read: Callable[[], NDArray[np.float32]],
        mask: Mask,
        looked_for: frozenset[int],
        class_count: int,
    ) -> LabelledPatches:
        columns, rows = GRID
        cells = cell_mask(mask).reshape(rows, _CELLS, columns, _CELLS, 1)
        shares = (cells == np.arange(class_count)).mean((1, 3), dtype=np.float32)
        unknown = ~np.isin(np.arange(class_count), [BACKGROUND, *looked_for])
        return cls(read, shares.reshape(-1, class_count), unknown)


def cell_mask(mask: Mask) -> Mask:
    """A mask at the finest scale that the head is taught."""
    size = GRID[0] * _CELLS, GRID[1] * _CELLS
    return np.asarray(cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT))


class PatchHead(nn.Module):
    """From patches (batch, rows, columns, CHANNELS) to logits (batch, classes, rows, columns)."""

    mean: Tensor
    axes: Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(CHANNELS))
        self.register_buffer("axes", torch.eye(CHANNELS, _AXES))
        self.classes = nn.Linear(_AXES + _CONTEXT_AXES, class_count)

    def inputs(self, patches: Tensor) -> Tensor:
        """Each patch along the main axes, beside its surroundings."""
        own = patches @ self.axes - self.mean @ self.axes
        # Much of what a frame's patches share is the patient's and the scope's, not the class's.
        own = own - own.mean((1, 2), keepdim=True) / 2
        across = _smoothing(own.shape[2], own) @ own[..., :_CONTEXT_AXES]
        around = _smoothing(own.shape[1], own) @ across.flatten(2)
        return torch.cat([own, around.reshape(across.shape)], -1)

    def forward(self, patches: Tensor) -> Tensor:
        logits: Tensor = self.classes(self.inputs(patches))
        return logits.permute(0, 3, 1, 2)

    @torch.no_grad()
    def probabilities(
        self, patches: NDArray[np.float32], size: tuple[int, int] = GRID
    ) -> NDArray[np.float32]:
        """(classes, height, width) at `size`, from one frame's `Features.patches`."""
        logits = self(torch.from_numpy(patches)[None]).contiguous()
        enlarged = nn.functional.interpolate(logits, size[::-1], mode="bilinear")
        return enlarged[0].softmax(0).numpy()


def _smoothing(length: int, like: Tensor) -> Tensor:
    places = torch.arange(length, device=like.device, dtype=torch.float32)
    return (-(((places[:, None] - places) / _CONTEXT_RADIUS) ** 2) / 2).softmax(1)


@torch.no_grad()
def fit_head(frames: Sequence[LabelledPatches]) -> PatchHead:
    """A new head, on the CPU. It reads the frames one at a time, and leaves nothing to chance."""
    shares = np.stack([frame.shares for frame in frames])
    if not shares.any():
        raise LapdataError("every pixel of the training frames is marked as ignore")
    head = PatchHead(shares.shape[2]).eval()
    _set_axes(head, frames)
    _discriminate(head, frames, shares)
    open_frames = [(own, f) for own, f in zip(shares, frames, strict=True) if f.unknown.any()]
    for _ in range(_REFITS if open_frames else 0):
        # Background counts only as far as the head takes it for no class that was left out.
        for own, frame in open_frames:
            guess = head.probabilities(frame.read()).reshape(len(frame.unknown), -1)
            hiding = guess[frame.unknown].sum(0).clip(max=1)
            own[:, BACKGROUND] = frame.shares[:, BACKGROUND] * (1 - hiding)
        _discriminate(head, frames, shares)
    return head


def _weights(shares: NDArray[np.float32]) -> tuple[Tensor, Tensor]:
    """Each patch's weight in each class, (frames, patches, classes), and each class's in all."""
    areas = shares.sum(1, keepdims=True)
    # A large region says little more than a small one of how its class looks.
    weights = shares * (areas + 3) ** -0.7
    weights /= weights.sum(1).sum(0) + 1e-12
    roots = np.sqrt(areas.sum((0, 1)))
    return torch.from_numpy(weights), torch.from_numpy(roots / roots.sum())


def _set_axes(head: PatchHead, frames: Sequence[LabelledPatches]) -> None:
    """The patches' principal axes, scaled part of the way to equal spread."""
    moments, total, count = torch.zeros(CHANNELS, CHANNELS), torch.zeros(CHANNELS), 0
    for frame in frames[:: -(-len(frames) // _AXIS_FRAMES)]:
        patches = torch.from_numpy(frame.read()).flatten(0, 1)
        moments += patches.T @ patches
        total += patches.sum(0)
        count += len(patches)
    head.mean = total / count
    variances, axes = torch.linalg.eigh(moments / count - head.mean.outer(head.mean))
    variances, axes = variances.flip(0)[:_AXES].clamp(min=1e-3), axes.flip(1)[:, :_AXES]
    scales = variances**-0.125
    head.axes = axes * scales / (variances * scales**2).mean().sqrt()


def _discriminate(
    head: PatchHead, frames: Sequence[LabelledPatches], shares: NDArray[np.float32]
) -> None:
    """Each class is a Gaussian with its own mean, and all share one covariance."""
    weights, class_weights = _weights(shares)
    width = head.classes.in_features
    means, moments = torch.zeros(len(class_weights), width), torch.zeros(width, width)
    for frame, own in zip(frames, weights, strict=True):
        inputs = head.inputs(torch.from_numpy(frame.read())[None]).flatten(0, 2)
        means += own.T @ inputs
        moments += (inputs.T * (own @ class_weights)) @ inputs
    covariance = moments - (means.T * class_weights) @ means
    covariance += torch.eye(width) * _SHRINKAGE / len(frames) ** 0.5
    directions = torch.linalg.solve(covariance, means.T).T
    looked_for = np.sum([~frame.unknown for frame in frames], 0)
    usual_areas = torch.from_numpy(shares.sum(1).sum(0) / np.maximum(looked_for, 1))
    offsets = usual_areas.log() - (directions * means).sum(1) / 2
    head.classes.weight.copy_(directions / _TEMPERATURE)
    head.classes.bias.copy_(torch.where(usual_areas > 0, offsets / _TEMPERATURE, _NEVER))
