"""Taking back what a person did with an assignment, from any editor, exactly once."""

import hashlib
import json
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal

from sqlalchemy import case, exists, func, insert, select, update

from lapdata.domain.errors import ReviewError, UsageError
from lapdata.domain.review import ON_APPROVED, Channel, Decision, Purpose, State, Tier
from lapdata.domain.shapes import Annotation
from lapdata.store.reviews import read_annotations, review_of
from lapdata.store.store import Store, now
from lapdata.store.tables import AnyRow, answers, assignments, frames, people, readings, revisions
from lapdata.workflows.review.desk import Desk, Origin, open_desk

IS_ASIDE = answers.c.doubt.is_not(None) & answers.c.resolution.is_(None)
# An answer can arrive long after it was made, as a pack or a draft does.
_UNSEEN_FROM = case(
    (revisions.c.assignment_id == assignments.c.id, answers.c.created_at),
    else_=assignments.c.created_at,
)
_IS_OVERTAKEN = exists().where(
    revisions.c.frame_id == assignments.c.frame_id, revisions.c.created_at > _UNSEEN_FROM
)


@dataclass(frozen=True, slots=True)
class Answer:
    """`comment` is a reviewer's reason or an annotator's question.

    An editor that distrusts an answer gives its `doubt`, with the `raw` result to keep.
    `annotation` is None only if the result could not be read. `proposal` is the one shown, and
    `writer` the person who wrote it last.
    """

    assignment: str
    channel: Channel
    annotation: Annotation | None
    decision: Decision | None = None
    comment: str = ""
    seconds: float | None = None
    doubt: str | None = None
    raw: Any = None
    proposal: int | None = None
    writer: int | Literal["assignee", "unknown"] = "assignee"

    def content(self) -> dict[str, Any]:
        return {
            "annotation": self.annotation and self.annotation.to_json(),
            "decision": self.decision,
            "comment": self.comment,
            "raw": self.raw,
            "proposal": self.proposal,
            "writer": self.writer,
        }


class Outcome(StrEnum):
    ACCEPTED = "accepted"
    KNOWN = "known"
    SET_ASIDE = "set_aside"


@dataclass(frozen=True, slots=True)
class Receipt:
    outcome: Outcome
    doubt: str | None = None


@dataclass(frozen=True, slots=True)
class AsideAnswer:
    """An answer that changed nothing and waits for the researcher.

    `state` is its frame's, and `overtaken` means that the frame has work that came after what
    its person saw.
    """

    id: int
    frame: str
    person: str
    tier: Tier
    doubt: str
    has_shapes: bool
    state: State
    overtaken: bool


def receive(desk: Desk, answer: Answer) -> Receipt:
    """Apply an answer, or keep it aside with the reason why it cannot count."""
    execute = desk.connection.execute
    assignment = execute(select(assignments).where(assignments.c.id == answer.assignment)).one()
    content = answer.content()
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    same = (answers.c.assignment_id == assignment.id, answers.c.digest == digest)
    if execute(select(answers.c.id).where(*same)).first():
        return Receipt(Outcome.KNOWN)
    doubt = answer.doubt
    if doubt is None:
        try:
            _apply(desk, assignment, answer)
        except ReviewError as refusal:
            doubt = str(refusal)
    record = {
        "assignment_id": assignment.id,
        "digest": digest,
        "channel": answer.channel,
        "created_at": now(),
        "seconds": answer.seconds,
    }
    execute(insert(answers), record | ({"doubt": doubt, "content": content} if doubt else {}))
    return Receipt(Outcome.SET_ASIDE, doubt) if doubt else Receipt(Outcome.ACCEPTED)


def _origin(desk: Desk, assignment: AnyRow, channel: Channel) -> Origin:
    searched = assignment.looked_for
    if assignment.tier != Tier.ANNOTATOR:
        # Correcting one shape is no search for a class that the annotator never had.
        base = revisions.c.id == assignment.base_revision_id
        searched = desk.connection.scalar(select(revisions.c.looked_for).where(base))
    return Origin(channel, desk.team[assignment.person_id], frozenset(searched), assignment.id)


