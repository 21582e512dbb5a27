"""H.264 with each field stored as a picture of its own, as 1080i recorders write it.

No free encoder does that, so this writes the bits itself, with uncompressed macroblocks.
"""

import re
from fractions import Fraction

import av
import numpy as np

from tests.video.numbered import RATE, numbered_picture, remux

_COLUMNS, _FIELD_ROWS = 10, 3


def _golomb(*values):
    return "".join("0" * ((v + 1).bit_length() - 1) + f"{v + 1:b}" for v in values)


def _aligned(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def _unit(header, payload):
    return b"\0\0\0\1" + bytes([header]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", payload)


def _parameter_sets():
    timing = f"0000 1 {1:032b} {2 * RATE:032b} 1 0000".replace(" ", "")
    sequence = f"{77:08b}{0:08b}{30:08b}" + _golomb(0, 4, 0, 4, 2) + "0"
    sequence += _golomb(_COLUMNS - 1, _FIELD_ROWS - 1) + "0010" + "1" + timing + "1"
    picture = _golomb(0, 0) + "00" + _golomb(0, 0, 0) + "000" + _golomb(0, 0, 0) + "000" + "1"
    return _unit(0x67, _aligned(sequence)) + _unit(0x68, _aligned(picture))


def _field(luma, place, bottom):
    """`place` counts frames from the keyframe; the odd ones are not reference pictures."""
    idr, reference = place == 0 and not bottom, place % 2 == 0
    bits = _golomb(0, 7, 0) + f"{(place + 1) // 2:08b}1{bottom}" + (_golomb(0) if idr else "")
    bits += f"{2 * place + bottom:08b}" + ("00" if idr else "0" * reference) + _golomb(0)
    payload = b""
    for block in luma.reshape(_FIELD_ROWS, 16, _COLUMNS, 16).swapaxes(1, 2).reshape(-1, 256):
        payload += _aligned(bits + _golomb(25)) + block.tobytes() + b"\x80" * 128
        bits = ""
    header = 0x65 if idr else 0x61 if reference else 0x01
    return (_parameter_sets() if idr else b"") + _unit(header, payload + b"\x80")


def make_field_video(path, count=60):
    raw = path.with_suffix(".h264")
    with raw.open("wb") as file:
        for number in range(count):
            luma = np.ascontiguousarray(numbered_picture(number)[..., 1])
            file.writelines(_field(luma[bottom::2], number % 10, bottom) for bottom in (0, 1))

    def timed(packets):
        assert len(packets) == 2 * count
        for number, packet in enumerate(packets):
            packet.time_base, packet.duration = Fraction(1, 2 * RATE), 1
            packet.pts = packet.dts = number
            yield packet

    with av.open(str(raw)) as container:
        assert len(list(container.decode())) == count
    return remux(raw, path, timed)
