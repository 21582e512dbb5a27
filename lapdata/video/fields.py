"""Put together the two fields of a frame, where H.264 stores each in a packet of its own.

Only the slice headers tell: containers lose the field order and misstate packets' durations.
The syntax is that of ITU-T H.264, 7.3.2.1.1 and 7.3.3.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from av.packet import Packet
from av.video.stream import VideoStream

type CodedFrame = list[Packet[VideoStream]]
"""One packet, or two where each field has its own."""

_START_CODE = re.compile(b"\0\0\1")
_SLICE_UNITS, _SEQUENCE_UNIT = (1, 5), 7
_SLICE_HEADER_BYTES, _SEQUENCE_BYTES = 16, 4096
_BASIC_PROFILES = (66, 77, 88)


class HalfFrame(list["Packet[VideoStream]"]):
    """A first field with which the file ends. The decoder makes no picture of it."""


class _Field(NamedTuple):
    frame_number: int
    bottom: bool


def coded_frames(
    stream: VideoStream, packets: Iterator[Packet[VideoStream]]
) -> Iterator[CodedFrame]:
    if stream.codec_context.name != "h264":
        yield from ([packet] for packet in packets)
        return
    headers = _Headers(stream.codec_context.extradata or b"")
    waiting: CodedFrame = []
    partner = None
    for packet in packets:
        field = headers.lone_field(packet)
        if waiting and field != partner:
            yield waiting
            waiting = []
        if field and not waiting:
            waiting, partner = [packet], _Field(field.frame_number, not field.bottom)
        else:
            yield [*waiting, packet]
            waiting = []
    if waiting:
        yield HalfFrame(waiting)


class _Headers:
    def __init__(self, extradata: bytes) -> None:
        # As in MP4 and MKV, each unit follows its length. Otherwise it follows a start code.
        prefixed = len(extradata) > 8 and extradata[0] == 1
        self._length_bytes = extradata[4] % 4 + 1 if prefixed else 0
        self._number_bits = 0
        self._fields([memoryview(extradata)[8:]] if prefixed else self._units(extradata))

    def lone_field(self, packet: Packet[VideoStream]) -> _Field | None:
        """None for a frame, and for both fields in one packet."""
        if not self._number_bits and not packet.is_keyframe:
            return None
        fields = self._fields(self._units(bytes(packet)))
        return fields.pop() if len(fields) == 1 else None

    def _fields(self, units: list[memoryview]) -> set[_Field]:
        fields = set()
        for unit in filter(len, units):
            if unit[0] % 32 == _SEQUENCE_UNIT:
                self._number_bits = _frame_number_bits(_Bits(unit[1:_SEQUENCE_BYTES]))
            elif unit[0] % 32 in _SLICE_UNITS and self._number_bits:
                bits = _Bits(unit[1:_SLICE_HEADER_BYTES])
                bits.skip_numbers(3)  # The first macroblock, the slice type, the parameter set.
                frame_number = bits.take(self._number_bits)
                if bits.take(1):
                    fields.add(_Field(frame_number, bottom=bool(bits.take(1))))
        return fields

    def _units(self, content: bytes) -> list[memoryview]:
        """Each runs on to the end of `content`, as only its opening is read."""
        view = memoryview(content)
        if not self._length_bytes:
            return [view[code.end() :] for code in _START_CODE.finditer(content)]
        units = []
        while length := int.from_bytes(view[: self._length_bytes]):
            units.append(view[self._length_bytes :])
            view = units[-1][length:]
        return units


def _frame_number_bits(bits: _Bits) -> int:
    """From a sequence parameter set. 0 if it allows no fields."""
    profile = bits.take(24) >> 16
    bits.skip_numbers(1)  # Its id.
    if profile not in _BASIC_PROFILES:
        full_chroma = bits.number() == 3
        bits.take(full_chroma)
        bits.skip_numbers(2)  # Bit depths.
        if bits.take(2) % 2:
            for size in [16] * 6 + [64] * (6 if full_chroma else 2):
                _skip_scaling_list(bits, size * bits.take(1))
    number_bits, order_type = bits.number() + 4, bits.number()
    if order_type == 0:
        bits.skip_numbers(1)
    elif order_type == 1:
        bits.take(1)
        bits.skip_numbers(2)
        bits.skip_numbers(min(bits.number(), 255))
    bits.skip_numbers(1)  # Reference frames, and whether their numbers may have gaps.
    bits.take(1)
    bits.skip_numbers(2)  # Width and height.
    frames_only = bits.take(1)
    return 0 if frames_only else number_bits


def _skip_scaling_list(bits: _Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        step = bits.number()
        scale += (step + 1) // 2 if step % 2 else -step // 2
        if scale % 256 == 0:
            return


class _Bits:
    """Past the end all is zero: finding damage is left to the decoder."""

    def __init__(self, content: memoryview) -> None:
        unescaped = bytes(content).replace(b"\0\0\3", b"\0\0")
        self._rest = f"{int.from_bytes(unescaped):0{8 * len(unescaped)}b}"

    def take(self, count: int) -> int:
        taken, self._rest = self._rest[:count], self._rest[count:]
        return int(taken or "0", 2)

    def number(self) -> int:
        """In Exp-Golomb code."""
        return max(self.take(2 * max(self._rest.find("1"), 0) + 1) - 1, 0)

    def skip_numbers(self, count: int) -> None:
        for _ in range(count):
            self.number()
