"""Random views of a frame: one warp for the geometry, one matrix for the colours."""

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.classes import IGNORE
from lapdata.models.recipes import Augmentation
from lapdata.models.segmenter import Size

Matrix = NDArray[np.float64]

_LUMA = np.array([0.299, 0.587, 0.114])


def augmented(
    picture: Picture,
    mask: Mask | None,
    size: Size,
    mask_stride: int,
    limits: Augmentation,
    random: np.random.Generator,
) -> tuple[Picture, Mask | None]:
    """A picture of `size`, and its mask `mask_stride` times smaller. What lies outside the frame
    is black and ignored."""
    view = random_view(limits, size[0] / size[1], random)
    mask_size = size[0] // mask_stride, size[1] // mask_stride
    seen = _warped(picture, view, size, cv2.INTER_LINEAR, 0)
    seen = np.asarray(cv2.transform(seen, _random_colours(limits.colour, random)))
    if limits.contrast or limits.sharpness:
        seen = _retouched(seen, limits, random)
    return seen, None if mask is None else _warped(mask, view, mask_size, cv2.INTER_NEAREST, IGNORE)


def random_view(limits: Augmentation, aspect: float, random: np.random.Generator) -> Matrix:
    """From the view to the frame, both as squares of side 1 around 0."""
    zoom, turn, across, down, side = random.uniform(-1, 1, 5)
    angle = np.radians(limits.degrees * turn)
    cos, sin = np.array([np.cos(angle), np.sin(angle)]) / limits.zoom**zoom
    mirror = -1 if limits.flip and side < 0 else 1
    upright = -1 if limits.upside_down and random.random() < 0.5 else 1
    return np.array(
        [
            [mirror * cos, -upright * sin / aspect, limits.shift * across],
            [mirror * sin * aspect, upright * cos, limits.shift * down],
            [0, 0, 1],
        ]
    )


def _to_pixels(width: int, height: int) -> Matrix:
    return np.array([[width, 0, (width - 1) / 2], [0, height, (height - 1) / 2], [0, 0, 1]])


def _warped(
    source: NDArray[np.uint8], view: Matrix, size: Size, interpolation: int, outside: int
) -> NDArray[np.uint8]:
    height, width = source.shape[:2]
    matrix = _to_pixels(width, height) @ view @ np.linalg.inv(_to_pixels(*size))
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(source, matrix[:2], size, flags=flags, borderValue=outside))


def _retouched(picture: Picture, limits: Augmentation, random: np.random.Generator) -> Picture:
    """Contrast turns on mid-grey, not on the frame's mean, so that a clip changes as one."""
    contrast = random.uniform(1 - limits.contrast, 1 + limits.contrast)
    sharpness = random.uniform(max(0, 1 - limits.sharpness), 1 + limits.sharpness)
    soft, lift = cv2.GaussianBlur(picture, (3, 3), 0), 127.5 * (1 - contrast)
    return np.asarray(
        cv2.addWeighted(picture, contrast * sharpness, soft, contrast * (1 - sharpness), lift)
    )


def _random_colours(strength: float, random: np.random.Generator) -> Matrix:
    """Brightness, saturation and white balance, as they differ between scopes."""
    brightness, saturation, *balance = np.exp(strength * random.uniform(-1, 1, 5))
    saturate = saturation * np.eye(3) + (1 - saturation) * _LUMA
    return np.asarray(brightness * np.diag(np.array(balance) ** 0.3) @ saturate)
