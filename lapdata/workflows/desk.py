"""The only code that writes assignments, revisions, verdicts and frames' states."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection, insert, select, update

from lapdata.domain.errors import ReviewError
from lapdata.domain.review import Channel, Decision, Person, Protocol, Review, State
from lapdata.domain.shapes import Annotation
from lapdata.geometry.rasterise import class_areas, rasterise
from lapdata.store.gate import PASSES_GATE
from lapdata.store.reviews import read_annotations, read_team, review_columns, review_of
from lapdata.store.store import Store, now, read_classes
from lapdata.store.tables import AnyRow, assignments, events, frames, revisions, verdicts
from lapdata.workflows.proposals import read_proposals

IS_OPEN = assignments.c.closed_at.is_(None)


@dataclass(frozen=True, slots=True)
class Origin:
    """Who did a piece of work, through what, and with which classes and proposal before them."""

    channel: Channel
    person: Person | None
    looked_for: frozenset[int]
    assignment: str | None = None
    proposal: int | None = None


@contextmanager
def open_desk(store: Store) -> Iterator["Desk"]:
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
        query = select(frames, PASSES_GATE.label("passes_gate")).where(frames.c.id == frame_id)
        return self.connection.execute(query).one()

    def hand_to(self, frame_id: str, person: Person) -> None:
        """Put a frame in somebody's queue, and out of anybody else's."""
        frame = self._visible(frame_id)
        review = review_of(frame).handed_to(person)
        self._save(frame_id, review)
        self.connection.execute(
            insert(assignments),
            {
                "id": secrets.token_hex(8),
                "frame_id": frame_id,
                "person_id": person.id,
                "tier": review.tier,
                "round": review.round,
                "base_revision_id": review.revision,
                "looked_for": sorted(self.classes.foreground_ids),
                "created_at": now(),
            },
        )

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
        self.note(frame_id, "reopened", comment)
        self._route(frame, review_of(frame).reopened())

    def note(self, frame_id: str, kind: str, comment: str, person: Person | None = None) -> None:
        event = {"frame_id": frame_id, "kind": kind, "comment": comment, "created_at": now()}
        self.connection.execute(insert(events), event | {"person_id": person and person.id})

    def _visible(self, frame_id: str) -> AnyRow:
        frame = self.frame(frame_id)
        if not frame.passes_gate:
            raise ReviewError(
                "it is held at the privacy gate; `lapdata qc release` lets it through"
            )
        return frame

    def _route(self, frame: AnyRow, review: Review) -> None:
        """Save a review. A frame that needs rework goes to its annotator, if there still is one."""
        self._save(frame.id, review)
        if review.state is State.UNLABELLED and review.annotator and frame.passes_gate:
            annotator = self.team[review.annotator]
            if review.obstacle(annotator) is None:
                self.hand_to(frame.id, annotator)

    def _save(self, frame_id: str, review: Review) -> None:
        """Any step ends the frame's open assignment: it was answered or is out of date."""
        execute = self.connection.execute
        execute(update(frames).where(frames.c.id == frame_id), review_columns(review))
        ending = update(assignments).where(assignments.c.frame_id == frame_id, IS_OPEN)
        execute(ending, {"closed_at": now()})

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
