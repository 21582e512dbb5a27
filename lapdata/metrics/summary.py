"""Many frames' scores as one: pooled, as mean ± deviation, and with intervals over patients."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lapdata.metrics.frames import FrameScore
from lapdata.metrics.overlap import Counts, Scores, ratio

POOLED = ("dice", "iou", "precision", "recall", "accuracy")
PER_FRAME = (
    *POOLED,
    *("mae", "e_measure", "mean_e_measure", "hd95", "surface_dice", "outline_to_redraw"),
)
RESAMPLES = 2000

Interval = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Estimate:
    """A score, and its 95% interval where there is one."""

    value: float
    interval: Interval | None


@dataclass(frozen=True, slots=True)
class Spread:
    """A score over the `frames` that define it, with its sample standard deviation."""

    mean: float
    deviation: float
    interval: Interval | None
    frames: int
    undefined: int


@dataclass(frozen=True, slots=True)
class ClassSummary:
    """`frames` hold the class in either mask; `absent` ones in neither; `unknown` ones were not
    searched for it. In `missed` and `false_alarms` one mask is empty, so HD95 is the diagonal.
    """

    id: int
    name: str
    frames: int
    absent: int
    unknown: int
    missed: int
    false_alarms: int
    pooled: dict[str, Estimate]
    per_frame: dict[str, Spread]


@dataclass(frozen=True, slots=True)
class ClassMean:
    """Each score averaged over the foreground classes that define it."""

    pooled: dict[str, Estimate]
    per_frame: dict[str, Estimate]


@dataclass(frozen=True, slots=True)
class Summary:
    frames: int
    patients: int | None
    classes: list[ClassSummary]
    mean: ClassMean


def summarise(
    frames: Sequence[FrameScore],
    names: Mapping[int, str],
    patients: Sequence[str] | None = None,
    seed: int = 0,
) -> Summary:
    """Summarise the foreground classes in `names`. With each frame's patient, add 95% intervals.

    An interval comes from drawing whole patients with replacement. A score that rests on one
    patient has none.
    """
    owners = np.unique(patients or [""] * len(frames), return_inverse=True)[1]
    draws = _draws(int(owners.max(initial=0)) + 1, seed)
    pooled: dict[str, list[_Resampled]] = defaultdict(list)
    means: dict[str, list[_Resampled]] = defaultdict(list)
    classes = []
    for class_id, name in names.items():
        known = [i for i, frame in enumerate(frames) if frame.knows(class_id)]
        holding = [i for i in known if class_id in frames[i].classes]
        scores = [frames[i].classes[class_id] for i in holding]

        by_patient = np.zeros((draws.shape[1], 4), np.int64)
        np.add.at(by_patient[:, 3], owners[known], [frames[i].pixels for i in known])
        for owner, score in zip(owners[holding], scores, strict=True):
            counted = (score.true_positive, score.false_positive, score.false_negative)
            by_patient[owner] += (*counted, -sum(counted))
        each, drawn = Counts(*by_patient.T), Counts(*(draws @ by_patient).T)
        for metric in POOLED:
            defining = ~np.isnan(getattr(each, metric))
            pooled[metric].append(_Resampled(getattr(drawn, metric), defining))

        spreads = {}
        for metric in PER_FRAME:
            values = np.array([getattr(score, metric) for score in scores])
            defined = ~np.isnan(values)
            values, whose = values[defined], owners[holding][defined]
            sums, sizes = (np.bincount(whose, part, draws.shape[1]) for part in (values, None))
            means[metric].append(_Resampled(ratio(draws @ sums, draws @ sizes), sizes > 0))
            mean = means[metric][-1].result()
            deviation = float(values.std(ddof=1)) if values.size > 1 else math.nan
            undefined = len(known) - values.size
            spreads[metric] = Spread(mean.value, deviation, mean.interval, values.size, undefined)

        classes.append(
            ClassSummary(
                class_id,
                name,
                frames=len(holding),
                absent=len(known) - len(holding),
                unknown=len(frames) - len(known),
                missed=sum(score.missed for score in scores),
                false_alarms=sum(score.false_alarm for score in scores),
                pooled={metric: pooled[metric][-1].result() for metric in POOLED},
                per_frame=spreads,
            )
        )
    mean_of_classes = ClassMean(
        {metric: _mean_over_classes(pooled[metric]) for metric in POOLED},
        {metric: _mean_over_classes(means[metric]) for metric in PER_FRAME},
    )
    return Summary(len(frames), len(set(patients)) if patients else None, classes, mean_of_classes)


def _draws(patient_count: int, seed: int) -> NDArray[np.int64]:
    """How often each patient (column) is in each resample (row). Row 0 is the sample itself."""
    once = np.ones((1, patient_count), np.int64)
    if patient_count == 1:
        return once
    chances = np.full(patient_count, 1 / patient_count)
    return np.vstack(
        [once, np.random.default_rng(seed).multinomial(patient_count, chances, RESAMPLES)]
    )


@dataclass(frozen=True, slots=True)
class _Resampled:
    """A score in each row of the draws, and which patients define it."""

    values: Scores
    defining: NDArray[np.bool_]

    def result(self) -> Estimate:
        if self.defining.sum() < 2:
            return Estimate(float(self.values[0]), None)
        low, high = np.nanpercentile(self.values[1:], [2.5, 97.5]).tolist()
        return Estimate(float(self.values[0]), (low, high))


def _mean_over_classes(classes: Sequence[_Resampled]) -> Estimate:
    if not classes:
        return Estimate(math.nan, None)
    values = np.array([item.values for item in classes])
    mean = ratio(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))
    return _Resampled(mean, np.any([item.defining for item in classes], axis=0)).result()
