"""Ingesting videos: knowing them by content, sampling the new ones, and recording their frames."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import Connection, or_, select, update
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.errors import InputError, Problem
from lapdata.domain.progress import Progress
from lapdata.domain.segments import Segment, spans
from lapdata.store.recorded import checksum_of
from lapdata.store.store import Store, place_in
from lapdata.store.tables import AnyRow, frames, videos
from lapdata.store.withdrawn import Withdrawn
from lapdata.system.durable import sync_names
from lapdata.system.executor import LOCAL, Executor
from lapdata.system.parallel import in_threads
from lapdata.video.probe import VideoInfo, probe_video
from lapdata.video.sampling import SampledVideo, SampleRequest, estimate_bytes, sample_videos
from lapdata.workflows.intake.intake import Intake, SourceFile
from lapdata.workflows.splits.links import keeping_links


@dataclass(frozen=True, slots=True)
class _Video:
    file: SourceFile
    key: str
    stamp: str
    info: VideoInfo


_Finished = tuple[_Video, SampleRequest, SampledVideo]

_WORTH_A_COMMIT = 100
"""Frames. A commit takes as long as sampling a short clip, so those share one."""


class VideoBatch:
    """`plan` adds no frame, so a batch that will not fit can be refused before `sample`."""

    def __init__(
        self, store: Store, intake: Intake, fps: float, exact: bool, executor: Executor = LOCAL
    ) -> None:
        self._store, self._intake, self._fps, self._exact = store, intake, fps, exact
        self._executor = executor
        with store.reading() as connection:
            self._known = {row.id: row for row in connection.execute(select(videos))}
        self._withdrawn = Withdrawn(store)
        self._keys: dict[str, dict[str, str]] = {}
        for row in self._known.values():
            self._keys.setdefault(str(store.root / row.path), {})[row.stamp] = row.id
        self._to_sample: dict[str, tuple[_Video, SampleRequest]] = {}
        self._seen_before: list[_Video] = []
        self._originals: dict[str, _Video] = {}

    def plan(self, files: Sequence[SourceFile], progress: Progress) -> int:
        """Decide what to sample, and return the bytes that it needs."""
        for done, video in enumerate(self._identified(files), 1):
            progress("Reading videos", done, len(files))
            if isinstance(video, Problem):
                self._intake.problems.append(video)
                continue
            known, placement = self._known.get(video.key), video.file.placement
            segments: tuple[Segment, ...] = placement.segments
            if known and not segments:
                segments = tuple(map(tuple, known.segments))
            folder = self._store.root / _folder(video.key)
            request = SampleRequest(
                video.file.path, folder, video.key, self._fps, self._exact, segments
            )
            if late := [start for start, _ in segments if start > video.info.duration_s > 0]:
                cause = f"a segment starts at {late[0]:g} s, after its {video.info.duration_s:g} s"
                self._intake.problems.append(Problem(str(video.file.path), cause))
            elif video.key in self._to_sample or (
                known and is_sampled(known, self._fps, self._exact, segments)
            ):
                self._seen_before.append(video)
            else:
                self._to_sample[video.key] = video, request
        return sum(estimate_bytes(v.info, request) for v, request in self._to_sample.values())

    def sample(self, progress: Progress) -> None:
        jobs = list(self._to_sample.values())
        results = sample_videos([request for _, request in jobs], progress, self._executor)
        finished: list[_Finished] = []
        for (video, request), sampled in zip(jobs, results, strict=True):
            if isinstance(sampled, Problem):
                self._intake.problems.append(sampled)
                self._remove_unrecorded(request)
                continue
            finished.append((video, request, sampled))
            if sum(len(done.frames) for *_, done in finished) >= _WORTH_A_COMMIT:
                self._record_all(finished)
                finished = []
        if finished:
            self._record_all(finished)
        with self._store.writing() as connection:
            for video in self._seen_before:
                with self._intake.attempt(connection, video.file.path):
                    row = connection.execute(select(videos).where(videos.c.id == video.key)).first()
                    if row is None:
                        raise InputError("is a copy of a file that did not go in")
                    self._owner(connection, video, row)
                    if segments := video.file.placement.segments:
                        save_segments(connection, video.key, segments)
                    self._intake.files_known += 1
            self._follow_moved_files(connection)

    def key_of(self, file: SourceFile) -> str | None:
        [video] = self._identified([file])
        return None if isinstance(video, Problem) else video.key

    def _identified(self, files: Sequence[SourceFile]) -> Iterator[_Video | Problem]:
        asked = ((file, self._keys.get(str(file.path.resolve()), {})) for file in files)
        for video in self._executor.run(partial(in_threads, _identify), asked, 1):
            if isinstance(video, _Video):
                self._keys.setdefault(str(video.file.path.resolve()), {})[video.stamp] = video.key
                try:
                    self._withdrawn.refuse_footage(video.key)
                except InputError as error:
                    video = Problem(str(video.file.path), str(error))
            yield video

    def _owner(self, connection: Connection, video: _Video, known: AnyRow | None) -> int:
        """Whose the video is. Only the user's word on the very file that is known changes that."""
        placement, intake = video.file.placement, self._intake
        if known is None:
            owner_id = intake.patient(connection, placement)
            self._originals[video.key] = video
        else:
            owner_id, now = known.patient_id, video.file.path.resolve()
            was = self._store.root / known.path
            is_copy = video.key in self._originals or (was != now and was.exists())
            if not placement.guessed:
                named_id = intake.patient(connection, placement)
                if not is_copy:
                    intake.correct(connection, known.id, owner_id, named_id)
                    owner_id = named_id
            elif not is_copy and was.parent.name != now.parent.name:
                intake.notes.append(
                    f"{now}: was in {was.parent} and keeps its patient; "
                    "`lapdata patients move` gives it to another"
                )
            if is_copy:
                intake.copies.append((video.key, placement))
                intake.notes.append(f"{video.file.path}: is a copy of {was}")
            else:
                self._originals[video.key] = video
        intake.patient_ids.add(owner_id)
        return owner_id

    def _follow_moved_files(self, connection: Connection) -> None:
        """Note where known videos are now: `segments` reads them again, and their names link."""
        moved = {
            key: place
            for key, video in self._originals.items()
            if (known := self._known.get(key))
            and (known.path, known.stamp) != (place := (self._place(video), video.stamp))
        }
        if moved:
            record_places(connection, moved)

    def _place(self, video: _Video) -> str:
        return place_in(self._store.root, video.file.path.resolve())

    def _record_all(self, finished: Sequence[_Finished]) -> None:
        firsts = (image for video, _, done in finished for image in _images(video, done)[:1])
        sync_names(self._store.root, firsts)
        refused = []
        with self._store.writing() as connection:
            for video, request, sampled in finished:
                problems_before = len(self._intake.problems)
                with self._intake.attempt(connection, video.file.path):
                    self._record(connection, video, request, sampled)
                if len(self._intake.problems) > problems_before:
                    refused.append(request)
        for request in refused:
            self._remove_unrecorded(request)

    def _record(
        self, connection: Connection, video: _Video, request: SampleRequest, sampled: SampledVideo
    ) -> None:
        images = _images(video, sampled)
        if not images:
            raise InputError("has no frame within its segments")
        known = connection.execute(select(videos).where(videos.c.id == video.key)).first()
        if known is None:
            self._withdrawn.refuse_frames({frame.sha256 for frame in sampled.frames})
        owner_id = self._owner(connection, video, known)
        this_time = (request.fps, request.exact, request.segments)
        sampling = {"samplings": [*(known.samplings if known else ()), this_time]}
        recorded_at = video.info.recorded_at
        new_video = insert(videos).values(
            id=video.key,
            patient_id=owner_id,
            path=self._place(video),
            stamp=video.stamp,
            duration_s=video.info.duration_s,
            recorded_at=recorded_at and recorded_at.isoformat(),
            first_print=sampled.first,
            last_print=sampled.last,
            segments=request.segments,
            **sampling,
        )
        connection.execute(new_video.on_conflict_do_update(["id"], set_=sampling))
        shared = {
            "patient_id": owner_id,
            "video_id": video.key,
            "source": Path(known.path).name if known else video.file.path.name,
            "sequence": video.key[:16],
            "chosen_by": "sampling",
        }
        rows = [
            shared | asdict(frame) | {"image": image, "flags": " ".join(frame.flags)}
            for frame, image in zip(sampled.frames, images, strict=True)
        ]
        added = connection.execute(insert(frames).on_conflict_do_nothing(), rows)
        self._intake.frames_added += added.rowcount
        save_segments(connection, video.key, request.segments)

    def _remove_unrecorded(self, request: SampleRequest) -> None:
        theirs = select(frames.c.id).where(frames.c.video_id == request.key)
        with self._store.reading() as connection:
            recorded = set(connection.scalars(theirs))
        for file in request.folder.glob("*.jpg"):
            if file.stem not in recorded:
                file.unlink()


