"""Regions as single closed lines, for formats whose polygons cannot have holes."""

from collections import defaultdict

import cv2
import numpy as np
from numpy.typing import NDArray

Ring = NDArray[np.int32]
"""(vertices, 2), the x and y of pixels."""


def rings(region: NDArray[np.bool_]) -> list[Ring]:
    """One ring for each part, through its edge pixels. Filled with its line, it is the part.

    A hole is joined to the edge by a cut of no width. A part that is a dot or a straight line
    has fewer than three vertices.
    """
    contours, links = cv2.findContours(region.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return []
    edges = [np.asarray(contour, np.int32).reshape(-1, 2) for contour in contours]
    holes = defaultdict(list)
    for edge, parent in zip(edges, links[0, :, 3], strict=True):
        holes[parent].append(edge)
    outer = np.flatnonzero(links[0, :, 3] < 0)
    return [_corners(_joined(edges[part], holes[part], region)) for part in outer]


def _joined(outer: Ring, holes: list[Ring], region: NDArray[np.bool_]) -> Ring:
    if not holes:
        return outer
    # Each cut runs left from its hole, within the part, to the next edge: the outer or a hole's.
    cuts = defaultdict(list)
    for hole in holes:
        start = int(hole[:, 0].argmin())
        x, y = hole[start].tolist()
        gaps = np.flatnonzero(~region[y, :x])
        end = (int(gaps[-1]) + 1 if gaps.size else 0, y)
        cuts[end].append([*hole[start:].tolist(), *hole[: start + 1].tolist(), end])
    walked, ahead = [], outer[::-1].tolist()
    while ahead:
        walked.append(point := ahead.pop())
        for detour in cuts.pop(tuple(point), ()):
            ahead += reversed(detour)
    return np.array(walked, np.int32)


def _corners(ring: Ring) -> Ring:
    """Without the vertices at which the line goes straight on."""
    moved = ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)]
    if not len(moved):
        return ring[:1]
    heading = np.sign(moved - np.roll(moved, 1, axis=0))
    return np.asarray(moved[(heading != np.roll(heading, -1, axis=0)).any(axis=1)], np.int32)
