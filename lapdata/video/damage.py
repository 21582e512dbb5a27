"""Signs of damage that show without decoding. Most frames of a sampled video are never decoded."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import av
from av.container import Flags, InputContainer
from av.stream import Discard
from av.video.stream import VideoStream

from lapdata.domain.errors import InputError
from lapdata.video.container import UNKNOWN_FRAME_COUNT, container_kind

_ZERO_FREE_CODECS = ("h264", "hevc", "mpeg2video", "mpeg4")
_TAIL_BYTES = 2**18
_ZERO_RUN, _ZERO_START = bytes(256), bytes(8)


def forbids_zeros(stream: VideoStream) -> bool:
    """Whether `is_blanked` applies. The intra-only profiles pad their headers with zeros."""
    return stream.codec_context.name in _ZERO_FREE_CODECS and "Intra" not in (stream.profile or "")


def is_blanked(packet: bytes) -> bool:
    """Whether zeros stand in for data, as a bad disk or an unfinished download leaves them.

    Padding is zeros too, but it follows data and ends with the packet or in a start code.
    """
    start = 0 if packet.startswith(_ZERO_START) else packet.find(_ZERO_RUN)
    if start < 0:
        return False
    after = packet[start:].lstrip(b"\0")
    return after[0] != 1 if after else start == 0


def check_promises(
    container: InputContainer, stream: VideoStream, first_key_dts: int, last_dts: int, count: int
) -> None:
    """What the header or the index lists must be among the `count` packets that were read."""
    kind, entries = container_kind(container), stream.index_entries
    missing = False
    if kind in ("mov", "avi"):
        listed = next((entry.timestamp for entry in entries if entry.is_keyframe), first_key_dts)
        last = max(entries, key=lambda entry: entry.pos, default=None)
        past_the_end = last is not None and last.pos + last.size > (container.size or math.inf)
        missing = past_the_end or (listed < first_key_dts and count < len(entries))
    if kind == "avi" and stream.time_base:
        # Its header also counts empty frames at the end.
        in_header = (
            stream.frames - 1 / stream.time_base if stream.frames < UNKNOWN_FRAME_COUNT else 0
        )
        missing |= last_dts < max(in_header, entries[-1].timestamp if len(entries) else 0)
    if kind == "mxf":
        missing = count < (stream.duration or 0)
    if missing:
        raise InputError("is truncated or damaged: frames that its header lists are missing")


def check_sound_ends_whole(container: InputContainer) -> None:
    """A stream with no index that was cut between two frames is often cut inside its sound."""
    container.flags |= Flags.no_parse.value  # The parser drops the mark.
    for stream in container.streams.audio:
        stream.discard = Discard.default
        container.seek(max(0, (container.size or 0) - _TAIL_BYTES), unsupported_byte_offset=True)
        flags = [packet.is_corrupt for packet in container.demux(stream) if packet.size]
        if flags and flags[-1]:
            raise InputError("is truncated: its sound breaks off")


@contextmanager
def refusing_logged_damage() -> Iterator[None]:
    """FFmpeg reads on past some damage, and says so only in its log."""
    level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log:
            yield
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skip_repeated)
    for _, source, message in log:
        if source.startswith("matroska") or message.startswith("Invalid NAL unit size"):
            raise InputError(f"is truncated or damaged ({message.strip().rstrip('.')})")
