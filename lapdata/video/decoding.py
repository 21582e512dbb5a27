"""Decode the wanted frames of one chunk of a video, and as few others as will do."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import NamedTuple, cast

import av
from av.container import InputContainer
from av.video.frame import VideoFrame
from av.video.stream import VideoStream

from lapdata.domain.errors import InputError
from lapdata.video.container import container_kind, open_video
from lapdata.video.display import Display, Renderer
from lapdata.video.fields import CodedFrame, coded_frames
from lapdata.video.index import (
    REPEAT_BYTES,
    STREAMED_KINDS,
    Coding,
    decode_numbered,
    from_first_key,
    video_packets,
)
from lapdata.video.planes import Planes

_DECODER_THREADS = 4  # Each holds frames of its own.


class Stretch(NamedTuple):
    """Frames that go through the decoder in one piece: from a keyframe to `last`, inclusive."""

    first: int
    last: int


class Entry(NamedTuple):
    """A keyframe to count from, how to know it, and where to seek to get before it."""

    number: int
    position: int
    size: int
    seek_target: int


@dataclass(frozen=True, slots=True)
class Chunk:
    path: Path
    coding: Coding
    entry: Entry | None
    """None is the start of the file."""
    stretches: tuple[Stretch, ...]
    wanted: dict[int, float]
    """Seconds by frame number."""
    counted_from: int | None
    """The first shown frame, where the order has to be counted (see FrameIndex.counted)."""
    doubtful_end: bool
    """Whether to test that the file's last frame, which is wanted here, is whole."""
    display: Display
    pixels: int
    threaded: bool


def decode_chunk(chunk: Chunk, *, shortcuts: bool) -> Iterator[tuple[int, Planes]]:
    """The wanted frames' numbers and pictures, in time order.

    Trust none of them before the end: damage to a frame can come to light after those that
    build on it. The shortcuts raise InputError on a few sound streams too, such as those whose
    keyframes refresh the picture gradually. Without them, all from the entry on is decoded.
    """
    missing, latest_s = dict(chunk.wanted), 0.0
    with _reopened(chunk) as (container, stream):
        codec = stream.codec_context
        if codec.name != "h264":  # That one marks damage anyway, and would object to open groups.
            codec.options = {"err_detect": "crccheck+explode"}
        if chunk.threaded:
            codec.thread_type, codec.thread_count = "FRAME", _DECODER_THREADS
        renderer = Renderer(chunk.display, codec.name)
        at = chunk.entry.number if chunk.entry else 0
        frames = enumerate(_read_from(chunk, container, stream), start=at)
        for stretch in chunk.stretches if shortcuts else [Stretch(at, chunk.stretches[-1].last)]:
            numbered = islice(frames, stretch.first - at, stretch.last + 1 - at)
            at = stretch.last + 1
            if chunk.counted_from is None:
                decoded = _decode(stream, numbered, chunk.wanted if shortcuts else None)
            else:
                decoded = _decode_counting(stream, numbered, chunk.counted_from, strict=shortcuts)
            try:
                for number, frame in decoded:
                    if frame.is_corrupt:
                        raise _damaged(missing, chunk)
                    if number in missing:
                        if (time_s := missing.pop(number)) < latest_s:
                            raise InputError("has timestamps that contradict its frames' order")
                        latest_s = time_s
                        yield number, renderer.planes(frame)
            except av.FFmpegError as error:
                raise _damaged(missing, chunk) from error
    if missing:
        raise _damaged(missing, chunk)
    if chunk.doubtful_end:
        one, other = _last_frame(chunk, b"\x55"), _last_frame(chunk, b"\xaa")
        if one and other and one != other:
            raise InputError("is truncated: its last frame is incomplete")


@contextmanager
def _reopened(chunk: Chunk) -> Iterator[tuple[InputContainer, VideoStream]]:
    place, reorder_depth = chunk.coding
    with open_video(chunk.path, quick=True, place=place) as (container, stream):
        stream.codec_context.reorder_depth = reorder_depth
        yield container, stream


