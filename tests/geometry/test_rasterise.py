import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lapdata.domain.shapes import Shape
from lapdata.geometry.bitmaps import mask_shape, shape_region, shapes_from_mask
from lapdata.geometry.rasterise import class_areas, class_boxes, rasterise

SQUARE = ((10, 10), (20, 10), (20, 20), (10, 20))
masks = arrays(
    np.uint8,
    st.tuples(st.integers(1, 9), st.integers(1, 9)),
    elements=st.sampled_from([0, 1, 7, 255]),
)


@pytest.mark.parametrize(
    ("kind", "points", "pixels"),
    [
        ("polygon", SQUARE, 121),
        ("polygon", tuple((x + 0.9, y + 0.9) for x, y in SQUARE), 121),
        ("polygon", ((5, 5), (10, 5), (15, 5)), 11),
        ("rectangle", ((20, 20), (10, 10)), 121),
        ("rectangle", ((-50, -50), (500, 500)), 64 * 48),
        ("rectangle", ((100, 100), (500, 500)), 0),
        ("circle", ((30, 20), (36, 28)), 349),
        ("point", ((30, 20),), 97),
        ("line", ((10, 20), (29, 20)), 200),
        ("linestrip", ((10, 20), (20, 20), (29, 20)), 200),
    ],
)
def test_areas_are_labelmes(kind, points, pixels):
    assert (rasterise([Shape(3, kind, points)], 64, 48) == 3).sum() == pixels


def test_the_last_shape_wins_and_background_erases():
    shapes = [
        Shape(1, "polygon", SQUARE),
        Shape(255, "rectangle", ((10, 10), (20, 11))),
        Shape(0, "rectangle", ((10, 20), (20, 20))),
        mask_shape(0, np.eye(2, dtype=bool), (14, 14)),
    ]
    assert class_areas(rasterise(shapes, 30, 30)) == {0: 792, 1: 86, 255: 22}


@given(st.integers(-12, 12), st.integers(-12, 12))
def test_a_mask_shape_is_cut_off_at_the_frame(left, top):
    patch = np.random.default_rng(0).random((5, 6)) < 0.6
    surroundings = np.zeros((60, 60), bool)
    surroundings[20 + top : 25 + top, 20 + left : 26 + left] = patch
    region = shape_region(mask_shape(0, patch, (left, top)), 9, 8)
    assert np.array_equal(region, surroundings[20:28, 20:29])


@given(masks)
def test_masks_come_back_from_their_shapes(mask):
    shapes = shapes_from_mask(mask)
    assert np.array_equal(rasterise(shapes, *mask.shape[::-1]), mask)
    assert [shape.class_id for shape in shapes] == sorted(set(mask.flat) - {0})
    assert shapes == shapes_from_mask(np.asfortranarray(mask))


@given(masks)
def test_class_areas_count_pixels(mask):
    assert class_areas(mask) == dict(zip(*np.unique(mask, return_counts=True), strict=True))


@given(masks)
def test_a_class_box_is_the_least_that_holds_it(mask):
    boxes = class_boxes(mask)
    assert list(boxes) == sorted(set(mask.flat) - {0})
    for value, box in boxes.items():
        assert box == tuple(slice(at.min(), at.max() + 1) for at in np.nonzero(mask == value))


def test_a_mask_shape_is_cropped_and_an_empty_region_is_none():
    region = np.zeros((20, 30), bool)
    assert mask_shape(1, region) is None
    region[4:6, 7:10] = True
    assert mask_shape(1, region) == mask_shape(1, np.ones((2, 3), bool), (7, 4))
