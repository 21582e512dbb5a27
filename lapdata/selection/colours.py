"""A descriptor of pictures that needs no weights."""

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Picture

_GRID = (16, 9)


def colour_layout(picture: Picture) -> NDArray[np.float32]:
    """How each part of the picture differs in colour from those around it, on a coarse grid."""
    small = cv2.resize(picture, _GRID, interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.asarray(small - cv2.blur(small, (5, 5)), np.float32).ravel()
