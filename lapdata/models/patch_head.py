"""A light head that names each of the frozen encoder's patches, and fits in about a second."""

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
BATCH = 384
STEPS = 300

_AXES, _CONTEXT_AXES, _HIDDEN = 192, 32, 128
_CONTEXT_RADIUS = 3
_CELLS = 4
"""Samples of the mask along each side of a patch."""
_AXIS_FRAMES, _AXIS_PATCHES = 100, 6000
_RATE, _WEIGHT_DECAY, _WARM_UP_STEPS = 5e-3, 0.1, 10
_NOISE_ROWS = 4096


@dataclass(frozen=True, slots=True)
class LabelledPatches:
    """One frame to fit on. `read` gives its `Features.patches`, which are too many to keep.

    `shares` is (patches, classes): how much of each patch each class covers. `hidden` is
    (classes,): the background, and every class that nobody looked for, which may lie in it.
    """

    read: Callable[[], NDArray[np.float32]]
    shares: NDArray[np.float32]
    hidden: NDArray[np.bool_]

    @classmethod
    def of(
        cls,
        read: Callable[[], NDArray[np.float32]],
        mask: Mask,
        looked_for: frozenset[int],
        class_count: int,
    ) -> "LabelledPatches":
        columns, rows = GRID
        cells = cell_mask(mask).reshape(rows, _CELLS, columns, _CELLS, 1)
        shares = (cells == np.arange(class_count)).mean((1, 3), dtype=np.float32)
        hidden = ~np.isin(np.arange(class_count), list(looked_for - {BACKGROUND}))
        return cls(read, shares.reshape(-1, class_count), hidden)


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
        self.layers = nn.Sequential(
            nn.Linear(_AXES + _CONTEXT_AXES, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, class_count)
        )

    def inputs(self, patches: Tensor) -> Tensor:
        """Each patch along the main axes, beside its surroundings."""
        own = patches @ self.axes - self.mean @ self.axes
        # Much of what a frame's patches share is the patient's and the scope's, not the class's.
        own = own - own.mean((1, 2), keepdim=True) / 2
        across = _smoothing(own.shape[2], own) @ own[..., :_CONTEXT_AXES]
        around = _smoothing(own.shape[1], own) @ across.flatten(2)
        return torch.cat([own, around.reshape(across.shape)], -1)

    def forward(self, patches: Tensor) -> Tensor:
        logits: Tensor = self.layers(self.inputs(patches))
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


def fit_head(frames: Sequence[LabelledPatches], seed: int, steps: int = STEPS) -> PatchHead:
    """A new head, on the CPU. Only the patches that `steps` will draw are held in memory."""
    shares = np.stack([frame.shares for frame in frames])
    # Patches of a rare class come more often, by the root of its rarity.
    weights = shares @ (shares.sum((0, 1), dtype=np.float64) + 1) ** -0.5
    if not weights.any():
        raise LapdataError("every pixel of the training frames is marked as ignore")
    random = np.random.default_rng(seed)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        head = PatchHead(shares.shape[2])
    _set_axes(head, frames, weights, random)

    drawn, batches = np.unique(_draw(weights, steps * BATCH, random), return_inverse=True)
    inputs = _gathered(frames, drawn, head.inputs)
    targets = torch.from_numpy(shares.reshape(-1, shares.shape[2])[drawn])
    hidden = np.stack([frame.hidden for frame in frames])[drawn // shares.shape[1]]
    in_background = torch.from_numpy(hidden).float()
    # Noise stands in for the patients not yet seen, so fewer frames get more of it.
    noise = torch.from_numpy(
        random.standard_normal((_NOISE_ROWS + BATCH, inputs.shape[1]), np.float32)
        * min((len(frames) / 20) ** -0.4, 1.5)
    )
    optimiser = torch.optim.AdamW(head.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    for step, batch in enumerate(torch.from_numpy(batches.reshape(steps, BATCH))):
        factor = min((step + 1) / _WARM_UP_STEPS, 1) * (1 - step / steps)
        optimiser.param_groups[0]["lr"] = _RATE * factor
        start = int(random.integers(_NOISE_ROWS))
        logits = head.layers(inputs[batch] + noise[start : start + BATCH])
        loss = _loss(logits, targets[batch], in_background[batch])
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
    return head.eval()


def _loss(logits: Tensor, shares: Tensor, in_background: Tensor) -> Tensor:
    """Cross-entropy, in which any class that may lie in the background passes for it."""
    logs = logits.log_softmax(1)
    background = (logs.exp() * in_background).sum(1).clamp(min=1e-12).log()
    return -(shares[:, 0] * background + (shares[:, 1:] * logs[:, 1:]).sum(1)).mean()


def _draw(
    weights: NDArray[np.float64], count: int, random: np.random.Generator
) -> NDArray[np.int64]:
    """Places among all the frames' patches."""
    return random.choice(weights.size, count, p=weights.ravel() / weights.sum())


def _gathered(
    frames: Sequence[LabelledPatches], places: NDArray[np.int64], change: Callable[[Tensor], Tensor]
) -> Tensor:
    """The patches at these sorted places, after `change` has had each whole frame."""
    numbers, within = np.divmod(places, GRID[0] * GRID[1])
    needed, starts = np.unique(numbers, return_index=True)
    rows = [
        change(torch.from_numpy(frames[number].read())[None]).flatten(0, 2)[own]
        for number, own in zip(needed, np.split(within, starts[1:]), strict=True)
    ]
    return torch.cat(rows)


def _set_axes(
    head: PatchHead,
    frames: Sequence[LabelledPatches],
    weights: NDArray[np.float64],
    random: np.random.Generator,
) -> None:
    """The patches' principal axes, scaled part of the way to equal spread."""
    some = random.permutation(np.flatnonzero(weights.any(1)))[:_AXIS_FRAMES]
    places = np.sort(_draw(weights[some], _AXIS_PATCHES, random))
    sample = _gathered([frames[number] for number in some], places, lambda patches: patches)
    variances, axes = torch.linalg.eigh(sample.T.cov())
    variances, axes = variances.flip(0)[:_AXES].clamp(min=1e-4), axes.flip(1)[:, :_AXES]
    scales = variances**-0.125
    head.mean, head.axes = sample.mean(0), axes * scales / (variances * scales**2).mean().sqrt()
