"""Every file that other people's tools wrote gives an oracle's pixels, or names its cause."""

import base64
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, Problem
from lapdata.domain.label_map import LabelMap
from lapdata.formats.class_list import read_class_list
from lapdata.formats.images import picture_size
from lapdata.formats.mask_labels import read_labelled_mask
from lapdata.formats.readers import recognise
from lapdata.geometry.rasterise import rasterise
from tests.coco_files import pycocotools_mask
from tests.formats.reading import read_source
from tests.labelme_oracle import assert_labelme_agrees

pytestmark = pytest.mark.slow

CAUSES = {
    "coco/TeamRAT/labels.json": "nothing says which class",
    "datumaro/instances_train.json": "boxes alone",
    "v3.16.7/data_annotated/2011_000006.json": "states no image size",
    "v3.16.7/data_annotated/2011_000025.json": "states no image size",
    "v3.16.7/primitives.json": "states no image size",
    "image_polygons/annotations/0.json": "states no picture size",
    "image_polygons/tasks.json": "no submitted annotation",
    "mixed.JSON.json": "task 27 .* is no polygon",
    "/review.JSON.json": "task 16 .* approved with no region",
    "JSON_MIN.json": "export the project as JSON",
}


def labels_in(node):
    if isinstance(node, list) and node and isinstance(node[0], dict):
        return set().union(*map(labels_in, node))
    if not isinstance(node, dict):
        return set()
    named = {node[key] for key in ("label", "name") if isinstance(node.get(key), str)}
    listed = (names for key, names in node.items() if key.endswith("labels"))
    return named.union(*listed, *map(labels_in, node.values()))


def coco_masks(document, classes, items):
    class_of = {str(item["id"]): classes.resolve(item["name"]) for item in document["categories"]}
    for image in document["images"]:
        records = [one for one in document["annotations"] if one["image_id"] == image["id"]]
        yield pycocotools_mask(records, class_of, image["width"], image["height"])


def label_studio_masks(document, classes, items):
    tasks = document.get("tasks", [document]) if isinstance(document, dict) else document
    results = [
        annotation["result"]
        for task in tasks
        for annotation in task["annotations"]
        if not annotation.get("was_cancelled")
    ]
    for result, item in zip(results, items, strict=True):
        if not isinstance(item, Problem):
            yield painted(result, classes, item.width, item.height)


def painted(result, classes, width, height):
    """Brushes by Label Studio's own decoder, and outlines by Pillow."""
    from label_studio_sdk.converter.brush import decode_rle

    canvas = Image.new("L", (width, height))
    pen = ImageDraw.Draw(canvas)

    def place(x, y):
        return round(x * width / 100, 6), round(y * height / 100, 6)

    for entry in result:
        value = entry.get("value", {})
        for ink in map(classes.resolve, labels_in(value)):
            if "rle" in value:
                alpha = decode_rle(value["rle"])[3::4].reshape(height, width)
                canvas.paste(ink, mask=Image.fromarray(alpha > 127))
            elif "imageDataURL" in value:
                png = io.BytesIO(base64.b64decode(value["imageDataURL"].split(",")[1]))
                canvas.paste(ink, mask=Image.fromarray(np.array(Image.open(png))[..., 3] > 127))
            elif "points" in value:
                pen.polygon([place(*point) for point in value["points"]], ink)
            elif entry["type"] == "keypointlabels":
                pen.circle(place(value["x"], value["y"]), 5, ink)
            else:
                far = place(value["x"] + value["width"], value["y"] + value["height"])
                canvas.paste(ink, tuple(map(round, (*place(value["x"], value["y"]), *far))))
    return np.array(canvas)


def labelme_job(file, document, classes):
    shapes = document["shapes"] or []
    for shape in shapes:
        if shape["shape_type"] == "rectangle" and len(shape["points"]) == 4:
            shape["points"] = shape["points"][::2]
    job = {"file": str(file)} if any(shape.get("mask") for shape in shapes) else {"shapes": shapes}
    return job | {"ids": {label: classes.resolve(label) for label in labels_in(shapes)}}


def check_companion(file):
    """Class lists, palette masks, pictures, and Label Studio's settings, which hold no pixels."""
    if file.suffix == ".txt":
        listed = file.read_text().split("\n")
        assert read_class_list(file).names == [n for n in listed if n not in ("", "__ignore__")]
    elif file.suffix == ".xml":
        with pytest.raises(InputError, match=r"found 1 \.xml"):
            recognise(file)
    elif (image := Image.open(file)).mode == "P":
        classes = ClassSet.from_names(["background", *map(str, range(1, 30))])
        assert np.array_equal(read_labelled_mask(file, LabelMap(classes)), image)
    else:
        assert picture_size(file) == image.size


def test_every_file(real_data, tmp_path):
    jobs, labelme_masks, compared, refused = [], [], 0, set()
    for file in sorted(filter(Path.is_file, (real_data / "annotations").rglob("*"))):
        if file.suffix != ".json":
            check_companion(file)
            continue
        document = json.loads(file.read_bytes())
        names = sorted(labels_in(document) - {"", "__ignore__", "_background_"})
        classes, format = ClassSet.from_names(["background", *names]), recognise(file)
        items = read_source(file, format, classes, file.parent)
        problems = [item for item in items if isinstance(item, Problem)]
        endings = [ending for ending in CAUSES if file.as_posix().endswith(ending)]
        for problem, ending in zip(problems, endings, strict=True):
            assert re.search(CAUSES[ending], problem.cause), problem
            refused.add(ending)
        masks = [rasterise(i.shapes, i.width, i.height) for i in items if i not in problems]
        if format == "labelme":
            jobs += [labelme_job(file, document, classes) for _ in masks]
            labelme_masks += masks
        elif masks:
            oracle = coco_masks if format == "coco" else label_studio_masks
            for mask, expected in zip(masks, oracle(document, classes, items), strict=True):
                assert np.array_equal(mask, expected), file
                compared += 1
    assert (len(jobs), compared, refused) == (21, 50, CAUSES.keys())
    assert_labelme_agrees(tmp_path, jobs, labelme_masks)
