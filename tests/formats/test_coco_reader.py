import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from lapdata.domain.errors import Problem
from lapdata.formats.coco import CocoImage, coco_regions, encode_coco
from lapdata.formats.readers import recognise
from lapdata.geometry.rasterise import rasterise
from tests.coco_files import (
    SQUARE,
    annotation,
    compressed,
    image,
    pycocotools_mask,
    uncompressed,
    write_coco,
)
from tests.formats.reading import read_source
from tests.labelme_files import CLASSES, HEIGHT, WIDTH, encoded, noise, put

SIZE = [HEIGHT, WIDTH]
CLASS_OF = {"0": 1, "7": 3}

coordinates = st.floats(-20, 90) | st.integers(0, 64)
polygons = st.lists(st.tuples(coordinates, coordinates), min_size=3, max_size=7).map(
    lambda points: [number for point in points for number in point]
)
parts = st.lists(polygons, min_size=1, max_size=3)
shapes = array_shapes(min_dims=2, max_dims=2, max_side=16)


def read(file, root=None):
    return read_source(file, "coco", CLASSES, root or file.parent)


def mask_of(file):
    (item,) = read(file)
    assert not isinstance(item, Problem), item
    return rasterise(item.shapes, item.width, item.height)


@given(st.lists(st.tuples(parts, st.sampled_from([0, 7, "7"])), max_size=2))
def test_polygons_equal_pycocotools(tmp_path, drawn):
    records = [annotation(*pair) for pair in drawn]
    expected = pycocotools_mask(records, CLASS_OF, WIDTH, HEIGHT)
    assert np.array_equal(mask_of(write_coco(tmp_path / "c.json", records)), expected)


@pytest.mark.parametrize("encode", [compressed, uncompressed])
@given(region=arrays(bool, shapes), zoom=st.sampled_from([1, 30]))
def test_rle_gives_back_its_pixels(tmp_path, encode, region, zoom):
    region = region.repeat(zoom, 0).repeat(zoom, 1)
    images = [image(height=region.shape[0], width=region.shape[1])]
    file = write_coco(tmp_path / "c.json", [annotation(encode(region), iscrowd=1)], images)
    assert np.array_equal(mask_of(file), region)


@given(arrays(np.uint8, shapes, elements=st.sampled_from([0, 1, 4, 255])))
def test_what_lapdata_writes_comes_back(tmp_path, mask):
    written = encode_coco(
        list(CLASSES), [CocoImage("a.png", *mask.shape[::-1], coco_regions(mask))]
    )
    assert np.array_equal(mask_of(put(tmp_path / "c.json", b"".join(written))), mask)


@pytest.mark.parametrize(
    "spelling", [SQUARE[0], [[1, 2, 3, 4], [], *SQUARE], [[*np.reshape(SQUARE, (4, 2)).tolist()]]]
)
def test_dialects_of_a_polygon(tmp_path, spelling):
    assert mask_of(write_coco(tmp_path / "c.json", [annotation(spelling)])).sum() == 100


def test_only_the_files_categories_were_looked_for(tmp_path):
    images = [image(), image("b.png", id="1", unknown_category_ids=[7])]
    file = write_coco(tmp_path / "c.json", images=images)
    assert recognise(tmp_path) == "coco"
    drawn, empty = read(file)
    assert (drawn.looked_for, empty.looked_for, empty.shapes) == ({1, 3}, {1}, ())


@pytest.mark.parametrize("empty", [[], None, [[]], [[15, 10, 10, 10]], [[15, 10], []]])
def test_an_object_with_only_a_box_is_not_background(tmp_path, empty):
    records = [annotation(), annotation(empty, 7, id=5, bbox=[15, 10, 10, 10]), annotation([], 7)]
    file = write_coco(tmp_path / "c.json", records)
    assert np.bincount(mask_of(file).ravel())[[1, 255]].tolist() == [100, 50]
    assert read(file)[0].warnings == ("annotation 5 has no segmentation, so its box is ignored",)


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (annotation(category_id=9), 'unknown label "cat"'),
        (annotation(category_id=3), "category 3 is not among"),
        (annotation([[1, 2, 3, 4, 5, 6, 7]]), "x, y numbers"),
        (annotation([["1", "2"] * 3]), "x, y numbers"),
        (annotation([[1, 2, 3, 4, 5, float("nan")]]), "limit"),
        (annotation("polygon"), "neither"),
        (annotation({"size": SIZE[::-1], "counts": [WIDTH * HEIGHT]}), "height and width"),
        (annotation({"size": SIZE, "counts": [5, 5]}), "do not add up"),
        (annotation({"size": SIZE, "counts": [WIDTH * HEIGHT + 5, -5]}), "damaged"),
        (annotation({"size": SIZE, "counts": "b'55'"}), "damaged"),
        (annotation({"size": SIZE}), '"counts"'),
    ],
)
def test_a_bad_annotation_costs_only_its_picture(tmp_path, record, cause):
    images = [image(), image("b.png", id=1)]
    bad, good = read(write_coco(tmp_path / "c.json", [record, annotation(image_id=1)], images))
    assert bad.cause.startswith("a.png: annotation 0: ") and cause in bad.cause
    assert len(good.shapes) == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"categories": None}, 'no list of "categories"'),
        ({"images": [image(), image("b.png")]}, "with the id 0"),
        ({"images": [image(None)]}, "file_name"),
        ({"images": [image(width=0)]}, "states no image size"),
        ({"images": []}, "annotations for image 0"),
        ({"annotations": [annotation([], bbox=[1, 1, 5, 5])]}, "boxes alone"),
        ({"annotations": [annotation([[]], bbox=[1, 1, 5, 5])]}, "boxes alone"),
    ],
)
def test_a_bad_file_is_named(tmp_path, keys, cause):
    (problem,) = read(write_coco(tmp_path / "c.json", **keys))
    assert cause in problem.cause


@pytest.mark.parametrize("place", ["annotations", "images", "val2017", "images/val2017", "."])
def test_the_picture_is_found_and_must_have_the_stated_size(tmp_path, place):
    put(tmp_path / "train2017" / "a.png", encoded(noise()))
    picture = put(tmp_path / place / "a.png", encoded(noise())).resolve()
    file = write_coco(tmp_path / "annotations" / "instances_val2017.json")
    assert read(file)[0].image == read(file, tmp_path)[0].image == picture
    put(picture, encoded(noise(32, 24)))
    assert "resized" in read(file)[0].cause


@settings(max_examples=100)
@given(st.text(st.characters(min_codepoint=47, max_codepoint=112), min_size=1, max_size=8))
def test_any_rle_text_is_refused_or_agrees_with_pycocotools(tmp_path, text):
    records = [annotation({"size": [2, 3], "counts": text})]
    file = write_coco(tmp_path / "c.json", records, [image(width=3, height=2)])
    if not isinstance(read(file)[0], Problem):
        assert np.array_equal(mask_of(file), pycocotools_mask(records, CLASS_OF, 3, 2))
