"""Which frames of a video are sampled."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from lapdata.domain.errors import InputError
from lapdata.domain.segments import Segment, spans

_SAME_TIME_S = 1e-7


def choose_frames(
    times: NDArray[np.float64],
    costs: NDArray[np.float64] | None,
    fps: float,
    segments: Sequence[Segment],
) -> list[int]:
    """Places in the ascending `times`: at most one for each multiple of the sampling period.

    With `costs` that is the cheapest frame within a quarter period, without them the nearest.
    A segment does not include its end.
    """
    end_of_video = times[-1] + (np.median(np.diff(times)) if len(times) > 1 else 1 / fps)
    if late := [start for start, _ in segments if start >= end_of_video]:
        raise InputError(f"ends at {end_of_video:.1f} s, before the segment from {min(late):g} s")
    chosen: set[int] = set()
    for start, stated_end in spans(segments):
        end = min(stated_end, end_of_video)
        low, high = np.searchsorted(times, [start - _SAME_TIME_S, end - _SAME_TIME_S]).tolist()
        inside = times[low:high]
        # Only moments next to a frame can get one, which bounds the work at any rate.
        steps = np.floor(inside * fps)
        moments = np.union1d(steps, steps + 1) / fps
        moments = moments[(moments > start - _SAME_TIME_S) & (moments < end - _SAME_TIME_S)]
        prices = None if costs is None else costs[low:high]
        places = list(_frames_at(moments, inside, prices, 1 / fps))
        if not places and len(inside):  # The segment lies between two moments.
            places = [len(inside) // 2]
        chosen.update(low + place for place in places)
    return sorted(chosen)


def _frames_at(
    moments: NDArray[np.float64],
    times: NDArray[np.float64],
    costs: NDArray[np.float64] | None,
    period: float,
) -> Iterator[int]:
    nearest = np.searchsorted((times[:-1] + times[1:]) / 2, moments - _SAME_TIME_S)
    if costs is None:
        yield from nearest.tolist()
        return
    lows = np.searchsorted(times, moments - period / 4)
    highs = np.searchsorted(times, moments + period / 4, side="right")
    for moment, place, low, high in zip(moments, nearest, lows, highs, strict=True):
        if low < high:
            yield int(low + np.lexsort((abs(times[low:high] - moment), costs[low:high]))[0])
        elif abs(times[place] - moment) <= period / 2 + _SAME_TIME_S:
            yield int(place)
