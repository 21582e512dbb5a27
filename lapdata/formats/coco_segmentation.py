"""The `segmentation` of a COCO annotation, as runs of pixels down the columns.

RLE is decoded here and not by pycocotools, whose C code trusts its input. That code gets only
polygons that have been checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from lapdata.domain.errors import InputError
from lapdata.domain.limits import MAX_COORDINATE, MAX_POINTS, MAX_RLE_LENGTH
from lapdata.domain.shapes import Shape
from lapdata.geometry.bitmaps import mask_shape

Polygon = NDArray[np.float64]
"""(points, 2)."""

_DAMAGED = "its RLE is truncated or damaged"
_LONGEST_NUMBER = 7  # characters


@dataclass(frozen=True, slots=True)
class Runs:
    """Where each run starts and ends, in turn, and the columns that they lie in."""

    edges: NDArray[np.int64]
    columns: range


def read_polygons(segmentation: list[Any]) -> list[Polygon]:
    """Parts of under three points are left out, as they cover no pixel."""
    flat = not isinstance(segmentation[0], list)
    polygons = []
    for part in [segmentation] if flat else segmentation:
        try:
            numbers = np.asarray(part)
            if numbers.dtype.kind not in "if" or not numbers.ndim:
                raise ValueError
            points = numbers.astype(np.float64).reshape(-1, 2)
        except ValueError as error:
            raise InputError("its polygon is not a list of x, y numbers") from error
        if len(points) > MAX_POINTS:
            raise InputError(f"its polygon has {len(points):,} points: the limit is {MAX_POINTS:,}")
        if not np.abs(points).max(initial=0) <= MAX_COORDINATE:  # NaN fails this too
            raise InputError(
                f"its polygon is no place in a picture: the limit is ±{MAX_COORDINATE:,} pixels"
            )
        polygons += [points] * (len(points) > 2)
    return polygons


def polygon_runs(polygon: Polygon, width: int, height: int) -> Runs:
    (rle,) = coco_mask.frPyObjects([polygon.ravel().tolist()], height, width)
    return _runs(_decompress(rle["counts"]), height)


def rle_runs(rle: dict[str, Any], width: int, height: int) -> Runs:
    if rle.get("size", [height, width]) != [height, width]:
        raise InputError(
            f"its RLE has the height and width {rle['size']!r:.40}, "
            f"and its picture [{height}, {width}]"
        )
    written = rle.get("counts")
    if not isinstance(written, str | list) or not written:
        raise InputError('its RLE has no "counts"')
    if len(written) > MAX_RLE_LENGTH:
        raise InputError(f"its RLE is {len(written):,} long: the limit is {MAX_RLE_LENGTH:,}")
    pixels = width * height
    if isinstance(written, str):
        counts = _decompress(written.encode())
    elif all(isinstance(n, int | float) and 0 <= n <= pixels and n == int(n) for n in written):
        counts = np.array(written, np.int64)
    else:
        raise InputError(_DAMAGED)
    if counts.min() < 0 or counts.max() > pixels or counts.sum() != pixels:
        raise InputError(f"{_DAMAGED}: its runs do not add up to {width}×{height} pixels")
    return _runs(counts, height)


def columns_of(parts: Sequence[Runs]) -> range:
    spans = [part.columns for part in parts if part.columns] or [range(0)]
    return range(min(span.start for span in spans), max(span.stop for span in spans))


def joined_shape(class_id: int, parts: Sequence[Runs], height: int) -> Shape | None:
    """All the parts' pixels as one mask shape. Only the columns that hold any are painted."""
    columns = columns_of(parts)
    if not columns:
        return None
    strip = np.zeros(len(columns) * height, np.uint8)
    for edges in (part.edges for part in parts if part.columns):
        inside = (np.arange(1, len(edges)) & 1).astype(np.uint8)
        start = edges[0] - columns.start * height
        strip[start : start + edges[-1] - edges[0]] |= np.repeat(inside, np.diff(edges))
    region = np.asarray(cv2.transpose(strip.reshape(-1, height))).view(np.bool_)
    return mask_shape(class_id, region, (columns.start, 0))


def _runs(counts: NDArray[np.int64], height: int) -> Runs:
    pairs = np.cumsum(counts)[: len(counts) // 2 * 2].reshape(-1, 2)
    edges = pairs[pairs[:, 0] < pairs[:, 1]].ravel()
    columns = range(edges[0] // height, (edges[-1] - 1) // height + 1) if len(edges) else range(0)
    return Runs(edges, columns)


def _decompress(text: bytes) -> NDArray[np.int64]:
    """Each character, less 48, has 5 bits of a signed number, low first, and a bit for "more".

    From the fourth on, a number is the difference from the count two places before.
    """
    codes = np.frombuffer(text, np.uint8) - np.uint8(48)
    if codes.max() > 63 or codes[-1] & 32:
        raise InputError(_DAMAGED)
    ends = np.flatnonzero(codes < 32)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max() > _LONGEST_NUMBER:
        raise InputError(_DAMAGED)
    counts = (codes[ends].astype(np.int64) ^ 16) - 16
    for back in range(1, lengths.max()):
        longer = np.flatnonzero(lengths > back)
        counts[longer] = counts[longer] << 5 | codes[ends[longer] - back] & 31
    counts[1::2], counts[2::2] = np.cumsum(counts[1::2]), np.cumsum(counts[2::2])
    return counts
