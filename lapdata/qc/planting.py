"""Errors made on purpose, which show what a real one would look like."""

import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND
from lapdata.geometry.bitmaps import Region


def relabelled(mask: Mask, region: Region, class_id: int) -> Mask:
    return np.where(region, np.uint8(class_id), mask)


def exchanged(mask: Mask, first: int, second: int) -> Mask:
    return relabelled(relabelled(mask, mask == first, second), mask == second, first)


def moved(mask: Mask, region: Region | None, way: tuple[int, int]) -> Mask:
    """With the region, or else everything, moved right and down, over whatever lies there."""
    taken = mask if region is None else np.where(region, mask, np.uint8(BACKGROUND))
    rest = np.zeros_like(mask) if region is None else relabelled(mask, region, BACKGROUND)
    (right, down), (height, width) = way, mask.shape
    padded = np.pad(taken, ((abs(down),) * 2, (abs(right),) * 2))
    arrived = padded[abs(down) - down :, abs(right) - right :][:height, :width]
    return np.where(arrived != BACKGROUND, arrived, rest)
