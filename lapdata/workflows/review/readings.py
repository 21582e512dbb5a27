"""Blind readings: who may give one, of which frames, and reading them back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select, true, union

from lapdata.domain.review import Person, Protocol, State
from lapdata.domain.shapes import Annotation
from lapdata.store.gate import NOT_HELD
from lapdata.store.reviews import NOT_EXCLUDED, among, read_skippers, read_team, review_of
from lapdata.store.tables import assignments, frames, proposals, readings, revisions, verdicts
from lapdata.workflows.review.desk import IS_OPEN

AWAITS_SECOND = frames.c.review["awaits_second"].as_boolean().is_(True)


@dataclass(frozen=True, slots=True)
class Awaited:
    """Frames that wait for a second reading by any of `people`: the one who has them, or else
    those who may get them. With no people they go to review as they are."""

    people: tuple[str, ...]
    frames: int


def second_readers(connection: Connection, protocol: Protocol) -> dict[str, list[Person]]:
    """Each frame that waits for its second reading, and who can give it."""
    query = select(*frames.c["id", "state", "round", "revision_id", "review"]).where(
        frames.c.id.in_(select(readings.c.frame_id)), AWAITS_SECOND, NOT_HELD, NOT_EXCLUDED
    )
    waiting = {row.id: review_of(row) for row in connection.execute(query)}
    team, skippers = read_team(connection).values(), read_skippers(connection, waiting)
    by_authors = {review.authors: review for review in waiting.values()}
    able = {key: review.second_readers(team, protocol) for key, review in by_authors.items()}
    return {
        frame: [person for person in able[review.authors] if person.id not in skippers[frame]]
        for frame, review in waiting.items()
    }


def awaited_readings(connection: Connection, protocol: Protocol) -> list[Awaited]:
    readers, team = second_readers(connection, protocol), read_team(connection)
    handed = select(*assignments.c["frame_id", "person_id"]).where(
        IS_OPEN, among(assignments.c.frame_id, readers)
    )
    readers |= {row.frame_id: [team[row.person_id]] for row in connection.execute(handed)}
    counts = Counter(tuple(person.name for person in people) for people in readers.values())
    return [Awaited(*item) for item in counts.most_common()]


def read_readings(connection: Connection, ids: Iterable[int]) -> dict[int, Annotation]:
    content = select(*readings.c["id", "shapes", "tags", "unusable"])
    rows = connection.execute(content.where(among(readings.c.id, ids)))
    return {row.id: Annotation.from_json(row._asdict()) for row in rows}


def unseen_approved(
    connection: Connection,
    person: Person,
    count: int,
    beside: Sequence[str] = (),
    only: Sequence[str] = (),
) -> list[str]:
    """Approved frames whose shapes this person cannot know, a patient at a time in turn.

    Everybody gets them in the same order, so that their readings can be compared. The patients of
    the frames that they go out `beside` come first, so that they do not stand out in a queue.
    """
    if count < 1:
        return []
    handed = select(assignments.c.frame_id).where(assignments.c.person_id == person.id)
    of_revision = select(revisions.c.frame_id)
    carried_to = proposals.c.frame_id.in_(handed) | among(proposals.c.frame_id, beside)
    seen = union(
        handed,
        of_revision.where(revisions.c.person_id == person.id),
        of_revision.join(verdicts).where(verdicts.c.person_id == person.id),
        of_revision.where(
            revisions.c.id.in_(select(proposals.c.source_revision_id).where(carried_to))
        ),
    )
    # An id is a hash, so its order has nothing to do with what the frame shows.
    turn = func.row_number().over(partition_by=frames.c.patient_id, order_by=frames.c.id)
    pool = (
        select(*frames.c["id", "patient_id"], turn.label("turn"))
        .join_from(frames, revisions, revisions.c.id == frames.c.revision_id)
        .where(frames.c.state == State.APPROVED, NOT_HELD, NOT_EXCLUDED, ~revisions.c.unusable)
        .where(among(frames.c.id, only) if only else true())
        .subquery()
    )
    theirs = select(frames.c.patient_id).where(among(frames.c.id, beside))
    query = select(pool.c.id).where(pool.c.id.not_in(seen))
    query = query.order_by(pool.c.patient_id.not_in(theirs), pool.c.turn, pool.c.id)
    return list(connection.scalars(query.limit(count)))
