"""How far two raters' masks agree. Neither is the truth, so every score is symmetric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import IGNORE
from lapdata.metrics.frames import Conventions, FrameScore, score_frame
from lapdata.metrics.summary import ClassMean, ClassSummary, Estimate, Spread, summarise


@dataclass(frozen=True, slots=True)
class AgreementScores:
    """`dice` and `kappa` pool all pixels. `frame_dice` and `surface_dice` are means over frames.

    `presence_kappa` counts frames, by whether they hold the class. An undefined score is NaN.
    """

    dice: Estimate
    frame_dice: Estimate
    surface_dice: Estimate
    kappa: Estimate
    presence_kappa: Estimate


@dataclass(frozen=True, slots=True)
class ClassAgreement:
    """The frames in which `both` raters drew the class, just `one`, or `neither`, and those in
    which it is `unknown`, as one of them did not look for it."""

    id: int
    name: str
    both: int
    one: int
    neither: int
    unknown: int
    scores: AgreementScores


@dataclass(frozen=True, slots=True)
class Agreement:
    """`mean` is over the foreground classes that define each score."""

    frames: int
    patients: int
    classes: list[ClassAgreement]
    mean: AgreementScores


def compare_masks(
    first: Mask, second: Mask, looked_for: frozenset[int], conventions: Conventions
) -> FrameScore:
    """Pixels that either rater ignores are left out."""
    ignoring_both = np.where(first == IGNORE, first, second)
    return score_frame(first, ignoring_both, looked_for, conventions)


def summarise_agreement(
    frames: Sequence[FrameScore], names: Mapping[int, str], patients: Sequence[str]
) -> Agreement:
    """With 95% intervals from drawing whole patients."""
    pixels = summarise(frames, names, patients, pooled=("dice", "kappa"))
    presence = summarise([*map(_as_one_pixel, frames)], names, patients, pooled=("kappa",))
    classes = []
    for item, present in zip(pixels.classes, presence.classes, strict=True):
        one = item.missed + item.false_alarms
        counts = item.frames - one, one, item.absent, item.unknown
        classes.append(ClassAgreement(item.id, item.name, *counts, _scores(item, present)))
    return Agreement(len(frames), len(set(patients)), classes, _scores(pixels.mean, presence.mean))


def _as_one_pixel(frame: FrameScore) -> FrameScore:
    """The frame as a single yes or no of each rater for each class."""
    classes = {
        class_id: replace(
            score,
            true_positive=int(not (score.missed or score.false_alarm)),
            false_positive=int(score.false_alarm),
            false_negative=int(score.missed),
        )
        for class_id, score in frame.classes.items()
    }
    return replace(frame, classes=classes, pixels=min(frame.pixels, 1))


def _scores(
    pixels: ClassSummary | ClassMean, presence: ClassSummary | ClassMean
) -> AgreementScores:
    def over_frames(metric: str) -> Estimate:
        mean = pixels.per_frame[metric]
        return Estimate(mean.mean, mean.interval) if isinstance(mean, Spread) else mean

    return AgreementScores(
        dice=pixels.pooled["dice"],
        frame_dice=over_frames("dice"),
        surface_dice=over_frames("surface_dice"),
        kappa=pixels.pooled["kappa"],
        presence_kappa=presence.pooled["kappa"],
    )
