"""Open a video file for reading, and refuse one that is shorter than it says."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from lapdata.domain.errors import InputError
from lapdata.domain.limits import MAX_PIXELS, MAX_SIDE

UNKNOWN_FRAME_COUNT = 2**30
"""And above: what a recorder leaves in a header that it cannot go back to."""

# FFmpeg goes by content, and would also follow a playlist to other files or to the network.
_DEMUXERS = "mov,matroska,avi,mpegts,mpeg,asf,mxf"
_HEAD_BYTES = 4096

_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MATROSKA_MAGIC, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"
_ASF_MAGIC = bytes.fromhex("3026b2758e66cf11")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_TS_SYNC = 0x47


@contextmanager
def open_video(
    path: Path, *, quick: bool = False, place: int | None = None
) -> Iterator[tuple[InputContainer, VideoStream]]:
    """The file and its main video stream, or the one at `place` among its streams. FFmpeg's
    errors inside become InputErrors.

    Opening decodes a few frames. `quick` spares that, and then the stream's pixel aspect, field
    order and reorder depth may be wrong.
    """
    try:
        container = av.open(
            str(path.absolute()),
            container_options={"format_whitelist": _DEMUXERS},
            options={"skip_frame": "all"} if quick else {},
        )
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    except av.FFmpegError as error:
        raise InputError("is not a video, or its header is damaged") from error
    try:
        with container:
            stream = _main_stream(container, place)
            # Each worker has one core.
            stream.codec_context.thread_count = 1
            yield container, stream
    except av.FFmpegError as error:
        raise InputError(f"is truncated or damaged ({error.strerror})") from error


def container_kind(container: InputContainer) -> str:
    """FFmpeg's short name: `mov` stands for MP4 too, `matroska` for WebM, `mpeg` for MPEG-PS."""
    return container.format.name.split(",")[0]


def _main_stream(container: InputContainer, place: int | None) -> VideoStream:
    streams = [
        stream
        for stream in container.streams.video
        if place in (None, stream.index) and not stream.disposition & Disposition.attached_pic
    ]
    if not streams:
        raise InputError("has sound but no video" if container.streams.audio else "holds no video")
    readable = [stream for stream in streams if stream.codec_context is not None]
    if not readable:
        raise InputError("uses a video codec that FFmpeg cannot decode")
    stream = max(
        readable, key=lambda stream: stream.codec_context.width * stream.codec_context.height
    )
    width, height = stream.codec_context.width, stream.codec_context.height
    if width * height > MAX_PIXELS:
        raise InputError(f"is {width}×{height}: the limit is {MAX_SIDE}×{MAX_SIDE} pixels")
    return stream


def check_length(path: Path) -> None:
    """Compare the file's length with what its outermost structure says. FFmpeg reads past this."""
    try:
        size = path.stat().st_size
        if size == 0:
            raise InputError("is empty")
        with path.open("rb") as file:
            promised = _promised_bytes(file, size)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    if promised > size:
        raise InputError(f"is truncated: it ends after {size:,} of at least {promised:,} bytes")


def _promised_bytes(file: BinaryIO, size: int) -> int:
    head = file.read(_HEAD_BYTES)
    if head[4:8] in _MP4_FIRST_BOXES:
        return _mp4_end(file, size)
    if head.startswith(b"RIFF"):
        return _avi_end(file, size)
    if head.startswith(_MATROSKA_MAGIC):
        return _matroska_end(head)
    if head.startswith(_ASF_MAGIC):
        properties = head.partition(_ASF_PROPERTIES)[2]
        return int.from_bytes(properties[24:32], "little")
    return _transport_stream_end(head, size)


def _mp4_end(file: BinaryIO, size: int) -> int:
    def box_length(header: bytes) -> int:
        length = int.from_bytes(header[:4])
        return int.from_bytes(header[8:16]) if length == 1 else length

    boxes = [(header[4:8], end) for header, end in _blocks(file, size, box_length)]
    # Cameras append trailers of their own, which only look like boxes.
    end = max((end for kind, end in boxes if kind in (b"moov", b"moof", b"mdat")), default=0)
    kinds = {kind for kind, _ in boxes}
    if end <= size and b"moov" not in kinds and b"meta" not in kinds:
        raise InputError("is truncated or was never finished: its index is missing")
    return end


def _avi_end(file: BinaryIO, size: int) -> int:
    def riff_length(header: bytes) -> int:
        length = int.from_bytes(header[4:8], "little")
        return 8 + length if header[:4] == b"RIFF" and length != 0xFFFFFFFF else 0

    return max((end for _, end in _blocks(file, size, riff_length)), default=0)


def _blocks(
    file: BinaryIO, size: int, length_of: Callable[[bytes], int]
) -> Iterator[tuple[bytes, int]]:
    """The header and the end of each outermost block, up to one that states no length."""
    end = 0
    while end < size:
        file.seek(end)
        header = file.read(16)
        length = length_of(header)
        end += length
        yield header, end
        if length < 8:
            return


def _matroska_end(head: bytes) -> int:
    rest = head.partition(_MATROSKA_SEGMENT)[2]
    if not rest:
        return 0
    # The leading zeros of the first byte give the number's width; all ones mean "not known".
    width = 9 - rest[0].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(rest[:width]) & unknown
    return 0 if length == unknown else len(head) - len(rest) + width + length


def _transport_stream_end(head: bytes, size: int) -> int:
    for offset, packet_bytes in ((0, 188), (4, 192), (0, 204)):
        marks = head[offset::packet_bytes]
        if len(marks) > 2 and set(marks) == {_TS_SYNC}:
            return size + -size % packet_bytes
    return 0
