"""Find files that are parts of one operation.

A missed link leaks a patient across a split, and a wrong one ties two patients to one side. So a
single doubtful link is made, while evidence that would chain many files together is not trusted.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain, pairwise
from pathlib import PurePath

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.video.parts import plain_name, read_part
from lapdata.video.quality import FINGERPRINT_SIZE

Link = tuple[str, str, str]
"""The earlier file's key, the later one's, and the reason in plain words."""

_LONGEST_OPERATION_S = 16 * 3600
_LARGEST_COUNTER_STEP = 3
_LEAST_TOLERANCE_S, _MOST_TOLERANCE_S = 1.5, 5.0
_MOST_COPIES = 2
"""A time or a picture may be shared with a copy or a second channel, but not with more files."""

# Distances between patterns. Frames of 40 patients were 0.65 or more apart, and nine in ten
# neighbouring frames of a fast-moving scope less than 0.6.
_SAME_SCENE = 0.58
_CODEC_NOISE = 0.08
_SAME_COLOURS = 30  # Mean difference, in levels.
_ROWS_AT_ONCE = 512


@dataclass(frozen=True, slots=True)
class Recording:
    key: str
    path: PurePath
    recorded_at: datetime | None
    duration_s: float
    first: bytes | None
    last: bytes | None


def find_continuations(recordings: Sequence[Recording]) -> list[Link]:
    """Each linked pair once for each reason, whatever the order of `recordings`."""
    ordered = sorted(recordings, key=lambda recording: (recording.path, recording.key))
    links: dict[frozenset[str], Link] = {}
    for link in chain(_by_name(ordered), _by_time(ordered), _by_picture(ordered)):
        if link[0] != link[1]:
            links.setdefault(frozenset(link), link)
    return list(links.values())


def _by_name(recordings: list[Recording]) -> Iterator[Link]:
    series: dict[tuple[PurePath, str, bool], list[tuple[int, Recording]]] = defaultdict(list)
    for recording in recordings:
        if part := read_part(recording.path.stem):
            place = recording.path.parent, part.series, part.certain
            series[place].append((part.number, recording))
    by_name = {(r.path.parent, plain_name(r.path.stem)): r for r in recordings}
    for (folder, name, certain), parts in series.items():
        parts.sort(key=lambda part: part[0])
        if unnumbered := by_name.get((folder, name)):
            parts.insert(0, (0, unnumbered))
        if certain or sum(part.duration_s for _, part in parts) <= _LONGEST_OPERATION_S:
            for (number, earlier), (next_number, later) in pairwise(parts):
                if certain or next_number - number <= _LARGEST_COUNTER_STEP:
                    yield earlier.key, later.key, "their names number them as parts"


def _by_time(recordings: list[Recording]) -> Iterator[Link]:
    stamped = [
        (moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), recording)
        for recording in recordings
        if (moment := recording.recorded_at)
    ]
    uses = Counter(stamp for stamp, _ in stamped)
    stamped = [item for item in stamped if item[0] > 0 and uses[item[0]] <= _MOST_COPIES]
    stamped.sort(key=lambda item: item[0])
    # Theatres that record at the same time come between each other's files, except in a folder.
    folders = defaultdict(list)
    for item in stamped:
        folders[item[1].path.parent].append(item)
    for timeline in (stamped, *folders.values()):
        yield from _abutting(timeline)


def _abutting(timeline: list[tuple[float, Recording]]) -> Iterator[Link]:
    """Only near neighbours count: among a batch's many transcoding times, some fit by chance."""
    stamps = [stamp for stamp, _ in timeline]
    for stamp, earlier in timeline:
        after = bisect_right(stamps, stamp)
        for next_stamp, later in timeline[after : after + _MOST_COPIES]:
            # A recorder stamps a file either when it opens it or when it closes it.
            if any(_fits(next_stamp - stamp, r.duration_s) for r in (earlier, later)):
                yield earlier.key, later.key, "one was recorded directly after the other"


def _fits(elapsed_s: float, duration_s: float) -> bool:
    tolerance = min(max(duration_s / 2, _LEAST_TOLERANCE_S), _MOST_TOLERANCE_S)
    return abs(elapsed_s - duration_s) <= tolerance and elapsed_s > duration_s / 2


def _by_picture(recordings: list[Recording]) -> Iterator[Link]:
    closing = [recording for recording in recordings if recording.last]
    opening = [recording for recording in recordings if recording.first]
    if not closing or not opening:
        return
    lasts = np.array([_pattern(recording.last) for recording in closing])
    firsts = np.array([_pattern(recording.first) for recording in opening])
    for start in range(0, len(lasts), _ROWS_AT_ONCE):
        distances = _distances(lasts[start : start + _ROWS_AT_ONCE], firsts)
        rows = np.flatnonzero(distances.min(axis=1) <= _SAME_SCENE)
        backward = _distances(firsts[distances[rows].argmin(axis=1)], lasts)
        for row, to_firsts, to_lasts in zip(rows, distances[rows], backward, strict=True):
            # A title card or a test pattern is about as near to many files, or to its own file.
            about_as_near = 1.3 * to_firsts.min() + _CODEC_NOISE
            successors = np.flatnonzero(to_firsts <= about_as_near)
            predecessors = np.flatnonzero(to_lasts <= about_as_near)
            if max(len(successors), len(predecessors)) <= _MOST_COPIES:
                later = [opening[place] for place in successors]
                if not any(closing[place] in later for place in predecessors):
                    yield from _alike_in_colour(closing[start + row], later)


def _alike_in_colour(earlier: Recording, candidates: list[Recording]) -> Iterator[Link]:
    for later in candidates:
        if np.abs(_pixels(earlier.last) - _pixels(later.first)).mean() <= _SAME_COLOURS:
            yield earlier.key, later.key, "one ends with the picture that the other starts with"


def _pixels(fingerprint: bytes | None) -> NDArray[np.float32]:
    width, height = FINGERPRINT_SIZE
    return np.frombuffer(fingerprint or b"", np.uint8).reshape(height, width, 3).astype(np.float32)


def _pattern(fingerprint: bytes | None) -> NDArray[np.float32]:
    """A unit vector of the structure, without the bright middle that all scopes' views share."""
    pixels = _pixels(fingerprint)
    structure = (pixels - cv2.GaussianBlur(pixels, (0, 0), 2)).ravel()
    return (structure / max(float(np.linalg.norm(structure)), 1)).astype(np.float32)


def _distances(rows: NDArray[np.float32], columns: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.sqrt((2 - 2 * rows @ columns.T).clip(0)))
