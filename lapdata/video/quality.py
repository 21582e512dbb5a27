"""Cheap judgements of a picture, all made on a miniature so that resolution does not matter."""

from collections.abc import Sequence
from enum import Enum, auto
from itertools import groupby
from typing import Any, cast

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Picture

FINGERPRINT_SIZE = (16, 12)

_MINIATURE_HEIGHT = 270

# Levels are out of 255. The thresholds were set on four public laparoscopic data sets.
_DARK_LEVEL = 64
_BORDER_LEVEL = 32
_BORDER_MARGIN = np.ones((13, 13), np.uint8)
_BLANK_SPREAD = 8
# Detail at one scale over detail at the next. Sharp frames give about 1, whatever their contrast.
_BLURRED_FINE_RATIO, _BLURRED_COARSE_RATIO = 0.5, 0.6

_CHANGE_BLOCK = 8
_IDLE_MEAN, _IDLE_PEAK = 0.55, 2.6
_REFRESH_PEAK = 6


class Change(Enum):
    """How a picture differs from the one before."""

    NONE = auto()
    SLIGHT = auto()
    """As much as a still changes at a keyframe, or a motionless live scene by its noise."""
    CLEAR = auto()


def miniature(picture: Picture) -> Picture:
    """The picture with a short side of at most 270 pixels. The functions here take either."""
    height, width = picture.shape[:2]
    scale = _MINIATURE_HEIGHT / min(height, width)
    if scale >= 1:
        return picture
    return _shrunk(halved_near_miniature(picture), (round(width * scale), round(height * scale)))


def halved_near_miniature(picture: Picture) -> Picture:
    """OpenCV halves many times faster than it shrinks by any other factor."""
    while min(picture.shape[:2]) >= 2 * _MINIATURE_HEIGHT:
        picture = _reduced(picture, 2)
    return picture


def picture_flags(picture: Picture) -> tuple[str, ...]:
    """Those of `dark`, `blurred` and `blank` (black, white or one colour) that apply."""
    small = miniature(picture)
    # Recorders write their captions along the edges.
    margin_y, margin_x = small.shape[0] // 10, small.shape[1] // 10
    inner = small[margin_y : small.shape[0] - margin_y, margin_x : small.shape[1] - margin_x]
    grey = _grey(inner)
    smooth = cv2.GaussianBlur(grey, (5, 5), 1)
    # The scope's round border is black, and its edge is sharp even when the view is not.
    lit = cv2.erode((smooth > _BORDER_LEVEL).astype(np.uint8), _BORDER_MARGIN)
    quarter_y, quarter_x = grey.shape[0] // 4, grey.shape[1] // 3
    centre = smooth[quarter_y : grey.shape[0] - quarter_y, quarter_x : grey.shape[1] - quarter_x]

    flags = []
    red, green, blue = inner[::4, ::4].transpose(2, 0, 1)
    if _range(np.maximum(red, np.maximum(green, blue)), 0.05)[1] < _DARK_LEVEL:
        flags.append("dark")
    if _is_flat(centre[::2, ::2]) and _is_flat(smooth[lit > 0]):
        flags.append("blank")
    if not flags and _is_blurred(grey, smooth, lit):
        flags.append("blurred")
    return tuple(flags)


def change_between(before: Picture, after: Picture) -> Change:
    if before.shape != after.shape:
        return Change.CLEAR
    difference = _grey(miniature(before)) - _grey(miniature(after))
    peak = cv2.norm(_reduced(difference, _CHANGE_BLOCK), cv2.NORM_INF)
    if peak > _REFRESH_PEAK:
        return Change.CLEAR
    idle = peak <= _IDLE_PEAK and np.abs(difference).mean() <= _IDLE_MEAN
    return Change.NONE if idle else Change.SLIGHT


def frozen_samples(changes: Sequence[Change]) -> list[bool]:
    """A slight change is a freeze only in a stretch that also has no change at all."""
    frozen: list[bool] = []
    for _, group in groupby(changes, key=lambda change: change is Change.CLEAR):
        stretch = list(group)
        frozen += [Change.NONE in stretch] * len(stretch)
    return frozen


def fingerprint(picture: Picture) -> bytes | None:
    """Tiny RGB pixels to know the scene by, or None if many videos could show the same."""
    small = miniature(picture)
    if {"dark", "blank"} & set(picture_flags(small)):
        return None
    return _shrunk(small, FINGERPRINT_SIZE).tobytes()


def _is_blurred(grey: NDArray[Any], smooth: NDArray[Any], lit: NDArray[Any]) -> bool:
    smoother = cv2.GaussianBlur(grey, (15, 15), 3)
    middle = cv2.norm(smooth, smoother, cv2.NORM_L2, lit)
    if cv2.norm(grey, smooth, cv2.NORM_L2, lit) < _BLURRED_FINE_RATIO * middle:
        return True
    # Under heavy blur the finest detail is all noise, so look one scale up.
    smoothest = cv2.blur(smoother, (21, 21))
    return middle < _BLURRED_COARSE_RATIO * cv2.norm(smoother, smoothest, cv2.NORM_L2, lit)


def _reduced(values: NDArray[Any], factor: int) -> NDArray[Any]:
    """The means of whole blocks."""
    rows, columns = (max(1, side // factor) for side in values.shape[:2])
    whole = values[: rows * factor, : columns * factor]
    return cv2.resize(whole, (columns, rows), interpolation=cv2.INTER_AREA)


def _shrunk(picture: Picture, size: tuple[int, int]) -> Picture:
    return cast(Picture, cv2.resize(picture, size, interpolation=cv2.INTER_AREA))


def _grey(picture: Picture) -> NDArray[np.float32]:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _range(values: NDArray[Any], outliers: float) -> tuple[float, float]:
    """The lowest and the highest value, without that share of them at either end."""
    skipped = int(values.size * outliers)
    ordered = np.sort(values, axis=None)
    return float(ordered[skipped]), float(ordered[-1 - skipped])


def _is_flat(values: NDArray[Any]) -> bool:
    low, high = _range(values, 0.01) if values.size else (0, 0)
    return high - low < _BLANK_SPREAD
