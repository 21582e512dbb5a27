"""Greyscale PNGs, as mask files and mask shapes hold them."""

import cv2
import numpy as np
from numpy.typing import NDArray

# Masks are long runs of one value. Row filters would gain little and double the time to read.
_SETTINGS = (cv2.IMWRITE_PNG_COMPRESSION, 3, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)


def encode_grey(values: NDArray[np.uint8]) -> bytes:
    """(height, width) values as an 8-bit greyscale PNG. Equal values give equal bytes."""
    return cv2.imencode(".png", values, _SETTINGS)[1].tobytes()


def decode_grey(png: bytes) -> NDArray[np.uint8]:
    """The reverse of `encode_grey`. Users' files go through `formats.masks` instead."""
    return np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_GRAYSCALE), np.uint8)
