"""Small COCO files for tests, and pycocotools' own pixels for them."""

import json

import numpy as np
from pycocotools import mask as coco_mask

from tests.labelme_files import HEIGHT, WIDTH, put

SQUARE = [[10, 10, 20, 10, 20, 20, 10, 20]]
CATEGORIES = [{"id": 0, "name": "Liver"}, {"id": "7", "name": "grasper"}, {"id": 9, "name": "cat"}]


def annotation(segmentation=SQUARE, category_id=0, **more):
    return {"id": 0, "image_id": 0, "category_id": category_id, "segmentation": segmentation} | more


def image(file_name="a.png", **more):
    return {"id": 0, "file_name": file_name, "width": WIDTH, "height": HEIGHT} | more


def write_coco(path, annotations=None, images=None, **keys):
    """One liver square by default. The picture is named, not written."""
    document = {
        "images": [image()] if images is None else images,
        "annotations": [annotation()] if annotations is None else annotations,
        "categories": CATEGORIES,
    }
    return put(path, json.dumps(document | keys).encode())


def compressed(region):
    rle = coco_mask.encode(np.asfortranarray(region, np.uint8))
    return rle | {"counts": rle["counts"].decode()}


def uncompressed(region):
    edges = np.flatnonzero(np.diff(region.ravel("F").astype(int), prepend=0))
    counts = np.diff(edges, prepend=0, append=region.size).tolist()
    return {"size": list(region.shape), "counts": counts}


def pycocotools_mask(annotations, class_of, width, height):
    mask = np.zeros((height, width), np.uint8)
    for record in annotations:
        rle = record["segmentation"]
        if isinstance(rle, list):
            rle = coco_mask.merge(coco_mask.frPyObjects(rle, height, width))
        elif isinstance(rle["counts"], list):
            rle = coco_mask.frPyObjects(rle, height, width)
        mask[coco_mask.decode(rle) != 0] = class_of[str(record["category_id"])]
    return mask
