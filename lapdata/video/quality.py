"""Cheap judgements of a picture, all made on a miniature so that resolution does not matter."""

from typing import cast

import cv2
import numpy as np

from lapdata.domain.arrays import Picture

FINGERPRINT_SIZE = (16, 12)

_MINIATURE_HEIGHT = 270
_DARK_LEVEL = 40
_BLANK_SPREAD = 6
_BLURRED_DETAIL = 0.12
_FROZEN_GRID = (64, 36)
_FROZEN_CHANGE = 3


def miniature(picture: Picture) -> Picture:
    """The picture with a short side of at most 270 pixels. The functions here take either."""
    height, width = picture.shape[:2]
    scale = _MINIATURE_HEIGHT / min(height, width)
    if scale >= 1:
        return picture
    size = round(width * scale), round(height * scale)
    # OpenCV halves many times faster than it shrinks by any other factor.
    while min(picture.shape[:2]) >= 2 * _MINIATURE_HEIGHT:
        picture = _shrunk(picture, (picture.shape[1] // 2, picture.shape[0] // 2))
    return _shrunk(picture, size)


def picture_flags(picture: Picture) -> tuple[str, ...]:
    """Those of `dark`, `blurred` and `blank` (black, white or one colour) that apply."""
    grey = cv2.cvtColor(miniature(picture), cv2.COLOR_RGB2GRAY)
    low, high = np.percentile(grey[::4, ::4], [1, 99])
    flags = ("dark",) if high < _DARK_LEVEL else ()
    return (*flags, "blank") if high - low < _BLANK_SPREAD else flags


def is_frozen(before: Picture, after: Picture) -> bool:
    """Whether no part of the picture changed by more than a codec changes a still."""
    change = cv2.absdiff(_shrunk(before, _FROZEN_GRID), _shrunk(after, _FROZEN_GRID))
    return bool(change.max() <= _FROZEN_CHANGE)


def fingerprint(picture: Picture) -> bytes | None:
    """Tiny RGB pixels to know the scene by, or None if many videos could show the same."""
    small = miniature(picture)
    if {"dark", "blank"} & set(picture_flags(small)):
        return None
    return _shrunk(small, FINGERPRINT_SIZE).tobytes()


def _shrunk(picture: Picture, size: tuple[int, int]) -> Picture:
    return cast(Picture, cv2.resize(picture, size, interpolation=cv2.INTER_AREA))
