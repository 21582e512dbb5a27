import numpy as np
import pytest

from lapdata.domain.errors import InputError
from lapdata.formats.label_studio_brush import decode_region, encode_region
from lapdata.formats.label_studio_drafts import finished

WIDTH, HEIGHT = 200, 100


def stroke(*places, thickness=2, kind="add"):
    return {"type": kind, "relativePoints": places, "relativeStrokeWidth": thickness}


def pixels(*strokes, **value):
    entry = {"type": "brush", "value": {"format": "rle", "touches": strokes} | value}
    (done,) = finished([entry], WIDTH, HEIGHT)
    return decode_region(done["value"]["rle"], WIDTH, HEIGHT)


def test_a_stroke_is_as_thick_as_its_share_of_the_width_and_has_round_ends():
    region = pixels(stroke(10, 50, 20, 50))
    assert np.flatnonzero(region[:, 30]).tolist() == [48, 49, 50, 51]
    assert region.sum() == 20 * 4 + 12
    assert pixels(stroke(50, 50, 50, 50, thickness=20)).sum() == pytest.approx(np.pi * 400, 0.01)


def test_strokes_change_the_earlier_pixels_in_their_order():
    earlier = np.zeros((HEIGHT, WIDTH), bool)
    earlier[:, :100] = True
    erased, outside = stroke(-50, 50, 150, 50, kind="eraser"), stroke(120, 0, 130, -40)
    region = pixels(erased, stroke(10, 50, 20, 50), outside, rle=encode_region(earlier))
    assert region.sum() == 100 * 96 + 92
    assert not pixels().any()


def test_the_polygon_that_was_being_drawn_is_left_out():
    closed, unclosed = ({"value": {"points": [], "closed": state}} for state in (True, False))
    assert finished([closed, unclosed], WIDTH, HEIGHT) == [closed]


@pytest.mark.parametrize("bad", [stroke(0, 0, np.nan, 1), stroke(0, 0, 1, 1, thickness=-1), {}, 7])
def test_damaged_strokes_are_named(bad):
    with pytest.raises(InputError, match="strokes are damaged"):
        pixels(bad)
