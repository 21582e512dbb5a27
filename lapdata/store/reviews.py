"""Reading people, frames' reviews and revisions as domain objects."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, Connection, exists, false, func, select

from lapdata.domain.errors import UsageError, did_you_mean
from lapdata.domain.patients import Side, name_key
from lapdata.domain.review import Person, Review, State, Tier
from lapdata.domain.shapes import Annotation
from lapdata.store.tables import AnyRow, events, frames, patients, people, revisions

TIME_ORDER = (frames.c.patient_id, frames.c.sequence, frames.c.time_s, frames.c.source)
"""A patient at a time, each video in time order."""

NOT_EXCLUDED = frames.c.patient_id.not_in(
    select(patients.c.id).where(patients.c.side == Side.EXCLUDED)
)

IS_UNLABELLED = func.likely(frames.c.state == State.UNLABELLED)
"""Nearly all frames are. Unless it is told so, SQLite searches them before any shorter list."""

SKIPPED, REOPENED, ASSISTED = "skipped", "reopened", "assisted"

IS_ASSISTED = (
    exists()
    .where(events.c.kind == ASSISTED, events.c.frame_id == revisions.c.frame_id)
    .where(events.c.person_id == revisions.c.person_id)
    .where(events.c.created_at <= revisions.c.created_at)
    .correlate(revisions)
)
"""Of a revision: click to segment had given its author an outline on this frame."""

FROM_PROPOSAL = (
    exists()
    .where(revisions.c.frame_id == frames.c.id, revisions.c.proposal_id.is_not(None) | IS_ASSISTED)
    .correlate(frames)
)
"""Of a frame: a model's shapes, proposed or clicked for, were before one of its authors."""

NO_TEAM = "there is no team yet; start with `lapdata team add NAME --role annotator`"

_SHORTEST_PREFIX = 4


def among(column: ColumnElement[Any], values: Iterable[str | int]) -> ColumnElement[bool]:
    """`column IN values`, for more values than SQLite takes as parameters."""
    listed = func.json_each(json.dumps(list(values))).table_valued("value")
    return column.in_(select(listed.c.value))


def read_team(connection: Connection) -> dict[int, Person]:
    return {
        row.id: Person(row.id, row.name, frozenset(map(Tier, row.roles)), row.active)
        for row in connection.execute(select(people).order_by(people.c.id))
    }


def find_person(connection: Connection, name: str, *, or_left: bool = False) -> Person:
    """The member of the team with this name."""
    team = [person for person in read_team(connection).values() if person.active or or_left]
    for person in team:
        if name_key(person.name) == name_key(name):
            return person
    hint = did_you_mean(name, (person.name for person in team))
    raise UsageError(f'"{name}" is not on the team{hint}' if team else NO_TEAM)


def frames_starting(typed: str) -> ColumnElement[bool]:
    if not isinstance(typed, str):  # Easily passed on from `frames` or `select`.
        raise UsageError(f"give a frame's id, not a {type(typed).__name__}")
    prefix = typed.strip().lower()
    if len(prefix) < _SHORTEST_PREFIX:
        return false()
    return (frames.c.id >= prefix) & (frames.c.id < prefix + "g")


def find_frame(connection: Connection, typed: str) -> str:
    """The id of the one frame whose id starts with what was typed."""
    found = connection.scalars(select(frames.c.id).where(frames_starting(typed)).limit(2)).all()
    if len(found) != 1:
        cause = "fits several frames" if found else "is no frame's id"
        raise UsageError(f'"{typed}" {cause}; `lapdata frames` lists them')
    return str(found[0])


def review_of(frame: AnyRow) -> Review:
    """The review that a row of `frames` holds."""
    rest = frame.review
    return Review(
        State(frame.state),
        frame.round,
        frame.revision_id,
        tuple(rest.get("authors", ())),
        tuple((Tier(tier), person) for tier, person in rest.get("judges", ())),
        rest.get("rejections", 0),
        rest.get("settling", False),
        rest.get("basis"),
        rest.get("awaits_second", False),
        rest.get("second"),
    )


def review_columns(review: Review) -> dict[str, Any]:
    rest = ("authors", "judges", "rejections", "settling", "basis", "awaits_second", "second")
    return {
        "state": review.state,
        "round": review.round,
        "revision_id": review.revision,
        "review": {name: getattr(review, name) for name in rest if getattr(review, name)},
    }


def read_skippers(connection: Connection, frame_ids: Iterable[str]) -> dict[str, set[int]]:
    """Who has ever skipped each of these frames."""
    skippers: dict[str, set[int]] = defaultdict(set)
    skips = select(*events.c["frame_id", "person_id"]).where(events.c.kind == SKIPPED)
    for row in connection.execute(skips.where(among(events.c.frame_id, frame_ids))):
        skippers[row.frame_id].add(row.person_id)
    return skippers


def read_annotations(connection: Connection, ids: Iterable[int]) -> dict[int, Annotation]:
    """What each of these revisions says."""
    content = select(*revisions.c["id", "shapes", "tags", "unusable"])
    rows = connection.execute(content.where(among(revisions.c.id, ids)))
    return {row.id: Annotation.from_json(row._asdict()) for row in rows}
