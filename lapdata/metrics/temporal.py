"""Scores along time: t-IoU, boundary jitter and response time.

None of them compensates for motion, and a frozen mask is perfectly steady. Read them beside the
truth's own values and the spacing of the frames.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import IGNORE
from lapdata.metrics.borders import border_distances
from lapdata.metrics.frames import FrameScore
from lapdata.metrics.overlap import Counts, confusion_matrix

_FOLLOWED_IOU = 0.5
_VANISHING_SHARE = 0.5
_GAP_IN_SPACINGS = 3


def clips(times: Sequence[float]) -> list[slice]:
    """Cut one video's rising times wherever a gap is over three times the median spacing."""
    gaps = np.diff(times)
    longest = _GAP_IN_SPACINGS * np.median(gaps) if gaps.size else 0
    cuts = (np.flatnonzero(gaps > longest) + 1).tolist()
    return list(map(slice, [0, *cuts], [*cuts, len(times)], strict=True))


@dataclass(frozen=True, slots=True)
class Steadiness:
    """t-IoU is over `pairs` that hold the class. Jitter skips those where it is in one frame."""

    t_iou: float
    jitter: float
    pairs: int
    skipped_for_jitter: int


class Changes:
    """How much each class changes between consecutive masks."""

    def __init__(self) -> None:
        self._pairs: dict[int, list[tuple[float, float]]] = defaultdict(list)

    def add(self, before: Mask, after: Mask, looked_for: frozenset[int]) -> None:
        """Add a pair of frames. A pixel that is 255 in either is left out."""
        before = before.copy()
        before[after == IGNORE] = IGNORE
        iou = Counts.from_confusion(confusion_matrix(after, before, IGNORE)).iou
        for class_id, distances in border_distances(after, before, looked_for).items():
            self._pairs[class_id].append((float(iou[class_id]), distances.mean_distance()))

    def result(self, class_id: int) -> Steadiness:
        pairs = self._pairs[class_id]
        moves = [move for _, move in pairs if math.isfinite(move)]
        t_iou = _mean([iou for iou, _ in pairs])
        return Steadiness(t_iou, _mean(moves), len(pairs), len(pairs) - len(moves))


@dataclass(frozen=True, slots=True)
class Response:
    """`seconds` is the mean over the events that the prediction followed."""

    seconds: float
    events: int
    never_followed: int


def response(timed_clips: Iterable[Sequence[tuple[float, FrameScore]]], class_id: int) -> Response:
    """The time from an event to the first frame with an IoU above 0.5.

    In an event the class appears in the truth, or loses over half of its area without leaving.
    The wait is in vain if the class leaves or the clip ends first.
    """
    waits: list[float] = []
    events = 0
    for clip in timed_clips:
        waiting_since: list[float] = []
        area_before = None
        for time_s, frame in clip:
            score = frame.classes.get(class_id)
            area = score.true_pixels if score else 0
            if area and (area_before == 0 or area < _VANISHING_SHARE * (area_before or 0)):
                events += 1
                waiting_since.append(time_s)
            if score and score.iou > _FOLLOWED_IOU:
                waits += [time_s - since for since in waiting_since]
                waiting_since.clear()
            if not area:
                waiting_since.clear()
            area_before = area if frame.knows(class_id) and frame.pixels else None
    return Response(_mean(waits), events, events - len(waits))


def _mean(values: Sequence[float]) -> float:
    return fmean(values) if values else math.nan
