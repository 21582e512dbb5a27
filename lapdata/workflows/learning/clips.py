"""A frame's neighbours in time. They need no labels."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median

from sqlalchemy import select, tuple_

from lapdata.domain.clips import CLIP_FRAMES, clip_around
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.gate import NOT_HELD
from lapdata.store.recorded import require_sound
from lapdata.store.reviews import TIME_ORDER, among
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames
from lapdata.workflows.privacy.screening import admit

LONGEST_SPACING_S = 5.0
"""Frames that are further apart are stills, not footage."""


@dataclass(frozen=True, slots=True)
class ClipFrame:
    """`checksum` is the SHA-256 of `image`."""

    frame: str
    image: Path
    checksum: str
    time_s: float | None


Clip = tuple[ClipFrame, ...]


def find_clips(
    store: Store, frame_ids: Collection[str], spacing_s: float | None, length: int = CLIP_FRAMES
) -> dict[str, Clip]:
    """For each frame that is not held, the clip of which it is the centre, in one query.

    A clip never crosses a video, a patient, a held frame or a gap: its last frame on that side
    repeats. With no `spacing_s`, every clip is one frame repeated.
    """
    wanted, clips = set(frame_ids), dict[str, Clip]()
    for stretch in _stretches(store, wanted):
        times = [row.time_s for row in stretch]
        places = {
            row.id: clip_around(times, at, spacing_s, length)
            if spacing_s and len(stretch) > 1
            else [at] * length
            for at, row in enumerate(stretch)
            if row.id in wanted
        }
        used = {at: _clip_frame(store, stretch[at]) for at in set().union(*places.values())}
        clips |= {frame: tuple(used[at] for at in clip) for frame, clip in places.items()}
    return clips


def admitted_clips(
    store: Store,
    frame_ids: Collection[str],
    spacing_s: float | None,
    length: int = CLIP_FRAMES,
    progress: Progress = no_progress,
) -> dict[str, Clip]:
    """As `find_clips`, for training and exports: every frame of a clip passes the gate."""
    seen: set[str] = set()
    while True:
        # Screening holds some frames, which shortens clips, and gives others a new picture.
        clips = find_clips(store, frame_ids, spacing_s, length)
        if not (new := {one.frame for clip in clips.values() for one in clip} - seen):
            return clips
        admit(store, new, progress)
        seen |= new


def sound_clips(
    store: Store,
    frame_ids: Collection[str],
    spacing_s: float | None,
    length: int,
    progress: Progress,
) -> dict[str, Clip]:
    """As `admitted_clips`, for fitting and scoring: every picture is the one on record."""
    clips = admitted_clips(store, frame_ids, spacing_s, length, progress)
    require_sound(((one.image, one.checksum) for clip in clips.values() for one in clip), progress)
    return clips


def usual_spacing(store: Store, frame_ids: Collection[str]) -> float | None:
    """The median seconds between these frames and those beside them. None if all are stills."""
    wanted = set(frame_ids)
    steps = [
        after.time_s - before.time_s
        for stretch in _stretches(store, wanted)
        for before, after in pairwise(stretch)
        if before.id in wanted or after.id in wanted
    ]
    near = [step for step in steps if 0 < step <= LONGEST_SPACING_S]
    return float(f"{median(near):.3g}") if near else None


def _clip_frame(store: Store, row: AnyRow) -> ClipFrame:
    return ClipFrame(row.id, store.root / row.image, row.sha256, row.time_s)


def _stretches(store: Store, wanted: set[str]) -> Iterator[list[AnyRow]]:
    """The wanted frames' videos, cut at each held frame. A lone still is a stretch of its own."""
    video = frames.c["patient_id", "sequence"]
    is_wanted = among(frames.c.id, wanted)
    theirs = select(*video).where(is_wanted, frames.c.sequence != "").correlate(None)
    query = select(*video, *frames.c["id", "image", "sha256", "time_s"], NOT_HELD.label("open"))
    query = query.where(is_wanted | tuple_(*video).in_(theirs)).order_by(*TIME_ORDER)

    def stretch_of(row: AnyRow) -> tuple[bool, object]:
        timed = row.sequence and row.time_s is not None
        return row.open, (row.patient_id, row.sequence) if timed else row.id

    with store.reading() as connection:
        for (is_open, _), rows in groupby(connection.execute(query), stretch_of):
            if is_open:
                yield list(rows)
