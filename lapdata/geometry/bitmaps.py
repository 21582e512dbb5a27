"""Between regions of pixels and shapes."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask
from lapdata.domain.shapes import Shape
from lapdata.geometry.png import encode_grey
from lapdata.geometry.rasterise import class_boxes, rasterise

Region = NDArray[np.bool_]
"""(height, width), true inside."""


def mask_shape(class_id: int, region: Region, corner: tuple[int, int] = (0, 0)) -> Shape | None:
    """The region as a mask shape cropped to its box, or None if it is empty.

    `corner` is where the array's top left pixel lies in the frame.
    """
    values = region.astype(np.uint8)
    left, top, width, height = cv2.boundingRect(values)
    if not width:
        return None
    png = encode_grey(values[top : top + height, left : left + width])
    return Shape(class_id, "mask", ((float(corner[0] + left), float(corner[1] + top)),), png)


def shape_region(shape: Shape, width: int, height: int) -> Region:
    """The pixels of the frame that one shape covers."""
    return rasterise([replace(shape, class_id=1)], width, height).view(np.bool_)


def shapes_from_mask(mask: Mask) -> tuple[Shape, ...]:
    """One mask shape for each value but background. They rasterise back to `mask` exactly."""
    shapes = (mask_shape(v, mask[box] == v, box.corner) for v, box in class_boxes(mask).items())
    return tuple(shape for shape in shapes if shape)
