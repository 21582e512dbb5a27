"""The only code that writes assignments, revisions, readings, verdicts and frames' states."""

import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import ColumnElement, Connection, func, insert, select, update

from lapdata.domain.errors import ReviewError
from lapdata.domain.review import (
    ON_APPROVED,
    Channel,
    Decision,
    Person,
    Protocol,
    Purpose,
    Review,
    State,
    Tier,
)
from lapdata.domain.shapes import Annotation
from lapdata.geometry.rasterise import class_areas, rasterise
from lapdata.store.reviews import (
    NOT_EXCLUDED,
    REOPENED,
    read_annotations,
    read_team,
    review_columns,
    review_of,
)
from lapdata.store.store import Store, now, read_classes
from lapdata.store.tables import AnyRow, assignments, events, frames, readings, revisions, verdicts
from lapdata.workflows.review.proposals import read_proposals

IS_OPEN = assignments.c.closed_at.is_(None)
IS_QUEUED = frames.c.id.in_(select(assignments.c.frame_id).where(IS_OPEN).correlate(None))
FOR_REVIEW = func.coalesce(assignments.c.purpose, "").not_in(ON_APPROVED)
"""A frame has at most one such assignment open."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Who did a piece of work, through what, and with which classes and proposal before them."""

    channel: Channel
    person: Person | None
    looked_for: frozenset[int]
    assignment: str | None = None
    proposal: int | None = None


def queue_lengths(connection: Connection, *conditions: ColumnElement[bool]) -> Counter[int]:
    """How many frames each person has waiting."""
    person = assignments.c.person_id
    counted = select(person, func.count()).where(IS_OPEN, *conditions).group_by(person)
    return Counter({row[0]: row[1] for row in connection.execute(counted)})


@contextmanager
def open_desk(store: Store) -> Iterator[Desk]:
    protocol = store.protocol()
    with store.writing() as connection:
        yield Desk(connection, protocol)


