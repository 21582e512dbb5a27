"""What each person has waiting, with all that an editor shows beside the frame."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, case, select, union_all

from lapdata.domain.review import Tier
from lapdata.domain.shapes import Annotation
from lapdata.store.findings import SUSPICION, finding_remarks
from lapdata.store.gate import PASSES_GATE
from lapdata.store.reviews import TIME_ORDER, among, read_annotations, review_of
from lapdata.store.store import Store
from lapdata.store.tables import assignments, events, frames, patients, people, revisions, verdicts
from lapdata.workflows.privacy.screening import admit_where
from lapdata.workflows.quality.qc_rules import check_assigned
from lapdata.workflows.review.desk import IS_OPEN, IS_QUEUED
from lapdata.workflows.review.proposals import Proposal, latest_proposals
from lapdata.workflows.review.readings import read_readings

SETTLE = "It was rejected repeatedly. Please settle it: correct it and approve."
_REMARK_VERBS = {
    "reject": "rejected",
    "approve": "approved",
    "question": "asked",
    "reopened": "reopened",
}


@dataclass(frozen=True, slots=True)
class Task:
    """An open assignment. It holds no source name. `remarks` are the `findings` and the comments
    so far. `second` is another annotator's version of `base`, for the reviewer to choose."""

    assignment: str
    person_id: int
    tier: Tier
    round: int
    settling: bool
    frame: str
    patient: str
    time_s: float | None
    image: Path
    checksum: str
    width: int
    height: int
    base_revision: int | None
    base: Annotation
    remarks: tuple[str, ...]
    proposal: Proposal | None = None
    second: Annotation | None = None
    findings: tuple[str, ...] = ()

    @property
    def shown(self) -> Annotation:
        """What the editor starts from: the earlier work, or else a proposal."""
        return Annotation(self.proposal.shapes) if self.proposal else self.base


def admit_queued(store: Store) -> None:
    """A region set since, or the screen turned on, leaves queued frames behind the gate."""
    admit_where(store, IS_QUEUED)


def open_tasks(store: Store, *conditions: ColumnElement[bool]) -> list[Task]:
    """The open assignments that meet the conditions: for reviewers the most suspect first, and
    otherwise a patient at a time in time order."""
    admit_queued(store)
    check_assigned(store)
    suspicion = case((assignments.c.tier == Tier.ANNOTATOR, 0), else_=SUSPICION)
    asked = assignments.c["person_id", "tier", "base_revision_id", "purpose", "second_id"]
    query = (
        select(frames, patients.c.pseudonym, assignments.c.id.label("assignment"), *asked)
        .join_from(assignments, frames)
        .join(patients)
        .where(IS_OPEN, PASSES_GATE, *conditions)
        .order_by(suspicion.desc(), *TIME_ORDER)
    )
    with store.reading() as connection:
        rows = connection.execute(query).all()
        bases = read_annotations(connection, filter(None, (r.base_revision_id for r in rows)))
        seconds = read_readings(connection, filter(None, (row.second_id for row in rows)))
        # A reading gets the bare picture. A frame's open assignments are all readings, or none is.
        informed = [row.id for row in rows if not row.purpose]
        proposals = latest_proposals(connection, informed)
        remarks = _remarks(connection, informed)
        found = finding_remarks(connection, bases)
    for row in rows:
        version = " (version A)" if row.second_id else ""
        remarks[row.id][:0] = [line + version for line in found.get(row.base_revision_id, ())]
    return [
        Task(
            row.assignment,
            row.person_id,
            Tier(row.tier),
            row.round,
            review_of(row).settling and not row.purpose,
            row.id,
            row.pseudonym,
            row.time_s,
            store.root / row.image,
            row.sha256,
            row.width,
            row.height,
            row.base_revision_id,
            bases.get(row.base_revision_id, Annotation()),
            tuple(remarks[row.id]),
            proposals.get(row.id),
            seconds.get(row.second_id),
            tuple(found.get(row.base_revision_id, ())),
        )
        for row in rows
    ]


def _remarks(connection: Connection, frame_ids: Iterable[str]) -> dict[str, list[str]]:
    said = verdicts.c["person_id", "decision", "comment", "created_at"]
    noted = events.c["frame_id", "person_id", "kind", "comment", "created_at"]
    both = union_all(
        select(*noted), select(revisions.c.frame_id, *said).join_from(verdicts, revisions)
    ).subquery()
    query = (
        select(both, people.c.name)
        .outerjoin(people, people.c.id == both.c.person_id)
        .where(among(both.c.frame_id, frame_ids), both.c.kind.in_(_REMARK_VERBS))
        .where(both.c.comment != "")
        .order_by(both.c.created_at)
    )
    remarks: dict[str, list[str]] = defaultdict(list)
    for row in connection.execute(query):
        who = row.name or "The researcher"
        remarks[row.frame_id].append(f"{who} {_REMARK_VERBS[row.kind]}: {row.comment}")
    return remarks