def _apply(desk: Desk, assignment: AnyRow, answer: Answer) -> None:
    assert answer.annotation is not None
    origin = _origin(desk, assignment, answer.channel)
    frame_id, base = assignment.frame_id, assignment.base_revision_id
    if not _can_be_answered(desk, assignment):
        raise ReviewError("it is stale: the frame has moved on since it was handed out")
    if assignment.tier == Tier.ANNOTATOR:
        if assignment.purpose:
            desk.submit_reading(assignment, answer.annotation, origin)
        else:
            desk.submit(frame_id, answer.annotation, replace(origin, proposal=answer.proposal))
        if answer.comment:
            # No reviewer will see an approved frame, so only its log has such a remark.
            kind = "remark" if assignment.purpose in ON_APPROVED else "question"
            desk.note(frame_id, kind, answer.comment, origin.person)
        return
    if answer.decision is None:
        raise ReviewError("it has no verdict")
    changed = answer.annotation != read_annotations(desk.connection, [base])[base]
    correction = answer.annotation if changed else None
    desk.judge(frame_id, base, answer.decision, answer.comment, origin, correction)


def _can_be_answered(desk: Desk, assignment: AnyRow) -> bool:
    """An annotator may go on with their own frame until somebody has judged it, and with an
    approved frame for as long as it stays approved."""
    if not assignment.closed_at:
        return True
    if assignment.tier != Tier.ANNOTATOR or not desk.team[assignment.person_id].active:
        return False
    review = review_of(desk.frame(assignment.frame_id))
    if assignment.purpose in ON_APPROVED:
        return review.state is State.APPROVED and review.round == assignment.round
    made_for = select(revisions.c.assignment_id).where(revisions.c.id == review.revision)
    if assignment.purpose == Purpose.SECOND:
        made_for = select(readings.c.assignment_id).where(readings.c.id == review.second)
    return (
        review.tier not in (Tier.ANNOTATOR, None)
        and not review.judges
        and desk.connection.scalar(made_for) == assignment.id
    )


def aside(store: Store) -> list[AsideAnswer]:
    """The answers that were kept aside and not yet resolved."""
    shown = (answers.c.id, assignments.c.frame_id, people.c.name, assignments.c.tier)
    shapes = func.json_array_length(answers.c.content, "$.annotation.shapes")
    query = select(*shown, answers.c.doubt, shapes, frames.c.state, _IS_OVERTAKEN)
    query = query.join_from(answers, assignments).join(people)
    query = query.join(frames, frames.c.id == assignments.c.frame_id)
    with store.reading() as connection:
        return [
            AsideAnswer(r[0], r[1], r[2], Tier(r[3]), r[4], bool(r[5]), State(r[6]), r[7])
            for r in connection.execute(query.where(IS_ASIDE).order_by(answers.c.id))
        ]


def resolve(store: Store, answer_id: int, *, take: bool) -> str:
    """Take an answer's shapes as new work, which starts review again, or dismiss it.

    Its verdict never counts, and a reading of an approved frame is only ever taken as a reading.
    Either way the answer stays on record. Returns the frame's id.
    """
    with open_desk(store) as desk:
        execute = desk.connection.execute
        this = answers.c.id == answer_id
        answer = execute(select(answers).where(this, IS_ASIDE)).first()
        if answer is None:
            raise UsageError(f"no answer {answer_id} is aside; `lapdata review aside` lists them")
        asked = execute(select(assignments).where(assignments.c.id == answer.assignment_id)).one()
        if take:
            if answer.content["annotation"] is None:
                raise ReviewError(f"answer {answer_id} has no shapes to take: {answer.doubt}")
            annotation = Annotation.from_json(answer.content["annotation"])
            overtaken = select(_IS_OVERTAKEN).join_from(answers, assignments).where(this)
            if not annotation.shapes and desk.connection.scalar(overtaken):
                raise ReviewError(
                    f"answer {answer_id} has no shapes, and would replace newer work; dismiss it"
                )
            origin = _origin(desk, asked, Channel(answer.channel))
            origin = replace(origin, proposal=answer.content["proposal"])
            # Whoever really wrote it gets the credit, and so cannot go on to review it.
            by_another = (writer := answer.content["writer"]) != "assignee"
            if by_another:
                origin = replace(origin, person=desk.team.get(writer))
            if asked.purpose and not by_another and _can_be_answered(desk, asked):
                desk.submit_reading(asked, annotation, origin)
            elif asked.purpose in ON_APPROVED:
                raise ReviewError(
                    f"answer {answer_id} is a calibration reading that can no longer be compared, "
                    "or that somebody else wrote; dismiss it"
                )
            else:
                as_author = by_another or asked.tier == Tier.ANNOTATOR
                desk.submit(asked.frame_id, annotation, origin, as_author=as_author)
        execute(update(answers).where(this), {"resolution": "taken" if take else "dismissed"})
    return str(asked.frame_id)
