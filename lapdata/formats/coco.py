"""COCO export. Regions are RLE made from the mask, so they hold exactly its pixels."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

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


def encode_coco(classes: Sequence[LabelClass], images: Iterable[CocoImage]) -> bytes:
    """Category ids are class ids. COCO has no ignore, so that goes under an image's own key."""
    records: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, image in enumerate(images, 1):
        size = {"width": image.width, "height": image.height}
        records.append({**image.extra, "id": image_id, "file_name": image.file_name, **size})
        for region in image.regions:
            rle = {"size": [image.height, image.width], "counts": region.counts}
            if region.class_id == IGNORE:
                records[-1]["ignore"] = rle
                continue
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": region.class_id,
                    "segmentation": rle,
                    "area": region.area,
                    "bbox": region.bbox,
                    "iscrowd": 0,
                }
            )
    document = {
        "info": {"description": "Exported by lapdata"},
        "licenses": [],
        "categories": [
            {"id": item.id, "name": item.name, "supercategory": ""}
            for item in classes
            if item.id != BACKGROUND
        ],
        "images": records,
        "annotations": annotations,
    }
    # ASCII, since pycocotools opens the file in the system's code page.
    return json.dumps(document, separators=(",", ":")).encode("ascii")
