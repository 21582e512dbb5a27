import numpy as np

from lapdata.domain.clicks import Click
from lapdata.domain.shapes import Shape
from lapdata.geometry.clicks import clicked_polygons
from lapdata.geometry.outlines import MAX_VERTICES
from lapdata.geometry.rasterise import rasterise

LEFT, RIGHT = np.zeros((2, 100, 200), bool)
LEFT[20:60, 10:50] = RIGHT[30:90, 120:190] = True


def painted(region, *clicks):
    polygons = clicked_polygons(region, [Click(*click) for click in clicks])
    return rasterise([Shape(1, "polygon", polygon) for polygon in polygons], 200, 100) > 0


def test_only_the_parts_that_were_clicked_are_outlined():
    assert np.array_equal(painted(LEFT | RIGHT, (15, 40, True), (80, 50, False)), LEFT)
    assert np.array_equal(painted(LEFT | RIGHT, (15, 40, True), (80, 50, True)), LEFT | RIGHT)


def test_a_near_miss_takes_the_nearest_part_and_holes_are_filled():
    ring = RIGHT.copy()
    ring[50:70, 140:160] = False
    assert np.array_equal(painted(LEFT | ring, (55, 50, True)), RIGHT)


def test_a_ragged_region_still_has_few_enough_corners_to_drag():
    ragged = RIGHT | (np.random.default_rng(0).random(RIGHT.shape) > 0.5)
    [polygon] = clicked_polygons(ragged, [Click(80, 50, True)])
    assert len(polygon) <= MAX_VERTICES


def test_an_empty_region_has_no_outline():
    assert not painted(LEFT & RIGHT, (15, 40, True)).any()
