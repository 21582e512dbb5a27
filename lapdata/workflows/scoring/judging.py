"""Scoring approved frames one by one, and adding up what needs their pixels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from statistics import median
from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet
from lapdata.domain.errors import naming
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.formats.masks import read_mask
from lapdata.metrics.alignment import mean_absolute_error, mean_e_measure
from lapdata.metrics.borders import ignoring_as
from lapdata.metrics.calibration import Calibration, ErrorCorrelation, uncertainty
from lapdata.metrics.frames import Conventions, FrameScore, score_frame
from lapdata.metrics.overlap import Tally, confusion_matrix
from lapdata.metrics.temporal import Changes, clips, response
from lapdata.splits.groups import connected_groups
from lapdata.workflows.scoring.evaluation import ClassOverTime, Confidence, Confusion, OverTime

if TYPE_CHECKING:
    from lapdata.models.predictor import Prediction

JUDGED_AT_ONCE = 4
"""By one worker. Few, since each `Judged` is megabytes."""
_MOST_PROBABILITY_PIXELS = 250_000


@dataclass(frozen=True, slots=True)
class _Pixels:
    """Flat arrays over the pixels at which a frame's probabilities are scored."""

    confidence: NDArray[np.float32]
    uncertainty: NDArray[np.float32]
    correct: NDArray[np.bool_]
    foreground: NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Judged:
    """One frame's scores, and its two masks as they were compared."""

    example: Example
    score: FrameScore
    confusion: Tally
    predicted: Mask
    truth: Mask
    pixels: _Pixels | None = None


@dataclass(frozen=True, slots=True)
class Judge:
    """Scores frames under a merge, on the classes (ids before merging) that the model `knows`."""

    merge: Merge
    class_count: int
    knows: frozenset[int]
    conventions: Conventions

    @property
    def names(self) -> dict[int, str]:
        """The foreground classes that get a score."""
        scored = self.merge.looked_for(self.knows)
        return {item.id: item.name for item in self.merge.classes if item.id in scored}

    def keeping_to(self, theirs: Merge, kept: Iterable[int], classes: ClassSet) -> Judge:
        """For a model whose classes are merged as `theirs`, and are then those that are `kept`."""
        links = (pair for group in (*theirs.groups, *self.merge.groups) for pair in pairwise(group))
        knows = frozenset(np.flatnonzero(np.isin(theirs.table, list(kept))).tolist())
        return replace(self, merge=Merge(connected_groups(links), classes), knows=knows)

    def for_run(self, trained: Merge, classes: ClassSet, notes: list[str]) -> Judge:
        """For a run with the merge and classes of `trained`. `notes` gets what it cannot know."""
        judge = self.keeping_to(trained, (item.id for item in trained.classes), classes)
        if newer := [item.name for item in classes if item.id not in judge.knows]:
            notes.append(f"Not scored, because the run is older than they are: {', '.join(newer)}.")
        return judge

    def mask(self, example: Example, predicted: Mask) -> Judged:
        """Score a mask of the frame's size."""
        with naming(example.mask):
            truth = self.merge.apply(read_mask(example.mask))
        predicted = self.merge.apply(predicted)
        looked_for = self.merge.looked_for(example.looked_for & self.knows)
        confusion = confusion_matrix(predicted, truth, self.class_count, looked_for)
        score = score_frame(predicted, truth, looked_for, self.conventions, confusion)
        return Judged(example, score, confusion, predicted, truth)

    def prediction(self, example: Example, prediction: Prediction) -> Judged:
        """Score a run's mask, and its probabilities: in a large frame, on an even grid."""
        judged = self.mask(example, prediction.mask())
        scale = min(1, (_MOST_PROBABILITY_PIXELS / (example.width * example.height)) ** 0.5)
        grid = (max(1, int(example.width * scale)), max(1, int(example.height * scale)))
        truth = cv2.resize(judged.truth, grid, interpolation=cv2.INTER_NEAREST_EXACT).ravel()
        counted = truth != IGNORE

        # A plane for each scored class. One that is unknown in this frame joins the background's.
        plane_of = np.zeros(256, np.uint8)
        for plane, class_id in enumerate(self.names, 1):
            plane_of[class_id] = plane if judged.score.knows(class_id) else BACKGROUND
        planes = np.zeros((len(self.names) + 1, int(counted.sum())), np.float32)
        for class_id, values in enumerate(replace(prediction, size=grid).probabilities()):
            planes[plane_of[self.merge.table[class_id]]] += values.ravel()[counted]
        true_plane = plane_of[truth[counted]]

        classes = dict(judged.score.classes)
        for class_id, score in classes.items() if true_plane.size else ():
            soft = (planes[plane_of[class_id]], true_plane == plane_of[class_id])
            classes[class_id] = replace(
                score, mae=mean_absolute_error(*soft), mean_e_measure=mean_e_measure(*soft)
            )
        top = planes.argmax(axis=0)
        foreground = (top != BACKGROUND) | (true_plane != BACKGROUND)
        pixels = _Pixels(planes.max(axis=0), uncertainty(planes), top == true_plane, foreground)
        return replace(judged, score=replace(judged.score, classes=classes), pixels=pixels)


