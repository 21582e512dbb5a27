"""What a video file says about itself, with no frame decoded."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import av

from lapdata.domain.errors import InputError
from lapdata.video.container import UNKNOWN_FRAME_COUNT, check_length, container_kind, open_video
from lapdata.video.display import pixel_aspect

VIDEO_SUFFIXES = frozenset(
    {
        *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".mxf"),
        *(".ts", ".mts", ".m2ts", ".m2t", ".mpg", ".mpeg", ".vob"),
    }
)

# Apple's tag survives trimming and export, which rewrite the general one.
_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_EARLIEST_YEAR = 1990  # An unset clock gives 1904, 1970 or 1980.
_USUAL_FRAME_RATE = 25


@dataclass(frozen=True, slots=True)
class VideoInfo:
    pixels: int
    """Of a picture, for estimates: some streams state their pixels' shape only in their frames."""
    duration_s: float
    frame_rate: float
    """Approximate: it may vary within the file."""
    recorded_at: datetime | None
    """In UTC. Recorders differ in whether this is the start or the end."""


def probe_video(path: Path) -> VideoInfo:
    """Raises an InputError with the cause, but not the name, of a file that is no whole video."""
    check_length(path)
    with open_video(path, quick=True) as (container, stream):
        duration_s = (container.duration or 0) / av.time_base
        if stream.duration and stream.time_base:
            duration_s = float(stream.duration * stream.time_base)
        packets = container.demux(stream)
        first_key = next((packet for packet in packets if packet.is_keyframe), None)
        if first_key is None:
            raise InputError("holds no frame that can be decoded")
        start_s = float(first_key.pts * first_key.time_base) if first_key.pts else 0
        if duration_s <= 0 or stream.frames >= UNKNOWN_FRAME_COUNT:  # A live recording.
            times = (packet.pts * packet.time_base for packet in packets if packet.pts is not None)
            duration_s = float(max(times, default=0)) - start_s
        elif container_kind(container) == "matroska" and 0 < start_s < duration_s:
            duration_s -= start_s  # It states the end rather than the length.
        codec = stream.codec_context
        pixels = round(codec.width * pixel_aspect(stream) * codec.height)
        frame_rate = float(stream.average_rate or stream.guessed_rate or _USUAL_FRAME_RATE)
        recorded_at = _recorded_at(stream.metadata | container.metadata)
    return VideoInfo(pixels, max(duration_s, 1 / frame_rate), frame_rate, recorded_at)


def _recorded_at(metadata: dict[str, str]) -> datetime | None:
    tags = {name.lower(): value for name, value in metadata.items()}
    for name in _TIME_TAGS:
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(tags.get(name, "").strip())
            if moment.year >= _EARLIEST_YEAR:
                return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    return None
