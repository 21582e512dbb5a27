"""Counting pixels: the confusion matrix, and the scores that follow from its counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE

Tally = NDArray[np.int64]
Scores = NDArray[np.float64]


def ratio(part: ArrayLike, whole: ArrayLike) -> Scores:
    """`part / whole`, and NaN where both are 0."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.divide(part, whole), np.float64)


def pair_counts(predicted: Mask, truth: Mask) -> Tally:
    """(256, 256): how many pixels have each true value (row) and predicted value (column)."""
    if predicted.shape != truth.shape:
        raise ValueError(f"masks of the shapes {predicted.shape} and {truth.shape} do not compare")
    flat_predicted, flat_truth = predicted.ravel(), truth.ravel()
    # Masks are mostly long runs, so count the runs rather than the pixels.
    starts_run = np.ones(truth.size, bool)
    np.not_equal(flat_truth[1:], flat_truth[:-1], out=starts_run[1:])
    starts_run[1:] |= flat_predicted[1:] != flat_predicted[:-1]
    starts = np.flatnonzero(starts_run)
    pairs = flat_truth[starts].astype(np.intp) * 256 + flat_predicted[starts]
    counts = np.zeros(256 * 256, np.int64)
    np.add.at(counts, pairs, np.diff(starts, append=truth.size))
    return counts.reshape(256, 256)


def confusion_matrix(
    predicted: Mask, truth: Mask, class_count: int, looked_for: frozenset[int] | None = None
) -> Tally:
    """(class_count, class_count) pixel counts, with the truth in rows.

    Pixels that the truth ignores are left out. 255 in a prediction counts as background, so it
    misses whatever lies there. So does a foreground class outside `looked_for`, in either mask:
    it is unknown in this frame, gets no score, and is no error on the background.
    """
    return confusion_from_pairs(pair_counts(predicted, truth), class_count, looked_for)


def confusion_from_pairs(
    pairs: Tally, class_count: int, looked_for: frozenset[int] | None = None
) -> Tally:
    """As `confusion_matrix`, from the result of `pair_counts`."""
    if pairs[class_count:IGNORE].any() or pairs[:class_count, class_count:IGNORE].any():
        raise ValueError(f"a mask holds an id above {class_count - 1}")
    matrix = pairs[:class_count, :class_count].copy()
    matrix[:, BACKGROUND] += pairs[:class_count, IGNORE]
    if looked_for is not None:
        unknown = [class_id for class_id in range(1, class_count) if class_id not in looked_for]
        for side in (matrix, matrix.T):
            side[BACKGROUND] += side[unknown].sum(axis=0)
            side[unknown] = 0
    return matrix


@dataclass(frozen=True, slots=True)
class Counts:
    """Pixels of each class against all the others. A score with nothing to count is NaN."""

    true_positive: Tally
    false_positive: Tally
    false_negative: Tally
    true_negative: Tally

    @classmethod
    def from_confusion(cls, matrix: Tally) -> Counts:
        hits = np.diagonal(matrix)
        extra, missed = matrix.sum(axis=0) - hits, matrix.sum(axis=1) - hits
        return cls(hits, extra, missed, matrix.sum() - hits - extra - missed)

    @property
    def wrong(self) -> Tally:
        return self.false_positive + self.false_negative

    @property
    def dice(self) -> Scores:
        """NaN if both masks are empty, 0 if one is."""
        return ratio(2 * self.true_positive, 2 * self.true_positive + self.wrong)

    @property
    def iou(self) -> Scores:
        """NaN if both masks are empty, 0 if one is."""
        return ratio(self.true_positive, self.true_positive + self.wrong)

    @property
    def precision(self) -> Scores:
        return ratio(self.true_positive, self.true_positive + self.false_positive)

    @property
    def recall(self) -> Scores:
        return ratio(self.true_positive, self.true_positive + self.false_negative)

    @property
    def kappa(self) -> Scores:
        """Cohen's. NaN if both masks are empty or both are full: chance would agree as well."""
        # The products of many frames' pixels overflow as integers.
        both, neither = self.true_positive.astype(float), self.true_negative.astype(float)
        extra, missed = self.false_positive.astype(float), self.false_negative.astype(float)
        by_chance = (both + extra) * (extra + neither) + (both + missed) * (missed + neither)
        return ratio(2 * (both * neither - extra * missed), by_chance)

    @property
    def accuracy(self) -> Scores:
        right = self.true_positive + self.true_negative
        return ratio(right, right + self.wrong)
