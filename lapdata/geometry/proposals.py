"""A model's mask as polygons that a surgeon can correct."""

import cv2
import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND
from lapdata.domain.shapes import Shape
from lapdata.geometry.rasterise import class_areas, rasterise

# Together these keep a class's IoU with the mask at 0.95 or more.
_SPECKS_SHARE_OF_CLASS = 0.015
_PART_IOU = 0.975
_SPECK_SHARE_OF_FRAME = 1e-4
_TOLERANCES = (8, 5.6, 4, 2.8, 2, 1.4, 1, 0.7, 0)  # pixels; none at all traces a part exactly


def proposal_shapes(mask: Mask) -> tuple[Shape, ...]:
    """Polygons with few vertices and no specks. A hole is a later polygon of background."""
    layers = []
    for class_id, area in class_areas(mask).items():
        if class_id == BACKGROUND:
            continue
        region = (mask == class_id).astype(np.uint8)
        parts = _without_specks(region, area, mask.size)
        filled = np.zeros_like(region)
        cv2.drawContours(filled, parts, -1, (1,), cv2.FILLED)
        holes = _without_specks(filled & (mask == BACKGROUND), area, mask.size)
        cleared = np.zeros_like(region)
        cv2.drawContours(cleared, holes, -1, (1,), cv2.FILLED)
        islands = _without_specks(cleared & region, area, mask.size)
        for value, outlines in ((BACKGROUND, holes), (class_id, [*parts, *islands])):
            layers += [(cv2.contourArea(line), _polygon(value, line, region)) for line in outlines]
    # What lies inside another outline is smaller, so painting the largest first nests them.
    return tuple(shape for _, shape in sorted(layers, key=lambda layer: -layer[0]))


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


def _polygon(class_id: int, contour: np.ndarray, region: Mask) -> Shape:
    left, top, width, height = cv2.boundingRect(contour)

    def painted(ring: np.ndarray) -> Mask:
        return rasterise([_shape(1, ring - (left, top))], width, height)

    exact = painted(contour)
    # The error counts against the class's own pixels, which in a thin ring are few.
    own = min(np.count_nonzero(exact), np.count_nonzero(region))
    rings = (cv2.approxPolyDP(contour, tolerance, closed=True) for tolerance in _TOLERANCES)
    fitting = (
        ring
        for ring in rings
        if len(ring) > 2 and np.count_nonzero(painted(ring) != exact) <= (1 - _PART_IOU) * own
    )
    return _shape(class_id, next(fitting, contour))


def _shape(class_id: int, ring: np.ndarray) -> Shape:
    return Shape(class_id, "polygon", tuple(map(tuple, (ring.reshape(-1, 2) + 0.5).tolist())))
