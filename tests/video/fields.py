"""H.264 with each field stored as a picture of its own, as 1080i recorders write it.

No free encoder does that, so this writes the bits itself, with uncompressed macroblocks.
"""

import re
from fractions import Fraction

import av

from tests.video.numbered import RATE, numbered_picture, remux

_COLUMNS, _FIELD_ROWS, _GROUP = 10, 3, 11


def _golomb(*values):
    return "".join("0" * ((v + 1).bit_length() - 1) + f"{v + 1:b}" for v in values)


def _aligned(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def _unit(header, payload):
    return b"\0\0\0\1" + bytes([header]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", payload)


def _parameter_sets():
    """High profile with scaling lists, one of which ends early, as cameras write it."""
    timing = f"0000 1 {1:032b} {2 * RATE:032b} 1 000 1 1".replace(" ", "")
    timing += _golomb(0, 0, 8, 8, 1, 3)  # One frame may be out of order.
    lists = (
        "1" + _golomb(*[1] * 16) + "1" + _golomb(3, 20) + "0000" + "1" + _golomb(*[0] * 64) + "0"
    )
    sequence = f"{100:08b}{0:08b}{30:08b}" + _golomb(0, 1, 0, 0) + "01" + lists
    sequence += _golomb(4, 0, 4, 2) + "0"
    sequence += _golomb(_COLUMNS - 1, _FIELD_ROWS - 1) + "0010" + "1" + timing + "1"
    picture = _golomb(0, 0) + "00" + _golomb(0, 0, 0) + "000" + _golomb(0, 0, 0) + "000" + "1"
    return _unit(0x67, _aligned(sequence)) + _unit(0x68, _aligned(picture))


def _picture(number, bottom):
    """A field, or with None a frame. Odd frames are no reference, and are stored one late."""
    place = number % _GROUP
    idr, reference = place == 0 and not bottom, place % 2 == 0
    luma = numbered_picture(number)[..., 1]
    luma = luma if bottom is None else luma[bottom::2]
    bits = _golomb(0, 7, 0) + f"{(place + 3) // 2 - reference:08b}"
    bits += ("0" if bottom is None else f"1{bottom}") + (_golomb(0) if idr else "")
    bits += f"{2 * place + (bottom or 0):08b}" + ("00" if idr else "0" * reference) + _golomb(0)
    payload = b""
    for block in luma.reshape(-1, 16, _COLUMNS, 16).swapaxes(1, 2).reshape(-1, 256):
        payload += _aligned(bits + _golomb(25)) + block.tobytes() + b"\x80" * 128
        bits = ""
    header = 0x65 if idr else 0x61 if reference else 0x01
    return (_parameter_sets() if idr else b"") + _unit(header, payload + b"\x80")


def make_field_video(path, count=5 * _GROUP, as_frames=(), together=False):
    """The numbers in `as_frames` are not coded as fields. `together` packs a frame's fields."""
    stored = sorted(range(count), key=lambda number: number + 1.5 * (number % _GROUP % 2))
    contents = []
    for number in stored:
        parities = [None] if number in as_frames else [0, 1]
        pictures = [_picture(number, bottom) for bottom in parities]
        parts = [b"".join(pictures)] if together else pictures
        contents += [(part, 2 * number + n, 2 // len(parts)) for n, part in enumerate(parts)]
    raw = path.with_suffix(".h264")
    raw.write_bytes(b"".join(content for content, _, _ in contents))

    def timed(_):
        dts = 0
        for content, tick, duration in contents:
            packet = av.Packet(content)
            packet.time_base, packet.duration = Fraction(1, 2 * RATE), duration
            packet.pts, packet.dts = tick, dts - 2
            packet.is_keyframe = tick % (2 * _GROUP) == 0
            dts += duration
            yield packet

    with av.open(str(raw)) as container:
        assert len(list(container.decode())) == count
    return remux(raw, path, timed)
