"""All that is known of one frame apart from its own mask."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.classes import BACKGROUND

SIZE = 448, 252
"""Pictures and masks are stretched to this."""
CELL = 4
CELLS = SIZE[0] // CELL, SIZE[1] // CELL
"""The size of the model's probabilities."""
REACH = 56
"""The farthest shift that is tried, in pixels of SIZE."""
DIRECTIONS = 8

Floats = NDArray[np.float32]

_LEAST = 1e-5


def stretched(mask: Mask, size: tuple[int, int] = SIZE) -> Mask:
    return np.asarray(cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT))


@dataclass(frozen=True)
class Sight:
    """`predicted` is (classes, *CELLS[::-1]), from a model that never saw the patient.

    `nearby` is (2, classes): the share of the patient's two nearest other frames that show each
    class, and that of some more.
    """

    picture: Picture
    predicted: Floats
    looked_for: frozenset[int]
    nearby: Floats

    @cached_property
    def chances(self) -> Floats:
        """A class that nobody looked for counts as background."""
        chances = self.predicted.copy()
        unknown = sorted(set(range(1, len(chances))) - self.looked_for)
        chances[BACKGROUND] += chances[unknown].sum(0)
        chances[unknown] = 0
        return chances.clip(_LEAST, 1 - _LEAST)

    @cached_property
    def logs(self) -> Floats:
        return np.log(self.chances)

    @cached_property
    def colours(self) -> Floats:
        """Lab. Hue counts for more than brightness, which the lamp sets."""
        lab = cv2.cvtColor(self.picture, cv2.COLOR_RGB2Lab)
        return np.asarray(lab * np.array([1, 3, 3], np.float32), np.float32)

    @cached_property
    def cell_colours(self) -> Floats:
        return np.asarray(cv2.resize(self.colours, CELLS, interpolation=cv2.INTER_AREA), np.float32)

    @cached_property
    def edges(self) -> Floats:
        """(DIRECTIONS, height, width), with REACH around: how far the colour's change in each
        direction stands out from the texture near it. The mean is 0."""
        colours = cv2.GaussianBlur(self.colours, (0, 0), 1.3)
        across, down = (cv2.Sobel(colours, -1, *order) for order in ((1, 0), (0, 1)))
        ones = np.ones((1, 3), np.float32)
        xx, xy, yy = (
            cv2.transform(a * b, ones) for a, b in ((across,) * 2, (across, down), (down,) * 2)
        )
        usual = cv2.blur(np.sqrt(xx + yy), (21, 21)) + 4
        edges = np.zeros((DIRECTIONS, SIZE[1] + 2 * REACH, SIZE[0] + 2 * REACH), np.float32)
        for number, plane in enumerate(edges):
            angle = np.pi * number / DIRECTIONS
            x, y = float(np.cos(angle)), float(np.sin(angle))
            change = np.sqrt(np.abs(x * x * xx + 2 * x * y * xy + y * y * yy))
            strength = change / (change + usual)
            plane[REACH:-REACH, REACH:-REACH] = strength - strength.mean()
        return edges
