"""Label Studio's brush RLE, which is not COCO's.

It is a bit stream, high bit first, over row-major RGBA. The header has 32 bits of value count,
5 of word size - 1, and four 4-bit widths - 1. Each block has a repeat bit, 2 bits that choose a
width, its length - 1 in that width, and then one word to repeat or that many words.
"""

import numpy as np
from numpy.typing import NDArray

from lapdata.domain.errors import InputError
from lapdata.geometry.bitmaps import Region
from lapdata.geometry.rasterise import runs

OPAQUE = 128  # strokes are anti-aliased

_HEADER_BITS = 53
_WIDTHS = (3, 4, 8, 16)
_LONGEST_RUN = 2**16 // 4  # pixels
_BLOCK_BITS = 27  # a repeat with the widest length


def decode_region(rle: object, width: int, height: int) -> Region:
    return decode_alpha(rle, width, height) >= OPAQUE


def decode_alpha(rle: object, width: int, height: int) -> NDArray[np.uint8]:
    """The (height, width) alpha channel. Time follows the input's length, memory the frame."""
    try:
        stream = bytes(rle) if isinstance(rle, list) else b""
    except (TypeError, ValueError) as error:
        raise InputError("its rle is not a list of bytes") from error
    end_of_stream = 8 * len(stream)
    stream += bytes(8)

    def bits(start: int, count: int) -> int:
        stop = start + count
        window = int.from_bytes(stream[start >> 3 : (stop + 7) >> 3])
        return (window >> (-stop & 7)) & ((1 << count) - 1)

    if end_of_stream < _HEADER_BITS or bits(32, 5) != 7:
        raise InputError("its rle is not a Label Studio brush mask")
    total = bits(0, 32)
    if total != 4 * width * height:
        raise InputError(f"its mask has {total // 4:,} pixels, and the picture is {width}×{height}")
    widths = [bits(37 + 4 * index, 4) + 1 for index in range(4)]

    alpha = bytearray(width * height)
    position, done = _HEADER_BITS, 0
    while done < total:
        head = bits(position, _BLOCK_BITS)
        repeats, field = head >> 26, widths[(head >> 24) & 3]
        length = ((head >> (24 - field)) & ((1 << field) - 1)) + 1
        words = position + 3 + field
        position = words + (8 if repeats else 8 * length)
        if position > end_of_stream or done + length > total:
            raise InputError("its rle is truncated or damaged")
        first, last = done // 4, (done + length) // 4
        if not repeats:
            alpha[first:last] = bits(words, 8 * length).to_bytes(length)[3 - done % 4 :: 4]
        elif value := (head >> (16 - field)) & 255:
            alpha[first:last] = bytes([value]) * (last - first)
        done += length
    return np.frombuffer(alpha, np.uint8).reshape(height, width)


def encode_region(region: Region) -> list[int]:
    starts, _ = runs(region.view(np.uint8), cut_every=_LONGEST_RUN)
    lengths = 4 * np.diff(starts, append=region.size)
    blocks = (0b111 << 24) | ((lengths - 1) << 8) | (255 * region.ravel()[starts])
    header = f"{4 * region.size:032b}{7:05b}" + "".join(f"{width - 1:04b}" for width in _WIDTHS)
    body = np.unpackbits(blocks.astype(">u4").view(np.uint8)).reshape(-1, 32)[:, -_BLOCK_BITS:]
    stream = np.concatenate([np.array(list(header), np.uint8), body.ravel()])
    return list(np.packbits(stream).tobytes())
