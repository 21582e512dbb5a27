import json
import math
from dataclasses import replace

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lapdata.domain.classes import ClassSet
from lapdata.domain.shapes import Shape
from lapdata.formats.label_studio_brush import encode_region
from lapdata.formats.label_studio_editing import from_regions, to_regions
from lapdata.geometry.bitmaps import mask_shape, shape_region
from lapdata.geometry.outlines import MAX_VERTICES

CLASSES = ClassSet.from_names(["background", "liver", "instrument"])
SIZE = (170, 90)


def disc(x, y, radius, thickness=-1):
    return cv2.circle(np.zeros(SIZE[::-1], np.uint8), (x, y), radius, 1, thickness) > 0


LEFT, RIGHT, RING = disc(35, 45, 30), disc(130, 45, 25), disc(80, 45, 30, thickness=8)
TWO_PARTS = replace(mask_shape(1, LEFT | RIGHT), group=7)
TRIANGLE = Shape(2, "polygon", ((10.25, 10), (60, 10), (60, 50.5)))


def send(*shapes, prefix="k"):
    return json.loads(json.dumps(to_regions(shapes, CLASSES, *SIZE, prefix)))


def receive(result, *sent):
    return from_regions(result, sent, CLASSES, *SIZE, "k")


point = st.tuples(st.floats(-40, 210), st.floats(-40, 130))
inner_point = st.tuples(st.floats(-1, 171), st.floats(-1, 91))
class_id = st.sampled_from([0, 1, 2, 255])
a_disc = st.builds(
    disc, st.integers(0, 169), st.integers(0, 89), st.integers(1, 40), st.sampled_from([-1, 3])
)
a_shape = st.one_of(
    st.builds(Shape, class_id, st.just("polygon"), st.tuples(*[point] * 4)),
    st.builds(Shape, class_id, st.just("polygon"), st.tuples(*[inner_point] * 3)),
    st.builds(
        Shape, class_id, st.sampled_from(["rectangle", "circle", "line"]), st.tuples(point, point)
    ),
    st.builds(Shape, class_id, st.just("point"), st.tuples(point)),
    st.builds(lambda c, a, b: mask_shape(c, a | b), class_id, a_disc, a_disc).filter(bool),
)


@given(st.lists(a_shape, max_size=4))
def test_an_untouched_frame_comes_back_equal(shapes):
    result = send(*shapes)
    assert len({region["id"] for region in result}) == len(result)
    percents = [v for region in result for p in region["value"].get("points", ()) for v in p]
    assert all(0 <= percent <= 100 for percent in percents)
    verdict = {"id": "v", "type": "choices", "value": {"choices": ["Approve"]}}
    assert receive([verdict, *reversed(result)], *shapes) == tuple(shapes)


def test_each_shape_gets_a_tool_that_can_hold_it():
    box = Shape(0, "rectangle", ((5, 5), (20, 20)))
    result = send(TRIANGLE, TWO_PARTS, mask_shape(255, RING), box)
    shown = [(region["from_name"], *region["value"][region["type"]]) for region in result]
    assert shown == [
        ("poly", "instrument"),
        ("poly", "liver"),
        ("poly", "liver"),
        ("brush", "ignore"),
        ("poly", "background"),
    ]
    assert send(TRIANGLE, prefix="other")[0]["id"] != result[0]["id"]


def test_a_dense_polygon_is_simplified_only_on_the_screen():
    turns = [2 * math.pi * step / 400 for step in range(400)]
    points = tuple((80 + 40 * math.cos(turn), 45 + 40 * math.sin(turn)) for turn in turns)
    dense = Shape(1, "polygon", points)
    result = send(dense)
    assert len(result[0]["value"]["points"]) <= MAX_VERTICES
    assert receive(result, dense) == (dense,)


def test_edits_are_found_by_geometry_and_never_by_origin():
    dragged, untouched = send(TRIANGLE, TRIANGLE)
    dragged["value"]["points"][0] = [10, 20]
    dragged["origin"], untouched["origin"] = "prediction", "manual"
    changed = replace(TRIANGLE, points=((17, 18), *TRIANGLE.points[1:]))
    assert receive([dragged, untouched], TRIANGLE, TRIANGLE) == (changed, TRIANGLE)


def test_the_untouched_part_of_a_mask_keeps_its_pixels():
    left, right = sorted(send(TWO_PARTS), key=lambda region: region["value"]["points"][0][0])
    only_left = replace(mask_shape(1, LEFT), group=7)
    assert receive([left], TWO_PARTS) == (only_left,)

    right["value"]["polygonlabels"] = ["instrument"]
    by_class = {shape.class_id: shape for shape in receive([left, right], TWO_PARTS)}
    assert by_class[1] == only_left
    assert np.array_equal(shape_region(by_class[2], *SIZE), RIGHT)

    right["value"]["points"][0][0] += 3
    kept, moved = receive([left, right], TWO_PARTS)
    assert (kept, moved.kind, moved.class_id, moved.group) == (only_left, "polygon", 2, 7)


def test_a_brush_can_be_relabelled_erased_and_drawn_over():
    ring = mask_shape(1, RING)
    (region,) = send(ring)
    region["value"]["brushlabels"] = ["instrument"]
    assert receive([region], ring) == (replace(ring, class_id=2),)
    region["value"]["rle"] = encode_region(RING & LEFT)
    (drawn,) = send(TRIANGLE, prefix="new")
    assert receive([drawn, region], ring) == (mask_shape(2, RING & LEFT), TRIANGLE)
    region["value"]["rle"] = encode_region(RING & ~RING)
    assert receive([region], ring) == ()


def test_deleting_all_that_was_shown_leaves_nothing():
    outside = Shape(1, "rectangle", ((-9, -9), (-5, -5)))
    assert receive([], outside, TRIANGLE) == ()
