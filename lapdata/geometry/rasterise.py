"""The one rasteriser. Its pixels equal LabelMe's, which draws with Pillow too."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND
from lapdata.domain.errors import InputError
from lapdata.domain.limits import MAX_COORDINATE, MAX_POINTS
from lapdata.domain.shapes import Point, Shape, ShapeKind
from lapdata.geometry.png import decode_grey

_LINE_WIDTH = 10
_POINT_RADIUS = 5
_POINT_COUNTS: dict[ShapeKind, tuple[int, int]] = {
    "polygon": (3, MAX_POINTS),
    "rectangle": (2, 2),
    "circle": (2, 2),
    "line": (2, 2),
    "linestrip": (1, MAX_POINTS),
    "point": (1, 1),
    "mask": (1, 1),
}


class Box(NamedTuple):
    """An index into a mask."""

    rows: slice
    columns: slice

    @property
    def corner(self) -> tuple[int, int]:
        """The x and y of its top left pixel."""
        return self.columns.start, self.rows.start


def check_points(kind: ShapeKind, points: tuple[Point, ...]) -> None:
    """Refuse points that make no such shape. Readers call this; `rasterise` relies on it."""
    fewest, most = _POINT_COUNTS[kind]
    if not fewest <= len(points) <= most:
        needed = f"{fewest}" if fewest == most else f"{fewest} to {most:,}"
        raise InputError(f"a {kind} needs {needed} points, and this one has {len(points):,}")
    for x, y in points:
        if not (abs(x) <= MAX_COORDINATE and abs(y) <= MAX_COORDINATE):  # NaN fails this too
            raise InputError(
                f"the point ({x:g}, {y:g}) is no place in a picture: "
                f"the limit is ±{MAX_COORDINATE:,} pixels"
            )


def rasterise(shapes: Iterable[Shape], width: int, height: int) -> Mask:
    """Paint the shapes in order on background; what lies outside the frame is cut off."""
    mask = np.zeros((height, width), np.uint8)
    # Pillow draws straight into the array: copying a frame out costs more than the drawing.
    canvas = Image.fromarray(mask)
    canvas.readonly = False
    pen = ImageDraw.Draw(canvas)
    for shape in shapes:
        if shape.png is None:
            _draw(pen, shape)
        else:
            _paste(mask, shape.png, shape.points[0], shape.class_id)
    return mask


def class_areas(mask: Mask) -> dict[int, int]:
    """The pixels of each value that occurs, background and ignore included, by rising value."""
    starts, values = runs(mask)
    areas = np.bincount(values, np.diff(starts, append=mask.size))
    return {int(value): int(areas[value]) for value in np.flatnonzero(areas)}


def class_boxes(mask: Mask) -> dict[int, Box]:
    """The box around each value but background, by rising value.

    Work that keeps to a class's box does not grow with the number of classes.
    """
    height, width = mask.shape
    starts, values = runs(mask, cut_every=width)
    rows, lefts = np.divmod(starts, width)
    rights = lefts + np.diff(starts, append=mask.size)
    low, high = np.full((2, 256), max(height, width)), np.zeros((2, 256), int)
    for axis, (first, end) in enumerate(((rows, rows + 1), (lefts, rights))):
        np.minimum.at(low[axis], values, first)
        np.maximum.at(high[axis], values, end)
    return {
        value: Box(*map(slice, low[:, value].tolist(), high[:, value].tolist(), strict=True))
        for value in np.flatnonzero(high[0]).tolist()
        if value != BACKGROUND
    }


def runs(mask: np.ndarray, cut_every: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of one value starts in the flattened mask, and its value.

    A run also starts at each multiple of `cut_every`.
    """
    flat = mask.ravel()
    changes = np.ones(flat.size, bool)
    np.not_equal(flat[1:], flat[:-1], out=changes[1:])
    if cut_every:
        changes[::cut_every] = True
    starts = np.flatnonzero(changes)
    return starts, flat[starts]


def _draw(pen: ImageDraw.ImageDraw, shape: Shape) -> None:
    points, ink = shape.points, shape.class_id
    match shape.kind:
        case "polygon":
            pen.polygon(points, fill=ink)
        case "rectangle":
            (left, right), (top, bottom) = map(sorted, zip(*points, strict=True))
            pen.rectangle((left, top, right, bottom), fill=ink)
        case "line" | "linestrip":
            pen.line(points, fill=ink, width=_LINE_WIDTH)
        case "circle":
            (x, y), (rim_x, rim_y) = points
            # math.hypot differs in the last digit, which can move the truncated box by a pixel.
            pen.circle((x, y), math.sqrt((x - rim_x) ** 2 + (y - rim_y) ** 2), fill=ink)
        case "point":
            pen.circle(points[0], _POINT_RADIUS, fill=ink)


def _paste(mask: Mask, png: bytes, corner: Point, class_id: int) -> None:
    left, top = int(corner[0]), int(corner[1])
    patch = decode_grey(png)[max(-top, 0) :, max(-left, 0) :]
    window = mask[max(top, 0) :, max(left, 0) :][: patch.shape[0], : patch.shape[1]]
    np.copyto(window, np.uint8(class_id), where=patch[: window.shape[0], : window.shape[1]] != 0)
