"""The report's latest evaluation: the kept scores, whether they still hold, and overlays."""

import io
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from sqlalchemy import select

from lapdata.domain.classes import LabelClass
from lapdata.domain.errors import InputError
from lapdata.domain.merging import Merge
from lapdata.domain.patients import USABLE_SIDES
from lapdata.formats.masks import read_mask
from lapdata.formats.overlay import Overlay
from lapdata.metrics.frames import Conventions
from lapdata.metrics.summary import Summary
from lapdata.store.cache import Source
from lapdata.store.gate import PASSES_GATE
from lapdata.store.store import Store
from lapdata.store.tables import frames, patients
from lapdata.workflows.learning.runs import list_runs
from lapdata.workflows.privacy.screening import admit_where
from lapdata.workflows.scoring.evaluation_record import (
    Record,
    Specimen,
    approved_revisions,
    read_records,
)

_LONGEST_SIDE = 560


@dataclass(frozen=True, slots=True)
class ShownFrame:
    """`kind` is best, typical or worst. `dice` is the mean over the frame's classes."""

    kind: str
    frame: str
    patient: str
    dice: float


@dataclass(frozen=True, slots=True)
class SideScores:
    """Since the scoring, `changed` frames were revised, reopened, held or moved to another side,
    and `added` ones were approved or moved here. `withheld` examples can no longer be shown."""

    split: str
    tuning: bool
    conventions: Conventions
    summary: Summary
    notes: list[str]
    problems: int
    changed: int
    added: int
    examples: list[ShownFrame]
    withheld: int


@dataclass(frozen=True, slots=True)
class LatestEvaluation:
    """Each side on which the run that was scored last has been scored.

    `run`, `recipe` and `seed` are None for another tool's masks.
    """

    run: str | None
    recipe: str | None
    seed: int | None
    used_withdrawn: bool
    sides: list[SideScores]


@dataclass(frozen=True, slots=True)
class Scores:
    """`overlays` has JPEGs of each example frame: bare, with its truth, and with the prediction."""

    latest: LatestEvaluation | None
    never_evaluated: list[str]
    overlays: dict[str, list[bytes]]


def latest_scores(store: Store) -> Scores:
    runs = {run.name: run for run in list_runs(store) if run.finished}
    records = [record for record in read_records(store) if record.run in (None, *runs)]
    never = [name for name in runs if all(record.run != name for record in records)]
    if not records:
        return Scores(None, never, {})
    name, overlays = records[-1].run, dict[str, list[bytes]]()
    theirs = {record.split: record for record in records if record.run == name}
    sides = [_side(store, theirs[side], overlays) for side in USABLE_SIDES if side in theirs]
    if name is None:
        return Scores(LatestEvaluation(None, None, None, False, sides), never, overlays)
    run = runs[name]
    latest = LatestEvaluation(name, run.recipe, run.seed, bool(run.withdrawn_at), sides)
    return Scores(latest, never, overlays)


def _side(store: Store, record: Record, overlays: dict[str, list[bytes]]) -> SideScores:
    classes = Merge(record.merge, store.classes()).classes
    names = {item.id: item.name for item in classes}
    # A screen that was turned on since, with no weights, leaves the frames behind the gate.
    with suppress(InputError):
        admit_where(store, frames.c.id.in_([one.frame for one in record.specimens.values()]))
    with store.reading() as connection:
        approved = approved_revisions(connection, record.split)
    changed = {frame for frame, scored in record.scored.items() if approved.get(frame) != scored}
    examples = []
    for kind, specimen in record.specimens.items():
        if specimen.frame not in changed and (shown := _shown(store, specimen, classes)):
            patient, overlays[specimen.frame] = shown
            examples.append(ShownFrame(kind, specimen.frame, patient, specimen.dice))
    renamed = [replace(item, name=names[item.id]) for item in record.summary.classes]
    return SideScores(
        split=record.split,
        tuning=record.tuning,
        conventions=record.conventions,
        summary=replace(record.summary, classes=renamed),
        notes=record.notes,
        problems=record.problems,
        changed=len(changed),
        added=len(approved.keys() - record.scored.keys() - set(record.passed_over)),
        examples=examples,
        withheld=len(record.specimens) - len(examples),
    )


def _shown(
    store: Store, specimen: Specimen, classes: Sequence[LabelClass]
) -> tuple[str, list[bytes]] | None:
    """Not if a region was blacked out since: the prediction could trace what it hides."""
    query = select(patients.c.pseudonym, frames.c.image).join_from(frames, patients)
    same = (frames.c.id == specimen.frame, frames.c.sha256 == specimen.checksum)
    with store.reading() as connection:
        row = connection.execute(query.where(*same, PASSES_GATE)).first()
    if row is None:
        return None
    try:
        picture = Image.fromarray(Source(store.root / row.image, specimen.checksum).picture())
    except InputError:
        return None
    return row.pseudonym, list(_jpegs(picture, specimen, classes))


def _jpegs(
    picture: Image.Image, specimen: Specimen, classes: Sequence[LabelClass]
) -> Iterator[bytes]:
    width, height = (max(1, side * _LONGEST_SIDE // max(picture.size)) for side in picture.size)
    bare, overlay = np.array(picture.resize((width, height))), Overlay(classes, (width, height))
    masks = (Image.fromarray(read_mask(b64decode(m))) for m in (specimen.truth, specimen.predicted))
    small = (np.array(mask.resize((width, height), Image.Resampling.NEAREST)) for mask in masks)
    for shown in (bare, *(overlay.painted(bare, mask) for mask in small)):
        Image.fromarray(shown).save(content := io.BytesIO(), "JPEG", quality=85)
        yield content.getvalue()
