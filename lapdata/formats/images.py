"""Still pictures: read upright as RGB, and stored without their metadata."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError
from lapdata.domain.limits import MAX_PIXELS, MAX_SIDE

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})

_LIMIT = f"the limit is {MAX_SIDE}×{MAX_SIDE} pixels"
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = {_TURNS[orientation] for orientation in (5, 6, 7, 8)}

# Inside JPEG's compressed data, 0xFF is followed only by 0 or a restart number.
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_JPEG_TABLES = range(0xC0, 0xE0)
_JPEG_SCAN, _JPEG_END, _JPEG_JFIF, _JPEG_ADOBE = 0xDA, 0xD9, 0xE0, 0xEE
_BARE_JFIF = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"
_BARE_ADOBE = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


@dataclass(frozen=True, slots=True)
class CleanImage:
    """A file that holds `picture`, exactly, and nothing else."""

    content: bytes
    suffix: Literal[".jpg", ".png"]
    picture: Picture


def check_size(width: int, height: int) -> None:
    if width < 1 or height < 1 or width * height > MAX_PIXELS:
        raise InputError(f"{width}×{height} is not a usable size: {_LIMIT}")


@contextmanager
def open_image(source: Path | bytes) -> Iterator[Image.Image]:
    """The image with only its header read. Failing to decode it is an InputError too."""
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        with Image.open(file, formats=_FORMATS) as image:
            check_size(*image.size)
            yield image
    except UnidentifiedImageError as error:
        raise InputError("is not a JPEG, PNG, BMP, TIFF or WebP picture") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"is too large: {_LIMIT}") from error
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        reason = getattr(error, "strerror", None)
        cause = f"cannot be read: {reason}" if reason else f"is truncated or damaged ({error})"
        raise InputError(cause) from error


def picture_size(source: Path | bytes) -> tuple[int, int]:
    """The upright picture's width and height, from its header alone."""
    with open_image(source) as image:
        return (image.height, image.width) if _turn(image) in _SIDEWAYS else image.size


def read_picture(source: Path | bytes) -> Picture:
    """The picture as a viewer shows it: upright by its EXIF orientation, in 8-bit RGB."""
    with open_image(source) as image:
        if _is_plain_jpeg(image, turn := _turn(image)):
            return _decoded(_content(source), image)
        return _rgb(image, turn)


def read_reduced(source: Path | bytes, least_side: int) -> Picture:
    """As `read_picture`, but a JPEG may come out smaller, and so several times sooner."""
    with open_image(source) as image:
        image.draft("RGB", (least_side, least_side))
        return _rgb(image, _turn(image))


def clean_image(source: Path | bytes) -> CleanImage:
    """The upright picture with no metadata: a JPEG's own data where that will do, else a PNG."""
    with open_image(source) as image:
        return _clean(source, image, _turn(image))


def unturned(content: bytes) -> bytes:
    """The picture as its pixels are stored, with nothing left that would turn it."""
    with open_image(content) as image:
        return content if _turn(image) is None else _clean(content, image, None).content


def encode_png(picture: Picture) -> bytes:
    return cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes()


def _clean(source: Path | bytes, image: Image.Image, turn: Image.Transpose | None) -> CleanImage:
    if _is_plain_jpeg(image, turn):
        picture = _decoded(jpeg := _content(source), image)
        return CleanImage(_bare_jpeg(jpeg), ".jpg", picture)
    picture = _rgb(image, turn)
    return CleanImage(encode_png(picture), ".png", picture)


def _is_plain_jpeg(image: Image.Image, turn: Image.Transpose | None) -> bool:
    return turn is None and image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L")


def _content(source: Path | bytes) -> bytes:
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def _decoded(jpeg: bytes, image: Image.Image) -> Picture:
    try:  # The same pixels in under half of Pillow's time.
        picture: Picture = simplejpeg.decode_jpeg(jpeg, "RGB")
    except ValueError:  # Pillow bears slight damage, and names the rest.
        return _rgb(image, None)
    return picture


def _turn(image: Image.Image) -> Image.Transpose | None:
    # A TIFF has no such entry: Pillow turns those itself.
    if "exif" not in image.info:
        return None
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except IndexError, SyntaxError, struct.error:
        return None  # Viewers show a picture with damaged EXIF as stored.


def _rgb(image: Image.Image, turn: Image.Transpose | None) -> Picture:
    if image.mode == "F":
        raise InputError("holds floating-point values; save it with 8 or 16 bits a channel")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if turn is not None:
        image = image.transpose(turn)
    if not image.has_transparency_data:
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))
    rgba = np.asarray(image.convert("RGBA"))
    picture, shown = rgba[..., :3].copy(), rgba[..., 3] != 0
    # What somebody erased must not come back. Some capture cards leave all of alpha at zero.
    if shown.any():
        picture[~shown] = 0
    return picture


def _bare_jpeg(jpeg: bytes) -> bytes:
    """Only the tables and scans of the first picture, and what says how its colours are coded."""
    kept, position = [jpeg[:2]], 2
    while (found := _JPEG_MARKER.search(jpeg, position)) and found[0][1] != _JPEG_END:
        start, marker = found.start(), found[0][1]
        position = start + 2 + int.from_bytes(jpeg[start + 2 : start + 4])
        if marker == _JPEG_SCAN:
            following = _JPEG_MARKER.search(jpeg, position)
            position = following.start() if following else len(jpeg)
        segment = jpeg[start:position]
        if marker in _JPEG_TABLES:
            kept.append(segment)
        elif marker == _JPEG_JFIF and segment[4:9] == b"JFIF\x00":
            kept.append(_BARE_JFIF)
        elif marker == _JPEG_ADOBE and segment[4:9] == b"Adobe" and len(segment) >= 16:
            kept.append(_BARE_ADOBE + segment[15:16])
    return b"".join([*kept, b"\xff\xd9"])
