"""`frames` and `log`: what is in the workspace, and one frame's whole history."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select

from lapdata.domain.classes import BACKGROUND, ClassSet
from lapdata.domain.errors import UsageError
from lapdata.domain.patients import Side
from lapdata.domain.review import Purpose, State
from lapdata.store import tables
from lapdata.store.gate import HELD_FLAG, NOT_HELD
from lapdata.store.reviews import IS_ASSISTED, TIME_ORDER, find_frame, read_team
from lapdata.store.selections import SELECTION_REASON
from lapdata.store.store import Store, read_classes
from lapdata.store.tables import AnyRow, answers, assignments, events, patients, revisions, verdicts
from lapdata.workflows.intake.patients import find_patient

_FRAMES = tables.frames
_UNUSABLE = "unusable"
_FLAGS: dict[str, ColumnElement[bool]] = {
    **{flag: _FRAMES.c.flags.contains(flag) for flag in ("dark", "blank", "blurred", "frozen")},
    HELD_FLAG: ~NOT_HELD,
    _UNUSABLE: revisions.c.unusable,
}
_LISTED = _FRAMES.join(patients).outerjoin(revisions, revisions.c.id == _FRAMES.c.revision_id)


@dataclass(frozen=True, slots=True)
class FrameInfo:
    """`patient` is the pseudonym, and `split` is None until the patient has a side.

    `reason` says why `select` chose the frame, if it did.
    """

    id: str
    patient: str
    source: str
    time_s: float | None
    image: str
    width: int
    height: int
    state: str
    split: str | None
    flags: list[str]
    chosen_by: str
    reason: str | None
    revision: int | None


@dataclass(frozen=True, slots=True)
class LogEntry:
    at: str
    event: str
    person: str | None
    revision: int | None = None
    tier: str | None = None
    channel: str | None = None
    detail: str = ""


@dataclass(frozen=True, slots=True)
class FrameLog:
    frame: FrameInfo
    entries: list[LogEntry]


def frames(
    store: Store,
    *,
    state: str | None = None,
    split: str | None = None,
    patient: str | None = None,
    flag: str | None = None,
    limit: int | None = None,
) -> list[FrameInfo]:
    """The frames that fit every filter, a patient at a time in time order: all, or `limit`."""
    with store.reading() as connection:
        conditions = _conditions(connection, state, split, patient, flag)
        return describe_frames(store, connection, *conditions, limit=limit)


def count_frames(
    store: Store,
    *,
    state: str | None = None,
    split: str | None = None,
    patient: str | None = None,
    flag: str | None = None,
) -> int:
    """How many frames fit every filter."""
    with store.reading() as connection:
        conditions = _conditions(connection, state, split, patient, flag)
        return connection.scalar(select(func.count()).select_from(_LISTED).where(*conditions)) or 0


def _conditions(
    connection: Connection,
    state: str | None,
    split: str | None,
    patient: str | None,
    flag: str | None,
) -> list[ColumnElement[bool]]:
    for value, known in ((state, tuple(State)), (split, tuple(Side)), (flag, tuple(_FLAGS))):
        if value is not None and value not in known:
            raise UsageError(f'"{value}" is not one of: {", ".join(known)}')
    filters = ((_FRAMES.c.state, state), (patients.c.side, split))
    conditions = [column == value for column, value in filters if value is not None]
    if flag is not None:
        conditions.append(_FLAGS[flag])
    if patient is not None:
        if (patient_id := find_patient(connection, patient)) is None:
            raise UsageError(f'there is no patient "{patient}"; see `lapdata patients list`')
        conditions.append(_FRAMES.c.patient_id == patient_id)
    return conditions


def describe_frames(
    store: Store, connection: Connection, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[FrameInfo]:
    query = (
        select(*_FRAMES.c["id", "source", "time_s", "image", "width", "height", "state"])
        .add_columns(*_FRAMES.c["flags", "held", "chosen_by", "revision_id"])
        .add_columns(*patients.c["pseudonym", "side"], revisions.c.unusable)
        .add_columns(SELECTION_REASON.label("reason"))
        .select_from(_LISTED)
    )
    return [
        FrameInfo(
            id=row.id,
            patient=row.pseudonym,
            source=row.source,
            time_s=row.time_s,
            image=f"{store.root}/{row.image}",
            width=row.width,
            height=row.height,
            state=row.state,
            split=row.side,
            flags=row.flags.split() + [HELD_FLAG] * row.held + [_UNUSABLE] * bool(row.unusable),
            chosen_by=row.chosen_by,
            reason=row.reason,
            revision=row.revision_id,
        )
        for row in connection.execute(query.where(*conditions).order_by(*TIME_ORDER).limit(limit))
    ]


def log(store: Store, frame: str) -> FrameLog:
    """Everything that has happened to a frame, the oldest first. The start of its id will do."""
    with store.reading() as connection:
        frame_id = find_frame(connection, frame)
        (info,) = describe_frames(store, connection, _FRAMES.c.id == frame_id)
        return FrameLog(info, sorted(_history(connection, frame_id), key=lambda entry: entry.at))


def _contents(row: AnyRow, classes: ClassSet) -> str:
    drawn = [classes.name_of(int(key)) for key in row.areas if int(key) != BACKGROUND]
    summary = "unusable frame" if row.unusable else ", ".join(drawn) or "nothing to label"
    return summary + "".join(f" #{tag}" for tag in row.tags)


def _history(connection: Connection, frame_id: str) -> Iterator[LogEntry]:
    names = {person.id: person.name for person in read_team(connection).values()}
    classes, execute = read_classes(connection), connection.execute
    revised = select(revisions, IS_ASSISTED.label("assisted"))
    for row in execute(revised.where(revisions.c.frame_id == frame_id)):
        detail = _contents(row, classes) + " (with click to segment)" * row.assisted
        if row.proposal_id is not None:
            detail += f" (from proposal {row.proposal_id}, {row.changed:.0%} changed)"
        who = names.get(row.person_id)
        yield LogEntry(row.created_at, "revision", who, row.id, None, row.channel, detail)
    for row in execute(select(verdicts).join(revisions).where(revisions.c.frame_id == frame_id)):
        given = (row.revision_id, row.tier, row.channel, row.comment)
        yield LogEntry(row.created_at, row.decision, names[row.person_id], *given)
    for row in execute(select(events).where(events.c.frame_id == frame_id)):
        yield LogEntry(row.created_at, row.kind, names.get(row.person_id), detail=row.comment)
    proposed = select(
        *tables.proposals.c["id", "created_at", "source_revision_id"], tables.runs.c.name
    )
    proposed = proposed.outerjoin_from(tables.proposals, tables.runs)
    for row in execute(proposed.where(tables.proposals.c.frame_id == frame_id)):
        source = f"run {row.name}" if row.name else f"revision {row.source_revision_id}"
        yield LogEntry(row.created_at, "proposed", None, detail=f"proposal {row.id}, from {source}")
    asked = assignments.c.frame_id == frame_id
    for row in execute(select(assignments).where(asked)):
        detail = f"{row.purpose} reading, blind" if row.purpose else f"round {row.round}"
        handed = (row.base_revision_id, row.tier, None, detail)
        yield LogEntry(row.created_at, "assigned", names[row.person_id], *handed)
    drawn_blind = select(tables.readings, *assignments.c["person_id", "purpose"])
    drawn_blind = drawn_blind.join(assignments, assignments.c.id == tables.readings.c.assignment_id)
    # A first reading is in the log as its revision.
    for row in execute(drawn_blind.where(asked, assignments.c.purpose != Purpose.FIRST)):
        who, detail = names[row.person_id], f"{_contents(row, classes)} ({row.purpose})"
        yield LogEntry(row.created_at, "reading", who, None, None, row.channel, detail)
    doubtful = select(answers, assignments.c.person_id, assignments.c.tier).join(assignments)
    for row in execute(doubtful.where(asked, answers.c.doubt.is_not(None))):
        detail = f"answer {row.id} ({row.resolution or 'unresolved'}): {row.doubt}"
        who = names[row.person_id]
        yield LogEntry(row.created_at, "set aside", who, None, row.tier, row.channel, detail)
