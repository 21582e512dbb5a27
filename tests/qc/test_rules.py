"""The rules, on drawn shapes and on real footage."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lapdata.domain.classes import ClassSet
from lapdata.domain.shapes import Shape
from lapdata.formats.images import read_picture
from lapdata.formats.toml import read_toml
from lapdata.geometry.bitmaps import shapes_from_mask
from lapdata.geometry.rasterise import rasterise
from lapdata.qc.neighbours import neighbour_doubts
from lapdata.qc.pictures import Thumbnail, picture_doubts
from lapdata.qc.places import way_of
from lapdata.qc.shapes import shape_doubts
from lapdata.qc.thresholds import Thresholds
from lapdata.system.assets import find_toml
from lapdata.video import drawn

LIMITS = read_toml(find_toml("qc", "rules", None), Thresholds)
CLASSES = ClassSet.from_names(["background", "liver", "vein"])
WIDTH, HEIGHT = 854, 480
TISSUE = np.full((HEIGHT, WIDTH, 3), (170, 80, 70), np.uint8)


def said(doubts):
    return {doubt.rule: doubt.message for doubt in doubts}


def of_shapes(*shapes):
    return said(shape_doubts(shapes, rasterise(shapes, WIDTH, HEIGHT), CLASSES, LIMITS))


def polygon(*points):
    return Shape(1, "polygon", points)


def boxes(*placed):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for class_id, left, top, width, height in placed:
        mask[top : top + height, left : left + width] = class_id
    return mask


def test_a_bow_tie_crosses_itself():
    found = of_shapes(polygon((20, 20), (200, 120), (200, 20), (20, 120)))
    assert found == {"self_crossing": "The outline of liver crosses itself at the top left."}


@given(st.lists(st.floats(60, 200), min_size=8, max_size=60), st.booleans(), st.integers(0, 59))
def test_an_outline_crosses_itself_only_once_it_is_twisted(radii, backwards, start):
    turns = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) * (-1 if backwards else 1)
    rim = np.roll(np.stack([np.cos(turns), np.sin(turns)], 1), start, 0)
    star = [tuple(point) for point in rim * np.array(radii)[:, None] + (400, 240)]
    assert not of_shapes(polygon(*star))
    ring, half = [tuple(point) for point in rim * radii[0] + (400, 240)], len(radii) // 2
    assert "self_crossing" in of_shapes(polygon(*ring[:half], *ring[: half - 1 : -1]))


def test_an_outline_may_touch_itself_to_leave_a_hole():
    outer = [(100, 100), (300, 100), (300, 300), (100, 300), (100, 100)]
    assert not of_shapes(
        polygon(*outer, (150, 150), (150, 250), (250, 250), (250, 150), (150, 150))
    )


@pytest.mark.parametrize(
    ("shape", "rule"),
    [
        (polygon((100, 100), (400, 300), (402, 300)), "sliver"),
        (polygon((100, 100), (200, 100), (300, 100)), "sliver"),
        (polygon((100, 100), (105, 100), (105, 105)), "speck"),
        (polygon((100, 100), (100, 100), (100, 100)), "speck"),
        (Shape(1, "rectangle", ((9, 9), (13, 13))), "speck"),
        (Shape(1, "circle", ((9, 9), (11, 9))), "speck"),
        (polygon((100, 100), (400, 100), (400, 112), (100, 112)), None),
        (Shape(1, "line", ((9, 9), (400, 9))), None),
        (Shape(1, "point", ((9, 9),)), None),
        (Shape(255, "polygon", ((100, 100), (105, 100), (105, 105))), None),
    ],
)
def test_thin_and_tiny_shapes(shape, rule):
    assert list(of_shapes(shape)) == [rule] * bool(rule)


def test_pieces_of_masks():
    def found(*placed):
        return of_shapes(*shapes_from_mask(boxes((1, 100, 100, 300, 200), *placed)))

    assert found((2, 700, 400, 4, 4), (2, 800, 400, 3, 3)) == {
        "speck": "A tiny speck is labelled vein at the bottom right, and 1 more like it."
    }
    assert list(found((2, 200, 200, 4, 4))) == ["speck"]
    assert list(found((2, 500, 50, 2, 200))) == ["sliver"]
    # What an instrument or the frame's edge leaves in view is no slip, nor is a hole.
    assert not found((2, 102, 90, 50, 220))
    assert not found((2, 0, 400, 4, 4))
    assert not found((0, 200, 200, 4, 4))


def round_view():
    return TISSUE * cv2.circle(boxes(), (427, 240), 300, 1, -1)[..., None] + 6


def of_picture(picture, mask):
    return said(picture_doubts(Thumbnail.of(picture, mask), CLASSES, LIMITS))


def test_shapes_on_the_border():
    picture = round_view()
    cv2.putText(picture, "REC", (5, 30), cv2.FONT_HERSHEY_SIMPLEX, 1, (255, 255, 255), 2)
    assert not of_picture(picture, cv2.circle(boxes(), (427, 240), 305, 1, -1))
    found = of_picture(picture, boxes((2, 650, 200, 180, 80)))
    assert list(found) == ["on_border"] and "vein" in found["on_border"]
    assert found["on_border"].endswith("on the right.")
    assert of_picture(picture, boxes((1, 20, 420, 20, 20)))
    assert not of_picture(picture, boxes((255, 650, 200, 180, 80)))
    named_border = cv2.circle(boxes() + 1, (427, 240), 300, 0, -1)
    assert not of_picture(picture, named_border)


def test_a_black_instrument_is_no_border():
    tool = cv2.line(boxes(), (854, 480), (500, 250), 2, 90)
    assert not of_picture(TISSUE * (tool == 0)[..., None], tool)
    assert not of_picture(round_view() * (tool == 0)[..., None], tool * (round_view()[..., 0] > 6))


def test_labels_on_a_dark_frame():
    assert "liver" in of_picture(TISSUE // 8, boxes((1, 100, 100, 90, 90)))["dark_frame"]
    assert not of_picture(TISSUE // 8, boxes())
    assert not of_picture(TISSUE // 2, boxes((1, 100, 100, 90, 90)))


def test_real_round_borders(real_data):
    files = [
        f for f in sorted((real_data / "cholect50").rglob("*")) if f.suffix in (".png", ".jpg")
    ]
    assert len(files) == 12
    for file in files[:10]:  # The last two are cropped to the inside of the circle.
        picture = read_picture(file)
        height, width = picture.shape[:2]
        blank = np.zeros((height, width), np.uint8)
        inside = cv2.circle(blank.copy(), (width // 2, height // 2), height * 9 // 20, 1, -1)
        assert not of_picture(picture, inside)
        assert of_picture(picture, cv2.rectangle(blank, (0, 0), (40, 40), 1, -1)), file


def of_clip(masks, pictures=None, looked_for=None):
    """The rules that each frame breaks, by the frame's number."""
    pictures = pictures or [TISSUE] * len(masks)
    frames = [Thumbnail.of(*pair, time_s) for time_s, pair in enumerate(zip(pictures, masks))]  # noqa: B905
    looked_for, found = looked_for or [{1, 2}] * len(masks), {}
    for number in range(len(frames)):
        keys = [key for key in range(-2, 3) if 0 <= number + key < len(frames)]
        window = {key: frames[number + key] for key in keys}
        searched = {key: frozenset(looked_for[number + key]) for key in keys}
        if doubts := neighbour_doubts(window, searched, CLASSES, LIMITS):
            found[number] = said(doubts)
    return found


