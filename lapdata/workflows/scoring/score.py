"""Score one folder of masks against another, with no workspace."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet
from lapdata.domain.errors import InputError, Problem, UsageError, as_text, naming
from lapdata.domain.merging import Merge
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.class_list import read_class_list
from lapdata.formats.masks import read_mask
from lapdata.metrics.frames import Conventions, FrameScore, score_frame
from lapdata.metrics.overlap import confusion_from_pairs, pair_counts
from lapdata.metrics.summary import Summary, summarise
from lapdata.system.parallel import in_threads, reuse_memory
from lapdata.workflows.executors import open_executor
from lapdata.workflows.scoring.mask_folders import check_ids, check_size_is, find_masks, only_mask
from lapdata.workflows.scoring.score_tables import (
    check_destinations,
    frame_rows,
    scores_json,
    write_rows,
)

_BLACK_AND_WHITE = frozenset({BACKGROUND, IGNORE})
_PAIRS_AT_ONCE = 32

_Named = tuple[str, list[Path], list[Path]]
"""A name, and the predicted and true files that have it."""


@dataclass(frozen=True, slots=True)
class FolderScores:
    """`frames` are by name. The summary lacks those in `problems`, and is then incomplete."""

    frames: dict[str, FrameScore]
    summary: Summary
    conventions: Conventions
    problems: list[Problem]
    notes: list[str]

    def rows(self) -> list[dict[str, Any]]:
        names = {item.id: item.name for item in self.summary.classes}
        return frame_rows((({"name": name}, frame) for name, frame in self.frames.items()), names)

    def to_json(self) -> dict[str, Any]:
        return scores_json(self.rows(), self.summary, self.conventions, self.problems, self.notes)


def score(
    predicted: str | PathLike[str],
    truth: str | PathLike[str],
    *,
    classes: str | PathLike[str] | None = None,
    merge: Sequence[str] = (),
    binary: bool = False,
    tolerance: float = Conventions().tolerance,
    pooled_hd95: bool = False,
    csv: str | PathLike[str] | None = None,
    encoding: str | None = None,
    ray: str | None = None,
    progress: Progress = no_progress,
) -> FolderScores:
    """Score each mask in `predicted` against the one of its name in `truth`.

    Values are class ids, which the file `classes` names. With `binary`, 255 means class 1.
    `ray` is the address of a cluster to work on.
    """
    conventions = Conventions(tolerance, pooled_hd95)
    check_destinations(csv)
    known = _classes(classes, encoding)
    merging = Merge.parse(merge, known)
    folders = _Folders(Path(predicted), Path(truth), len(known), merging, conventions)
    pairs, problems = folders.score(binary, ray, progress)

    notes = []
    true_values = frozenset().union(*(pair.true_values for pair in pairs.values()))
    predicted_values = frozenset().union(*(pair.predicted_values for pair in pairs.values()))
    if predicted_values == _BLACK_AND_WHITE and true_values == {BACKGROUND, 1}:
        raise _nothing_to_score(predicted)
    if true_values == _BLACK_AND_WHITE:
        if not predicted_values <= true_values:
            raise _nothing_to_score(truth)
        notes.append(f"All masks hold only 0 and {IGNORE}, so {IGNORE} is scored as class 1.")
        pairs, problems = folders.score(True, ray, progress)
    if abstaining := sum(pair.abstains for pair in pairs.values()):
        notes.append(
            f"Predictions with {IGNORE} where the truth has none: {abstaining}. It counts as "
            f"background; if {IGNORE} is the object, give --binary."
        )
    frames = {as_text(name): pair.score for name, pair in pairs.items()}
    if blank := sum(not frame.pixels for frame in frames.values()):
        notes.append(f"True masks that are all {IGNORE} (ignore), and so get no score: {blank}.")

    seen = {class_id for frame in frames.values() for class_id in frame.classes}
    names = {item.id: item.name for item in merging.classes[1:] if classes or item.id in seen}
    summary = summarise(list(frames.values()), names)
    result = FolderScores(frames, summary, conventions, problems, notes)
    if csv is not None:
        write_rows(Path(csv), ["name"], result.rows())
    return result


def _nothing_to_score(folder: str | PathLike[str]) -> InputError:
    return InputError(
        f"the masks in {folder} hold only 0 and {IGNORE}, which means ignore, so there is "
        f"nothing to score; if {IGNORE} is the object, give --binary"
    )


def _classes(file: str | PathLike[str] | None, encoding: str | None) -> ClassSet:
    if file is None:
        return ClassSet.from_names(["background", *(f"class {i}" for i in range(1, IGNORE))])
    return read_class_list(Path(file), encoding)


@dataclass(frozen=True, slots=True)
class _Pair:
    """A scored pair, the values in its files, and whether the prediction has 255 of its own."""

    score: FrameScore
    true_values: frozenset[int]
    predicted_values: frozenset[int]
    abstains: bool


@dataclass(frozen=True, slots=True)
class _Folders:
    predicted: Path
    truth: Path
    class_count: int
    merge: Merge
    conventions: Conventions

    def score(
        self, binary: bool, ray: str | None, progress: Progress
    ) -> tuple[dict[str, _Pair], list[Problem]]:
        predictions, truths = find_masks(self.predicted), find_masks(self.truth)
        for folder, found in ((self.predicted, predictions), (self.truth, truths)):
            if not found:
                raise UsageError(f"{folder} holds no masks")
        names = sorted(predictions.keys() | truths.keys())
        named = [(name, predictions.get(name, []), truths.get(name, [])) for name in names]
        files = [
            file for found in (predictions, truths) for some in found.values() for file in some
        ]
        pairs, problems = {}, []
        with open_executor(ray, files=files) as executor:
            outcomes = executor.run(partial(self._outcomes, binary), named, _PAIRS_AT_ONCE)
            for done, (name, outcome) in enumerate(zip(names, outcomes, strict=True), 1):
                if isinstance(outcome, Problem):
                    problems.append(outcome)
                else:
                    pairs[name] = outcome
                progress("Scoring", done, len(names))
        return pairs, problems

    def _outcomes(self, binary: bool, named: Iterable[_Named]) -> Iterator[_Pair | Problem]:
        def attempt(one: _Named) -> _Pair | Problem:
            name, predictions, truths = one
            try:
                predicted = only_mask(predictions, self.predicted)
                return self._pair(predicted, only_mask(truths, self.truth), binary)
            except InputError as error:
                return Problem(name + (truths or predictions)[0].suffix, str(error))

        reuse_memory()
        return in_threads(attempt, named)

    def _pair(self, predicted_file: Path, truth_file: Path, binary: bool) -> _Pair:
        with naming(truth_file):
            truth = self._read(truth_file, binary)
        with naming(predicted_file):
            predicted = self._read(predicted_file, binary)
            check_size_is(predicted, truth.shape[1], truth.shape[0])
        pairs = pair_counts(predicted, truth)
        stored = [frozenset(np.flatnonzero(pairs.any(axis)).tolist()) for axis in (1, 0)]
        if self.merge.groups:
            predicted, truth = self.merge.apply(predicted), self.merge.apply(truth)
            pairs = pair_counts(predicted, truth)
        confusion = confusion_from_pairs(pairs, self.class_count)
        scored = score_frame(predicted, truth, None, self.conventions, confusion)
        return _Pair(scored, stored[0], stored[1], bool(pairs[:IGNORE, IGNORE].any()))

    def _read(self, file: Path, binary: bool) -> Mask:
        mask = read_mask(file)
        check_ids(mask, 2 if binary else self.class_count)
        if binary and (mask == 1).any() and (mask == IGNORE).any():
            raise InputError(f"holds both 1 and {IGNORE}, so --binary cannot tell the object")
        return (mask != BACKGROUND).view(np.uint8) if binary else mask
