import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score, f1_score

from lapdata.metrics.agreement import compare_masks, summarise_agreement
from lapdata.metrics.frames import Conventions
from lapdata.metrics.overlap import Counts

NAMES = {1: "duct", 2: "artery", 3: "stone"}


def agreement_of(firsts, seconds, patients, looked_for=frozenset(NAMES)):
    pairs = zip(firsts, seconds, strict=True)
    scores = [compare_masks(*pair, looked_for, Conventions(1)) for pair in pairs]
    return summarise_agreement(scores, NAMES, patients)


def blocks(random, frames=12):
    """Masks of 3 by 3 blocks, so that a class is often missing from a frame."""
    ids = random.choice([0, 1, 2, 255], (frames, 3, 3), p=[0.7, 0.12, 0.1, 0.08])
    return ids.astype(np.uint8).repeat(4, axis=1).repeat(4, axis=2)


@settings(max_examples=8)
@given(st.integers(0, 2**32))
def test_scores_equal_scikit_learn_s_and_do_not_depend_on_who_is_first(seed):
    random = np.random.default_rng(seed)
    first = blocks(random)
    second = np.where(blocks(random) == 0, np.roll(first, 1, axis=2), blocks(random))
    patients = list("abcdef" * 2)
    found = agreement_of(first, second, patients)
    counted = (first != 255) & (second != 255)
    for item in found.classes[:2]:
        drawn = [(masks == item.id) & counted for masks in (first, second)]
        pixels, present = [one[counted] for one in drawn], [one.any(axis=(1, 2)) for one in drawn]
        assert item.scores.kappa.value == pytest.approx(cohen_kappa_score(*pixels))
        assert item.scores.dice.value == pytest.approx(f1_score(*pixels))
        expected = cohen_kappa_score(*present)  # NaN for a class that is in every mask.
        assert item.scores.presence_kappa.value == pytest.approx(expected, nan_ok=True)
        assert (item.both, item.one) == (sum(np.all(present, 0)), sum(np.not_equal(*present)))
    swapped = agreement_of(second, first, patients).mean
    for name in ("dice", "frame_dice", "surface_dice", "kappa", "presence_kappa"):
        ours, theirs = getattr(found.mean, name), getattr(swapped, name)
        assert ours.value == pytest.approx(theirs.value, nan_ok=True)
        assert ours.interval == pytest.approx(theirs.interval)


def test_intervals_draw_patients_and_not_frames():
    full = np.zeros((8, 8), np.uint8)
    full[:4] = 1
    firsts, seconds = [full] * 40, [full] * 20 + [1 - full] * 20
    eight = agreement_of(firsts, seconds, sorted("abcdefgh" * 5)).classes[0].scores.kappa
    forty = agreement_of(firsts, seconds, list(map(str, range(40)))).classes[0].scores.kappa
    assert (eight.value, eight.interval) == (0, (-0.75, 0.75))
    assert forty.interval == pytest.approx((-0.3, 0.3), abs=0.06)
    assert agreement_of(firsts, seconds, ["a"] * 40).classes[0].scores.kappa.interval is None


def test_presence_has_an_interval_with_one_frame_a_patient():
    holds, lacks = np.array([[1, 0]], np.uint8), np.zeros((1, 2), np.uint8)
    firsts, seconds = [holds] * 10 + [lacks] * 10, [holds] * 9 + [lacks] * 11
    patients = list(map(str, range(20)))
    presence = agreement_of(firsts, seconds, patients).classes[0].scores.presence_kappa
    assert 0.5 < presence.interval[0] < presence.value < presence.interval[1] == 1
    always = agreement_of([holds] * 20, [holds] * 20, patients).classes[0].scores.presence_kappa
    assert math.isnan(always.value) and always.interval is None


def test_an_absent_or_unknown_class_has_no_score():
    first = np.array([[1, 1, 2, 0]], np.uint8)
    found = agreement_of([first], [first % 2], ["a"], frozenset({1, 3}))
    duct, artery, stone = found.classes
    assert (artery.unknown, stone.neither, found.mean.kappa.value) == (1, 1, 1)
    undefined = (duct.scores.presence_kappa, artery.scores.dice, stone.scores.kappa)
    assert all(math.isnan(score.value) for score in undefined)
    assert math.isnan(agreement_of([], [], []).mean.dice.value)


def test_kappa_of_a_whole_dataset_s_pixels_does_not_overflow():
    counts = np.array([[4], [1], [1], [14]])
    assert Counts(*counts * 10**11).kappa == pytest.approx(Counts(*counts).kappa)
