"""Verdicts typed at the terminal, and sending frames back for another round."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from sqlalchemy import select

from lapdata.domain.arguments import one_or_many
from lapdata.domain.errors import Problem, ReviewError, UsageError
from lapdata.domain.review import Channel, Decision, Person, State, Tier
from lapdata.store.reviews import find_frame, find_person
from lapdata.store.store import Store
from lapdata.store.tables import assignments, revisions, verdicts
from lapdata.workflows.review.desk import Desk, Origin, open_desk


@dataclass(frozen=True, slots=True)
class ReviewResult:
    """The new state of each frame that moved, and why the others did not."""

    states: dict[str, State]
    problems: list[Problem]


def approve(
    store: Store, frame_ids: Sequence[str], *, by: str, revision: int | None = None
) -> ReviewResult:
    """Approve frames in the tier that each waits for.

    The verdict is on `revision`; by default the one last handed to this person, else the latest.
    """
    return _judge(store, frame_ids, by, Decision.APPROVE, "", revision)


def reject(
    store: Store, frame_ids: Sequence[str], *, by: str, comment: str, revision: int | None = None
) -> ReviewResult:
    """Send frames back to their annotators, with a comment that says what to correct."""
    if not comment.strip():
        raise UsageError("a rejection needs a comment that says what to correct")
    return _judge(store, frame_ids, by, Decision.REJECT, comment, revision)


def reopen(store: Store, frame_ids: Sequence[str], *, comment: str = "") -> ReviewResult:
    """Send frames back to their annotators and through every tier again, approved or not."""
    with open_desk(store) as desk:
        return _each(desk, frame_ids, lambda frame_id: desk.reopen(frame_id, comment))


def _judge(
    store: Store,
    frame_ids: Sequence[str],
    by: str,
    decision: Decision,
    comment: str,
    revision: int | None,
) -> ReviewResult:
    with open_desk(store) as desk:
        person = find_person(desk.connection, by)
        origin = Origin(Channel.TERMINAL, person, frozenset())

        def judge(frame_id: str) -> None:
            seen = revision if revision is not None else _seen_by(desk, frame_id, person)
            desk.judge(frame_id, seen, decision, comment, origin)

        return _each(desk, frame_ids, judge)


def _seen_by(desk: Desk, frame_id: str, person: Person) -> int | None:
    frame = desk.frame(frame_id)
    theirs = select(assignments).where(
        assignments.c.frame_id == frame_id, assignments.c.person_id == person.id
    )
    last = desk.connection.execute(theirs.order_by(assignments.c.created_at.desc())).first()
    if last is None or last.tier == Tier.ANNOTATOR or last.base_revision_id == frame.revision_id:
        return cast(int | None, frame.revision_id)
    since = (verdicts.c.person_id == person.id, verdicts.c.created_at >= last.created_at)
    judged = select(verdicts.c.id).join(revisions).where(revisions.c.frame_id == frame_id, *since)
    if desk.connection.execute(judged).first():
        return cast(int | None, frame.revision_id)
    raise ReviewError(
        f"it has changed since it was handed to {person.name}; once they have seen the change, "
        f"give --revision {frame.revision_id}"
    )


def _each(desk: Desk, typed_ids: Sequence[str], act: Callable[[str], None]) -> ReviewResult:
    result = ReviewResult({}, [])
    found = [find_frame(desk.connection, typed) for typed in one_or_many(typed_ids)]
    for frame_id in dict.fromkeys(found):
        try:
            act(frame_id)
            result.states[frame_id] = State(desk.frame(frame_id).state)
        except ReviewError as refusal:
            result.problems.append(Problem(frame_id, str(refusal)))
    return result
