"""Carrying one frame's mask through the frames beside it.

Matching the encoder's patches finds a structure wherever it has gone, but only roughly. Colour
and the picture's edges sharpen that, and optical flow keeps the drawn outline where it can.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.classes import BACKGROUND
from lapdata.domain.propagation import Stop
from lapdata.geometry.rasterise import class_areas
from lapdata.models.propagation_edges import SIZE, Colours, Maps, follow_flow, snap_to_edges

_NEAREST = 5
_TEMPERATURE = 0.05
_FLOW_WEIGHT = 0.5
_SAME_SCENE = 0.68  # Fast surgery stayed above this from second to second, and most cuts below.
_CONFIDENT = 0.65

Matrix = NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class View:
    """A frame, and the encoder's patches of it: (rows, columns, channels)."""

    picture: Picture
    patches: NDArray[np.float32]


def carry(source: View, mask: Mask, views: Iterable[View]) -> Iterator[Mask | Stop]:
    """A mask for each view in turn, at its own size. A `Stop` is the last thing given."""
    values = np.array(list(class_areas(mask)), np.uint8)
    first = last = _Seen(source)
    first.learn(np.stack([_shrunk((mask == value).astype(np.float32)) for value in values]))
    colours = Colours(first.picture, first.maps)
    for view in views:
        seen = _Seen(view)
        to_first = seen.patches @ first.patches.T
        to_last = seen.patches @ last.patches.T
        if _likeness(to_last) < _SAME_SCENE:
            yield Stop.SCENE
            return
        votes = _vote(np.hstack([to_first, to_last]), np.vstack([first.shares, last.shares]))
        rough = [_resized(column.reshape(seen.grid), SIZE) for column in votes.T]
        maps = snap_to_edges(colours.weigh(np.stack(rough), seen.picture), seen.picture)
        flowed, fit = follow_flow(last.maps, last.picture, seen.picture)
        maps += _FLOW_WEIGHT * fit * (flowed - maps)
        seen.learn(np.equal.outer(np.arange(len(values)), maps.argmax(0)).astype(np.float32))
        if _round_trip(to_first, seen.shares, first.shares, values != BACKGROUND) < _CONFIDENT:
            yield Stop.CONFIDENCE
            return
        yield values[_strongest(maps, view.picture.shape[1::-1])]
        last = seen


class _Seen:
    """A view at the working size. `shares` is how much of each patch each class covers."""

    maps: Maps
    shares: Matrix

    def __init__(self, view: View) -> None:
        self.picture = np.asarray(_shrunk(view.picture), np.uint8)
        self.grid = view.patches.shape[:2]
        flat = view.patches.reshape(-1, view.patches.shape[2])
        self.patches: Matrix = flat / np.linalg.norm(flat, axis=1, keepdims=True)

    def learn(self, maps: Maps) -> None:
        self.maps = maps
        coarse = (cv2.resize(one, self.grid[::-1], interpolation=cv2.INTER_AREA) for one in maps)
        self.shares = np.stack([one.ravel() for one in coarse], axis=1, dtype=np.float32)


def _vote(similarity: Matrix, shares: Matrix) -> Matrix:
    """For each row, the shares of the patches most like it."""
    nearest = np.argpartition(similarity, -_NEAREST, axis=1)[:, -_NEAREST:]
    weights = np.exp(np.take_along_axis(similarity, nearest, axis=1) / _TEMPERATURE)
    weights /= weights.sum(axis=1, keepdims=True)
    return np.asarray(np.einsum("pk,pkc->pc", weights, shares[nearest]), np.float32)


def _likeness(similarity: Matrix) -> float:
    """How well the patches of each frame find a match in the other."""
    return float(min(similarity.max(axis=0).mean(), similarity.max(axis=1).mean()))


def _round_trip(to_first: Matrix, now: Matrix, drawn: Matrix, counted: NDArray[np.bool_]) -> float:
    """The overlap of what was drawn with the result, once that is carried back."""
    back, drawn = _vote(to_first.T, now)[:, counted], drawn[:, counted]
    return float(2 * np.minimum(back, drawn).sum() / max(back.sum() + drawn.sum(), 1e-6))


def _strongest(maps: Maps, size: tuple[int, ...]) -> Mask:
    """One map at a time: many classes at 4K would not fit in memory together."""
    best, winner = _resized(maps[0], size), np.zeros(size[::-1], np.uint8)
    for index in range(1, len(maps)):
        strength = _resized(maps[index], size)
        winner[strength > best] = index
        np.maximum(best, strength, out=best)
    return winner


def _shrunk(values: Picture | Matrix) -> np.ndarray:
    return cv2.resize(values, SIZE, interpolation=cv2.INTER_AREA)


def _resized(values: Matrix, size: tuple[int, ...]) -> Matrix:
    return np.asarray(cv2.resize(values, size, interpolation=cv2.INTER_CUBIC), np.float32)
