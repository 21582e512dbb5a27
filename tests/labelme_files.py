"""Small LabelMe files and pictures for tests."""

import base64
import io
import json

import numpy as np
from PIL import Image

from lapdata.domain.classes import ClassSet

CLASSES = ClassSet.from_names(["background", "liver", "hepatic vein", "grasper", "vésicule"])
WIDTH, HEIGHT = 64, 48
SQUARE = [[10, 10], [20, 10], [20, 20], [10, 20]]


def noise(width=WIDTH, height=HEIGHT):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def encoded(image, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    content = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        content, format, **options
    )
    return content.getvalue()


def in_base64(content):
    return base64.b64encode(content).decode()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def record(label="liver", points=SQUARE, shape_type="polygon", **more):
    return {"label": label, "points": points, "shape_type": shape_type, "group_id": None, **more}


def write_labelme(path, records=None, *, encoding="utf-8", **keys):
    """One liver square by default. The picture is named, not written."""
    document = {
        "version": "5.5.0",
        "flags": {},
        "shapes": [record()] if records is None else records,
        "imagePath": f"{path.stem}.jpg",
        "imageData": None,
        "imageHeight": HEIGHT,
        "imageWidth": WIDTH,
        **keys,
    }
    return put(path, json.dumps(document, ensure_ascii=False).encode(encoding))
