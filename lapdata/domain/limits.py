"""How much an input may hold. All are well above real use; docs/formats.md states them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lapdata.domain.errors import InputError
from lapdata.domain.shapes import Point

MAX_SIDE = 8192
MAX_PIXELS = MAX_SIDE * MAX_SIDE

MAX_SHAPES = 10_000
MAX_POINTS = 100_000
MAX_COORDINATE = 100_000
MAX_OUTLINE = 4_000_000
MAX_PAINTED = 2**31
MAX_RLE_LENGTH = 8_000_000

MAX_JSON_BYTES = 512 * 2**20
MAX_JSON_VALUES = 50_000_000
MAX_TEXT_BYTES = 128 * 2**20
MAX_LIST_BYTES = 2**20

_FEW_POINTS = 1000


def check_shape_count(count: int) -> None:
    if count > MAX_SHAPES:
        raise InputError(f"has {count:,} shapes: the limit is {MAX_SHAPES:,}")


def check_painted(pixels: float) -> None:
    """`pixels` is what all of one picture's shapes span, counted again where they overlap."""
    if pixels > MAX_PAINTED:
        raise InputError(f"its shapes span {pixels:,.0f} pixels: the limit is {MAX_PAINTED:,}")


def check_outlines(outlines: Sequence[Sequence[Point] | NDArray[np.float64]]) -> None:
    """Refuse one picture's shapes, given as their points, if painting them would take minutes."""
    if len(outlines) * MAX_PIXELS <= MAX_PAINTED and sum(map(len, outlines)) <= _FEW_POINTS:
        return
    length = pixels = 0.0
    for outline in filter(len, outlines):
        points = np.asarray(outline, float).clip(-MAX_COORDINATE, MAX_COORDINATE)
        length += np.abs(np.diff(points, axis=0, append=points[:1])).max(1).sum()
        pixels += min(np.ptp(points, 0).max() ** 2, MAX_PIXELS)
    if length > MAX_OUTLINE:
        raise InputError(
            f"its outlines are {length:,.0f} pixels long: the limit is {MAX_OUTLINE:,}"
        )
    check_painted(pixels)
