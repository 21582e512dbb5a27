"""Pictures in the form that video and JPEG share: brightness, and two half-size colour planes.

Going from one to the other without RGB between them is faster, and rounds less.
"""

from functools import cache
from typing import NamedTuple, cast

import cv2
import numpy as np
from numpy.typing import NDArray
from simplejpeg import encode_jpeg_yuv_planes

from lapdata.domain.arrays import Picture
from lapdata.video.quality import halved_near_miniature, miniature

Plane = NDArray[np.uint8]
Weights = tuple[float, float]
"""The shares of red and of blue in brightness, which define a colour matrix."""

BT601: Weights = (0.299, 0.114)
BT709: Weights = (0.2126, 0.0722)

_JPEG_QUALITY = 92


class Planes(NamedTuple):
    """Full-range BT.601, as JPEG has it."""

    y: Plane
    cb: Plane
    cr: Plane

    def jpeg(self) -> bytes:
        y, cb, cr = self
        height, width = y.shape
        if height % 2 or width % 2:  # With half-size colour, the encoder would read past `y`.
            cb, cr = (cast(Plane, cv2.resize(plane, (width, height))) for plane in (cb, cr))
        return bytes(encode_jpeg_yuv_planes(y, cb, cr, quality=_JPEG_QUALITY, fastdct=False))

    def miniature(self) -> Picture:
        y = miniature(self.y)
        size = y.shape[1], y.shape[0]
        # Colour is smooth enough for the last step to interpolate, which is much the quicker.
        cb, cr = (cv2.resize(halved_near_miniature(plane), size) for plane in (self.cb, self.cr))
        return cast(Picture, cv2.cvtColor(cv2.merge([y, cr, cb]), cv2.COLOR_YCrCb2RGB))


def converted(y: Plane, cb: Plane, cr: Plane, weights: Weights, full_range: bool) -> Planes:
    """From a video's own matrix and range."""
    matrix = _conversion(weights, full_range)
    shift, new_cb, new_cr = (
        cast(Plane, cv2.addWeighted(cb, of_cb, cr, of_cr, 128 * (1 - of_cb - of_cr)))
        for _, of_cb, of_cr in matrix
    )
    # Each colour sample shifts the brightness of its 2×2 pixels.
    shift_by_column = cv2.merge([shift, shift]).reshape(len(shift), -1)
    gain, black = matrix[0, 0], 0 if full_range else 16
    new_y = np.empty(y.shape, np.uint8)
    for parity in range(min(2, len(y))):
        rows = y[parity::2]
        shifts = shift_by_column[: rows.shape[0], : rows.shape[1]]
        cv2.addWeighted(rows, gain, shifts, 1, -128 - gain * black, dst=new_y[parity::2])
    return Planes(new_y, new_cb, new_cr)


@cache
def _conversion(weights: Weights, full_range: bool) -> NDArray[np.float64]:
    stretch = np.eye(3) if full_range else np.diag([255 / 219, 255 / 224, 255 / 224])
    return _from_rgb(BT601) @ np.linalg.inv(_from_rgb(weights)) @ stretch


def _from_rgb(weights: Weights) -> NDArray[np.float64]:
    red, blue = weights
    y = np.array([red, 1 - red - blue, blue])
    only_red, _, only_blue = np.eye(3)
    return np.array([y, (only_blue - y) / (2 - 2 * blue), (only_red - y) / (2 - 2 * red)])
