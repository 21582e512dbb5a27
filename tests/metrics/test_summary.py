import math

import numpy as np
import pytest

from lapdata.metrics.frames import score_frame
from lapdata.metrics.summary import summarise
from tests.metrics.masks import boxes

NAMES = {1: "liver", 2: "tool"}


def covering(rows, of=10):
    return score_frame(boxes((1, 0, rows, 0, 10)), boxes((1, 0, of, 0, 10)))


def test_pooled_scores_weigh_pixels_and_means_weigh_frames():
    nothing = score_frame(boxes(), boxes())
    not_searched = score_frame(boxes((1, 0, 9, 0, 9)), boxes(), frozenset({2}))
    summary = summarise([covering(30, of=30), covering(0), nothing, not_searched], NAMES)
    liver, tool = summary.classes
    assert liver.pooled["dice"].value == pytest.approx(600 / 700)
    assert liver.pooled["accuracy"].value == pytest.approx(1 - 100 / (3 * 64**2))
    dice = liver.per_frame["dice"]
    assert (dice.mean, dice.deviation, dice.frames) == pytest.approx((0.5, 0.5**0.5, 2))
    assert (dice.undefined, liver.per_frame["precision"].undefined) == (1, 2)
    assert (liver.absent, liver.unknown, liver.missed, liver.false_alarms) == (1, 1, 1, 0)
    assert math.isnan(tool.pooled["dice"].value)
    assert summary.mean.pooled["dice"].value == liver.pooled["dice"].value


def test_the_bootstrap_draws_patients_so_more_frames_of_them_do_not_narrow_it():
    frames, patients = [covering(rows) for rows in (2, 4, 6, 8, 9, 10)], list("abcdef")

    def interval(times, seed=0):
        summary = summarise(frames * times, NAMES, patients * times, seed)
        return summary.classes[0].per_frame["recall"].interval

    assert interval(20) == pytest.approx(interval(1))
    assert interval(1) == interval(1)
    recalls = np.random.default_rng(1).choice([0.2, 0.4, 0.6, 0.8, 0.9, 1], (20_000, 6))
    assert interval(1) == pytest.approx(np.percentile(recalls.mean(1), [2.5, 97.5]), abs=0.02)


def test_a_score_that_rests_on_under_six_patients_has_no_interval():
    tool = score_frame(boxes((2, 0, 5, 0, 5)), boxes((2, 0, 9, 0, 5)))
    frames = [covering(5)] * 6 + [tool] * 10
    liver, in_five = summarise(frames, NAMES, list("abcdef" + "abcde" * 2)).classes
    assert liver.pooled["dice"].interval == pytest.approx((10 / 15, 10 / 15))
    assert in_five.pooled["dice"].interval is in_five.per_frame["hd95"].interval is None
    alone = summarise([covering(5), covering(7)], NAMES, list("aa"))
    assert alone.mean.pooled["dice"].interval is None
