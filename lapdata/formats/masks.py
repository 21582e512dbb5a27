"""Mask files: pictures whose values are class ids."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import kornia_rs
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import IGNORE
from lapdata.domain.errors import InputError
from lapdata.formats.images import open_image
from lapdata.geometry.png import encode_grey


class ColourError(InputError):
    """A mask's channels differ, so it holds colours and not values."""


def encode_mask(mask: Mask) -> bytes:
    """An 8-bit greyscale PNG that is quick to read. Equal masks give equal bytes."""
    return encode_grey(mask)


def encode_mask_quickly(mask: Mask) -> bytes:
    """As `encode_mask` in a quarter of the time, but as slow to read as any ordinary PNG."""
    image = kornia_rs.image.Image(np.ascontiguousarray(mask)[..., None])
    return image.encode("png", compress_level=1)


def read_mask(source: Path | bytes) -> Mask:
    """The values as they are stored; those of a palette image are its indices."""
    with open_image(source) as image:
        if image.format in ("JPEG", "MPO"):
            raise InputError("is a JPEG, whose compression changes class ids; masks must be PNGs")
        depth = None
        if image.format == "PNG":
            png = source if isinstance(source, bytes) else source.read_bytes()
            depth = png[24]
        if depth == 8 and image.mode == "L":  # The usual mask, in a tenth of Pillow's time.
            with suppress(Exception):  # Its errors have no class. Pillow will name the damage.
                grey = kornia_rs.io.decode_image_png_u8(png, (image.height, image.width), "mono")
                return np.asarray(grey)[..., 0]
        values = np.array(image)
        if depth == 16 and values.ndim == 3:  # Pillow keeps only the high byte of such channels.
            values = np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), -1))
    if values.ndim == 3:
        values = _one_channel(values)
    if values.dtype == np.uint8:
        return np.ascontiguousarray(values)
    if values.dtype == np.bool_:
        return np.where(values, np.uint8(1), np.uint8(0))
    wrong = (values < 0) | (values > IGNORE) | (values != values.round())
    if wrong.any():
        raise InputError(
            f"holds the value {values[wrong][0]}, but class ids run from 0 to {IGNORE}"
        )
    return values.astype(np.uint8)


def _one_channel(values: NDArray[Any]) -> NDArray[Any]:
    channels = list(cv2.split(values))
    alpha = channels.pop() if len(channels) in (2, 4) else None
    grey = np.asarray(channels[0])
    if not all(np.array_equal(grey, other) for other in channels[1:]):
        raise ColourError(
            "is a colour picture, not a mask of class ids; save it as a greyscale or palette PNG"
        )
    if alpha is not None and np.ptp(alpha) and not np.ptp(grey):
        raise InputError("is drawn only in its transparency; a mask's values must be class ids")
    return grey


def may_be_own_mask(file: Path) -> bool:
    """Whether lapdata could have written this file, so that a rerun may replace it."""
    try:
        with open_image(file) as image:
            return image.format == "PNG" and image.mode == "L"
    except InputError:
        return False
