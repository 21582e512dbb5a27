"""How far two masks' borders lie apart: HD95, surface Dice and the outline to redraw.

A border is a class's pixels with a 4-neighbour outside the class or outside the frame.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE

Distances = NDArray[np.float64]
_Pixels = NDArray[np.intp]
"""Indices into a flattened mask."""

_CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_SINGLE_TREE, _EXACT_SEARCH = 4, -1  # FLANN's numbers for them.
# A point in a tree costs about as much as this many pixels of a distance transform.
_PIXELS_PER_POINT = 30


@dataclass(frozen=True, slots=True)
class BorderDistances:
    """Each border pixel's distance to the other mask's border, for one class.

    Distances to a mask that lacks the class are infinite. `diagonal` is the frame's.
    """

    from_predicted: Distances
    from_truth: Distances
    diagonal: float

    def hd95(self, *, pooled: bool = False) -> float:
        """The larger of the two 95th percentiles (MONAI), or one of both sets `pooled` (MedPy).

        The diagonal if one mask is empty.
        """
        sides = [self._both()] if pooled else [self.from_predicted, self.from_truth]
        if any(side.size and math.isinf(side[0]) for side in sides):
            return self.diagonal
        return max((float(np.percentile(side, 95)) for side in sides if side.size), default=0.0)

    def mean_distance(self) -> float:
        """The average of the two directed means. Infinite if one mask is empty."""
        means = [float(side.mean()) for side in (self.from_predicted, self.from_truth) if side.size]
        return sum(means) / len(means) if means else 0.0

    def surface_dice(self, tolerance: float) -> float:
        """The share of both borders that lies within `tolerance` pixels of the other."""
        both = self._both()
        return float(np.mean(both <= tolerance)) if both.size else 1.0

    def outline_to_redraw(self, tolerance: float) -> float:
        """The share of the true border beyond `tolerance`. NaN if there is no true border."""
        return float(np.mean(self.from_truth > tolerance)) if self.from_truth.size else math.nan

    def _both(self) -> Distances:
        return np.concatenate([self.from_predicted, self.from_truth])


def ignoring_as(predicted: Mask, truth: Mask) -> Mask:
    """The prediction with 255 just where the truth has it. Its own 255 becomes background."""
    result: Mask = predicted * (predicted != IGNORE)
    result[truth == IGNORE] = IGNORE
    return result


def border_distances(
    predicted: Mask, truth: Mask, class_ids: Iterable[int]
) -> dict[int, BorderDistances]:
    """The distances of each of these foreground classes that either mask holds.

    What the truth ignores is cut out of both masks, and nobody drew the rim of that cut. A cut
    wholly inside a class leaves no border. Any other may hide one, so a distance may end on its
    rim; but rim that both masks reach is left out, instead of counting as a perfect match.
    """
    cut = bool(truth.max() == IGNORE)
    if cut or predicted.max() == IGNORE:
        predicted = ignoring_as(predicted, truth)
    if cut:
        predicted, truth = _with_holes_filled(predicted, truth)
    ours, theirs = _Borders(predicted, truth, cut), _Borders(truth, predicted, cut)
    height, width = truth.shape
    distances = {}
    for class_id in class_ids:
        (our_border, our_measured), (true_border, true_measured) = ours[class_id], theirs[class_id]
        if our_border.size or true_border.size:
            distances[class_id] = BorderDistances(
                _nearest(our_measured, true_border, width),
                _nearest(true_measured, our_border, width),
                math.hypot(height, width),
            )
    return distances


def _with_holes_filled(predicted: Mask, truth: Mask) -> list[Mask]:
    """In each mask, an ignored region with one class all around it takes that class."""
    left, top, width, height = cv2.boundingRect((truth == IGNORE).view(np.uint8))
    box = np.s_[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
    ignored = truth[box] == IGNORE
    region_count, regions = cv2.connectedComponents(ignored.view(np.uint8), connectivity=4)
    masks = [predicted.copy(), truth.copy()]
    for part in (mask[box] for mask in masks):
        # Beyond the frame's edge lies background.
        lowest = cv2.erode(part, _CROSS, borderValue=(BACKGROUND,))
        highest = cv2.dilate(part * ~ignored, _CROSS)
        rim = np.flatnonzero(ignored & (lowest != IGNORE))
        low, high = np.full(region_count, IGNORE, np.uint8), np.zeros(region_count, np.uint8)
        np.minimum.at(low, regions.take(rim), lowest.take(rim))
        np.maximum.at(high, regions.take(rim), highest.take(rim))
        if (enclosed := (low == high) & (low != BACKGROUND)).any():
            part[ignored] = np.where(enclosed, low, IGNORE)[regions[ignored]]
    return masks


class _Borders:
    """The borders of all of a mask's classes, found in one pass."""

    def __init__(self, mask: Mask, other: Mask, cut: bool) -> None:
        on_border = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, _CROSS) != 0
        on_border[[0, -1]] = on_border[:, [0, -1]] = True
        on_border &= mask != BACKGROUND
        self._pixels = np.flatnonzero(on_border)
        self._ids = mask.ravel()[self._pixels]
        self._measured = None
        if cut:
            agreed = np.flatnonzero(self._ids == other.ravel()[self._pixels])
            self._measured = np.ones(self._pixels.size, bool)
            self._measured[agreed] = _was_drawn(mask, self._pixels[agreed])

    def __getitem__(self, class_id: int) -> tuple[_Pixels, _Pixels]:
        """A class's border, and the part of it that is measured."""
        chosen = self._ids == class_id
        border = self._pixels[chosen]
        return border, border if self._measured is None else border[self._measured[chosen]]


def _was_drawn(mask: Mask, border: _Pixels) -> NDArray[np.bool_]:
    """Which border pixels meet the frame's edge or another class, not only ignored pixels."""
    height, width = mask.shape
    rows, columns = np.divmod(border, width)
    drawn = (rows == 0) | (rows == height - 1) | (columns == 0) | (columns == width - 1)
    ids = mask.take(border)
    for step in (-width, -1, 1, width):
        neighbours = mask.take(border + step, mode="clip")
        drawn |= (neighbours != ids) & (neighbours != IGNORE)
    return np.asarray(drawn)


def _nearest(sources: _Pixels, targets: _Pixels, width: int) -> Distances:
    """Each source's Euclidean distance to the nearest target."""
    if not sources.size or not targets.size:
        return np.full(sources.size, np.inf)
    top, bottom = min(sources[0], targets[0]) // width, max(sources[-1], targets[-1]) // width
    if (sources.size + targets.size) * _PIXELS_PER_POINT > (bottom + 1 - top) * width:
        # Heavy speckle: a distance transform costs the same however long the borders are.
        elsewhere = np.ones((bottom + 1 - top, width), np.uint8)
        elsewhere.ravel()[targets - top * width] = 0
        field = cv2.distanceTransform(elsewhere, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        squares = np.rint(field.take(sources - top * width).astype(np.float64) ** 2)
    else:
        # OpenCV's tree is quicker than SciPy's, which also takes half a second to import.
        points = _points(targets, width)
        tree = cv2.flann.Index(points, {"algorithm": _SINGLE_TREE, "leaf_max_size": 16})
        _, squares = tree.knnSearch(_points(sources, width), 1, params={"checks": _EXACT_SEARCH})
    return np.asarray(np.sqrt(squares.ravel(), dtype=np.float64))


def _points(pixels: _Pixels, width: int) -> NDArray[np.float32]:
    return np.column_stack(np.divmod(pixels, width)).astype(np.float32)
