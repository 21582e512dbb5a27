"""Whether a region would fit the picture's edges, and the model's view, better elsewhere."""

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND
from lapdata.geometry.bitmaps import Region
from lapdata.qc.clues import Clue, classes_in, fit, parts_of, surroundings
from lapdata.qc.sight import CELL, CELLS, DIRECTIONS, REACH, SIZE, Floats, Sight, stretched

Indices = NDArray[np.intp]

_SPAN = 2 * REACH + 1
_POINTS = 120
"""Tried along an outline."""
_SLACK = 2
"""Pixels by which a good outline may miss an edge."""
_FRAME_EDGE = 3

_WAYS = np.hypot(*(np.mgrid[:_SPAN, :_SPAN] - REACH))
_IN_PLACE, _ELSEWHERE = _WAYS <= _SLACK, _WAYS > 2 * _SLACK


def shifted(sight: Sight, mask: Mask, class_id: int) -> Clue:
    """Of one class, or with BACKGROUND of all of them together."""
    moved = classes_in(mask) if class_id == BACKGROUND else [class_id]
    return _search(sight, mask, {each: mask == each for each in moved})


def part_shifted(sight: Sight, mask: Mask, class_id: int) -> Clue:
    """Of whichever of a class's parts gains most by a move."""
    clues = [_search(sight, mask, {class_id: part}) for part in shiftable_parts(mask, class_id)]
    return max(clues, key=lambda clue: clue.measures[0])


def shiftable_parts(mask: Mask, class_id: int) -> list[Region]:
    return [part for part in parts_of(mask == class_id) if _in_cells(part).any()]


def _in_cells(region: Region) -> Region:
    return stretched(region.view(np.uint8), CELLS).view(np.bool_)


def _search(sight: Sight, mask: Mask, regions: dict[int, Region]) -> Clue:
    edge, view = np.zeros((2, _SPAN, _SPAN), np.float32)
    covered, points, cut = np.zeros(CELLS[::-1], bool), 0, 0
    for class_id, region in regions.items():
        x, y, direction = _outline(region, mask)
        edge += _edge_fit(sight, x, y, direction)
        view += _model_fit(sight.chances[class_id], _in_cells(region))
        covered |= _in_cells(region)
        points, cut = points + len(x), max(cut, _straight_cut(region))
    area = np.count_nonzero(covered)
    edge /= max(points, 1)
    view /= area
    spread = edge.std() + 1e-3
    here, elsewhere = edge[_IN_PLACE].max(), edge[_ELSEWHERE].max()
    both = edge / spread + 2 * view
    row, column = np.unravel_index(np.argmax(np.where(_ELSEWHERE, both, -np.inf)), both.shape)
    gain = view.max() - view[REACH, REACH]
    measures = [
        both[row, column] - both[_IN_PLACE].max(),
        both[_WAYS <= 16].max() - both[_IN_PLACE].max(),
        view[_WAYS <= 12].max() - view[REACH, REACH],
        here,
        edge[REACH, REACH],
        (here - edge.mean()) / spread,
        (elsewhere - edge.mean()) / spread,
        (elsewhere - here) / spread,
        max(elsewhere - here, 0) / spread,
        np.log(np.mean(edge > here) + 1e-4),
        here - edge[(_WAYS <= 8) & _ELSEWHERE].max(),
        edge[row, column],
        np.log(gain + 0.01),
        gain,
        np.log1p(_WAYS.flat[np.argmax(view)]),
        view[REACH, REACH],
        np.log(area),
        np.log1p(points),
        np.log1p(max(cut - 12, 0)),
        *np.mean([fit(sight, _in_cells(region), i) for i, region in regions.items()], 0),
        *surroundings(sight, stretched(mask, CELLS), covered),
    ]
    way = int(column) - REACH, int(row) - REACH
    return Clue(np.array(measures, np.float32), covered, way=way)


def _outline(region: Region, mask: Mask) -> tuple[Indices, Indices, Indices]:
    """Points along the region's own outline, and the direction across it at each. The frame's
    edge is not its own, nor is that of something labelled which may cover it."""
    own = region.view(np.uint8)
    lines, _ = cv2.findContours(own, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    points = np.concatenate(lines)[:, 0]
    along = np.concatenate([np.roll(line, 3, 0) - np.roll(line, -3, 0) for line in lines])[:, 0]
    step = -(-len(points) // _POINTS)
    (x, y), along = points[::step].T, along[::step]
    angle = np.arctan2(along[:, 0], -along[:, 1])
    direction = np.rint(angle / np.pi * DIRECTIONS).astype(np.intp) % DIRECTIONS
    inside = (np.minimum(x, SIZE[0] - 1 - x) >= _FRAME_EDGE) & (
        np.minimum(y, SIZE[1] - 1 - y) >= _FRAME_EDGE
    )
    others = (~region & (mask != BACKGROUND)).view(np.uint8)
    exposed = inside & (cv2.dilate(others, np.ones((3, 3), np.uint8))[y, x] == 0)
    kept = exposed if np.count_nonzero(exposed) > len(x) / 4 else inside
    return x[kept], y[kept], direction[kept]


def _edge_fit(sight: Sight, x: Indices, y: Indices, direction: Indices) -> Floats:
    """For every shift, the summed strength of the edges that these points then lie along."""
    total = np.zeros((_SPAN, _SPAN), np.float32)
    for left, top, plane in zip(x.tolist(), y.tolist(), direction.tolist(), strict=True):
        total += sight.edges[plane, top : top + _SPAN, left : left + _SPAN]
    return total


def _model_fit(chance: Floats, region: Region) -> Floats:
    """For every shift, the summed log odds of the class in the region."""
    odds = np.log((chance + 0.02) / (1.02 - chance))
    own = region.view(np.uint8)
    left, top, width, height = cv2.boundingRect(own)
    reach = REACH // CELL
    padded = cv2.copyMakeBorder(odds, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
    window = padded[top : top + height + 2 * reach, left : left + width + 2 * reach]
    shape = own[top : top + height, left : left + width].astype(np.float32)
    coarse = cv2.matchTemplate(window, shape, cv2.TM_CCORR)
    enlarge = CELL * np.eye(2, 3)
    return np.asarray(cv2.warpAffine(coarse, enlarge, (_SPAN, _SPAN)), np.float32)


def _straight_cut(region: Region) -> int:
    """The longest side of its box that it fills, near an edge of the frame but not on it: where
    a region that ran out of view would end, had it been moved inward."""
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    right, bottom = left + width - 1, top + height - 1
    sides = (
        (left, region[:, left]),
        (top, region[top]),
        (SIZE[0] - 1 - right, region[:, right]),
        (SIZE[1] - 1 - bottom, region[bottom]),
    )
    lengths = (np.count_nonzero(line) for gap, line in sides if _FRAME_EDGE <= gap <= REACH)
    return int(max(lengths, default=0))
