import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lapdata.domain.shapes import Shape
from lapdata.geometry.outlines import MAX_PARTS, MAX_VERTICES, outline_polygons, simplify
from lapdata.geometry.rasterise import rasterise


def painted(polygons, like):
    return rasterise([Shape(1, "polygon", p) for p in polygons], *like.shape[::-1]) > 0


def discs(circles, size=(90, 160)):
    canvas = np.zeros(size, np.uint8)
    for x, y, radius in circles:
        cv2.circle(canvas, (x, y), radius, 1, -1)
    return canvas > 0


def test_a_box_at_the_edge_is_four_vertices_and_exact():
    region = np.zeros((20, 30), bool)
    region[5:, :12] = True
    (polygon,) = outline_polygons(region)
    assert len(polygon) == 4
    assert np.array_equal(painted([polygon], region), region)


def test_an_empty_region_has_no_polygons():
    assert outline_polygons(np.zeros((4, 4), bool)) == []


@pytest.mark.parametrize("flaw", ["hole", "speck", "many parts", "ragged"])
def test_what_polygons_cannot_hold(flaw):
    region = discs([(45, 45, 30)])
    assert outline_polygons(region)
    if flaw == "hole":
        region[45, 45] = False
    elif flaw == "speck":
        region[2, 150] = True
    elif flaw == "many parts":
        region |= discs([(100 + 12 * part, 45, 4) for part in range(MAX_PARTS)])
    else:
        region[:] = False
        region[:5] = region[:, ::4] = region[:, 1::4] = True
    assert outline_polygons(region) is None


@given(st.lists(st.tuples(st.integers(0, 159), st.integers(0, 89), st.integers(1, 50)), max_size=5))
def test_polygons_are_few_close_and_on_the_region(circles):
    region = discs(circles)
    if polygons := outline_polygons(region):
        shown = painted(polygons, region)
        assert (shown & region).sum() >= 0.95 * (shown | region).sum()
        assert all(3 <= len(polygon) <= MAX_VERTICES for polygon in polygons)
        assert all(region[int(y), int(x)] for polygon in polygons for x, y in polygon)


def test_a_long_ring_is_cut_down():
    turn = np.linspace(0, 2 * np.pi, 5000, endpoint=False)
    ring = 3000 * np.column_stack((np.cos(turn), np.sin(turn)))
    assert MAX_VERTICES // 2 < len(simplify(ring)) <= MAX_VERTICES
