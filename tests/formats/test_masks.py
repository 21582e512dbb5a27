import io

import cv2
import numpy as np
import pytest
from PIL import Image

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, Problem
from lapdata.domain.label_map import LabelMap
from lapdata.formats.class_list import read_class_list
from lapdata.formats.masks import encode_mask, encode_mask_quickly, read_mask
from lapdata.formats.readers import find_sources, recognise
from lapdata.geometry.rasterise import rasterise
from tests.formats.reading import read_source
from tests.labelme_files import CLASSES, encoded, noise, put

MASK = np.array([[0, 1, 2, 0], [255, 0, 3, 3]], np.uint8)
WHITE = np.where(MASK, 255, 0).astype(np.uint8)
OPAQUE = np.full_like(MASK, 255)


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette(noise(16, 16).tobytes())
    return image


def read_folder(folder, classes=CLASSES):
    assert recognise(folder) == "masks"
    sources = find_sources(folder, "masks")
    items = [item for file in sources for item in read_source(file, "masks", classes, folder)]
    problems = {item.source: item.cause for item in items if isinstance(item, Problem)}
    return [item for item in items if not isinstance(item, Problem)], problems


def pair(folder, name, mask=MASK):
    put(folder / "images" / f"{name}.jpg", encoded(noise(4, 2), "JPEG"))
    return put(folder / "masks" / f"{name}.png", encoded(mask))


@pytest.mark.parametrize(
    "content",
    [
        encode_mask(MASK),
        encoded(with_palette(MASK)),
        encoded(MASK.astype(np.uint16)),
        encoded(MASK.astype(np.int32), "TIFF"),
        encoded(np.dstack([MASK, OPAQUE])),
        encoded(np.dstack([MASK] * 3)),
        encoded(np.dstack([MASK, MASK, MASK, OPAQUE])),
        cv2.imencode(".png", np.dstack([MASK] * 3).astype(np.uint16))[1].tobytes(),
    ],
    ids=["own", "palette", "16-bit", "tiff", "grey-alpha", "rgb", "rgba", "16-bit-rgb"],
)
def test_every_way_to_store_ids(content):
    mask = read_mask(content)
    assert mask.dtype == np.uint8
    assert np.array_equal(mask, MASK)


def test_one_bit_masks_are_zero_and_one():
    assert np.array_equal(read_mask(encoded(MASK > 0)), np.minimum(MASK, 1))


@pytest.mark.parametrize("encode", [encode_mask, encode_mask_quickly])
def test_written_masks_are_greyscale_for_other_readers(encode):
    image = Image.open(io.BytesIO(encode(MASK.T)))
    assert image.mode == "L"
    assert np.array_equal(image, MASK.T)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encoded(noise()), "colour"),
        (encoded(MASK, "JPEG"), "JPEG"),
        (encoded(MASK.astype(np.uint16) * 2), "510"),
        (encoded(np.dstack([MASK * 0, WHITE])), "transparency"),
        (encoded(noise()[..., 0])[:-100], "truncated"),
    ],
    ids=range(5),
)
def test_what_is_no_mask(content, cause):
    with pytest.raises(InputError, match=cause):
        read_mask(content)


def test_each_defect_of_a_folder_is_named(tmp_path):
    pair(tmp_path, "good")
    put(tmp_path / "masks" / "._good.png", b"macOS")
    put(tmp_path / "overview.png", encoded(noise()))
    expected = {
        pair(
            tmp_path, "seven", np.where(MASK == 3, 7, MASK)
        ): 'value 7, which is no class; the last class is 4 "vésicule"',
        pair(tmp_path, "turned", MASK.T): "is 2×4, but its image turned.jpg is 4×2",
        put(tmp_path / "masks" / "lone.png", encoded(MASK)): "has no image",
        put(tmp_path / "images" / "bare.png", encoded(noise())): "has no mask",
        pair(tmp_path, "twice"): "twice.jpg, twice.png",
    }
    put(tmp_path / "images" / "twice.png", encoded(noise(4, 2)))
    [good], problems = read_folder(tmp_path)
    assert (good.name, good.image) == ("good.jpg", tmp_path / "images" / "good.jpg")
    assert np.array_equal(rasterise(good.shapes, good.width, good.height), MASK)
    assert problems.keys() == set(map(str, expected))
    for file, cause in expected.items():
        assert cause in problems[str(file)]


def test_layouts_nest_in_any_letter_case(tmp_path):
    pair(tmp_path / "train", "case.1/frame.1")
    put(tmp_path / "val" / "Images" / "A.JPG", encoded(noise(4, 2), "JPEG"))
    put(tmp_path / "val" / "Masks" / "a.PNG", encoded(MASK))
    good, problems = read_folder(tmp_path)
    assert ([item.name for item in good], problems) == (["frame.1.jpg", "A.JPG"], {})


def test_white_is_ignore_only_where_other_masks_use_it_so(tmp_path):
    for folder, other in (("binary", np.minimum(MASK, 1)), ("ignoring", MASK)):
        pair(tmp_path / folder, "white", WHITE)
        pair(tmp_path / folder, "other", other)
    good, problems = read_folder(tmp_path)
    assert len(good) == 3
    assert "black-and-white" in problems[str(tmp_path / "binary" / "masks" / "white.png")]


def test_one_bit_does_not_say_which_of_several_classes_it_shows(tmp_path):
    file = pair(tmp_path, "a", MASK > 0)
    assert "--map 255=CLASS" in read_folder(tmp_path)[1][str(file)]
    one_class = ClassSet.from_names(["background", "liver"])
    for classes, white in (LabelMap(CLASSES, [("255", "3")]), 3), (one_class, 1):
        [read], _ = read_folder(tmp_path, classes)
        assert np.array_equal(rasterise(read.shapes, 4, 2), (MASK > 0) * white)


@pytest.mark.slow
def test_endoscapes(real_data):
    folder = real_data / "endoscapes"
    good, problems = read_folder(folder, read_class_list(folder / "classes.txt"))
    assert len(good) == 418
    assert list(problems) == [str(folder / "masks" / "153_32700.png")]
    for item in good[::20]:
        assert np.array_equal(rasterise(item.shapes, 854, 480), Image.open(item.source))
