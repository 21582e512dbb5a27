"""A run's maps and scores for each frame, kept on the disk so that each is made once.

A file's name says what it was made from, so none is ever out of date, here or in a browser's
cache. All maps are 8-bit greyscale PNGs: FiftyOne reads a palette as colours.
"""

import hashlib
import math
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.domain.errors import InputError, Problem
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.formats.masks import encode_mask, read_mask
from lapdata.integrations.fiftyone.layout import Legend
from lapdata.metrics.calibration import uncertainty
from lapdata.metrics.frames import Conventions
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads
from lapdata.workflows.learning.predict_frames import clip_files
from lapdata.workflows.learning.runs import Run
from lapdata.workflows.scoring.judging import Judge, Judged

FOLDER = "fiftyone"

SURE = 0.2
"""Below this uncertainty a pixel counts as confident, and the heatmap is clear."""

_CLIPS_AT_ONCE = 8  # Few, since the caller stops handing over frames when its time is up.
_LINES_ACROSS = 140  # A line is this fraction of a frame's width, so that it shows on a tile.


class Error(IntEnum):
    FALSE_NEGATIVE = 1
    FALSE_POSITIVE = 2
    WRONG_CLASS = 3


class Doubt(BaseModel):
    mean: float


class ClassResult(BaseModel):
    dice: float
    iou: float
    hd95: float | None
    missed_area: float
    false_alarm_area: float


class Comparison(BaseModel):
    """Areas are shares of the pixels that the truth does not ignore."""

    classes: dict[int, ClassResult]
    confidently_wrong_area: float


@dataclass(frozen=True, slots=True)
class Maps:
    outline: Path
    prediction: Path
    uncertainty: Path
    mean_uncertainty: float
    errors: Path | None = None
    comparison: Comparison | None = None


def forget_maps(store: Store, frame: str) -> None:
    shutil.rmtree(_folder_of(store, frame), ignore_errors=True)


class RunMaps:
    def __init__(self, store: Store, run: Run, device: str | None, notes: list[str]) -> None:
        from lapdata.models.predictor import Predictor
        from lapdata.models.run_files import CARD

        self._store = store
        classes = store.classes()
        plain = Judge(Merge((), classes), len(classes), classes.foreground_ids, Conventions())
        self._predictor = Predictor.load(run.folder, device)
        judge = plain.for_run(self._predictor.merge, classes, notes)
        # A class may be added while browse runs, so leave room for every id.
        self._judge = replace(judge, class_count=IGNORE)
        self._run_key = _key(run.id, (run.folder / CARD).read_bytes())

    def names_and_colours(self) -> Legend:
        """The foreground classes that the run predicts, as they are called now."""
        merge = Merge(self._judge.merge.groups, self._store.classes())
        predicted = self._judge.names
        return {item.id: (item.name, item.colour) for item in merge.classes if item.id in predicted}

    def has(self, frame: AnyRow) -> bool:
        return self._file(frame, "doubt.json").exists()

    def predict(self, rows: Iterable[AnyRow], waiting: int = 0) -> Iterator[str | Problem]:
        """Make each frame's maps, and give its id or what went wrong. `waiting` counts the job."""
        problems: list[Problem] = []
        self._predictor.expect(waiting)
        ids = [item.id for item in self._predictor.merge.classes]
        frames = ((row, row.id, self._store.root / row.image) for row in rows)
        clips = clip_files(self._store, self._predictor, frames, _CLIPS_AT_ONCE)
        yield from in_threads(
            lambda pair: self._keep(pair[0], pair[1].mask(), uncertainty(pair[1].coarse[ids])),
            self._predictor.predict_files(clips, problems),
        )
        yield from problems

    def maps(self, frame: AnyRow, truth: Example | None) -> Maps:
        """Those of a frame that the run `has`, with its errors if there is a truth."""
        try:
            doubt = Doubt.model_validate_json(self._file(frame, "doubt.json").read_bytes())
            kinds = ("outline.png", "prediction.png", "dots.png")
            outline, prediction, dots = (self._file(frame, kind) for kind in kinds)
            errors, comparison = self._compared(frame, truth) if truth else (None, None)
        except (InputError, ValidationError) as error:
            forget_maps(self._store, frame.id)
            raise InputError("its maps were damaged; the next browse makes them again") from error
        return Maps(outline, prediction, dots, doubt.mean, errors, comparison)

    def _file(self, frame: AnyRow, kind: str) -> Path:
        return _folder_of(self._store, frame.id) / f"{_key(self._run_key, frame.sha256)}-{kind}"

    def _keep(self, frame: AnyRow, mask: Mask, unsure: NDArray[np.float32]) -> str:
        enlarged = np.asarray(cv2.resize(unsure, mask.shape[::-1]), np.float32)
        heat = np.where(enlarged < SURE, 0, np.round(enlarged * 100)).astype(np.uint8)
        drawn = {"prediction": mask, "outline": _outline(mask), "heat": heat, "dots": _dotted(heat)}
        for kind, values in drawn.items():
            write_whole(self._file(frame, f"{kind}.png"), encode_mask(values), sync=False)
        # Written last, it marks the maps as complete.
        doubt = Doubt(mean=float(unsure.mean())).model_dump_json()
        write_whole(self._file(frame, "doubt.json"), doubt.encode(), sync=False)
        return str(frame.id)

    def _compared(self, frame: AnyRow, truth: Example) -> tuple[Path, Comparison]:
        key = _key(truth.mask.name, sorted(truth.looked_for))
        errors, scores = (self._file(frame, f"{key}-errors.{end}") for end in ("png", "json"))
        if not scores.exists():
            predicted = read_mask(self._file(frame, "prediction.png"))
            heat = read_mask(self._file(frame, "heat.png"))
            judged = self._judge.mask(truth, predicted)
            wrong = _errors(judged)
            comparison = _comparison(judged, int(np.count_nonzero(wrong[heat == 0])))
            write_whole(errors, encode_mask(_hatched(wrong)), sync=False)
            write_whole(scores, comparison.model_dump_json().encode(), sync=False)
        return errors, Comparison.model_validate_json(scores.read_bytes())


