"""The metrics against other libraries'. MONAI is slow to import, so only this module does."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.score_peers import monai_metrics
from lapdata.metrics import borders
from lapdata.metrics.calibration import Calibration
from lapdata.metrics.frames import Conventions, score_frame
from lapdata.metrics.overlap import Counts, confusion_matrix
from tests.metrics.masks import mask_pairs

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")


@settings(max_examples=25)
@given(mask_pairs(values=(0, 1, 2, 3, 255), largest=30))
def test_counts_agree_with_scikit_learn(pair):
    from sklearn import metrics

    predicted, truth = pair
    matrix = confusion_matrix(predicted, truth, 5)
    kept = truth != 255
    if not kept.any():
        assert not matrix.any()
        return
    flat = (truth[kept], np.where(predicted == 255, 0, predicted)[kept])
    assert matrix.tolist() == metrics.confusion_matrix(*flat, labels=range(5)).tolist()
    counts = Counts.from_confusion(matrix)
    expected = metrics.precision_recall_fscore_support(*flat, labels=range(5), zero_division=np.nan)
    np.testing.assert_allclose([counts.precision, counts.recall, counts.dice], expected[:3])
    iou = metrics.jaccard_score(*flat, labels=range(5), average=None, zero_division=0)
    np.testing.assert_allclose(np.nan_to_num(counts.iou), iou)
    assert counts.accuracy[1] == pytest.approx(metrics.accuracy_score(*(a == 1 for a in flat)))


@pytest.mark.slow
@pytest.mark.parametrize("pixels_per_point", [0, math.inf], ids=["tree", "distance transform"])
@settings(max_examples=25)
@given(mask_pairs(values=(0, 1, 2), largest=120), st.sampled_from([0, 1, 2.5, 5]))
def test_border_scores_agree_with_monai(pixels_per_point, pair, tolerance):
    import torch

    metrics = monai_metrics()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(borders, "_PIXELS_PER_POINT", pixels_per_point)
        scores = score_frame(*pair, conventions=Conventions(tolerance)).classes
        distances = borders.border_distances(*pair, [1, 2])
    assert scores.keys() == set(np.unique(pair).tolist()) - {0}
    for class_id, score in scores.items():
        masks = [torch.from_numpy(mask == class_id)[None, None] for mask in pair]
        assert score.dice == pytest.approx(metrics.compute_dice(*masks, ignore_empty=False).item())
        assert score.iou == pytest.approx(metrics.compute_iou(*masks, ignore_empty=False).item())
        if score.missed or score.false_alarm:
            assert (score.hd95, score.surface_dice) == (math.hypot(*pair[0].shape), 0)
            continue
        hd95 = metrics.compute_hausdorff_distance(*masks, True, percentile=95)
        assert score.hd95 == pytest.approx(hd95.item(), abs=2e-3)
        surface_dice = metrics.compute_surface_dice(*masks, [tolerance], True)
        assert score.surface_dice == pytest.approx(surface_dice.item())
        means = [metrics.compute_average_surface_distance(*m, True) for m in (masks, masks[::-1])]
        assert distances[class_id].mean_distance() == pytest.approx(sum(means).item() / 2, 1e-4)


@given(st.integers(0, 2**32))
def test_calibration_bins_agree_with_scikit_learn(seed):
    from sklearn.calibration import calibration_curve

    random = np.random.default_rng(seed)
    confidence = random.uniform(0.3, 1, 300).astype(np.float32)
    correct = random.random(300) < confidence**2
    calibration = Calibration()
    calibration.add(confidence[:100], correct[:100])
    calibration.add(confidence[100:], correct[100:])
    accuracy, mean_confidence = calibration_curve(correct, confidence, n_bins=15)
    pixels = np.histogram(confidence, 15, (0, 1))[0]
    expected = np.average(abs(accuracy - mean_confidence), weights=pixels[pixels > 0])
    assert calibration.result().ece == pytest.approx(expected)
