"""YOLO segmentation, as Ultralytics reads it: a text file of polygons for each picture."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.geometry.rasterise import class_boxes
from lapdata.geometry.rings import rings

# Ultralytics truncates coordinates and others round them. From here both land in the same pixel.
_INTO_PIXEL = 0.25


@dataclass(frozen=True, slots=True)
class YoloLabels:
    """`lost` counts the pixels that get another class when the polygons are painted."""

    content: bytes
    lost: int


def encode_yolo(mask: Mask, class_ids: Sequence[int]) -> YoloLabels:
    """A polygon for each connected part. A class's number is its place in `class_ids`.

    YOLO has no ignore, so those pixels read as background. They do not count as lost.
    """
    height, width = mask.shape
    painted, lines = np.zeros_like(mask), []
    boxes = class_boxes(mask)
    for number, class_id in enumerate(class_ids):
        if (box := boxes.get(class_id)) is None:
            continue
        for ring in rings(mask[box] == class_id):
            if len(ring) >= 3:
                cv2.fillPoly(painted, [ring], (class_id,), offset=box.corner)
                shares = ((ring + box.corner + _INTO_PIXEL) / (width, height)).ravel().tolist()
                lines.append(f"{number}{' %.6f' * len(shares) % tuple(shares)}\n")
    meant = np.where(mask == IGNORE, np.uint8(BACKGROUND), mask)
    return YoloLabels("".join(lines).encode(), int(np.count_nonzero(painted != meant)))


def encode_data_yaml(names: Sequence[str], folders: Mapping[str, str]) -> bytes:
    """`folders` has each side's pictures. With no `path`, they are found from the file itself."""
    import yaml

    document = {"train": None, "val": None, **folders, "names": dict(enumerate(names))}
    return yaml.safe_dump(document, sort_keys=False).encode("ascii")
