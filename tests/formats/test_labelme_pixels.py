"""Pixels against LabelMe's: the PNGs that it ships, and the program itself."""

import numpy as np
import pytest
from PIL import Image

from lapdata.domain.errors import Problem
from lapdata.formats.class_list import read_class_list
from lapdata.formats.labelme import encode_labelme
from lapdata.geometry.rasterise import rasterise
from tests.formats.reading import read_source
from tests.labelme_files import CLASSES, encoded, in_base64, noise, put, record, write_labelme
from tests.labelme_oracle import assert_labelme_agrees

POINT_COUNTS = {
    "polygon": (3, 30),
    "rectangle": (2, 2),
    "oriented_rectangle": (4, 4),
    "circle": (2, 2),
    "line": (2, 2),
    "linestrip": (1, 6),
    "point": (1, 1),
    "mask": (2, 2),
}


def mask_of(file, classes):
    [item] = read_source(file, "labelme", classes, file.parent)
    assert not isinstance(item, Problem), item
    return rasterise(item.shapes, item.width, item.height)


def random_record(random, ids, width, height):
    kind = str(random.choice(list(POINT_COUNTS)))
    label = str(random.choice(list(ids)))
    if kind == "mask":
        patch = (random.random(random.integers(1, 30, 2)) < 0.5).astype(np.uint8)
        corner = random.uniform(0, (width - 31, height - 31))
        box = [corner.tolist(), (corner + patch.shape[::-1] - 1).tolist()]
        return record(label, box, kind, mask=in_base64(encoded(patch)))
    count = random.integers(*POINT_COUNTS[kind], endpoint=True)
    centre = random.uniform(-20, (width + 20, height + 20))
    points = centre + random.normal(0, random.choice([0.5, 8, 40]), (count, 2))
    return record(label, points.round(random.choice([0, 1, 12])).tolist(), kind)


@pytest.mark.slow
def test_random_shapes_equal_labelmes_as_read_and_as_written(tmp_path):
    random = np.random.default_rng(0)
    ids = {name: i for i, name in enumerate(CLASSES.names)} | {"__ignore__": 255}
    put(tmp_path / "picture.png", encoded(noise(160, 120)))
    keys = {"imagePath": "picture.png", "imageWidth": 160, "imageHeight": 120}
    jobs, masks = [], []
    for number in range(500):
        records = [random_record(random, ids, 160, 120) for _ in range(random.integers(1, 8))]
        file = write_labelme(tmp_path / f"{number}.json", records, **keys)
        [item] = read_source(file, "labelme", CLASSES, tmp_path)
        content = encode_labelme("picture.png", 160, 120, item.shapes, CLASSES, {}, {})
        for path in (file, put(tmp_path / f"{number}-written.json", content)):
            jobs.append({"file": str(path), "ids": ids})
            masks.append(mask_of(file, CLASSES))
    assert_labelme_agrees(tmp_path, jobs, masks)


@pytest.mark.parametrize("name", ["2011_000003", "2011_000006", "2011_000025"])
@pytest.mark.parametrize("example", ["semantic", "instance"])
def test_the_pngs_that_labelme_ships(real_data, example, name):
    folder = real_data / "annotations" / "labelme" / "wkentaro_head" / example
    classes = read_class_list(folder / "labels.txt")
    expected = Image.open(folder / "data_dataset_voc" / "SegmentationClass" / f"{name}.png")
    # They were drawn by an older Pillow, and are up to 8 pixels off today's LabelMe.
    assert (mask_of(folder / "data_annotated" / f"{name}.json", classes) != expected).sum() <= 8


def test_the_tutorial_with_its_embedded_picture(real_data):
    folder = real_data / "annotations" / "labelme" / "wkentaro_head" / "tutorial"
    mask = mask_of(folder / "apc2016_obj3.json", read_class_list(folder / "label_names.txt"))
    assert (mask != Image.open(folder / "label.png")).sum() <= 8


@pytest.mark.parametrize("name", ["2011_000006", "2011_000025"])
def test_version_3_files_with_no_size(real_data, tmp_path, name):
    folder = real_data / "annotations" / "labelme" / "wkentaro_v3.16.7"
    expected = Image.open(folder / "data_dataset_voc" / "SegmentationClassPNG" / f"{name}.png")
    file = put(tmp_path / "a.json", (folder / "data_annotated" / f"{name}.json").read_bytes())
    put(tmp_path / f"{name}.jpg", encoded(noise(*expected.size), "JPEG"))
    assert (mask_of(file, read_class_list(folder / "labels.txt")) != expected).sum() <= 8
