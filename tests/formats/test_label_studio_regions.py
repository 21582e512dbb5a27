import base64
import io
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError
from lapdata.formats.label_studio_brush import decode_alpha, encode_region
from lapdata.formats.label_studio_regions import read_regions
from lapdata.geometry.rasterise import rasterise

CLASSES = ClassSet.from_names(["background", "liver", "instrument"])
WIDTH, HEIGHT = 200, 100
TRIANGLE = [[10, 10], [50, 10], [50, 50]]


def entry(tool, label="liver", id="r1", **value):
    return {"id": id, "type": f"{tool}labels", "value": {f"{tool}labels": [label], **value}}


def mask_of(*result):
    shapes = [region.shape for region in read_regions(list(result), CLASSES, WIDTH, HEIGHT)]
    return rasterise(shapes, WIDTH, HEIGHT)


def box(top, bottom, left, right):
    region = np.zeros((HEIGHT, WIDTH), bool)
    region[top:bottom, left:right] = True
    return region


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_brush_round_trip(region):
    assert np.array_equal(decode_alpha(encode_region(region), *region.shape[::-1]), 255 * region)


def test_brush_agrees_with_the_sdk_both_ways():
    from label_studio_sdk.converter.brush import decode_rle, encode_rle

    region = np.zeros((300, 200), bool)  # with a run that is too long for one block
    region[250:, 20:90] = True
    assert np.array_equal(decode_rle(encode_region(region))[3::4], 255 * region.ravel())
    rgba = np.random.default_rng(0).choice(np.uint8([0, 0, 0, 127, 255]), (9, 7, 4))
    assert np.array_equal(decode_alpha(encode_rle(rgba.ravel()), 7, 9), rgba[..., 3])


@given(st.binary(max_size=30))
def test_damaged_brush_data_is_refused_or_fits(tail):
    rle = encode_region(np.zeros((3, 3), bool))[:6] + list(tail)
    try:
        assert decode_alpha(rle, 3, 3).shape == (3, 3)
    except InputError as error:
        assert "rle" in str(error)


def test_half_covered_pixels_count_in_brushes_and_bitmasks():
    from label_studio_sdk.converter.brush import encode_rle

    rgba = np.zeros((HEIGHT, WIDTH, 4), np.uint8)
    rgba[0, :3, 3] = (128, 255, 127)
    file = io.BytesIO()
    Image.fromarray(rgba).save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    for region in entry("brush", rle=encode_rle(rgba.ravel())), entry("bitmask", imageDataURL=url):
        assert np.array_equal(mask_of(region), box(0, 1, 0, 2))


@pytest.mark.parametrize("size", [16, 854, 1080, 1920])
def test_whole_pixels_survive_percent(size):
    points = [[x / size * 100] * 2 for x in range(size + 1)]
    turned_view = entry("polygon", points=points) | {"image_rotation": 90}
    (region,) = read_regions([turned_view], CLASSES, size, size)
    assert region.shape.points == tuple((x, x) for x in range(size + 1))


@pytest.mark.parametrize(
    ("rotation", "expected"),
    [(0, (50, 60, 100, 140)), (90, (50, 90, 90, 100)), (180, (40, 50, 60, 100))],
)
def test_a_rectangle_covers_its_own_pixels_and_turns_about_its_corner(rotation, expected):
    drawn = entry("rectangle", x=50, y=50, width=20, height=10, rotation=rotation)
    assert np.array_equal(mask_of(drawn), box(*expected))


def test_an_ellipse_turns_clockwise_about_its_centre():
    flat, upright, slanted = (
        mask_of(entry("ellipse", x=50, y=50, radiusX=20, radiusY=10, rotation=rotation))
        for rotation in (0, 90, 45)
    )
    assert np.array_equal(np.flatnonzero(flat.any(0)), np.arange(60, 140))
    assert np.array_equal(np.flatnonzero(upright.any(1)), np.arange(10, 90))
    assert slanted.sum() == pytest.approx(math.pi * 40 * 10, rel=0.02)
    assert slanted[70, 120] and not slanted[30, 120]


def test_a_label_may_come_in_its_own_entry():
    rle = encode_region(box(0, 5, 0, 5))
    result = [
        {"id": "a", "type": "magicwand", "value": {"rle": rle}},
        {"id": "b", "type": "polygon", "value": {"points": TRIANGLE}},
        {"type": "relation", "from_id": "a", "to_id": "b"},
        {"id": "a", "type": "labels", "value": {"rle": rle, "labels": ["Liver"]}},
        {"id": "b", "type": "labels", "value": {"labels": ["ignore"]}},
    ]
    regions = read_regions(result, CLASSES, WIDTH, HEIGHT)
    assert [(region.id, region.shape.class_id) for region in regions] == [("a", 1), ("b", 255)]


def test_the_later_region_wins_whatever_its_tool():
    polygon = entry("polygon", points=TRIANGLE)
    brush = entry("brush", "instrument", "r2", rle=encode_region(box(0, 50, 0, 200)))
    assert (mask_of(polygon, brush)[15, 90], mask_of(brush, polygon)[15, 90]) == (2, 1)


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        ([entry("polygon", "livr", points=TRIANGLE)], 'did you mean "liver"'),
        ([entry("polygon", points=TRIANGLE, polygonlabels=[])], "has no label"),
        ([entry("polygon", points=TRIANGLE, labels=["instrument"])], "several labels"),
        ([entry("polygon", points=TRIANGLE, closed=False)], "never closed"),
        ([entry("polygon", points=TRIANGLE[:2])], "needs 3"),
        ([entry("polygon", points=[*TRIANGLE, [640, 3]])], "640 is not between"),
        ([entry("polygon", points=[*TRIANGLE, [math.nan, 3]])], "nan is not between"),
        ([entry("polygon", points=[*TRIANGLE, ["1", 3]])], "not a number"),
        ([entry("polygon", points=[*TRIANGLE, [1]])], "not a point"),
        ([entry("polygon", points=TRIANGLE) | {"original_width": 50}], "drawn on 50×100"),
        ([entry("polygon", points=TRIANGLE), entry("polygon", points=TRIANGLE[::-1])], "this id"),
        ([entry("brush", rle=encode_region(np.ones((4, 4), bool)))], "has 16 pixels"),
        ([entry("brush", rle=encode_region(box(0, 9, 0, 9))[:-4])], "truncated"),
        ([entry("brush", rle=[300])], "not a list of bytes"),
        ([entry("bitmask", imageDataURL="https://example.invalid/a.png")], "its bitmask"),
        ([entry("rectangle", x=1, y=1, width=-5, height=5)], "width -5"),
        ([entry("rectangle", x=1, y=1, width=5)], "height None"),
        ([entry("vector", vertices=[])], "is no polygon"),
        ([{"id": "r1", "type": "polygonlabels"}], "has no value"),
    ],
)
def test_a_bad_region_is_named(result, cause):
    with pytest.raises(InputError, match=f"region r1: .*{cause}"):
        mask_of(*result)
