"""A second opinion of a frame: how the patches most like its own are labelled in other frames.

Small structures differ so much between patients that a head fitted on others mostly misses them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from lapdata.domain.classes import BACKGROUND
from lapdata.models.patch_head import LabelledPatches, PatchHead

_NEAREST = 12
_SHARPNESS = 14
_ABSURD = 0.005
"""A label to which the head gives less than this is no testimony. Without that, a mistake in all
of a patient's frames would vouch for itself."""
_HEAD_WEIGHT = 0.4
_DISSENT = 0.02
"""What a class keeps when no witness names it."""


@dataclass(frozen=True, slots=True)
class Witness:
    """For each patch of a frame: its direction, the head's logits, and its believable labels."""

    directions: Tensor
    logits: Tensor
    labels: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, frame: LabelledPatches, head: PatchHead) -> Witness:
        inputs = head.inputs(torch.from_numpy(frame.read())[None])[0]
        logits = head.classes(inputs)
        chances = logits.softmax(-1).flatten(0, 1)
        labels = torch.from_numpy(frame.shares) * (chances / _ABSURD).clamp(max=1)
        # A class that nobody looked for may lie anywhere in the background.
        labels[:, BACKGROUND] *= 1 - chances[:, torch.from_numpy(frame.unknown)].sum(1)
        return cls(nn.functional.normalize(inputs.flatten(0, 1), dim=1), logits, labels)


@torch.no_grad()
def second_opinion(
    frame: Witness, others: Sequence[Witness], size: tuple[int, int]
) -> NDArray[np.float32]:
    """Probabilities (classes, height, width) at `size`. The frame's own labels play no part."""
    logits = frame.logits
    if others:
        likeness = frame.directions @ torch.cat([other.directions for other in others]).T
        best, places = likeness.topk(_NEAREST)
        labels = torch.cat([other.labels for other in others])[places]
        votes = ((best * _SHARPNESS).softmax(1)[..., None] * labels).sum(1)
        # The head speaks in place of any witness who is not believed.
        votes += (1 - votes.sum(1, keepdim=True)).clamp(min=0) * logits.softmax(-1).flatten(0, 1)
        logits = _HEAD_WEIGHT * logits + (votes + _DISSENT).log().reshape(logits.shape)
    planes = logits.permute(2, 0, 1)[None].contiguous()
    return nn.functional.interpolate(planes, size[::-1], mode="bilinear")[0].softmax(0).numpy()
