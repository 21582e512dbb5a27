"""Every score of one predicted mask against its truth."""

from dataclasses import dataclass

import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.domain.errors import UsageError
from lapdata.metrics.alignment import e_measure
from lapdata.metrics.borders import border_distances
from lapdata.metrics.overlap import Counts, Tally, confusion_matrix


@dataclass(frozen=True, slots=True)
class Conventions:
    """`tolerance` is in pixels, for surface Dice and the outline to redraw."""

    tolerance: float = 5.0
    pooled_hd95: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance < np.inf:
            raise UsageError(f"--tolerance is a number of pixels, 0 or more, not {self.tolerance}")


@dataclass(frozen=True, slots=True)
class ClassScore:
    """One class in one frame. An undefined score is NaN. `mean_e_measure` needs probabilities."""

    dice: float
    iou: float
    hd95: float
    surface_dice: float
    outline_to_redraw: float
    precision: float
    recall: float
    accuracy: float
    mae: float
    e_measure: float
    mean_e_measure: float
    true_positive: int
    false_positive: int
    false_negative: int

    @property
    def true_pixels(self) -> int:
        return self.true_positive + self.false_negative

    @property
    def missed(self) -> bool:
        """The truth holds the class and the prediction has none of it."""
        return self.true_positive + self.false_positive == 0

    @property
    def false_alarm(self) -> bool:
        """The prediction holds the class and the truth has none of it."""
        return self.true_pixels == 0


@dataclass(frozen=True, slots=True)
class FrameScore:
    """`classes` has each foreground class that was looked for and that either mask holds.

    `pixels` are those that the truth does not ignore.
    """

    classes: dict[int, ClassScore]
    pixels: int
    looked_for: frozenset[int] | None = None

    def knows(self, class_id: int) -> bool:
        return self.looked_for is None or class_id in self.looked_for


def score_frame(
    predicted: Mask,
    truth: Mask,
    looked_for: frozenset[int] | None = None,
    conventions: Conventions | None = None,
    confusion: Tally | None = None,
) -> FrameScore:
    """Score two masks of one size. Give their `confusion` matrix if it is at hand already."""
    conventions = conventions or Conventions()
    if confusion is None:
        confusion = confusion_matrix(predicted, truth, IGNORE, looked_for)
    counts = Counts.from_confusion(confusion)
    dice, iou, precision, recall = counts.dice, counts.iou, counts.precision, counts.recall
    accuracy, alignment = counts.accuracy, e_measure(counts)
    present = [i for i in np.flatnonzero(~np.isnan(dice)).tolist() if i != BACKGROUND]
    classes = {
        i: ClassScore(
            dice=float(dice[i]),
            iou=float(iou[i]),
            hd95=distances.hd95(pooled=conventions.pooled_hd95),
            surface_dice=distances.surface_dice(conventions.tolerance),
            outline_to_redraw=distances.outline_to_redraw(conventions.tolerance),
            precision=float(precision[i]),
            recall=float(recall[i]),
            accuracy=float(accuracy[i]),
            mae=float(1 - accuracy[i]),
            e_measure=float(alignment[i]),
            mean_e_measure=np.nan,
            true_positive=int(counts.true_positive[i]),
            false_positive=int(counts.false_positive[i]),
            false_negative=int(counts.false_negative[i]),
        )
        for i, distances in border_distances(predicted, truth, present).items()
    }
    return FrameScore(classes, int(confusion.sum()), looked_for)
