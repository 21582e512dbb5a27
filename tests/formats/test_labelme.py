import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lapdata.domain.errors import Problem
from lapdata.domain.shapes import Shape
from lapdata.formats.images import read_picture
from lapdata.formats.labelme import encode_labelme
from lapdata.geometry.bitmaps import mask_shape
from lapdata.geometry.rasterise import rasterise
from tests.formats.reading import read_source
from tests.labelme_files import (
    CLASSES,
    HEIGHT,
    SQUARE,
    WIDTH,
    encoded,
    in_base64,
    noise,
    put,
    record,
    write_labelme,
)
from tests.labelme_gui import save_in_labelme

JPEG = encoded(noise(), "JPEG")
PATCH = in_base64(encoded(np.eye(3, dtype=np.uint8)))
EVERY_KIND = (
    Shape(1, "polygon", ((0.1, 1 / 3), (70.25, -4.0), (30.0, 47.999999))),
    Shape(2, "rectangle", ((30.5, 20.5), (10.0, 5.0)), group=0),
    Shape(3, "circle", ((20.0, 20.0), (25.5, 22.0)), group=7),
    Shape(4, "line", ((1.0, 2.0), (30.0, 40.0))),
    Shape(0, "linestrip", ((1.0, 2.0), (30.0, 40.0), (50.0, 3.0))),
    Shape(255, "point", ((5.0, 5.0),)),
    mask_shape(2, noise()[..., 0] > 200),
    mask_shape(1, np.ones((1, 1), bool), (63, 47)),
)


def read(file, root=None, encoding=None):
    [item] = read_source(file, "labelme", CLASSES, root or file.parent, encoding)
    return item


def test_flags_notes_and_extra_keys(tmp_path):
    shapes = [record("Hepatic_Vein ", description=" too wide "), record(description=None)]
    flags = {"approve": True, "reject": False, "blurred": "false"}
    item = read(write_labelme(tmp_path / "a.json", shapes, flags=flags, pack=3, lineColor=[0]))
    assert [shape.class_id for shape in item.shapes] == [2, 1]
    assert (item.flags, item.notes, item.extra) == ({"approve"}, ("too wide",), {"pack": 3})
    assert (item.name, item.image, item.width, item.height) == ("a.jpg", None, WIDTH, HEIGHT)
    assert pickle.loads(pickle.dumps(item)) == item


@pytest.mark.parametrize(
    ("shape", "pixels"),
    [
        (record(shape_type=None), 121),
        (record(shape_type="rectangle"), 121),
        (record(shape_type="rectangle", points=[[5, 0], [10, 5], [5, 10], [0, 5]]), 61),
        (record(shape_type="rotation"), 121),
        (record(shape_type="oriented_rectangle"), 121),
        (record(shape_type="points", points=[[10, 10], [30, 30]]), 2 * 97),
        (record(shape_type="mask", points=[[61.7, 3.2], [63.7, 5.2]], mask=PATCH), 3),
        (record(shape_type="mask", points=[[-1, -1], [1, 1]], mask=PATCH), 2),
    ],
)
def test_dialects_of_shapes(tmp_path, shape, pixels):
    item = read(write_labelme(tmp_path / "a.json", [shape]))
    assert rasterise(item.shapes, WIDTH, HEIGHT).sum() == pixels


def test_instance_names_count_only_in_old_files(tmp_path):
    old = read(write_labelme(tmp_path / "a.json", [record("grasper-2")], version="3.16.7"))
    assert (old.shapes[0].class_id, old.shapes[0].group) == (3, 2)
    assert "unknown label" in read(write_labelme(tmp_path / "a.json", [record("grasper-2")])).cause


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (record("livr"), 'unknown label "livr"; did you mean "liver"?'),
        (record("vÃ©sicule"), "--encoding"),
        (record(None), "has no label"),
        (record(points=SQUARE[:2]), "a polygon needs 3"),
        (record(points=[*SQUARE, [float("nan"), 0]]), "nan"),
        (record(points=[*SQUARE, [1e30, 0]]), "limit"),
        (record(points=["12", "34", "56"]), "[x, y] numbers"),
        (record(shape_type="cuboid"), 'unknown shape_type "cuboid"'),
        (record(shape_type="mask", points=[[0, 0], [9, 9]], mask=PATCH), "its box is 10×10"),
        (record(shape_type="mask", points=[[0, 0], [2, 2]], mask=None), "its mask"),
    ],
)
def test_a_bad_shape_is_named(tmp_path, shape, cause):
    problem = read(write_labelme(tmp_path / "a.json", [record(), shape]))
    assert str(problem).startswith(f"{tmp_path / 'a.json'}: shape 2: ")
    assert cause in problem.cause


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b'{"shapes": [{"lab', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (b"[]", "not a LabelMe file"),
        (b'{"shapes": []}', "states no image size"),
        (b'{"shapes": [], "imageWidth": 90000, "imageHeight": 90000}', "limit"),
        (b'{"shapes": [], "imageData": "abcd"}', "its imageData: is not a JPEG"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    assert cause in read(put(tmp_path / "a.json", content)).cause


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=6,
)
FILE_KEYS = ["version", "flags", "shapes", "imagePath", "imageData", "imageWidth"]