USUAL = boxes((1, 50, 50, 200, 100), (2, 600, 330, 150, 100))
ODD = {
    "empty_between": boxes(),
    "class_swap": boxes((2, 50, 50, 200, 100), (1, 600, 330, 150, 100)),
    "class_jump": boxes((1, 600, 50, 200, 100), (2, 600, 330, 150, 100)),
}


@pytest.mark.parametrize("rule", ODD)
@pytest.mark.parametrize("place", [1, 2, 3])
def test_only_the_odd_frame_is_blamed(rule, place):
    masks = [ODD[rule] if number == place else USUAL for number in range(5)]
    assert {number: list(found) for number, found in of_clip(masks).items()} == {place: [rule]}


def test_a_first_frame_can_be_the_odd_one():
    found = of_clip([ODD["class_jump"], USUAL, USUAL])
    assert list(found) == [0] and "liver" in found[0]["class_jump"]


def test_a_swap_that_lasts_is_found_where_it_starts():
    assert list(of_clip([USUAL] * 3 + [ODD["class_swap"]] * 3)) == [2, 3]


def test_one_class_that_drops_out():
    lacking = boxes((1, 50, 50, 200, 100))
    assert "vein" in of_clip([USUAL, USUAL, lacking, USUAL])[2]["class_jump"]
    assert not of_clip([USUAL, lacking, USUAL], looked_for=[{1, 2}, {1}, {1, 2}])
    assert not of_clip([USUAL, USUAL, lacking, lacking])


