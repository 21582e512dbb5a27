"""The measures of salient-object detection: E-measure and mean absolute error."""

import numpy as np
from numpy.typing import NDArray

from lapdata.metrics.overlap import Counts, Scores, ratio

_LEVELS = 256


def e_measure(counts: Counts) -> Scores:
    """The enhanced alignment of each class's two binary masks, as a mean over all pixels.

    A pixel's alignment depends only on which of the four counts it falls in.
    """
    predicted = counts.true_positive + counts.false_positive
    true = counts.true_positive + counts.false_negative
    pixels = predicted + counts.false_negative + counts.true_negative
    predicted_share, true_share = ratio(predicted, pixels), ratio(true, pixels)
    total = np.zeros(pixels.shape)
    for number, is_predicted, is_true in (
        (counts.true_positive, 1, 1),
        (counts.false_positive, 1, 0),
        (counts.false_negative, 0, 1),
        (counts.true_negative, 0, 0),
    ):
        ours, theirs = is_predicted - predicted_share, is_true - true_share
        alignment = 2 * ours * theirs / (ours**2 + theirs**2 + np.finfo(float).eps)
        total += number * (1 + alignment) ** 2 / 4
    return np.select(
        [true == 0, true == pixels], [1 - predicted_share, predicted_share], ratio(total, pixels)
    )


def mean_e_measure(probability: NDArray[np.float32], truth: NDArray[np.bool_]) -> float:
    """One class's E-measure, averaged over the 256 thresholds p ≥ 0/255, 1/255, ... 1."""
    levels = (probability * (_LEVELS - 1)).astype(np.uint8)
    hits, extra = (
        np.bincount(levels[side], minlength=_LEVELS)[::-1].cumsum() for side in (truth, ~truth)
    )
    return float(e_measure(Counts(hits, extra, hits[-1] - hits, extra[-1] - extra)).mean())


def mean_absolute_error(probability: NDArray[np.float32], truth: NDArray[np.bool_]) -> float:
    """One class's mean |p − y|. For a mask without probabilities it is 1 − accuracy."""
    return float(np.abs(probability - truth).mean(dtype=np.float64))