@pytest.mark.parametrize("key", [*FILE_KEYS, *record(mask=0, description=0)])
@given(value=json_values)
def test_no_value_raises(tmp_path, key, value):
    shape = record(shape_type="mask", points=[[0, 0], [2, 2]], mask=PATCH) | {key: value}
    item = read(write_labelme(tmp_path / "a.json", [shape], **{key: value}))
    assert isinstance(item, Problem) or rasterise(item.shapes, item.width, item.height).max() <= 1


def test_encodings(tmp_path):
    file = write_labelme(tmp_path / "a.json", [record("vésicule")], encoding="cp1252")
    assert "--encoding" in read(file).cause
    assert read(file, encoding="cp1252").shapes[0].class_id == 4
    write_labelme(file, [record("vésicule")], encoding="utf-8-sig")
    assert read(file).shapes[0].class_id == 4


@pytest.mark.parametrize(
    ("written", "picture"),
    [
        ("..\\img\\x.jpg", "img/x.jpg"),
        ("img/x.jpg", "img/x.jpg"),
        ("D:\\study\\img\\x.jpg", "img/x.jpg"),
        ("C:\\Users\\x.jpg", "json/x.jpg"),
        ("X.JPG", "json/x.jpg"),
        ("before renaming.jpg", "json/a.jpg"),
    ],
)
def test_the_picture_is_found_and_gives_the_size(tmp_path, written, picture):
    put(tmp_path / picture, JPEG)
    keys = {"imagePath": written, "imageWidth": None, "imageHeight": -1}
    item = read(write_labelme(tmp_path / "json" / "a.json", **keys))
    assert (item.image, item.width, item.height) == (tmp_path / picture, WIDTH, HEIGHT)


def test_another_picture_does_not_stand_in_for_a_missing_one(tmp_path):
    put(tmp_path / "a.jpg", JPEG)
    put(tmp_path / "case2" / "a.png", encoded(noise()))
    assert read(write_labelme(tmp_path / "case2" / "a.json"), tmp_path).image is None


def test_no_path_reaches_past_the_parent(tmp_path):
    outside = put(tmp_path / "x.jpg", JPEG)
    file = put(tmp_path / "study" / "json" / "a.json", b"")
    (file.parent / "link.jpg").symlink_to(outside)
    for written in ("../../x.jpg", str(outside), "link.jpg"):
        assert read(write_labelme(file, imagePath=written)).image is None
        assert read(file, root=tmp_path / "study").image.samefile(outside)


def test_sizes_are_those_of_the_upright_picture(tmp_path):
    put(tmp_path / "a.jpg", encoded(noise(), "JPEG", orientation=6))
    assert read(write_labelme(tmp_path / "a.json", imageWidth=48, imageHeight=64)).width == 48
    assert "of 64×48, but a.jpg is 48×64" in read(write_labelme(tmp_path / "a.json")).cause


@pytest.mark.parametrize("orientation", [None, 3, 6])
def test_an_embedded_picture_is_what_labelme_shows(tmp_path, orientation):
    data = in_base64(encoded(noise(), "JPEG", orientation))
    item = read(write_labelme(tmp_path / "a.json", imageData=data))
    assert np.array_equal(read_picture(item.image), read_picture(JPEG))


def write_every_kind(folder, name):
    put(folder / f"{name}.jpg", JPEG)
    flags, extra = {"approve": False, "reject": False}, {"lapdata": {"base": 3, "note": "肝"}}
    content = encode_labelme(f"{name}.jpg", WIDTH, HEIGHT, EVERY_KIND, CLASSES, flags, extra)
    return put(folder / f"{name}.json", content)


def test_written_shapes_come_back_equal(tmp_path):
    assert read(write_every_kind(tmp_path, "a")).shapes == EVERY_KIND


@pytest.mark.slow
def test_shapes_come_back_equal_from_the_labelme_window(tmp_path):
    files = [write_every_kind(tmp_path, name) for name in "abc"]
    save_in_labelme(files, tick={files[1]: ["approve"]})
    for file, flags in zip(files, [set(), {"approve"}, set()], strict=True):
        assert json.loads(file.read_bytes())["version"] == "7.9.1"
        item = read(file)
        assert (item.shapes, item.flags) == (EVERY_KIND, flags)
        assert item.extra == {"lapdata": {"base": 3, "note": "肝"}}
