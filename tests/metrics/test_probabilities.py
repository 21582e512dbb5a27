import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lapdata.metrics.alignment import e_measure, mean_absolute_error, mean_e_measure
from lapdata.metrics.calibration import Calibration, ErrorCorrelation, uncertainty
from lapdata.metrics.overlap import Counts, confusion_matrix
from lapdata.metrics.speed import frames_per_second
from tests.metrics.masks import mask_pairs


def e_by_definition(predicted, truth):
    if not truth.any():
        return 1 - predicted.mean()
    if truth.all():
        return predicted.mean()
    a, g = predicted - predicted.mean(), truth - truth.mean()
    return ((1 + 2 * a * g / (a**2 + g**2)) ** 2 / 4).mean()


@given(mask_pairs(values=(0, 1), largest=20))
def test_e_measure_from_counts_is_that_of_the_pixels(pair):
    counts = Counts.from_confusion(confusion_matrix(*pair, 2))
    assert e_measure(counts)[1] == pytest.approx(e_by_definition(*pair))


@pytest.mark.parametrize("true_share", [0, 0.3, 1])
def test_mean_e_measure_and_mae_do_not_stretch_the_probabilities(true_share):
    random = np.random.default_rng(0)
    truth = random.random(200) < true_share
    probability = (0.2 + 0.2 * truth + 0.3 * random.random(200)).astype(np.float32)
    each = [e_by_definition(probability >= level / 255, truth) for level in range(256)]
    assert mean_e_measure(probability, truth) == pytest.approx(np.mean(each))
    expected = np.where(truth, 1 - probability, probability).mean()
    assert mean_absolute_error(probability, truth) == pytest.approx(expected)


def test_uncertainty_runs_from_sure_to_a_guess():
    columns = np.array([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0.25] * 4], np.float32).T
    assert uncertainty(columns).tolist() == pytest.approx([0, 0.5, 1])


def test_full_confidence_falls_in_the_last_bin():
    calibration = Calibration()
    assert math.isnan(calibration.result().ece)
    calibration.add(np.ones(4, np.float32), np.array([True, True, True, False]))
    assert (calibration.result().ece, calibration.result().pixels[-1]) == (0.25, 4)


@given(st.integers(0, 2**32))
def test_the_streamed_correlation_is_pearsons(seed):
    random = np.random.default_rng(seed)
    unsure = random.random((3, 50), np.float32)
    wrong = random.random((3, 50)) < unsure
    correlation = ErrorCorrelation()
    for frame in zip(unsure, wrong, strict=True):
        correlation.add(*frame)
    assert correlation.result() == pytest.approx(np.corrcoef(unsure.ravel(), wrong.ravel())[0, 1])


@pytest.mark.parametrize(("unsure", "wrong"), [([0.1, 0.9], [0, 0]), ([0.3, 0.3], [0, 1])])
def test_no_correlation_without_variation(unsure, wrong):
    correlation = ErrorCorrelation()
    correlation.add(np.array(unsure, np.float32), np.array(wrong, bool))
    assert math.isnan(correlation.result())


def test_speed_leaves_out_the_warm_up():
    costs = []

    def predict(frames):
        for frame in frames:
            costs.append(0.25 if costs else 60)
            yield frame

    assert frames_per_second(predict, range(8), clock=lambda: sum(costs)) == 4
