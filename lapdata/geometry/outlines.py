"""Polygons with few enough vertices to drag."""

from collections.abc import Sequence

import cv2
import numpy as np

from lapdata.domain.shapes import Point, Shape
from lapdata.geometry.bitmaps import Region
from lapdata.geometry.rasterise import rasterise

Polygon = tuple[Point, ...]

MAX_VERTICES = 50
MAX_PARTS = 5
MIN_IOU = 0.95

_FIRST_TOLERANCE = 1.0  # pixels; less would follow the steps of a slanted edge
_TOLERANCE_GROWTH = 1.25


def outline_polygons(region: Region) -> list[Polygon] | None:
    """One polygon for each part, or None where polygons cannot hold the region.

    They cannot hold a hole, a speck, many parts or a ragged edge. Each vertex is the centre of a
    pixel of its own part; parts that touch at a corner are one.
    """
    contours, _ = cv2.findContours(region.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    # OpenCV goes round a hole the other way.
    if len(contours) > MAX_PARTS or any(cv2.contourArea(c, oriented=True) > 0 for c in contours):
        return None
    polygons = [simplify(contour.reshape(-1, 2) + 0.5) for contour in contours]
    return polygons if holds(polygons, region) else None


def simplify(points: Polygon | np.ndarray, most: int = MAX_VERTICES) -> Polygon:
    """Up to `most` of the ring's own vertices, as close to it as that allows."""
    ring, tolerance = np.asarray(points, np.float32), _FIRST_TOLERANCE
    while len(kept := cv2.approxPolyDP(ring, tolerance, closed=True)) > most:
        tolerance *= _TOLERANCE_GROWTH
    return tuple((x, y) for x, y in kept.reshape(-1, 2).tolist())


def holds(polygons: Sequence[Polygon], region: Region) -> bool:
    """Whether the polygons, once rasterised, are close enough to stand for the region."""
    if any(len(polygon) < 3 for polygon in polygons):
        return False
    height, width = region.shape
    painted = rasterise([Shape(1, "polygon", p) for p in polygons], width, height).view(np.bool_)
    return bool(np.count_nonzero(painted & region) >= MIN_IOU * np.count_nonzero(painted | region))
