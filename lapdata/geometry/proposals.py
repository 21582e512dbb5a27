"""A model's mask as polygons that a surgeon can correct."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND
from lapdata.domain.shapes import Shape
from lapdata.geometry.outlines import MAX_VERTICES, MIN_IOU, simplify
from lapdata.geometry.rasterise import class_boxes, rasterise
from lapdata.metrics.overlap import Counts, confusion_matrix

_SPECKS_SHARE_OF_CLASS = 0.015
_SPECK_SHARE_OF_FRAME = 1e-4
_PART_ERRORS = (0.025, 0.012, 0.005)  # shares of a part's pixels
_VERTICES = (MAX_VERTICES, 2 * MAX_VERTICES)  # of one polygon: the limits that are tried
_TOLERANCES = (8, 5.6, 4, 2.8, 2, 1.4, 1, 0.7)  # pixels


def proposal_shapes(mask: Mask) -> tuple[Shape, ...]:
    """Polygons with no specks, and as few vertices as keep each class's IoU at `MIN_IOU`.

    A hole is a later polygon of background. No polygon has over 100 vertices, whatever that
    costs: a ragged edge is the model's noise, and nobody could correct it.
    """
    outlines = []
    for class_id, box in class_boxes(mask).items():
        near = mask[box]
        region = (near == class_id).astype(np.uint8)
        area = cv2.countNonZero(region)
        parts = _without_specks(region, area, mask.size)
        holes = _without_specks(_filled(parts, near) & (near == BACKGROUND), area, mask.size)
        islands = _without_specks(_filled(holes, near) & region, area, mask.size)
        corner = np.array(box.corner, np.int32)
        outlines += [(BACKGROUND, hole + corner) for hole in holes]
        outlines += [(class_id, part + corner) for part in (*parts, *islands)]
    # What lies inside another outline is smaller, so painting the largest first nests them.
    outlines.sort(key=lambda outline: -cv2.contourArea(outline[1]))

    def ious(shapes: Sequence[Shape]) -> np.ndarray:
        painted = rasterise(shapes, mask.shape[1], mask.shape[0])
        return Counts.from_confusion(confusion_matrix(painted, mask, int(mask.max()) + 1)).iou

    finest = _editable(outlines, _VERTICES[-1])
    # Where specks and ragged edges already cost that much, more vertices would not help.
    held = ious(finest) > MIN_IOU
    simpler = (
        _editable(((i, _within(ring, error)) for i, ring in outlines), most)
        for most in _VERTICES
        for error in _PART_ERRORS
    )
    return next((shapes for shapes in simpler if (ious(shapes)[held] >= MIN_IOU).all()), finest)


def _filled(contours: list[np.ndarray], like: Mask) -> Mask:
    return np.asarray(cv2.drawContours(np.zeros_like(like), contours, -1, (1,), cv2.FILLED))


def _without_specks(region: Mask, class_area: int, frame_area: int) -> list[np.ndarray]:
    """The outer contours of a region's parts, less the smallest ones."""
    contours, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    # Pick's theorem: a contour runs through the centres of its border pixels.
    areas = np.array([cv2.contourArea(c) + cv2.arcLength(c, True) / 2 + 1 for c in contours])
    order = np.argsort(areas, kind="stable")
    kept = (np.cumsum(areas[order]) > _SPECKS_SHARE_OF_CLASS * class_area) & (
        areas[order] > _SPECK_SHARE_OF_FRAME * frame_area
    )
    return [contours[index] for index in order[kept] if len(contours[index]) > 2]


def _within(contour: np.ndarray, error: float) -> np.ndarray:
    left, top, width, height = cv2.boundingRect(contour)

    def painted(ring: np.ndarray) -> Mask:
        return rasterise([_shape(1, ring - (left, top))], width, height)

    exact = painted(contour)
    allowed = error * np.count_nonzero(exact)
    rings = (cv2.approxPolyDP(contour, tolerance, closed=True) for tolerance in _TOLERANCES)
    fitting = (
        ring
        for ring in rings
        if len(ring) > 2 and np.count_nonzero(painted(ring) != exact) <= allowed
    )
    return next(fitting, contour)


def _editable(outlines: Iterable[tuple[int, np.ndarray]], most: int) -> tuple[Shape, ...]:
    shapes = (
        _shape(class_id, np.array(simplify(ring, most)) if len(ring) > most else ring)
        for class_id, ring in outlines
    )
    return tuple(shape for shape in shapes if len(shape.points) > 2)


def _shape(class_id: int, ring: np.ndarray) -> Shape:
    return Shape(class_id, "polygon", tuple(map(tuple, (ring.reshape(-1, 2) + 0.5).tolist())))
