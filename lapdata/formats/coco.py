"""COCO export. Regions are RLE made from the mask, so they hold exactly its pixels."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask
from pydantic_core import to_json

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE, LabelClass
from lapdata.geometry.rasterise import runs


@dataclass(frozen=True, slots=True)
class CocoRegion:
    """All pixels of one class: COCO's compressed RLE, and a box as left, top, width, height."""

    class_id: int
    counts: str
    area: int
    bbox: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class CocoImage:
    """`extra` becomes further keys of the image's record."""

    file_name: str
    width: int
    height: int
    regions: Sequence[CocoRegion]
    extra: Mapping[str, Any] = field(default_factory=dict)


def coco_regions(mask: Mask) -> list[CocoRegion]:
    """One region for each value but background, by rising value."""
    height, width = mask.shape
    # COCO counts down the columns. One pass finds the runs of all classes.
    starts, values = runs(np.asarray(cv2.transpose(mask)))
    ends = np.append(starts[1:], mask.size)
    regions = []
    for value in np.unique(values[values != BACKGROUND]):
        edges = np.column_stack((starts[values == value], ends[values == value])).ravel()
        counts = np.trim_zeros(np.diff(edges, prepend=0, append=mask.size), "b").tolist()
        rle = coco_mask.frPyObjects({"size": [height, width], "counts": counts}, height, width)
        bbox = tuple(map(int, coco_mask.toBbox(rle)))
        regions.append(CocoRegion(int(value), rle["counts"].decode(), sum(counts[1::2]), bbox))
    return regions


def encode_coco(classes: Sequence[LabelClass], images: Iterable[CocoImage]) -> Iterator[bytes]:
    """The file in pieces. Category ids are class ids.

    COCO has no ignore, so that goes under an image's own key.
    """
    categories = [
        {"id": item.id, "name": item.name, "supercategory": ""}
        for item in classes
        if item.id != BACKGROUND
    ]
    yield b'{"info":{"description":"Exported by lapdata"},"licenses":[],"categories":'
    yield _json(categories) + b',"annotations":['
    records, annotation_id = [], 0
    for image_id, image in enumerate(images, 1):
        size = {"width": image.width, "height": image.height}
        record = {**image.extra, "id": image_id, "file_name": image.file_name, **size}
        for region in image.regions:
            rle = {"size": [image.height, image.width], "counts": region.counts}
            if region.class_id == IGNORE:
                record["ignore"] = rle
                continue
            annotation_id += 1
            annotation = {
                "id": annotation_id,
                "image_id": image_id,
                "category_id": region.class_id,
                "segmentation": rle,
                "area": region.area,
                "bbox": region.bbox,
                "iscrowd": 0,
            }
            yield b"," * (annotation_id > 1) + _json(annotation)
        records.append(_json(record))
    yield b'],"images":[' + b",".join(records) + b"]}"


def _json(value: object) -> bytes:
    # ASCII, since pycocotools opens the file in the system's code page.
    return to_json(value, ensure_ascii=True)
