"""Many frames' scores as one: pooled, as mean ± deviation, and with intervals over patients."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lapdata.metrics.frames import ClassScore, FrameScore
from lapdata.metrics.overlap import Counts, Scores, ratio

POOLED = ("dice", "iou", "precision", "recall", "accuracy")
PER_FRAME = (
    *POOLED,
    *("mae", "e_measure", "mean_e_measure", "hd95", "surface_dice", "outline_to_redraw"),
)
RESAMPLES = 2000
FEWEST_PATIENTS = 6
"""For an interval, which cannot reach beyond its patients' own scores. Five patients all lie on
one side of the typical one once in sixteen times, which is more than 5%."""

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


@dataclass(frozen=True, slots=True)
class Difference:
    """A model's scores less a baseline's: pooled where they can be, else means over frames.

    Of the `patients` who have a mean Dice under both, `ahead` have a higher one under the model.
    """

    classes: dict[int, dict[str, Estimate]]
    mean: dict[str, Estimate]
    ahead: int
    patients: int


def summarise(
    frames: Sequence[FrameScore],
    names: Mapping[int, str],
    patients: Sequence[str] | None = None,
    seed: int = 0,
    pooled: Sequence[str] = POOLED,
) -> Summary:
    """Summarise the foreground classes in `names`. With each frame's patient, add 95% intervals.

    An interval comes from drawing whole patients with replacement. A score that rests on fewer
    than FEWEST_PATIENTS has none. `pooled` names properties of `Counts`.
    """
    owners = np.unique(patients or [""] * len(frames), return_inverse=True)[1]
    draws = _draws(int(owners.max(initial=0)) + 1, seed)
    resampled = [_resample(frames, class_id, owners, draws, pooled) for class_id in names]
    classes = []
    for (class_id, name), item in zip(names.items(), resampled, strict=True):
        spreads = {}
        for metric, values in item.values.items():
            mean = item.per_frame[metric].result()
            deviation = float(values.std(ddof=1)) if values.size > 1 else math.nan
            undefined = item.known - values.size
            spreads[metric] = Spread(mean.value, deviation, mean.interval, values.size, undefined)
        classes.append(
            ClassSummary(
                class_id,
                name,
                frames=len(item.scores),
                absent=item.known - len(item.scores),
                unknown=len(frames) - item.known,
                missed=sum(score.missed for score in item.scores),
                false_alarms=sum(score.false_alarm for score in item.scores),
                pooled={m: score.result() for m, score in item.pooled.items()},
                per_frame=spreads,
            )
        )
    mean_of_classes = ClassMean(
        {m: _mean([c.pooled[m] for c in resampled]).result() for m in pooled},
        {m: _mean([c.per_frame[m] for c in resampled]).result() for m in PER_FRAME},
    )
    return Summary(len(frames), len(set(patients)) if patients else None, classes, mean_of_classes)


def paired_difference(
    frames: Sequence[FrameScore],
    baseline: Sequence[FrameScore],
    class_ids: Collection[int],
    patients: Sequence[str],
    seed: int = 0,
) -> Difference:
    """Two models' scores of the same frames. Each resample draws the same patients for both, so
    that how hard a patient is cancels out."""
    owners = np.unique(patients, return_inverse=True)[1]
    count = int(owners.max()) + 1

    def headline(side: Sequence[FrameScore], draws: NDArray[np.int64]) -> list[_Scores]:
        resampled = (_resample(side, class_id, owners, draws, POOLED) for class_id in class_ids)
        classes = [item.per_frame | item.pooled for item in resampled]
        return [*classes, {m: _mean([item[m] for item in classes]) for m in PER_FRAME}]

    draws = _draws(count, seed)
    *classes, mean = (
        {m: ours[m].less(theirs[m]).result() for m in PER_FRAME}
        for ours, theirs in zip(headline(frames, draws), headline(baseline, draws), strict=True)
    )
    alone = np.eye(count, dtype=np.int64)
    own, other = (headline(side, alone)[-1]["dice"].values for side in (frames, baseline))
    ahead, defined = int((own > other).sum()), int(np.isfinite(own - other).sum())
    return Difference(dict(zip(class_ids, classes, strict=True)), mean, ahead, defined)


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

    def less(self, other: _Resampled) -> _Resampled:
        return _Resampled(self.values - other.values, self.defining & other.defining)

    def result(self) -> Estimate:
        if self.defining.sum() < FEWEST_PATIENTS or math.isnan(self.values[0]):
            return Estimate(float(self.values[0]), None)
        low, high = np.nanpercentile(self.values[1:], [2.5, 97.5]).tolist()
        return Estimate(float(self.values[0]), (low, high))


_Scores = dict[str, _Resampled]


@dataclass(frozen=True, slots=True)
class _ResampledClass:
    """`known` frames were searched for the class. `values` are each metric's defined ones."""

    known: int
    scores: list[ClassScore]
    values: dict[str, Scores]
    pooled: _Scores
    per_frame: _Scores


def _resample(
    frames: Sequence[FrameScore],
    class_id: int,
    owners: NDArray[np.intp],
    draws: NDArray[np.int64],
    pooled_names: Sequence[str],
) -> _ResampledClass:
    known = [i for i, frame in enumerate(frames) if frame.knows(class_id)]
    holding = [i for i in known if class_id in frames[i].classes]
    scores = [frames[i].classes[class_id] for i in holding]

    by_patient = np.zeros((draws.shape[1], 4), np.int64)
    np.add.at(by_patient[:, 3], owners[known], [frames[i].pixels for i in known])
    for owner, score in zip(owners[holding], scores, strict=True):
        counted = (score.true_positive, score.false_positive, score.false_negative)
        by_patient[owner] += (*counted, -sum(counted))
    each, drawn = Counts(*by_patient.T), Counts(*(draws @ by_patient).T)
    # A patient who holds the class counts towards kappa, even with none of their own.
    pooled = {
        m: _Resampled(getattr(drawn, m), ~np.isnan(getattr(each, "dice" if m == "kappa" else m)))
        for m in pooled_names
    }

    values, means = {}, {}
    for metric in PER_FRAME:
        every = np.array([getattr(score, metric) for score in scores])
        defined = ~np.isnan(every)
        values[metric], whose = every[defined], owners[holding][defined]
        sums, sizes = (np.bincount(whose, part, draws.shape[1]) for part in (every[defined], None))
        means[metric] = _Resampled(ratio(draws @ sums, draws @ sizes), sizes > 0)
    return _ResampledClass(len(known), scores, values, pooled, means)


def _mean(classes: Sequence[_Resampled]) -> _Resampled:
    """Over the classes that define the score."""
    if not classes:
        return _Resampled(np.array([math.nan]), np.zeros(0, bool))
    values = np.array([item.values for item in classes])
    mean = ratio(np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0))
    return _Resampled(mean, np.any([item.defining for item in classes], axis=0))
