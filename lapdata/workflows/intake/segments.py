"""`segments`: seeing each video as a timeline, and saying which stretches are worth annotating."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image
from sqlalchemy import Connection, Integer, cast, func, select

from lapdata.domain.errors import InputError, Problem, UsageError, did_you_mean
from lapdata.domain.faults import TO_FIND_VIDEOS
from lapdata.domain.patients import Placement
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.segments import Segment, clock, spans
from lapdata.formats.timeline import Thumbnail, Timeline, encode_timelines
from lapdata.store.gate import IN_SEGMENT, PASSES_GATE
from lapdata.store.intake_lock import brings_pictures
from lapdata.store.pages import SEGMENTS_PAGE
from lapdata.store.reviews import among
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, patients, videos
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads
from lapdata.workflows.intake.ingest_videos import VideoBatch, is_sampled, save_segments
from lapdata.workflows.intake.intake import Intake, SourceFile
from lapdata.workflows.intake.stills import require_room
from lapdata.workflows.privacy.screening import Gate

_THUMBNAIL = (160, 90)
_THUMBNAILS_OF_ONE, _THUMBNAILS_OF_EACH, _THUMBNAILS_IN_ALL = 400, 48, 4000
_ID_SHOWN = 8


@dataclass(frozen=True, slots=True)
class VideoSegments:
    """`id` is the start of the content hash. No `segments` mean the whole video."""

    id: str
    source: str
    patient: str
    duration_s: float
    segments: list[Segment]
    frames: int
    frames_in_segments: int

    @property
    def summary(self) -> str:
        ends = ((start, min(end, self.duration_s)) for start, end in spans(self.segments))
        listed = ", ".join(f"{clock(start)}-{clock(end)}" for start, end in ends)
        return listed if self.segments else "all of it"


@dataclass(frozen=True, slots=True)
class SegmentsResult:
    videos: list[VideoSegments]
    page: Path
    frames_added: int
    problems: list[Problem]


def segments(
    store: Store,
    video: str | None = None,
    *,
    set_to: Sequence[Segment] | None = None,
    progress: Progress = no_progress,
) -> SegmentsResult:
    """Write a page of timelines: of every video, or a finer one of the video named.

    `set_to` first replaces that video's segments; none at all mean the whole video. Stretches
    that are new are sampled. Frames outside are kept, but no longer selected or handed out.
    """
    if set_to is not None and video is None:
        raise UsageError("name the video whose segments to set")
    intake = Intake()
    with store.reading() as connection:
        chosen = find_videos(store.root, connection, video)
    if set_to is not None:
        _set(store, chosen[0], tuple(set_to), intake, progress)
    most = min(_THUMBNAILS_OF_EACH, max(_THUMBNAILS_IN_ALL // len(chosen), 4))
    described, timelines, gate = [], [], Gate(store, progress)
    for done, row in enumerate(chosen, 1):
        info = _describe(store, row.id)
        count = most if video is None else _THUMBNAILS_OF_ONE
        thumbnails = _thumbnails(store, gate, row.id, info, count)
        title = f"{info.source} ({info.patient}, {clock(info.duration_s)})"
        command = f"lapdata segments {info.id} --set START-END"
        timelines.append(Timeline(title, f"Worth annotating: {info.summary}", command, thumbnails))
        described.append(info)
        progress("Drawing timelines", done, len(chosen))
    page = store.root / SEGMENTS_PAGE
    write_whole(page, encode_timelines(timelines), sync=False)
    return SegmentsResult(described, page, intake.frames_added, intake.problems)


def find_videos(root: Path, connection: Connection, typed: str | None) -> Sequence[AnyRow]:
    known = connection.execute(select(videos).order_by(videos.c.patient_id, videos.c.path)).all()
    if not known:
        raise UsageError("there is no video yet; run `lapdata ingest VIDEOS`")
    if typed is None:
        return known

    def names(row: AnyRow) -> set[str]:
        path = root / row.path
        return {name.casefold() for name in (path.name, path.stem, str(path), row.id[:_ID_SHOWN])}

    asked = {typed.casefold(), str(Path(typed).resolve()).casefold()}
    fitting = [row for row in known if names(row) & asked]
    if len(fitting) > 1:
        raise UsageError(f'{len(fitting)} videos are named "{typed}"; give a path or an id')
    if not fitting:
        hint = did_you_mean(typed, (Path(row.path).name for row in known))
        raise UsageError(f'there is no video "{typed}"{hint}')
    return fitting


@brings_pictures
def _set(
    store: Store, video: AnyRow, wanted: tuple[Segment, ...], intake: Intake, progress: Progress
) -> None:
    path = store.root / video.path
    for start, end in spans(wanted):
        if not 0 <= start < end or start >= video.duration_s:
            raise UsageError(f"no stretch of {path} starts at {start:g} s and ends after it")
    fps, exact, _ = video.samplings[-1]
    if not is_sampled(video, fps, exact, wanted):
        batch = VideoBatch(store, intake, fps, exact)
        file = SourceFile(path, Placement("", segments=wanted or ((0, None),), guessed=True))
        if batch.key_of(file) != video.id:
            raise InputError(
                f"{path}: is gone or changed, and the new stretches need it; {TO_FIND_VIDEOS}"
            )
        require_room(store.root, batch.plan([file], progress))
        batch.sample(progress)
    if not intake.problems:
        with store.writing() as connection:
            save_segments(connection, video.id, wanted)


def _describe(store: Store, key: str) -> VideoSegments:
    counts = select(func.count(), func.count().filter(IN_SEGMENT)).where(frames.c.video_id == key)
    whose = select(videos, patients.c.pseudonym).join(patients).where(videos.c.id == key)
    with store.reading() as connection:
        row, (total, inside) = connection.execute(whose).one(), connection.execute(counts).one()
    own = [(start, end) for start, end in row.segments]
    name = Path(row.path).name
    return VideoSegments(key[:_ID_SHOWN], name, row.pseudonym, row.duration_s, own, total, inside)


def _thumbnails(
    store: Store, gate: Gate, key: str, video: VideoSegments, most: int
) -> list[Thumbnail]:
    """The first frame of each of some equal stretches, if it passes the gate."""
    step = max(math.ceil(video.duration_s / most), 1)
    slot = cast((frames.c.time_s + 0.25) / step, Integer)  # A sample may come a little early.
    firsts = select(frames.c.id, func.min(frames.c.time_s)).group_by(slot)
    with store.reading() as connection:
        wanted = connection.scalars(firsts.where(frames.c.video_id == key)).all()
    passing = select(slot, *frames.c["image", "time_s"]).where(
        among(frames.c.id, gate.admit(wanted)), PASSES_GATE
    )
    with store.reading() as connection:
        rows = connection.execute(passing)
        shown = {number: (image, time_s) for number, image, time_s in rows}

    def thumbnail(number: int) -> Thumbnail:
        image, time_s = shown.get(number, (None, number * step))
        inside = any(start <= time_s <= end for start, end in spans(video.segments))
        return Thumbnail(time_s, inside, image and _small_jpeg(store.root / image))

    return list(in_threads(thumbnail, range(math.ceil(video.duration_s / step))))


def _small_jpeg(path: Path) -> bytes:
    with Image.open(path) as picture:
        picture.thumbnail(_THUMBNAIL)
        picture.save(small := io.BytesIO(), "JPEG", quality=80)
    return small.getvalue()
