"""One pass over a video's packets: when each frame is shown, and where decoding can start.

Frames are numbered in the order in which they are stored, from the first keyframe.
"""

import math
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from av.container import InputContainer
from av.packet import Packet
from av.stream import Discard
from av.video.frame import VideoFrame
from av.video.stream import VideoStream
from numpy.typing import NDArray

from lapdata.domain.errors import InputError
from lapdata.video.container import check_length, container_kind, open_video
from lapdata.video.damage import (
    check_promises,
    check_sound_ends_whole,
    forbids_zeros,
    is_blanked,
    refusing_logged_damage,
)
from lapdata.video.display import Display, read_display
from lapdata.video.fields import CodedFrame, HalfFrame, coded_frames

STREAMED_KINDS = ("mpegts", "mpeg")
"""Containers with no index, whose clock may start again in the middle."""

_COLUMNS = (
    "pts",
    "dts",
    "position",
    "size",
    "key",
    "discarded",
    "corrupt",
    "packets",
    "last_dts",
    "half",
)
_Table = dict[str, NDArray[np.float64]]

_OPENING_FRAMES = 20  # More than any encoder puts between a keyframe and what is shown after it.
_LONGEST_PAUSE_S = 3600
REPEAT_BYTES = 8  # MPEG-4 says "show the last frame again" in so little, and outputs nothing.


class Coding(NamedTuple):
    """What FFmpeg found out by decoding, so that the file can be opened again without."""

    place: int
    """Of the video among the file's streams."""
    reorder_depth: int


@dataclass(frozen=True, slots=True)
class FrameIndex:
    ticks: NDArray[np.int64]
    """When each frame is shown, in units of `time_base` from the first one."""
    time_base: Fraction
    shown: NDArray[np.bool_]
    """False for what an edit list or a trim cuts, and for what needs frames before the start."""
    keys: NDArray[np.intp]
    open_ended: bool
    """Neither the container nor the decoder would notice if the last frame were cut."""
    counted: bool
    """The file does not say in what order its frames are shown. The nth frame that the decoder
    puts out after a keyframe then takes the number and the time of the nth one stored."""
    coding: Coding
    positions: NDArray[np.int64]
    sizes: NDArray[np.int64]
    seek_targets: NDArray[np.int64]
    """A byte offset in STREAMED_KINDS, otherwise a timestamp."""
    display: Display
    size: tuple[int, int]
    """The width and height of the first picture, upright and with square pixels."""
    pixels: int

    @property
    def times(self) -> NDArray[np.float64]:
        return np.multiply(self.ticks, float(self.time_base))

    @property
    def in_time_order(self) -> NDArray[np.intp]:
        """The numbers of the frames that are shown, one for each moment."""
        shown = np.flatnonzero(self.shown)
        return shown[np.unique(self.ticks[shown], return_index=True)[1]]


def index_frames(path: Path) -> FrameIndex:
    """Read the whole file once, keeping a few numbers for each frame. Raises if it is not whole."""
    check_length(path)
    with open_video(path) as (container, stream):
        kind, codec = container_kind(container), stream.codec_context.name
        coding = Coding(stream.index, stream.codec_context.reorder_depth)
        opening = _Opening(stream)
        with refusing_logged_damage():
            frames = coded_frames(stream, from_first_key(video_packets(container, stream)))
            table = _tabulate(opening.watch(frames), forbids_zeros(stream))
        if opening.first_frame is None or not stream.time_base:
            raise InputError("holds no frame that can be decoded")
        time_base = Fraction(stream.time_base.numerator, stream.time_base.denominator)
        display = read_display(stream, opening.first_frame)
        size = display.size(opening.first_frame)
        pixels = opening.first_frame.width * opening.first_frame.height

        joins = _join_clocks(table, time_base) if kind in STREAMED_KINDS else []
        repeats = (table["size"] <= REPEAT_BYTES) & (codec == "mpeg4")
        ticks, counted = _timing(table, kind, codec, coding.reorder_depth, bool(repeats.any()))
        shown = table["discarded"] == 0
        if kind not in STREAMED_KINDS:  # There it is the one sign of truncation, here of a trim.
            shown &= table["half"] == 0
        if counted:
            shown[np.flatnonzero(shown)[: len(opening.lost)]] = False
        else:
            shown[opening.lost] = False
            shown &= ~repeats
        if not shown.any():
            raise InputError("holds no frame that can be decoded")
        stamps = _filled(np.fmin(table["pts"], table["dts"]))
        last_dts, packets = int(table["last_dts"][-1]), int(table["packets"].sum())
        check_promises(container, stream, int(stamps[0]), last_dts, packets)
        if kind in STREAMED_KINDS:
            check_sound_ends_whole(container)
        ticks -= ticks[shown].min()
        _check_flags(table["corrupt"], joins, np.multiply(ticks, float(time_base)))

    positions = table["position"].astype(np.int64)
    return FrameIndex(
        ticks=ticks,
        time_base=time_base,
        shown=shown,
        keys=np.flatnonzero((table["key"] > 0) & ~repeats),
        open_ended=kind in STREAMED_KINDS and codec == "hevc",
        counted=counted,
        coding=coding,
        positions=positions,
        sizes=table["size"].astype(np.int64),
        seek_targets=positions if kind in STREAMED_KINDS else stamps,
        display=display,
        size=size,
        pixels=pixels,
    )


