"""Checking frames' latest revisions against the rules, which need no model."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import model_validator
from sqlalchemy import ColumnElement, Connection, case, exists, func, select, true

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, Problem
from lapdata.domain.findings import Doubt
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import State
from lapdata.domain.shapes import Shape
from lapdata.formats.images import read_picture
from lapdata.formats.toml import read_toml
from lapdata.geometry.rasterise import rasterise
from lapdata.qc.haste import haste_doubts
from lapdata.qc.neighbours import REACH, neighbour_doubts
from lapdata.qc.pictures import Thumbnail, picture_doubts
from lapdata.qc.shapes import shape_doubts
from lapdata.qc.thresholds import Thresholds
from lapdata.store.findings import Checked, is_checked, last_checks, replace_findings
from lapdata.store.gate import NOT_HELD
from lapdata.store.recorded import read_sound
from lapdata.store.reviews import TIME_ORDER, among, read_annotations
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, answers, frames, revisions
from lapdata.system.assets import find_toml
from lapdata.system.parallel import in_threads
from lapdata.workflows.review.desk import IS_QUEUED

_BATCH = 200
_AHEAD = 100
"""Frames that are checked unasked at one time, so that a large import never holds up a sync."""

IS_CHECKABLE = NOT_HELD & ~revisions.c.unusable
CHECKABLE = (
    select(*frames.c["id", "patient_id", "sequence", "time_s", "image", "sha256"])
    .add_columns(*frames.c["width", "height", "revision_id"], revisions.c.looked_for)
    .join_from(frames, revisions, revisions.c.id == frames.c.revision_id)
    .where(IS_CHECKABLE)
    .order_by(*TIME_ORDER)
)
_WITH_EFFORT = CHECKABLE.add_columns(
    case((revisions.c.proposal_id.is_not(None), revisions.c.changed)).label("changed"),
    select(func.max(answers.c.seconds))
    .where(answers.c.assignment_id == revisions.c.assignment_id)
    .scalar_subquery()
    .label("seconds"),
)


@dataclass(frozen=True, slots=True)
class Pass:
    """`frames` counts all that it covers, changed or not."""

    frames: int
    problems: list[Problem]


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """Rows of CHECKABLE, of one patient. `group` is that patient and all who are linked."""

    rows: Sequence[AnyRow]
    group: tuple[int, ...]


def read_thresholds(store: Store) -> Thresholds:
    """The shipped ones, under whichever the workspace's own file sets."""
    shipped = read_toml(find_toml("qc", "rules", None), Thresholds)

    class Own(Thresholds):
        @model_validator(mode="before")
        @classmethod
        def _over_shipped(cls, own: dict[str, Any]) -> dict[str, Any]:
            return shipped.model_dump() | own

    return read_toml(find_toml("qc", "rules", store.root), Own)


def basis_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def check_rules(
    store: Store, only: Collection[str] | None = None, progress: Progress = no_progress
) -> Pass:
    """Check what has changed: all of it, or `only` these frames and their neighbours."""
    limits, classes = read_thresholds(store), store.classes()
    near: ColumnElement[bool] = true()
    if only is not None:
        named = frames.alias()
        near = frames.c.patient_id.in_(select(named.c.patient_id).where(among(named.c.id, only)))
    with store.reading() as connection:
        rows = connection.execute(_WITH_EFFORT.where(near)).all()
        known = last_checks(connection, near, by_model=False)
    setting = basis_of(limits, classes.names)
    due = []
    for index, row in enumerate(rows):
        window = _window(rows, index, limits.neighbour_s)
        if only is None or any(other.id in only for other in window.values()):
            around = [(key, r.revision_id, r.time_s) for key, r in window.items()]
            basis = basis_of(setting, row.sha256, around)
            if known.get(row.id) != basis:
                due.append((window, basis))
    problems: dict[str, Problem] = {}
    for start in range(0, len(due), _BATCH):
        done = _check(store, due[start : start + _BATCH], classes, limits, problems)
        with store.writing() as connection:
            replace_findings(connection, done, by_model=False)
        progress("Checking rules", start + len(done), len(due))
    return Pass(len(rows), list(problems.values()))


def check_waiting(store: Store) -> None:
    """Check new work that waits for a reviewer, so that its findings can order the queues."""
    _check_new(store, frames.c.state.in_((State.IN_REVIEW, State.IN_AUDIT)), _AHEAD)


def check_assigned(store: Store) -> None:
    """Check new work that is in somebody's queue, so that its findings can be shown."""
    _check_new(store, IS_QUEUED, None)


def _check_new(store: Store, condition: ColumnElement[bool], most: int | None) -> None:
    unchecked = ~exists().where(is_checked(by_model=False)).correlate(frames)
    query = CHECKABLE.with_only_columns(frames.c.id).where(condition, unchecked).limit(most)
    with store.reading() as connection:
        new = set(connection.scalars(query))
    if new:
        check_rules(store, new)


def _window(rows: Sequence[AnyRow], index: int, gap_s: float) -> dict[int, AnyRow]:
    """A frame under the key 0, and its unbroken run of neighbours on each side."""
    window = {0: rows[index]}
    for side in (-1, 1):
        for key in range(side, side * (REACH + 1), side):
            if not (0 <= index + key < len(rows)):
                break
            inner, outer = window[key - side], rows[index + key]
            timed = inner.sequence and inner.time_s is not None and outer.time_s is not None
            together = (inner.patient_id, inner.sequence) == (outer.patient_id, outer.sequence)
            if not (timed and together and abs(inner.time_s - outer.time_s) <= gap_s):
                break
            window[key] = outer
    return window


def shapes_of(connection: Connection, rows: Collection[AnyRow]) -> dict[str, tuple[Shape, ...]]:
    annotations = read_annotations(connection, (row.revision_id for row in rows))
    return {row.id: annotations[row.revision_id].shapes for row in rows}


def _check(
    store: Store,
    due: Sequence[tuple[dict[int, AnyRow], str]],
    classes: ClassSet,
    limits: Thresholds,
    problems: dict[str, Problem],
) -> list[Checked]:
    rows = {row.id: row for window, _ in due for row in window.values()}
    with store.reading() as connection:
        shapes = shapes_of(connection, rows.values())
    thumbnails: dict[str, Thumbnail] = {}

    def look(row: AnyRow) -> list[Doubt]:
        mask = rasterise(shapes[row.id], row.width, row.height)
        doubts = shape_doubts(shapes[row.id], mask, classes, limits)
        doubts += haste_doubts(row.changed, row.seconds, limits)
        try:
            picture = read_picture(read_sound(store.root / row.image, row.sha256))
        except InputError as error:
            problems[row.id] = Problem(str(store.root / row.image), str(error))
            return doubts
        thumbnails[row.id] = Thumbnail.of(picture, mask, row.time_s or 0.0)
        return doubts + picture_doubts(thumbnails[row.id], classes, limits)

    alone = dict(zip(rows, in_threads(look, rows.values()), strict=True))
    done = []
    for window, basis in due:
        row, doubts = window[0], alone[window[0].id]
        seen = {key: thumbnails[r.id] for key, r in window.items() if r.id in thumbnails}
        if 0 in seen:
            looked_for = {key: frozenset(other.looked_for) for key, other in window.items()}
            doubts += neighbour_doubts(seen, looked_for, classes, limits)
        kept = [doubt for doubt in doubts if doubt.rule not in limits.off]
        # With a picture missing the check has no basis, so the next `qc check` tries again.
        done.append(Checked(row.id, row.revision_id, basis * (len(seen) == len(window)), kept))
    return done
