import numpy as np
import pytest

from lapdata.metrics.frames import score_frame
from lapdata.metrics.summary import paired_difference, summarise

TRUTH = np.ones((1, 100), np.uint8)


def found(pixels):
    return score_frame((np.arange(100)[None] < pixels).astype(np.uint8), TRUTH)


def test_how_hard_a_patient_is_cancels_out():
    patients, hits = list("abcdefgh"), range(10, 90, 10)
    baseline, better = [found(n) for n in hits], [found(n + 2) for n in hits]
    alone = summarise(baseline, {1: "all"}, patients).mean.pooled["recall"].interval
    assert alone[1] - alone[0] > 0.2
    difference = paired_difference(better, baseline, [1], patients)
    for gain in difference.mean["recall"], difference.classes[1]["recall"]:
        assert (gain.value, *gain.interval) == pytest.approx((0.02, 0.02, 0.02))
    assert (difference.ahead, difference.patients) == (8, 8)


def test_whole_patients_are_drawn_and_not_frames():
    patients = ["a"] * 50 + list("bcdefg")
    baseline, mixed = [found(50)] * 56, [found(60)] * 50 + [found(40)] * 6
    difference = paired_difference(mixed, baseline, [1], patients)
    low, high = difference.mean["dice"].interval
    assert low < 0 < difference.mean["dice"].value <= high
    assert (difference.ahead, difference.patients) == (1, 7)


def test_too_few_patients_give_no_interval():
    frames, patients = [found(n) for n in range(20, 70, 10)], list("abcde")
    assert paired_difference(frames, frames[::-1], [1], patients).mean["dice"].interval is None