class Desk:
    """Applies the state machine inside one transaction. A refused action writes nothing."""

    def __init__(self, connection: Connection, protocol: Protocol) -> None:
        self.connection = connection
        self.protocol = protocol
        self.team = read_team(connection)
        self.classes = read_classes(connection)

    def frame(self, frame_id: str) -> AnyRow:
        query = select(frames, NOT_EXCLUDED.label("included"))
        return self.connection.execute(query.where(frames.c.id == frame_id)).one()

    def hand_to(self, frame_id: str, person: Person) -> None:
        """Put a frame in somebody's queue, and out of anybody else's."""
        frame = self._to_hand_out(frame_id)
        before = review_of(frame)
        review = before.handed_to(person)
        self._save(frame_id, review)
        if before.awaits_second:
            self.note(frame_id, "read once", "it goes to review with no second reading")
        first = review.revision is None and self.protocol.reads_twice(frame_id)
        shown = {"base_revision_id": review.revision, "second_id": review.second}
        self._assign(
            frame, person, tier=review.tier, purpose=Purpose.FIRST if first else None, **shown
        )

    def hand_bare(self, frame_id: str, person: Person, purpose: Purpose) -> None:
        """Ask for a reading of a frame that has a revision. Its state stays as it is."""
        frame = self._to_hand_out(frame_id)
        if purpose is Purpose.SECOND:
            self._close(assignments.c.frame_id == frame_id)
        self._assign(frame, person, tier=Tier.ANNOTATOR, purpose=purpose)

    def take_back(self, *conditions: ColumnElement[bool]) -> list[str]:
        """End these open assignments, and return their frames. A later answer is kept aside."""
        query = select(*assignments.c["id", "frame_id", "purpose"]).join(frames)
        taken = self.connection.execute(query.where(IS_OPEN, *conditions)).all()
        for row in taken:
            if row.purpose in ON_APPROVED:
                self._close(assignments.c.id == row.id)
            else:
                self.hand_back(row.frame_id)
        return [row.frame_id for row in taken]

    def hand_back(self, frame_id: str) -> None:
        """Return a frame to its tier's open queue."""
        self._save(frame_id, review_of(self.frame(frame_id)).handed_back())

    def submit(
        self, frame_id: str, annotation: Annotation, origin: Origin, *, as_author: bool = True
    ) -> None:
        """Store new work and start its review. Its author can then never review this frame."""
        frame = self.frame(frame_id)
        revision = self._add_revision(frame, annotation, origin)
        author = origin.person if as_author else None
        self._save(frame_id, review_of(frame).submitted(revision, author, self.protocol))

    def submit_reading(self, assignment: AnyRow, annotation: Annotation, origin: Origin) -> None:
        """Store what was drawn blind. The caller has checked that the assignment can be answered.

        A first reading is also the frame's revision, and a second is shown to its reviewer. A
        reading of an approved frame changes nothing.
        """
        frame, purpose = self.frame(assignment.frame_id), assignment.purpose
        row = annotation.to_json() | {
            "frame_id": frame.id,
            "assignment_id": assignment.id,
            "truth_id": frame.revision_id if purpose in ON_APPROVED else None,
            "channel": origin.channel,
            "created_at": now(),
            "areas": class_areas(rasterise(annotation.shapes, frame.width, frame.height)),
        }
        added = self.connection.execute(insert(readings).returning(readings.c.id), row)
        reading, before = int(added.scalar_one()), review_of(frame)
        assert origin.person is not None
        if purpose == Purpose.FIRST:
            revision = self._add_revision(frame, annotation, origin)
            after = before.submitted(revision, origin.person, self.protocol)
            # When the first annotator amends their work, the second reading goes on as it was.
            awaits = before.awaits_second or before.revision is None
            after = replace(after, awaits_second=awaits, second=before.second)
            self._save(frame.id, after, assignments.c.purpose.is_distinct_from(Purpose.SECOND))
        elif purpose == Purpose.SECOND:
            self._save(frame.id, before.read_again(reading, origin.person))
        else:
            self._close(assignments.c.id == assignment.id)

    def import_approved(self, frame_id: str, annotation: Annotation, origin: Origin) -> None:
        frame = self.frame(frame_id)
        with self.connection.begin_nested():
            revision = self._add_revision(frame, annotation, origin)
            self._save(frame_id, review_of(frame).imported_as_approved(revision))

    def judge(
        self,
        frame_id: str,
        seen: int | None,
        decision: Decision,
        comment: str,
        origin: Origin,
        correction: Annotation | None = None,
    ) -> None:
        """Record a verdict on the revision that was seen, or on the reviewer's correction of it."""
        frame, person = self._visible(frame_id), origin.person
        assert person is not None
        if seen != frame.revision_id:
            raise ReviewError(
                f"{person.name} saw revision {seen}, and it is now at revision {frame.revision_id}"
            )
        if decision is Decision.REJECT and not comment.strip():
            raise ReviewError("a rejection needs a comment that says what to correct")
        with self.connection.begin_nested():
            latest = frame.revision_id
            if correction is not None:
                latest = self._add_revision(frame, correction, origin)
            before = review_of(frame)
            step = before.approved if decision is Decision.APPROVE else before.rejected
            after = step(person, latest, self.protocol)
            verdict = {
                "revision_id": latest if decision is Decision.APPROVE else seen,
                "person_id": person.id,
                "assignment_id": origin.assignment,
                "tier": before.tier,
                "decision": decision,
                "comment": comment.strip(),
                "channel": origin.channel,
                "created_at": now(),
            }
            self.connection.execute(insert(verdicts), verdict)
            self._route(frame, after)

    def reopen(self, frame_id: str, comment: str) -> None:
        """Send a frame back for another round, whatever verdicts it has."""
        frame = self.frame(frame_id)
        if frame.state in (State.UNLABELLED, State.ANNOTATING):
            raise ReviewError(f"it is {frame.state}, so there is nothing to reopen")
        self.note(frame_id, REOPENED, comment)
        self._route(frame, review_of(frame).reopened())

    def note(self, frame_id: str, kind: str, comment: str, person: Person | None = None) -> None:
        event = {"frame_id": frame_id, "kind": kind, "comment": comment, "created_at": now()}
        self.connection.execute(insert(events), event | {"person_id": person and person.id})

    def _visible(self, frame_id: str) -> AnyRow:
        frame = self.frame(frame_id)
        if frame.held:
            raise ReviewError(
                "it is held at the privacy gate; `lapdata qc release` lets it through"
            )
        return frame

    def _to_hand_out(self, frame_id: str) -> AnyRow:
        frame = self._visible(frame_id)
        if not frame.included:
            raise ReviewError("its patient is excluded, so work on it would not be used")
        return frame

    def _assign(self, frame: AnyRow, person: Person, **columns: object) -> None:
        row = {
            "id": secrets.token_hex(8),
            "frame_id": frame.id,
            "person_id": person.id,
            "round": frame.round,
            "looked_for": sorted(self.classes.foreground_ids),
            "created_at": now(),
        }
        self.connection.execute(insert(assignments), row | columns)

    def _route(self, frame: AnyRow, review: Review) -> None:
        """Save a review. A frame that needs rework goes to its annotator, if there still is one."""
        self._save(frame.id, review)
        may_go_out = frame.included and not frame.held
        if review.state is State.UNLABELLED and review.annotator and may_go_out:
            annotator = self.team[review.annotator]
            if review.obstacle(annotator) is None:
                self.hand_to(frame.id, annotator)

    def _save(self, frame_id: str, review: Review, *ending: ColumnElement[bool]) -> None:
        """Any step ends the frame's open assignments: they were answered or are out of date."""
        saving = update(frames).where(frames.c.id == frame_id)
        self.connection.execute(saving, review_columns(review))
        self._close(assignments.c.frame_id == frame_id, *ending)

    def _close(self, *which: ColumnElement[bool]) -> None:
        self.connection.execute(update(assignments).where(IS_OPEN, *which), {"closed_at": now()})

    def _add_revision(self, frame: AnyRow, annotation: Annotation, origin: Origin) -> int:
        mask = rasterise(annotation.shapes, frame.width, frame.height)
        areas, changed, start = class_areas(mask), None, None
        if origin.proposal is not None:
            start = read_proposals(self.connection, [origin.proposal])[origin.proposal].shapes
        elif frame.revision_id is not None:
            start = read_annotations(self.connection, [frame.revision_id])[frame.revision_id].shapes
        if start is not None:
            before = rasterise(start, frame.width, frame.height)
            labelled = int(np.count_nonzero(mask | before))
            changed = int(np.count_nonzero(mask != before)) / max(labelled, 1)
        drawn = self.classes.foreground_ids & areas.keys()
        revision = annotation.to_json() | {
            "frame_id": frame.id,
            "parent_id": frame.revision_id,
            "person_id": origin.person and origin.person.id,
            "assignment_id": origin.assignment,
            "channel": origin.channel,
            "created_at": now(),
            "looked_for": sorted(origin.looked_for | drawn),
            "areas": areas,
            "proposal_id": origin.proposal,
            "changed": changed,
            "digest": annotation.digest(),
        }
        added = self.connection.execute(insert(revisions).returning(revisions.c.id), revision)
        return int(added.scalar_one())