def _folder_of(store: Store, frame: str) -> Path:
    return store.root / FOLDER / "maps" / frame[:2] / frame


def _key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _comparison(judged: Judged, confidently_wrong: int) -> Comparison:
    pixels = max(judged.score.pixels, 1)
    classes = {
        class_id: ClassResult(
            dice=score.dice,
            iou=score.iou,
            hd95=score.hd95 if math.isfinite(score.hd95) else None,
            missed_area=score.missed * score.false_negative / pixels,
            false_alarm_area=score.false_alarm * score.false_positive / pixels,
        )
        for class_id, score in judged.score.classes.items()
    }
    return Comparison(classes=classes, confidently_wrong_area=confidently_wrong / pixels)


def _errors(judged: Judged) -> Mask:
    """The `Error` of each pixel that the scores count as wrong."""
    counted = np.array([i if judged.score.knows(i) else BACKGROUND for i in range(256)], np.uint8)
    truth, predicted = counted[judged.truth], counted[judged.predicted]
    errors = np.full(truth.shape, Error.WRONG_CLASS, np.uint8)
    errors[predicted == BACKGROUND] = Error.FALSE_NEGATIVE
    errors[truth == BACKGROUND] = Error.FALSE_POSITIVE
    errors[(predicted == truth) | (judged.truth == IGNORE)] = 0
    return errors


def _line_width(mask: Mask) -> int:
    return max(1, round(max(mask.shape) / _LINES_ACROSS))


def _outline(mask: Mask) -> Mask:
    """The rim just inside each region, which leaves the truth under it in view."""
    side = 2 * _line_width(mask) + 1
    rim = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((side, side), np.uint8))
    return np.where(rim > 0, mask, np.uint8(BACKGROUND))


def _dotted(heat: Mask) -> Mask:
    """Dots that grow with the heat. A smooth haze would hide the tissue and pass for smoke."""
    period = max(5, 2 * _line_width(heat) + 1)
    offsets = np.linspace(-1, 1, period) ** 2
    # The heat, in per cent, from which each pixel of a cell is part of its dot.
    cell = (100 * SURE + 70 * np.add.outer(offsets, offsets)).astype(np.uint8)
    height, width = heat.shape
    needed = np.tile(cell, (height // period + 1, width // period + 1))[:height, :width]
    return np.where(heat >= needed, heat, np.uint8(0))


def _hatched(errors: Mask) -> Mask:
    """Stripes, which leave the tissue and the other maps in view."""
    height, width = errors.shape
    line = _line_width(errors)
    diagonals = np.arange(height + width - 1) % (4 * line) < 1.5 * line
    stripes = np.lib.stride_tricks.sliding_window_view(diagonals, width)
    return np.where(stripes, errors, np.uint8(0))