class Totals:
    """Takes judged frames in the order of `examples`, and keeps only the last one's masks."""

    def __init__(self, judge: Judge, examples: Sequence[Example]) -> None:
        self.frames: list[tuple[Example, FrameScore]] = []
        self._judge = judge
        self._confusion = np.zeros((judge.class_count, judge.class_count), np.int64)
        self._all_pixels, self._foreground = Calibration(), Calibration()
        self._correlation = ErrorCorrelation()
        self._clips = list(_clips(examples))
        self._steps = {
            (before, after): end - start
            for clip in self._clips
            for (start, before), (end, after) in pairwise(clip)
        }
        self._spacings: list[float] = []
        self._predicted_changes, self._true_changes = Changes(), Changes()
        self._last: Judged | None = None

    def add(self, judged: Judged) -> None:
        self.frames.append((judged.example, judged.score))
        self._confusion += judged.confusion
        if pixels := judged.pixels:
            self._all_pixels.add(pixels.confidence, pixels.correct)
            chosen = pixels.foreground
            self._foreground.add(pixels.confidence[chosen], pixels.correct[chosen])
            self._correlation.add(pixels.uncertainty, ~pixels.correct)
        last, self._last = self._last, judged
        if last and (step := (last.example.frame, judged.example.frame)) in self._steps:
            pair = (last, judged)
            known = frozenset(i for i in self._judge.names if all(f.score.knows(i) for f in pair))
            self._spacings.append(self._steps[step])
            self._true_changes.add(last.truth, judged.truth, known)
            before, after = (ignoring_as(frame.predicted, frame.truth) for frame in pair)
            self._predicted_changes.add(before, after, known)

    def confusion(self) -> Confusion:
        names = {BACKGROUND: self._judge.merge.classes[BACKGROUND].name} | self._judge.names
        ids = list(names)
        return Confusion(list(names.values()), self._confusion[np.ix_(ids, ids)].tolist())

    def confidence(self) -> Confidence:
        reliabilities = (self._all_pixels.result(), self._foreground.result())
        return Confidence(*reliabilities, self._correlation.result())

    def over_time(self) -> OverTime | None:
        if not self._spacings:
            return None
        scores = {example.frame: score for example, score in self.frames}
        timed = [
            [(t, scores[frame]) for t, frame in clip if frame in scores] for clip in self._clips
        ]
        classes = [
            ClassOverTime(
                i,
                name,
                self._predicted_changes.result(i),
                self._true_changes.result(i),
                response(timed, i),
            )
            for i, name in self._judge.names.items()
        ]
        return OverTime(len(self._spacings), median(self._spacings), classes)


def _clips(examples: Sequence[Example]) -> Iterator[list[tuple[float, str]]]:
    """The times and ids of frames that follow each other in one video."""
    for (_, sequence, *_), video in groupby(
        examples, lambda e: (e.patient, e.sequence, e.width, e.height)
    ):
        timed = [(e.time_s, e.frame) for e in video if sequence and e.time_s is not None]
        yield from (timed[clip] for clip in clips([time_s for time_s, _ in timed]))