def _identify(asked: tuple[SourceFile, dict[str, str]]) -> _Video | Problem:
    """With the file come the keys that its path is known to have had, by their stamps."""
    file, keys = asked
    try:
        info, stamp = probe_video(file.path), stamp_of(file.path)
        return _Video(file, keys.get(stamp) or checksum_of(file.path), stamp, info)
    except (InputError, OSError) as error:
        return Problem(str(file.path), str(error))


def stamp_of(video: Path) -> str:
    status = video.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def size_in(stamp: str) -> str:
    return stamp.partition(":")[0]


def record_places(connection: Connection, places: Mapping[str, tuple[str, str]]) -> None:
    """Videos' new paths and stamps. A link that rested on the old names stays."""
    with keeping_links(connection):
        for key, (path, stamp) in places.items():
            moved = {"path": path, "stamp": stamp}
            connection.execute(update(videos).where(videos.c.id == key), moved)


def _folder(key: str) -> str:
    return f"frames/{key[:16]}"


def _images(video: _Video, sampled: SampledVideo) -> list[str]:
    return [f"{_folder(video.key)}/{frame.id}.jpg" for frame in sampled.frames]


def is_sampled(known: AnyRow, fps: float, exact: bool, wanted: Sequence[Segment]) -> bool:
    """Whether earlier runs at this rate have covered all that is asked for."""
    same = [done for done in known.samplings if done[:2] == [fps, exact]]
    covered = spans(part for _, _, segments in same for part in segments or [(0, None)])
    return bool(same) and all(
        any(first <= start and end <= last for first, last in covered)
        for start, end in spans(wanted)
    )


def save_segments(connection: Connection, key: str, segments: Sequence[Segment]) -> None:
    connection.execute(update(videos).where(videos.c.id == key), {"segments": segments})
    inside = or_(*(frames.c.time_s.between(start, end) for start, end in spans(segments)))
    changed = (frames.c.video_id == key, frames.c.in_segment != inside)
    connection.execute(update(frames).where(*changed).values(in_segment=inside))
