"""Cut the decoding that a video's samples need into chunks, which any worker can take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lapdata.domain.segments import Segment
from lapdata.video.choosing import choose_frames
from lapdata.video.decoding import Chunk, Entry, Stretch
from lapdata.video.index import FrameIndex, index_frames

# Costs are in decodes of one frame. The bounds of a chunk are for 1080p frames.
_REORDERED_COST = 0.3  # Most B-frames are skipped.
_SAMPLE_COST = 2
_SMALLEST_CHUNK, _LARGEST_CHUNK, _CHUNK_PIXELS = 40, 2000, 1920 * 1080
_CHUNKS_PER_WORKER = 2
_LONGEST_GAP = 2000
"""Frames that are read past, undecoded, rather than sought over."""


@dataclass(frozen=True, slots=True)
class Task:
    """A chunk, and what its frames are for."""

    chunk: Chunk
    samples: dict[int, Fraction]
    """Exact seconds by frame number."""
    first: int
    """The number of the video's first frame, as `last` is of its last."""
    last: int
    share: float
    """Of the whole video's work."""


def plan_video(
    path: Path, fps: float, exact: bool, segments: Sequence[Segment], workers: int
) -> list[Task]:
    """Tasks in time order. Which frames they sample does not depend on `workers`."""
    index = index_frames(path)
    times, by_time, shown = index.times, index.in_time_order, np.flatnonzero(index.shown)
    starts = _starts(index)
    costs = _costs(index, starts)
    chosen = choose_frames(times[by_time], None if exact else costs[by_time], fps, segments)
    samples = set(by_time[chosen].tolist())
    first, last = int(by_time[0]), int(by_time[-1])

    # The frame stored last is where a cut file shows it.
    groups: dict[int, list[int]] = {}
    for number in sorted(samples | {first, last, int(shown[-1])}):
        groups.setdefault(int(starts[number]), []).append(number)
    margin = index.coding.reorder_depth if index.counted else 0
    stretches = [
        Stretch(key, min(groups[key][-1] + margin, len(times) - 1)) for key in sorted(groups)
    ]
    work = [costs[groups[key][-1]] + _SAMPLE_COST * len(groups[key]) for key, _ in stretches]
    total = sum(work)

    entries = _entry_keys(index)
    first_shown = int(shown[0])
    tasks = []
    for part in _parts(stretches, work, index.pixels, workers):
        wanted = [number for stretch in stretches[part] for number in groups[stretch.first]]
        # One group of pictures cannot be shared out, except among the decoder's threads.
        longest = max(work[part])
        threaded = longest > max(total / workers, _SMALLEST_CHUNK * _CHUNK_PIXELS / index.pixels)
        chunk = Chunk(
            path=path,
            coding=index.coding,
            entry=_entry(index, entries, stretches[part.start].first),
            stretches=_joined(stretches[part]),
            wanted={number: float(times[number]) for number in wanted},
            counted_from=first_shown if index.counted else None,
            doubtful_end=index.open_ended and len(times) - 1 in wanted,
            display=index.display,
            pixels=index.pixels,
            threaded=bool(threaded),
        )
        seconds = {n: int(index.ticks[n]) * index.time_base for n in wanted if n in samples}
        tasks.append(Task(chunk, seconds, first, last, float(sum(work[part]) / total)))
    return tasks


def _starts(index: FrameIndex) -> NDArray[np.intp]:
    """For each frame, the keyframe where decoding it begins."""
    group = np.searchsorted(index.keys, np.arange(len(index.ticks)), side="right") - 1
    # In an open group, frames shown before the keyframe need the group before as well.
    leading = index.ticks < index.ticks[index.keys[group]]
    return index.keys[np.maximum(group - leading, 0)]


def _costs(index: FrameIndex, starts: NDArray[np.intp]) -> NDArray[np.float64]:
    reordered = index.ticks < np.maximum.accumulate(index.ticks)
    before = np.concatenate([[0], np.cumsum(np.where(reordered, _REORDERED_COST, 1))[:-1]])
    return np.asarray(before - before[starts] + 1).round(3)


def _parts(
    stretches: list[Stretch], work: list[float], pixels: int, workers: int
) -> Iterator[slice]:
    """Large chunks first, as each opens the file anew; small ones last, so all end together."""
    scale = _CHUNK_PIXELS / pixels
    left, begin, taken = sum(work), 0, 0.0
    for end, stretch in enumerate(stretches, start=1):
        taken += work[end - 1]
        fair = left / (_CHUNKS_PER_WORKER * workers)
        full = taken >= min(max(fair, _SMALLEST_CHUNK * scale), _LARGEST_CHUNK * scale)
        if full or end == len(stretches) or stretches[end].first - stretch.last > _LONGEST_GAP:
            yield slice(begin, end)
            left, begin, taken = left - taken, end, 0.0


def _joined(stretches: list[Stretch]) -> tuple[Stretch, ...]:
    joined = stretches[:1]
    for stretch in stretches[1:]:
        if stretch.first <= joined[-1].last:
            joined[-1] = Stretch(joined[-1].first, max(stretch.last, joined[-1].last))
        else:
            joined.append(stretch)
    return tuple(joined)


def _entry_keys(index: FrameIndex) -> NDArray[np.intp]:
    """Keyframes that their place in the file identifies. An edit list can show one twice."""
    positions = index.positions[index.keys]
    _, which, counts = np.unique(positions, return_inverse=True, return_counts=True)
    return np.compress((counts[which] == 1) & (positions >= 0), index.keys)


def _entry(index: FrameIndex, entries: NDArray[np.intp], start: int) -> Entry | None:
    """A keyframe before `start`, sought from one more back: seeking is exact in few containers."""
    place = int(np.searchsorted(entries, start))
    if place < 2:
        return None
    earlier, key = entries[place - 2 : place].tolist()
    target, position, size = index.seek_targets[earlier], index.positions[key], index.sizes[key]
    return Entry(key, int(position), int(size), int(target))
