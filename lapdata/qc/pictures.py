"""Labels where there is nothing to see: on a dark frame, or outside the scope's circle."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet
from lapdata.domain.findings import Doubt, Rule
from lapdata.geometry.bitmaps import Region
from lapdata.qc.places import place_of
from lapdata.qc.thresholds import Thresholds

_LONG_SIDE = 214
_MARGIN = 3
"""Pixels of the thumbnail by which an outline may run over the circle's blurred rim."""
_CAPTION_AREA = 0.03
"""Lit patches below this share of the frame may be a recorder's text."""
_SPREAD = 4
"""Levels by which the border's black varies."""


@dataclass(frozen=True)
class Thumbnail:
    """A frame and its mask, small. `time_s` places it among its neighbours."""

    picture: Picture
    mask: Mask
    time_s: float = 0.0

    @classmethod
    def of(cls, picture: Picture, mask: Mask, time_s: float = 0.0) -> Thumbnail:
        scale = _LONG_SIDE / max(mask.shape)
        size = max(round(mask.shape[1] * scale), 1), max(round(mask.shape[0] * scale), 1)
        # Averaging is quick only for whole factors.
        double = cv2.resize(picture, (2 * size[0], 2 * size[1]))
        small = cv2.resize(double, size, interpolation=cv2.INTER_AREA)
        labels = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
        return cls(np.asarray(small, np.uint8), np.asarray(labels, np.uint8), time_s)

    @cached_property
    def regions(self) -> dict[int, Region]:
        drawn = np.flatnonzero(np.bincount(self.mask.ravel())).tolist()
        return {i: self.mask == i for i in drawn if i not in (BACKGROUND, IGNORE)}

    @cached_property
    def brightness(self) -> NDArray[np.uint8]:
        red, green, blue = self.picture.transpose(2, 0, 1)
        return np.asarray(np.maximum(red, np.maximum(green, blue)))

    def is_dark(self, limits: Thresholds) -> bool:
        return bool(np.mean(self.brightness < limits.dark_level) >= 0.95)


def picture_doubts(frame: Thumbnail, classes: ClassSet, limits: Thresholds) -> list[Doubt]:
    if not frame.regions:
        return []
    if frame.is_dark(limits):
        names = ", ".join(map(classes.name_of, frame.regions))
        message = f"The picture is too dark to see much, yet it has labels: {names}."
        return [Doubt(Rule.DARK_FRAME, 0.8, message)]
    border, doubts = black_border(frame.brightness, limits.border_level), []
    for class_id, region in frame.regions.items():
        outside = region & border
        area, whole = np.count_nonzero(outside), np.count_nonzero(region)
        names_the_border = area > 0.9 * np.count_nonzero(border) and area > 0.6 * whole
        if (
            area
            and area >= min(limits.border_area * region.size, whole / 2)
            and not names_the_border
        ):
            message = (
                f"The {classes.name_of(class_id)} label reaches onto the black border outside the "
                f"scope's view, {place_of(outside)}."
            )
            doubts.append(Doubt(Rule.ON_BORDER, 0.5 + 0.4 * area / whole, message, class_id))
    return doubts


def black_border(brightness: NDArray[np.uint8], level: int) -> Region:
    """What is evenly black, and outside a circle or a box around all that is lit."""
    smooth = cv2.medianBlur(brightness, 3)
    black = np.sort(smooth[[0, 0, -1, -1], [0, -1, 0, -1]])[1]  # Text may cover two corners.
    lit = (smooth > min(int(black), level) + _SPREAD).view(np.uint8)
    outlines, _ = cv2.findContours(lit, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    large = [line for line in outlines if cv2.contourArea(line) > _CAPTION_AREA * lit.size]
    if black > level or not large:
        return np.zeros(lit.shape, bool)
    points = np.concatenate(large)
    (x, y), radius = cv2.minEnclosingCircle(points)
    left, top, width, height = cv2.boundingRect(points)
    rows, columns = np.ogrid[: lit.shape[0], : lit.shape[1]]
    beyond = (columns - x) ** 2 + (rows - y) ** 2 > (radius + _MARGIN) ** 2
    beyond |= (columns < left - _MARGIN) | (columns >= left + width + _MARGIN)
    beyond |= (rows < top - _MARGIN) | (rows >= top + height + _MARGIN)
    return np.asarray(beyond & (lit == 0))