def test_what_the_picture_explains_is_no_finding():
    masks = [boxes((1, left, 50, 100, 100)) for left in range(0, 750, 150)]
    assert not of_clip(masks, [TISSUE + 60 * mask[..., None] for mask in masks])
    assert not of_clip([USUAL, boxes(), USUAL], [TISSUE, TISSUE // 9, TISSUE])


def test_a_scope_that_swings_away_and_back_is_no_jump():
    masks = [boxes((1, left, 50, 100, 100)) for left in (50, 300, 50)]
    pictures = [TISSUE + 60 * mask[..., None] for mask in masks]
    assert not of_clip(masks, pictures)
    masks[1] = boxes((1, 600, 50, 100, 100))
    assert list(of_clip(masks, pictures)[1]) == ["class_jump"]


@pytest.mark.parametrize("seed", range(1, 7))
def test_the_demos_true_shapes_raise_no_alarm(seed):
    operation = drawn.DrawnOperation(seed)
    masks = [rasterise(operation.shapes(t), drawn.WIDTH, drawn.HEIGHT) for t in range(14)]
    pictures = list(operation.pictures(14, 1))
    for step in range(1, 6):
        for first in range(step):
            assert not of_clip(masks[first::step], pictures[first::step])


def test_directions():
    assert way_of(20, 2) == "to the right"
    assert way_of(-20, -15) == "higher up and to the left"


def test_a_crumb_beside_its_region_is_only_a_ragged_outline():
    assert not of_shapes(*shapes_from_mask(boxes((1, 100, 100, 300, 200), (1, 403, 150, 2, 2))))
    assert of_shapes(*shapes_from_mask(boxes((1, 100, 100, 300, 200), (1, 440, 150, 2, 2))))


@pytest.mark.slow
def test_few_alarms_on_real_masks(real_data):
    classes, alarms = ClassSet.from_names(["background", *"abcdefg"]), 0
    for file in (real_data / "endoscapes/images").iterdir():
        mask = cv2.imread(str(real_data / "endoscapes/masks" / f"{file.stem}.png"), 0)
        assert not picture_doubts(Thumbnail.of(read_picture(file), mask), classes, LIMITS)
        alarms += bool(shape_doubts(shapes_from_mask(mask), mask, classes, LIMITS))
    assert 0 < alarms <= 5


def each_second(file):
    video = cv2.VideoCapture(str(file))
    grabbed = enumerate(iter(video.grab, False))
    return [video.retrieve()[1][..., ::-1].copy() for number, _ in grabbed if number % 25 == 0]


@pytest.mark.slow
@pytest.mark.parametrize("clip", ["clip1", "clip2", "clip3"])
def test_real_movement_raises_no_alarm(real_data, clip):
    folder = real_data / "endovis-robotic" / clip
    pictures = each_second(folder / "video.avi")
    greys = np.max([each_second(file) for file in folder.glob("mask*.avi")], 0)[..., 0]
    masks = list(np.digitize(greys, [35, 115]).astype(np.uint8))
    assert not of_clip(masks, pictures)
    swapped = [np.uint8([0, 2, 1])[mask] if n % 3 == 2 else mask for n, mask in enumerate(masks)]
    assert sum("class_swap" in found for found in of_clip(swapped, pictures).values()) >= 2