def video_packets(container: InputContainer, stream: VideoStream) -> Iterator[Packet[VideoStream]]:
    for other in container.streams:
        if other.index != stream.index:
            other.discard = Discard.all
    return (packet for packet in container.demux(stream) if packet.size)


def from_first_key(packets: Iterator[Packet[VideoStream]]) -> Iterator[Packet[VideoStream]]:
    """A recording may begin inside a group of pictures, but not because its keyframe is lost."""
    for packet in packets:
        if packet.is_keyframe:
            return chain([packet], packets)
        if packet.is_corrupt:
            raise InputError("is damaged: data is missing at its start")
    return packets


def decode_numbered(stream: VideoStream, coded: CodedFrame, number: int) -> list[VideoFrame]:
    """Decode so that whatever comes of `coded`, now or later, has `number` as its pts."""
    frames = []
    for packet in coded:
        packet.pts = number
        frames += stream.codec_context.decode(packet)
    return frames


class _Opening:
    """Decodes until the first frame comes out, to learn which stored frames never will."""

    def __init__(self, stream: VideoStream) -> None:
        self._stream = stream
        self.first_frame: VideoFrame | None = None
        self.lost: list[int] = []

    def watch(self, frames: Iterator[CodedFrame]) -> Iterator[CodedFrame]:
        waiting: set[int | None] = set()
        for number, coded in enumerate(frames):
            yield coded
            if not coded[0].is_discard:
                waiting.add(number)
            self._note(decode_numbered(self._stream, coded, number), waiting)
            # What refers back past a keyframe is stored directly after it, as frame 1 and on.
            if self.first_frame is not None and (1 not in waiting or number >= _OPENING_FRAMES):
                break
        self._note(self._stream.codec_context.decode(None), waiting)
        self.lost = sorted(number for number in waiting if number is not None)
        yield from frames

    def _note(self, frames: list[VideoFrame], waiting: set[int | None]) -> None:
        for frame in frames:
            self.first_frame = self.first_frame or frame
            waiting.discard(frame.pts)


def _tabulate(frames: Iterable[CodedFrame], zero_free: bool) -> _Table:
    """The columns, with NaN for a missing time and -1 for a missing position."""
    values = array("d")
    for coded in frames:
        packet = coded[0]
        corrupt = False
        for part in coded:
            corrupt |= part.is_corrupt or (zero_free and is_blanked(bytes(part)))
        pts, dts, position = packet.pts, packet.dts, packet.pos
        values.append(math.nan if pts is None else pts)
        values.append(math.nan if dts is None else dts)
        values.append(-1 if position is None else position)
        values.extend((packet.size, packet.is_keyframe, packet.is_discard, corrupt))
        values.extend((len(coded), coded[-1].dts or 0, isinstance(coded, HalfFrame)))
    return dict(zip(_COLUMNS, np.frombuffer(values).reshape(-1, len(_COLUMNS)).T, strict=True))


def _timing(
    table: _Table, kind: str, codec: str, depth: int, packed: bool
) -> tuple[NDArray[np.int64], bool]:
    """Each frame's timestamp, and whether frames have to be counted."""
    in_stored_order = not (np.diff(table["pts"]) < 0).any()
    # AVI has no presentation times. FFmpeg works them out for MPEG-2 and plain MPEG-4 only, not
    # where DivX or Xvid packed two frames together and put a placeholder after them.
    untimed = bool(np.isnan(table["pts"]).any()) or (kind == "avi" and (in_stored_order or packed))
    # MPEG-2 announces reordering even when it has none.
    suspect = in_stored_order and codec not in ("mpeg1video", "mpeg2video")
    counted = depth > 0 and (suspect or packed or (untimed and not in_stored_order))
    if not untimed:
        ticks = _filled(table["pts"])
        return np.sort(ticks) if counted else ticks, counted
    # A frame is shown when the one `depth` places after it is decoded.
    return _filled(np.append(table["dts"], [math.nan] * depth))[depth:], counted


def _filled(stamps: NDArray[np.float64]) -> NDArray[np.int64]:
    """Timestamps, with missing ones one usual step from the nearest known one."""
    numbers = np.arange(len(stamps))
    known = np.flatnonzero(~np.isnan(stamps))
    if not len(known):
        raise InputError("has no timestamps")
    step = np.median(np.diff(stamps[known]) / np.diff(known)) if len(known) > 1 else 1
    drift = np.interp(numbers, known, stamps[known] - known * step)
    return np.rint(drift + numbers * step).astype(np.int64)


def _join_clocks(table: _Table, time_base: Fraction) -> list[int]:
    """Where recordings were appended to each other, let the clock run on. Returns the places."""
    steps = np.diff(_filled(table["dts"]))
    jumps = (steps < 0) | (steps * float(time_base) > _LONGEST_PAUSE_S)
    if jumps.any():
        shifts = np.cumsum(np.where(jumps, np.median(steps).round() - steps, 0))
        table["pts"][1:] += shifts
        table["dts"][1:] += shifts
    return [int(number) + 1 for number in np.flatnonzero(jumps)]


def _check_flags(
    corrupt: NDArray[np.float64], joins: list[int], times: NDArray[np.float64]
) -> None:
    for join in joins:  # The packet counters jump there too, which FFmpeg takes for a loss.
        corrupt[max(0, join - 2) : join + 1] = 0
    if corrupt.any():
        number = int(corrupt.argmax())
        cause = "is truncated" if number >= len(corrupt) - 2 else "is damaged"
        raise InputError(f"{cause}: data is missing at {max(times[number], 0):.1f} s")
