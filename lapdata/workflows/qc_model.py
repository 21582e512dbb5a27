"""Checking training patients' frames against a model that never saw their patient."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import numpy as np
from sqlalchemy import Connection, select

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, Problem, SplitError
from lapdata.domain.patients import Side
from lapdata.domain.progress import Progress
from lapdata.formats.images import read_picture
from lapdata.geometry.rasterise import rasterise
from lapdata.qc.evidence import Judge, Planted, Sign, planted_signs, signs_of
from lapdata.qc.sight import CELLS, SIZE, Floats, Sight, stretched
from lapdata.qc.thresholds import Thresholds
from lapdata.store.cache import Source
from lapdata.store.findings import IN_TRAINING, Checked, last_checks, replace_findings
from lapdata.store.gate import PASSES_GATE
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, patients, revisions
from lapdata.system.parallel import in_threads
from lapdata.workflows.links import linked_groups
from lapdata.workflows.qc_rules import CHECKABLE, Pass, basis_of, shapes_of
from lapdata.workflows.screening import admit_where
from lapdata.workflows.splitting import RATIOS, fix_split

_MOST_FITTED = 600
_GROWTH = 1.5
"""Frames are checked again when there are this many times as many to learn from."""
_BATCH = 100


class TooFewPatientsError(SplitError):
    """No frame could be judged by a model that has seen enough other patients."""


@dataclass(frozen=True, slots=True)
class _Frame:
    """`group` holds its patient and all who are linked. `nearby` are the annotated frames of the
    patient before and after it."""

    row: AnyRow
    group: tuple[int, ...]
    nearby: tuple[AnyRow, ...]


def check_by_model(
    store: Store, limits: Thresholds, device: str | None, progress: Progress
) -> Pass:
    """Check what has changed. An InputError says if the encoder's weights cannot be had."""
    _fix_split_if_of_use(store, limits)
    admit_where(store, frames.c.revision_id.is_not(None), IN_TRAINING, progress=progress)
    classes = store.classes()
    with store.reading() as connection:
        training = _training_frames(connection)
        known = last_checks(connection, by_model=True)
    _require_patients(len({frame.group for frame in training}), limits)
    generation = int(math.log(min(len(training), _MOST_FITTED), _GROWTH))
    setting = basis_of(classes.names, limits.off, generation)
    bases = {group: basis_of(setting, group) for group in {frame.group for frame in training}}
    due = [frame for frame in training if known.get(frame.row.id) != bases[frame.group]]
    if not due:
        return Pass(len(training), 0, [])
    model = _Model(store, classes, device)
    judge, signs = model.learn(_sample(training), limits, progress)
    for start in range(0, len(due), _BATCH):
        batch = due[start : start + _BATCH]
        others = model.opened([frame for frame in batch if frame.row.id not in signs])
        found = signs | {f.row.id: signs_of(model.sight(f, view), mask) for f, view, mask in others}
        done = [
            Checked(
                f.row.id, f.row.revision_id, bases[f.group], judge.doubts(own, classes, limits.off)
            )
            for f in batch
            if (own := found.get(f.row.id)) is not None
        ]
        with store.writing() as connection:
            replace_findings(connection, done, by_model=True)
        progress("Checking by model", start + len(batch), len(due))
    return Pass(len(training), len(due), list(model.problems.values()))


def _fix_split_if_of_use(store: Store, limits: Thresholds) -> None:
    """A split is for good, so it is not fixed for a check that would then have too few patients.

    Patients with no side are never shown to the model, and so remain free to be held out.
    """
    annotated = CHECKABLE.with_only_columns(frames.c.patient_id).order_by(None)
    with store.reading() as connection:
        sides = list(
            connection.scalars(select(patients.c.side).where(patients.c.id.in_(annotated)))
        )
    _require_patients(int(sides.count(Side.TRAIN) + RATIOS[Side.TRAIN] * sides.count(None)), limits)
    with suppress(SplitError):
        fix_split(store)


def _require_patients(count: int, limits: Thresholds) -> None:
    if count < limits.fewest_patients:
        raise TooFewPatientsError(
            f"it takes {limits.fewest_patients} annotated training patients who share no footage, "
            f"and this workspace gives {count}"
        )


