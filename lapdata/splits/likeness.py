"""Whether two pictures show the same footage: a copy, or a moment next to it.

A short `look` finds candidates. Only their fine texture, which no two patients share, decides.
"""

from enum import Enum, auto
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Picture

Plane = NDArray[np.float32]

LOOK_BYTES = 112
LEAST_SIDE = 200
"""A picture may be decoded as small as this."""

_BAR_LEVEL = 16
_LOWEST_FREQUENCIES = (32, 16, 16)  # Of brightness and two colour planes.
_FREQUENCIES = np.hypot(*np.mgrid[:16, :16]).ravel()
_BY_FREQUENCY = np.argsort(_FREQUENCIES, kind="stable")[1:]
_MIX_WEIGHT = 14
_HUE_EDGES = np.array([-6, 2, 8, 16, 28])  # Of green less blue.
_REDNESS_EDGES = np.array([12, 22, 32, 44, 58, 76, 100])  # Of red less green.

_VIEW, _BLOCKS = (256, 144), (16, 9)
_INNER_BLOCKS = np.s_[1:-1, 2:-2]  # Recorders write their captions along the edges.
_LIT_LEVEL = 20
_LEAST_TEXTURE = 0.5  # The deviation of detail, in levels.
_LEAST_BLOCKS = 40
_FINE, _COARSE = (0.7, 1.4), (2, 6)
_IN_PLACE, _AFTER_MOVING = 0.8, 0.5  # The correlation at which two blocks agree.
# Shares of the blocks. Between the most alike frames of 40 patients, neither passed 0.1.
_MOST, _MANY, _SOME = 0.5, 0.35, 0.2
_NEARLY_ALL = 0.9


class Likeness(Enum):
    NONE = auto()
    MOVED = auto()
    """A neighbour in which much has moved. Only a fifth of the picture need agree."""
    NEIGHBOUR = auto()
    COPY = auto()


def view_of(picture: Picture) -> Picture:
    """The picture at one small size, without the black bars that rescaling may have added."""
    return _without_bars(picture, _VIEW)


def look_of(picture: Picture) -> bytes:
    """The coarse layout, which a copy keeps, and the mix of colours, which a movement keeps too."""
    small = _without_bars(picture, (32, 32))
    planes = cv2.split(cv2.cvtColor(_halved(small), cv2.COLOR_RGB2YCrCb).astype(np.float32))
    parts = []
    for plane, kept in zip(planes, _LOWEST_FREQUENCIES, strict=True):
        part = (cv2.dct(plane).ravel() * _FREQUENCIES)[_BY_FREQUENCY[:kept]]
        parts.append(part * np.sqrt(kept) / (np.linalg.norm(part) + 20))
    red, green, blue = small.reshape(-1, 3).astype(np.int16).T
    cells = np.digitize(red - green, _REDNESS_EDGES) * 6 + np.digitize(green - blue, _HUE_EDGES)
    mix = np.sqrt(np.bincount(cells[red > _LIT_LEVEL], minlength=48))
    mix -= mix.mean()
    look = np.concatenate([*parts, mix * _MIX_WEIGHT / (np.linalg.norm(mix) + 1)])
    return bytes(np.rint(look * 127 / max(np.abs(look).max(), 1e-6)).astype(np.int8).tobytes())


def as_vectors(looks: bytes | bytearray) -> NDArray[np.int8]:
    """Looks that were joined, one to a row."""
    return np.frombuffer(looks, np.int8).reshape(-1, LOOK_BYTES)


def likeness_of(first: Picture, second: Picture) -> Likeness:
    """Of two results of `view_of`."""
    one, other = (cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in (first, second))
    in_place = _correlations(one, other, _COARSE)
    if (share := _share(in_place, _IN_PLACE)) >= _MOST:
        return Likeness.COPY if share >= _NEARLY_ALL else Likeness.NEIGHBOUR
    best = 0.0
    for fixed, moving in ((one, other), (other, one)):
        moved = _correlations(fixed, _aligned(moving, fixed), _FINE)
        # A logo or a panel agrees in place, in every patient. So that counts only if most does.
        best = max(best, _share(np.where(in_place > _NEARLY_ALL, np.nan, moved), _AFTER_MOVING))
        if best >= _MANY or _share(moved, _AFTER_MOVING) >= _MOST:
            return Likeness.NEIGHBOUR
    return Likeness.MOVED if best >= _SOME else Likeness.NONE


def _without_bars(picture: Picture, size: tuple[int, int]) -> Picture:
    while picture.shape[0] >= 4 * size[1] and picture.shape[1] >= 4 * size[0]:
        picture = _halved(picture)
    lit = cv2.blur(cv2.max(*cv2.split(picture)[:2]), (3, 3)) > _BAR_LEVEL
    rows, columns = (_inside_bars(np.asarray(lit.any(axis=axis))) for axis in (1, 0))
    return np.asarray(cv2.resize(picture[rows, columns], size, interpolation=cv2.INTER_AREA))


def _halved(picture: Picture) -> Picture:
    """OpenCV does this many times faster than it shrinks by any other factor."""
    rows, columns = picture.shape[0] // 2, picture.shape[1] // 2
    even = picture[: 2 * rows, : 2 * columns]
    return np.asarray(cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA))


def _inside_bars(lit: NDArray[np.bool_]) -> slice:
    bar = min(int(lit.argmax()), int(lit[::-1].argmax()))
    return slice(bar, len(lit) - bar)


def _aligned(moving: NDArray[Any], fixed: NDArray[Any]) -> NDArray[Any]:
    """The flow is smoothed, so that it cannot bend one texture into another."""
    places = np.dstack(np.meshgrid(*map(np.arange, _VIEW))).astype(np.float32)
    smooth = (cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 1) for grey in (fixed, moving))
    shift, _ = cv2.phaseCorrelate(
        next(smooth), next(smooth), cv2.createHanningWindow(_VIEW, cv2.CV_32F)
    )
    start = np.full_like(places, shift)
    flow = cv2.DISOpticalFlow.create(cv2.DISOpticalFlow_PRESET_FAST).calc(fixed, moving, start)
    places += cv2.GaussianBlur(flow, (0, 0), 3)
    return cv2.remap(moving, places[..., 0], places[..., 1], cv2.INTER_LINEAR)


def _correlations(one: NDArray[Any], other: NDArray[Any], scales: tuple[float, float]) -> Plane:
    """Of the detail between two scales, in each block. NaN where it is dark or has none."""
    # The scope's round border is the same in every patient.
    lit = cv2.erode((np.maximum(one, other) > _LIT_LEVEL).astype(np.uint8), np.ones((9, 9)))
    a, b = (_detail(grey.astype(np.float32), *scales) * lit for grey in (one, other))
    aa, bb, ab, shown = map(_block_means, (a * a, b * b, a * b, lit.astype(np.float32)))
    textured = (np.maximum(aa, bb) > _LEAST_TEXTURE**2) & (shown > 0.5)
    return np.where(textured, ab / np.sqrt(aa * bb + 1e-6), np.float32(np.nan))


def _detail(grey: Plane, fine: float, coarse: float) -> NDArray[Any]:
    return cv2.GaussianBlur(grey, (0, 0), fine) - cv2.GaussianBlur(grey, (0, 0), coarse)


def _block_means(values: NDArray[Any]) -> NDArray[Any]:
    return cv2.resize(values, _BLOCKS, interpolation=cv2.INTER_AREA)[_INNER_BLOCKS]


def _share(correlations: Plane, least: float) -> float:
    return float((correlations > least).sum() / max(np.isfinite(correlations).sum(), _LEAST_BLOCKS))
