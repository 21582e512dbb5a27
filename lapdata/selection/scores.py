"""What a run's probabilities say about a frame, in a few numbers for each class."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float32]

_AREA, _ENTROPY, _CLOSENESS = range(3)
_SPECK = 0.002
"""An area this small comes and goes without meaning anything."""


def summarised(probabilities: Values) -> Values:
    """(3, classes) from (classes, height, width): the share of the frame where each class wins,
    and each class's part in the frame's mean entropy and in its mean 1 - margin."""
    pixels = probabilities.reshape(len(probabilities), -1)
    winners = pixels.argmax(0)
    others = np.where(np.arange(len(pixels))[:, None] == winners, 0, pixels)
    closeness = 1 - pixels.max(0) + others.max(0)
    entropy = -(pixels * np.log(np.maximum(pixels, 1e-12))).sum(0)
    sums = np.bincount(winners, minlength=len(pixels)), pixels @ entropy, pixels @ closeness
    return np.array(sums, np.float32) / np.float32(len(winners))


@dataclass(frozen=True, slots=True)
class Scores:
    """Each is (frames, classes). `disagreement` runs from 0, where a class has the same area in
    the next frame or there is none, towards 1. Areas, unlike masks, ignore the scope's motion."""

    area: Values
    entropy: Values
    closeness: Values
    disagreement: Values

    @classmethod
    def of(cls, summaries: Values, next_summaries: Values) -> Scores:
        """Each is (frames, 3, classes). A frame with no neighbour is its own next one."""
        area, next_area = summaries[:, _AREA], next_summaries[:, _AREA]
        disagreement = np.divide(abs(area - next_area), area + next_area + _SPECK, dtype=np.float32)
        return cls(area, summaries[:, _ENTROPY], summaries[:, _CLOSENESS], disagreement)