def _training_frames(connection: Connection) -> list[_Frame]:
    query = CHECKABLE.add_columns(revisions.c.areas).where(IN_TRAINING, PASSES_GATE)
    rows = connection.execute(query).all()
    groups = {one: tuple(sorted(group)) for group in linked_groups(connection) for one in group}
    return [
        _Frame(
            row,
            groups.get(row.patient_id, (row.patient_id,)),
            tuple(
                other
                for other in rows[max(index - 1, 0) : index + 2]
                if other is not row and other.patient_id == row.patient_id
            ),
        )
        for index, row in enumerate(rows)
    ]


def _sample(training: Sequence[_Frame]) -> list[_Frame]:
    """As many of each patient as can be. Ids are hashes, so the lowest are spread evenly, and
    mostly the same ones next time."""
    turns: dict[tuple[int, ...], int] = {}
    ranked = []
    for frame in sorted(training, key=lambda frame: frame.row.id):
        turns[frame.group] = turns.get(frame.group, 0) + 1
        ranked.append((turns[frame.group], frame))
    return [frame for _, frame in sorted(ranked, key=lambda pair: pair[0])[:_MOST_FITTED]]


class _Model:
    def __init__(self, store: Store, classes: ClassSet, device: str | None) -> None:
        from lapdata.models.encoder import Encoder, FeatureCache

        self.problems: dict[str, Problem] = {}
        self._store, self._classes = store, classes
        self._features = FeatureCache(store.root, store.settings.weights, device=device)
        self._encoder = cache(lambda: Encoder.load(store.settings.weights, device))

    def learn(
        self, sample: Sequence[_Frame], limits: Thresholds, progress: Progress
    ) -> tuple[Judge, dict[str, list[Sign]]]:
        """Fit the heads and weigh the clues. Also gives the signs of the sample's frames."""
        from lapdata.models.out_of_fold import OutOfFold
        from lapdata.models.patch_head import LabelledPatches

        def labelled(frame: _Frame, mask: Mask) -> LabelledPatches:
            source, looked_for = self._source(frame), frozenset(frame.row.looked_for)
            return LabelledPatches.of(
                lambda: self._features.get(source).patches, mask, looked_for, len(self._classes)
            )

        fitted = [(frame, labelled(frame, mask)) for frame, _, mask in self.opened(sample)]
        sample = [frame for frame, _ in fitted]
        _require_patients(len({frame.group for frame in sample}), limits)
        self._features.fill([self._source(frame) for frame in sample], progress)
        progress("Learning", 0, len(sample))
        self._folds = OutOfFold([own for _, own in fitted], [frame.group[0] for frame in sample])
        signs: dict[str, list[Sign]] = {}
        planted: list[Planted] = []
        for frame, picture, mask in self.opened(sample):
            sight = self.sight(frame, picture)
            signs[frame.row.id] = signs_of(sight, mask)
            planted += planted_signs(
                sight, mask, np.random.default_rng(int(frame.row.sha256[:8], 16))
            )
            progress("Learning", len(signs), len(sample))
        return Judge((sign for own in signs.values() for sign in own), planted), signs

    def opened(self, wanted: Sequence[_Frame]) -> Iterator[tuple[_Frame, Picture, Mask]]:
        """Each frame that can be read, with its picture and its mask at SIZE."""
        from lapdata.models.segmenter import shrunk

        with self._store.reading() as connection:
            shapes = shapes_of(connection, [frame.row for frame in wanted])

        def read(frame: _Frame) -> tuple[_Frame, Picture, Mask] | None:
            row, image = frame.row, self._source(frame).image
            try:
                picture = shrunk(read_picture(image), SIZE)
            except InputError as error:
                self.problems[row.id] = Problem(str(image), str(error))
                return None
            return frame, picture, stretched(rasterise(shapes[row.id], row.width, row.height))

        return filter(None, in_threads(read, wanted))

    def sight(self, frame: _Frame, picture: Picture) -> Sight:
        source = self._source(frame)
        if self._features.has(source):
            patches = self._features.get(source).patches
        else:  # Features of every frame of a large workspace would fill the disk.
            patches = next(self._encoder().encode_each([picture])).patches
        predicted = self._folds.head_for(frame.group[0]).probabilities(patches, CELLS)
        return Sight(picture, predicted, frozenset(frame.row.looked_for), self._nearby(frame))

    def _nearby(self, frame: _Frame) -> Floats:
        shown = [[str(item.id) in row.areas for item in self._classes] for row in frame.nearby]
        return np.mean(shown or [[0.5] * len(self._classes)], 0, np.float32)

    def _source(self, frame: _Frame) -> Source:
        return Source(self._store.root / frame.row.image, frame.row.sha256)