def _last_frame(chunk: Chunk, filler: bytes) -> bytes | None:
    """Its pixels with filler after its data. Only a frame that was cut reads on into that."""
    last = max(chunk.wanted)
    with _reopened(chunk) as (container, stream):
        frames = enumerate(
            _read_from(chunk, container, stream), chunk.entry.number if chunk.entry else 0
        )
        numbered = (
            (
                number,
                cast(CodedFrame, [av.Packet(bytes(coded[0]) + filler * 64)])
                if number == last
                else coded,
            )
            for number, coded in frames
            if number >= chunk.stretches[-1].first
        )
        with suppress(av.FFmpegError):
            for number, frame in _decode(stream, numbered, {last: 0}):
                if number == last:
                    return Renderer(chunk.display, "").planes(frame).y.tobytes()
    return None


def _damaged(missing: dict[int, float], chunk: Chunk) -> InputError:
    time_s = min(missing.values(), default=max(chunk.wanted.values()))
    return InputError(f"is truncated or damaged: a frame near {time_s:.1f} s cannot be decoded")


def _read_from(
    chunk: Chunk, container: InputContainer, stream: VideoStream
) -> Iterator[CodedFrame]:
    entry = chunk.entry
    from_start = coded_frames(stream, from_first_key(video_packets(container, stream)))
    opening = list(islice(from_start, 1))
    if chunk.stretches[0].first > 0:
        # Only the first frame names the encoder, whose known faults the decoder then allows for.
        list(_decode(stream, enumerate(opening), None))
    if entry is None:
        yield from chain(opening, from_start)
        return
    in_bytes = container_kind(container) in STREAMED_KINDS
    found = None
    with suppress(av.FFmpegError):
        container.seek(entry.seek_target, stream=stream, unsupported_byte_offset=in_bytes)
        packets = video_packets(container, stream)
        keys = (packet for packet in packets if packet.is_keyframe)
        found = next(dropwhile(lambda key: (key.pos or 0) < entry.position, keys), None)
    if found is not None and (found.pos, found.size) == (entry.position, entry.size):
        yield from coded_frames(stream, chain([found], packets))
        return
    # The file's own index is broken or absent. Counting from the start is slow but sure.
    with _reopened(chunk) as (again, its_stream):
        packets = from_first_key(video_packets(again, its_stream))
        yield from islice(coded_frames(its_stream, packets), entry.number, None)


def _decode(
    stream: VideoStream, numbered: Iterator[tuple[int, CodedFrame]], wanted: dict[int, float] | None
) -> Iterator[tuple[int, VideoFrame]]:
    """Frames as they are shown. With `wanted`, others are skipped unless some frame needs them."""
    codec = stream.codec_context
    for number, coded in numbered:
        codec.skip_frame = "DEFAULT" if wanted is None or number in wanted else "NONREF"
        yield from ((frame.pts or 0, frame) for frame in decode_numbered(stream, coded, number))
    yield from ((frame.pts or 0, frame) for frame in codec.decode(None))
    codec.flush_buffers()


def _decode_counting(
    stream: VideoStream, numbered: Iterator[tuple[int, CodedFrame]], first_shown: int, strict: bool
) -> Iterator[tuple[int, VideoFrame]]:
    """Number frames by their order of output. An open group loses some at a stretch's start."""
    keys: list[int] = []
    expected = 0

    def noting() -> Iterator[tuple[int, CodedFrame]]:
        nonlocal expected
        for number, coded in numbered:
            expected += not coded[0].is_discard
            if (coded[0].is_keyframe and coded[0].size > REPEAT_BYTES) or not keys:
                keys.append(number)
            yield number, coded

    counts: Counter[int] = Counter()
    for stored_as, frame in _decode(stream, noting(), None):
        key = keys[bisect_right(keys, stored_as) - 1]
        yield max(key, first_shown) + counts[key], frame
        counts[key] += 1
    if strict and counts.total() != expected:
        raise InputError("has frames that its keyframe alone does not restore")
