"""Sample videos into JPEG files, on all cores."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from itertools import groupby
from pathlib import Path

import cv2

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError, Problem
from lapdata.domain.progress import Progress
from lapdata.domain.segments import Segment, spans
from lapdata.splits.likeness import look_of
from lapdata.system.executor import LOCAL, Executor
from lapdata.system.parallel import core_count, in_processes, in_threads, reuse_memory
from lapdata.video.decoding import decode_chunk
from lapdata.video.files import FrameFiles
from lapdata.video.planning import Task, plan_video
from lapdata.video.probe import VideoInfo
from lapdata.video.quality import (
    Change,
    change_between,
    fingerprint,
    frozen_samples,
    picture_flags,
)

_ACTIVITY = "Sampling frames"
_JPEG_BYTES_PER_PIXEL = 0.4  # Sharp, noisy tissue at standard definition; HD takes a third.
_DISK_BLOCK = 4096
_PIXELS_IN_THREADS = 3 * 1920 * 1080


@dataclass(frozen=True, slots=True)
class SampleRequest:
    path: Path
    folder: Path
    """Where the frames go, as `<frame id>.jpg`. A whole file that is already there is kept."""
    key: str
    """The video's content hash."""
    fps: float
    exact: bool
    segments: tuple[Segment, ...]
    """None at all means the whole video."""


@dataclass(frozen=True, slots=True)
class SampledFrame:
    id: str
    time_s: float
    width: int
    height: int
    sha256: str
    flags: tuple[str, ...]
    look: bytes


@dataclass(frozen=True, slots=True)
class SampledVideo:
    frames: list[SampledFrame]
    first: bytes | None
    """The fingerprint of the video's very first frame; None if that is dark or featureless."""
    last: bytes | None


@dataclass(frozen=True, slots=True)
class _Job:
    video: int
    request: SampleRequest
    task: Task | Problem


@dataclass(slots=True)
class _Piece:
    """What one task made."""

    frames: list[SampledFrame] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    """Of each frame from the one before."""
    fingerprints: dict[str, bytes | None] = field(default_factory=dict)
    opening: Picture | None = None
    """Miniatures of the first and last sample, to find a freeze that crosses into the next task."""
    closing: Picture | None = None
    share: float = 0


def sample_videos(
    requests: Sequence[SampleRequest], progress: Progress, executor: Executor = LOCAL
) -> Iterator[SampledVideo | Problem]:
    """One result for each request, in order. A video that fails may leave some files behind.

    The files' content is on the disk. Call `sync_names` before a row names one.
    """
    progress(_ACTIVITY, 0, len(requests))
    failed: set[int] = set()
    plans: Iterable[Sequence[Task | Problem]]
    # Cutting a video up has a cost, and pays only for cores that no later video will take.
    to_plan = [
        (request, max(1, executor.cores - (len(requests) - done)))
        for done, request in enumerate(requests, 1)
    ]
    plans = executor.run(partial(in_processes, _plan), to_plan, 1)
    in_parallel = in_processes
    if len(requests) == 1:
        plans = list(plans)
        in_parallel = in_threads if _fits_one_process(plans[0][0]) else in_processes
    jobs = (
        _Job(video, requests[video], task)
        for video, tasks in enumerate(plans)
        for task in tasks
        if video not in failed
    )
    with _one_opencv_thread():
        pieces = executor.run(partial(in_parallel, _run), jobs, 1)
        for video, results in groupby(pieces, key=lambda result: result[0]):
            whole, problem = _Piece(), None
            # Also after a failure: nothing may still be written when the caller cleans up.
            for _, piece in results:
                if isinstance(piece, Problem):
                    problem = problem or piece
                    failed.add(video)
                else:
                    _append(whole, piece)
                    progress(_ACTIVITY, video + min(whole.share, 1), len(requests))
            progress(_ACTIVITY, video + 1, len(requests))
            yield problem or _finished(whole)


def estimate_bytes(info: VideoInfo, request: SampleRequest) -> int:
    """The disk space that the request's JPEGs need, on the safe side."""
    lengths = [max(0, min(end, info.duration_s) - start) for start, end in spans(request.segments)]
    frames = sum(lengths) * min(request.fps, info.frame_rate) + len(lengths)
    return math.ceil(frames * (info.pixels * _JPEG_BYTES_PER_PIXEL + _DISK_BLOCK))


def frame_id(key: str, seconds: Fraction) -> str:
    return hashlib.sha256(f"{key}@{seconds}".encode()).hexdigest()[:16]


def _append(whole: _Piece, piece: _Piece) -> None:
    if piece.opening is not None:
        if whole.closing is None:
            whole.opening = piece.opening
        else:
            piece.changes[0] = change_between(whole.closing, piece.opening)
        whole.closing = piece.closing
    whole.frames += piece.frames
    whole.changes += piece.changes
    whole.fingerprints |= piece.fingerprints
    whole.share += piece.share


def _finished(whole: _Piece) -> SampledVideo:
    frames = [
        replace(frame, flags=(*frame.flags, "frozen")) if frozen else frame
        for frame, frozen in zip(whole.frames, frozen_samples(whole.changes), strict=True)
    ]
    return SampledVideo(frames, whole.fingerprints["first"], whole.fingerprints["last"])


def _plan(item: tuple[SampleRequest, int]) -> Sequence[Task | Problem]:
    request, workers = item
    try:
        return plan_video(request.path, request.fps, request.exact, request.segments, workers)
    except InputError as error:
        return [Problem(str(request.path), str(error))]


def _run(job: _Job) -> tuple[int, _Piece | Problem]:
    if isinstance(job.task, Problem):
        return job.video, job.task
    reuse_memory()
    try:
        with _one_opencv_thread():
            try:
                return job.video, _sample(job.request, job.task, shortcuts=True)
            except InputError:
                return job.video, _sample(job.request, job.task, shortcuts=False)
    except InputError as error:
        return job.video, Problem(str(job.request.path), str(error))


def _fits_one_process(task: Task | Problem) -> bool:
    """Threads save the half second in which processes start, but their memory adds up."""
    return isinstance(task, Problem) or task.chunk.pixels * core_count() <= _PIXELS_IN_THREADS


@contextmanager
def _one_opencv_thread() -> Iterator[None]:
    """Every core has a worker already. Nested in threads, this changes nothing."""
    threads = cv2.getNumThreads()
    if threads > 1:
        cv2.setNumThreads(1)
    try:
        yield
    finally:
        if threads > 1:
            cv2.setNumThreads(threads)


def _sample(request: SampleRequest, task: Task, *, shortcuts: bool) -> _Piece:
    piece = _Piece(share=task.share)
    with FrameFiles(request.folder) as files:
        for number, planes in decode_chunk(task.chunk, shortcuts=shortcuts):
            small = planes.miniature()
            for name, end in (("first", task.first), ("last", task.last)):
                if number == end:
                    piece.fingerprints[name] = fingerprint(small)
            if number in task.samples:
                seconds = task.samples[number]
                name = frame_id(request.key, seconds)
                sha256, flags = files.add(name, planes), picture_flags(small)
                height, width = planes.y.shape
                frame = SampledFrame(
                    name, float(seconds), width, height, sha256, flags, look_of(small)
                )
                _append(piece, _Piece([frame], [Change.CLEAR], opening=small, closing=small))
    return piece
