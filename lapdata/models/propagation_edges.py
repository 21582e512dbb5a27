"""What the pixels say of where a carried structure ends: colour, edges and optical flow."""

from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Picture

SIZE = (448, 252)
"""Pictures and maps here have this width and height. Lengths below are in its pixels."""

Maps = NDArray[np.float32]
"""(classes, height, width): how strongly each pixel belongs to each class."""

_RIM = (29, 25)
_COLOUR_STEPS = np.array([24, 4, 4], np.uint8)  # Of L, a and b. The light changes most.
_COLOUR_BINS = tuple(255 // int(step) + 1 for step in _COLOUR_STEPS)
_UNSEEN_PIXELS = 3
_COLOUR_POWER = 0.6  # More frays the outlines of tissue.
_EDGE_WINDOW = (19, 15)
_FLAT = 3e-4  # A variance of colour below this is noise, not an edge.
_FLOW_ERROR = 10  # Grey levels.


class Colours:
    """Which colours lay on which side of the drawn outlines."""

    def __init__(self, picture: Picture, maps: Maps) -> None:
        rim = np.max([cv2.blur(one, _RIM) for one in maps], axis=0) < 0.999
        bins, length = _colour_bins(picture)[rim], int(np.prod(_COLOUR_BINS))
        counts = np.stack([np.bincount(bins, one[rim], length) for one in maps])
        # As if each class had as many pixels, or a small one would lose every shared colour.
        totals = counts.sum(axis=1, keepdims=True)
        even = counts * totals.mean() / np.maximum(totals, 1) + _UNSEEN_PIXELS
        self._odds = (even / even.sum(axis=0)).astype(np.float32)

    def weigh(self, maps: Maps, picture: Picture) -> Maps:
        odds = np.stack([cv2.blur(one, (3, 3)) for one in self._odds[:, _colour_bins(picture)]])
        weighed = (maps.clip(0, 1) + 1e-4) * odds**_COLOUR_POWER
        return np.asarray(weighed / weighed.sum(axis=0), np.float32)


def snap_to_edges(maps: Maps, picture: Picture) -> Maps:
    """The guided filter of He, Sun and Tang: in each window, a map is linear in the colour."""
    guide = np.moveaxis(picture, 2, 0).astype(np.float32, order="C")
    guide /= 255
    mean = _local_mean(guide)
    pairs = [guide[i] * guide[j] for i, j in product(range(3), repeat=2)]
    spread = _local_mean(np.stack(pairs)).reshape(3, *guide.shape) - mean[:, None] * mean
    spread[range(3), range(3)] += _FLAT
    # By cofactors, since LAPACK takes ten times as long over so many small matrices.
    inverse = np.cross(spread[[1, 2, 0]], spread[[2, 0, 1]], axis=1)
    inverse /= (spread[0] * inverse[0]).sum(axis=0)

    def snapped(one: Maps, level: Maps) -> Maps:
        slope = (inverse * (_local_mean(guide * one) - mean * level)).sum(axis=1)
        offset = cv2.blur(level - (slope * mean).sum(axis=0), _EDGE_WINDOW)
        return np.asarray((_local_mean(slope) * guide).sum(axis=0) + offset, np.float32)

    return np.stack(list(map(snapped, maps, _local_mean(maps), strict=True)))


def follow_flow(maps: Maps, before: Picture, after: Picture) -> tuple[Maps, NDArray[np.float32]]:
    """The maps moved as the picture moved, and how well that explains each pixel, from 0 to 1."""
    grey = [cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in (after, before)]
    origin = np.dstack(np.meshgrid(*map(np.arange, SIZE))).astype(np.float32)
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    origin += flow.calc(grey[0], grey[1], np.zeros_like(origin))
    across, down = cv2.split(origin)

    def moved(values: np.ndarray) -> np.ndarray:
        return cv2.remap(values, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    error = cv2.blur(cv2.absdiff(moved(before), after).mean(axis=2, dtype=np.float32), (9, 9))
    return np.stack([moved(one) for one in maps]), np.exp(-((error / _FLOW_ERROR) ** 2))


def _colour_bins(picture: Picture) -> NDArray[np.intp]:
    steps = cv2.cvtColor(picture, cv2.COLOR_RGB2LAB) // _COLOUR_STEPS
    return np.asarray(np.ravel_multi_index(tuple(np.moveaxis(steps, 2, 0)), _COLOUR_BINS))


def _local_mean(planes: Maps) -> Maps:
    return np.stack([cv2.blur(plane, _EDGE_WINDOW) for plane in planes], dtype=np.float32)
