"""Slips of the hand: outlines that cross themselves, slivers and specks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import IGNORE, ClassSet
from lapdata.domain.findings import Doubt, Rule
from lapdata.domain.shapes import Point, Shape
from lapdata.geometry.rasterise import Box, class_boxes
from lapdata.qc.places import place_at
from lapdata.qc.thresholds import Thresholds

_SCAN_LINES = 96
_SLIVER_LENGTH = 10
"""In widths."""
_SPECK_PIXELS = 10
"""Fewer are a speck however small the frame is."""
_CRUMB_REACH = 0.015
"""Share of the diagonal. A crumb this close to its region is only a ragged outline."""
_MOST_PIECES = 200
"""Looked at in one class's mask, which may be all noise."""

_SAID = {
    Rule.SELF_CROSSING: (0.6, "The outline of {name} crosses itself {place}"),
    Rule.SLIVER: (0.4, "A hair-thin sliver is labelled {name} {place}"),
    Rule.SPECK: (0.3, "A tiny speck is labelled {name} {place}"),
}


@dataclass(frozen=True, slots=True)
class _Piece:
    class_id: int
    centre: Point
    area: float
    perimeter: float


def shape_doubts(
    shapes: Sequence[Shape], mask: Mask, classes: ClassSet, limits: Thresholds
) -> list[Doubt]:
    """One doubt for each rule and class. `mask` is the shapes, painted."""
    size = mask.shape[1], mask.shape[0]
    found: dict[tuple[Rule, int], list[Point]] = defaultdict(list)
    pieces: list[_Piece] = []
    shapes = [shape for shape in shapes if shape.class_id != IGNORE]
    for shape in shapes:
        if (corners := _corners(shape)) is not None:
            area, loop, loop_centre = _areas(corners)
            if loop > limits.loop_area * mask.size:
                found[Rule.SELF_CROSSING, shape.class_id].append(loop_centre)
            perimeter = np.linalg.norm(corners - np.roll(corners, 1, 0), axis=1).sum()
            pieces.append(_Piece(shape.class_id, tuple(corners.mean(0)), area, perimeter))
    if masked := {shape.class_id for shape in shapes if shape.kind == "mask"}:
        for class_id, box in class_boxes(mask).items():
            if class_id in masked:
                pieces += _lone_pieces(mask, class_id, box, limits)
    for piece in pieces:
        if rule := _fault(piece, size, limits):
            found[rule, piece.class_id].append(piece.centre)
    doubts = []
    for (rule, class_id), centres in found.items():
        suspicion, words = _SAID[rule]
        message = words.format(name=classes.name_of(class_id), place=place_at(*centres[0], size))
        more = f", and {len(centres) - 1} more like it" if len(centres) > 1 else ""
        doubts.append(Doubt(rule, suspicion, f"{message}{more}.", class_id))
    return doubts


def _fault(piece: _Piece, size: tuple[int, int], limits: Thresholds) -> Rule | None:
    length = piece.perimeter / 2
    width = piece.area / max(length, 1)
    if width < limits.sliver_width * math.hypot(*size) and length > _SLIVER_LENGTH * max(
        width, 1.5
    ):
        return Rule.SLIVER
    small = piece.area < max(limits.speck_area * size[0] * size[1], _SPECK_PIXELS)
    return Rule.SPECK if small else None


def _corners(shape: Shape) -> NDArray[np.float64] | None:
    """None for masks, and for lines and points, which are thin or small on purpose."""
    points = np.array(shape.points, float)
    match shape.kind:
        case "polygon":
            return points
        case "rectangle":
            return np.stack([points[[0, 1, 1, 0], 0], points[[0, 0, 1, 1], 1]], 1)
        case "circle":
            turns = np.linspace(0, 2 * np.pi, 16, endpoint=False)
            rim = np.stack([np.cos(turns), np.sin(turns)], 1)
            return np.asarray(points[0] + math.dist(*shape.points) * rim)
    return None


def _areas(corners: NDArray[np.float64]) -> tuple[float, float, Point]:
    """The area that an outline encloses, that of its loops, and a point in the widest loop.

    A loop is where the outline winds backwards or twice. That takes no comparison of each edge
    with each other, and an outline that only touches itself, as a traced one does, has none.
    """
    (x0, y0), (x1, y1) = corners.T, np.roll(corners, -1, 0).T
    step = np.ptp(y0) / _SCAN_LINES
    heights = y0.min() + step * (np.arange(_SCAN_LINES) + 0.5)
    lines, edges = np.nonzero((y0 <= heights[:, None]) != (y1 <= heights[:, None]))
    if not len(edges):
        return 0.0, 0.0, (x0[0], y0[0])
    rise = (y1 - y0)[edges]
    across = x0[edges] + (heights[lines] - y0[edges]) * (x1 - x0)[edges] / rise
    order = np.lexsort((across, lines))
    # Every scan line ends outside the outline, so one running sum serves them all.
    windings = np.cumsum(np.sign(rise[order]))[:-1]
    spans = np.diff(across[order]) * step
    usual = 1 if spans[windings > 0].sum() >= spans[windings < 0].sum() else -1
    loops = spans * ((windings != 0) & (windings != usual))
    widest = order[np.argmax(loops)]
    return spans[windings != 0].sum(), loops.sum(), (across[widest], heights[lines[widest]])


def _lone_pieces(mask: Mask, class_id: int, box: Box, limits: Thresholds) -> Iterator[_Piece]:
    """The faulty pieces that one other value surrounds. The rest may be all that an instrument,
    or the frame's edge, leaves in view of something larger."""
    height, width = mask.shape
    reach = math.ceil(_CRUMB_REACH * math.hypot(width, height))
    own = (mask[box] == class_id).view(np.uint8)
    outlines, family = cv2.findContours(
        own, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE, offset=box.corner
    )
    for number, outline in enumerate(outlines[:_MOST_PIECES]):
        left, top, across, down = cv2.boundingRect(outline)
        at_edge = not (0 < left < width - across and 0 < top < height - down)
        if at_edge or family[0, number, 3] >= 0:  # The second is a hole's outline.
            continue
        # The outline runs through the centres of the outermost pixels.
        area = cv2.contourArea(outline) + len(outline) / 2 + 1
        centre = left + across / 2, top + down / 2
        piece = _Piece(class_id, centre, area, cv2.arcLength(outline, True) + 4)
        if _fault(piece, (width, height), limits):
            x, y = outline[:, 0].T
            around = np.concatenate(
                [mask[y - 1, x], mask[y + 1, x], mask[y, x - 1], mask[y, x + 1]]
            )
            others = set(np.unique(around)) - {class_id}
            near = mask[max(top - reach, 0) : top + down + reach]
            near = near[:, max(left - reach, 0) : left + across + reach]
            is_crumb = np.count_nonzero(near == class_id) > area + 2 * reach
            if len(others) == 1 and IGNORE not in others and not is_crumb:
                yield piece
