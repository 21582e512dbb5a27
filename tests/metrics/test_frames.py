import math

import numpy as np
import pytest
from hypothesis import given

from lapdata.metrics.frames import Conventions, score_frame
from lapdata.metrics.overlap import Counts, confusion_matrix
from tests.metrics.masks import boxes, mask_pairs

SQUARE = (1, 10, 30, 10, 30)


def test_a_square_with_a_stray_speck():
    predicted, truth = boxes(SQUARE, (1, 50, 53, 50, 53)), boxes(SQUARE)
    score = score_frame(predicted, truth).classes[1]
    assert score.hd95 == pytest.approx(31.035, abs=5e-4)
    assert (score.dice, score.e_measure) == pytest.approx((0.9889, 0.9979), abs=5e-5)
    assert (score.surface_dice, score.outline_to_redraw) == (152 / 160, 0)
    assert score.mae == pytest.approx(9 / 64**2)
    pooled = score_frame(predicted, truth, conventions=Conventions(pooled_hd95=True))
    assert pooled.classes[1].hd95 == pytest.approx(1.485, abs=5e-4)
    assert score_frame(truth, predicted).classes[1].outline_to_redraw == 8 / 84


@pytest.mark.parametrize("pooled", [False, True])
def test_empty_masks(pooled):
    assert score_frame(boxes(), boxes()).classes == {}
    conventions = Conventions(pooled_hd95=pooled)
    missed = score_frame(boxes(), boxes(SQUARE), conventions=conventions).classes[1]
    invented = score_frame(boxes(SQUARE), boxes(), conventions=conventions).classes[1]
    for score in (missed, invented):
        assert (score.dice, score.iou, score.surface_dice) == (0, 0, 0)
        assert score.hd95 == math.hypot(64, 64)
    assert (missed.missed, missed.recall, missed.outline_to_redraw) == (True, 0, 1)
    assert (invented.false_alarm, invented.precision) == (True, 0)
    assert np.isnan([missed.precision, invented.recall, invented.outline_to_redraw]).all()


@given(mask_pairs(values=(0, 1, 2, 255), largest=40))
def test_what_is_predicted_on_ignored_pixels_changes_nothing(pair):
    predicted, truth = pair
    changed = np.where(truth == 255, np.uint8(3), predicted)
    assert repr(score_frame(changed, truth)) == repr(score_frame(predicted, truth))
    for score in score_frame(truth, truth).classes.values():
        assert (score.dice, score.hd95, score.surface_dice) == (1, 0, 1)


def test_255_in_a_prediction_misses_what_lies_there():
    truth = boxes(SQUARE)
    abstaining, half = boxes(SQUARE, (255, 0, 20, 0, 64)), boxes((1, 20, 30, 10, 30))
    assert repr(score_frame(abstaining, truth)) == repr(score_frame(half, truth))


def test_the_rim_of_an_ignored_region_earns_no_credit():
    true_square, larger = (1, 14, 50, 14, 50), boxes((1, 6, 58, 6, 58))
    plain = score_frame(larger, boxes(true_square)).classes[1]
    holed = score_frame(larger, boxes(true_square, (255, 20, 44, 20, 44))).classes[1]
    assert (holed.hd95, holed.surface_dice, holed.outline_to_redraw) == (plain.hd95, 0, 1)


def test_a_rim_that_both_masks_reach_is_no_match():
    truth = boxes((1, 10, 30, 10, 50), (255, 0, 64, 30, 64))
    score = score_frame(boxes((1, 8, 32, 8, 50)), truth, conventions=Conventions(1)).classes[1]
    # Of the 58 drawn pixels, only the two on each side that lie nearest the rim find a border.
    assert score.outline_to_redraw == pytest.approx(54 / 58)


def test_objects_inside_an_ignored_band_still_get_distances():
    truth = boxes((255, 9, 31, 9, 31), SQUARE, (255, 44, 56, 44, 56), (1, 45, 55, 45, 55))
    assert score_frame(boxes(SQUARE), truth).classes[1].hd95 > 30
    assert score_frame(boxes((1, 13, 27, 13, 27), (1, 45, 55, 45, 55)), truth).classes[1].hd95 < 5


def test_a_class_that_nobody_looked_for_is_no_error_but_hides_none():
    predicted, truth = boxes(SQUARE, (2, 20, 60, 0, 64)), boxes(SQUARE)
    matrix = confusion_matrix(predicted, truth, 3, frozenset({1}))
    assert matrix.tolist() == [[64**2 - 400, 0, 0], [200, 200, 0], [0, 0, 0]]
    assert np.isnan(Counts.from_confusion(matrix).dice[2])
    assert score_frame(predicted, truth, frozenset({1})).classes.keys() == {1}


def test_an_id_past_the_classes_is_never_dropped():
    with pytest.raises(ValueError, match="above 2"):
        confusion_matrix(boxes((3, 0, 1, 0, 1)), boxes(), 3)
