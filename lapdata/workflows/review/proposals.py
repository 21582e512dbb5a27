"""Proposals: which frames may get one, and attaching them. They change no state."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, exists, func, insert, select

from lapdata.domain.patients import Side
from lapdata.domain.review import Decision
from lapdata.domain.shapes import Shape
from lapdata.store.gate import NOT_HELD
from lapdata.store.reviews import REOPENED, among
from lapdata.store.store import Store, now
from lapdata.store.tables import events, frames, patients, proposals, revisions, verdicts

MAY_GET_PROPOSAL = (
    NOT_HELD
    & frames.c.revision_id.is_(None)
    & frames.c.patient_id.in_(select(patients.c.id).where(patients.c.side == Side.TRAIN))
)
"""No model shapes held-out truth, so only training patients' frames. Call `fix_split` first."""

_OWN, _SOURCE, _LATER = proposals.alias(), revisions.alias(), revisions.alias()
_REJECTED = exists().where(
    _LATER.c.frame_id == _SOURCE.c.frame_id,
    _LATER.c.id >= _SOURCE.c.id,
    verdicts.c.revision_id == _LATER.c.id,
    verdicts.c.decision == Decision.REJECT,
)
_REOPENED = exists().where(
    events.c.frame_id == _SOURCE.c.frame_id,
    events.c.kind == REOPENED,
    events.c.created_at > _SOURCE.c.created_at,
)
# Shapes that were sent back would spread their error to every frame that they were carried to.
_STANDS = ~exists().where(_SOURCE.c.id == _OWN.c.source_revision_id, _REJECTED | _REOPENED)
_LATEST = select(func.max(_OWN.c.id)).where(_OWN.c.frame_id == frames.c.id, _STANDS)
LATEST_PROPOSAL = _LATEST.correlate(frames).scalar_subquery()
"""Of a row of `frames`: the id of its latest proposal that still stands."""

CARRIED_TO_IDS = select(_OWN.c.frame_id).where(_OWN.c.run_id.is_(None), _STANDS)


@dataclass(frozen=True, slots=True)
class Proposal:
    """Shapes from a run, or carried over from another frame's revision."""

    frame: str
    shapes: tuple[Shape, ...]
    run_id: int | None = None
    source_revision_id: int | None = None
    id: int | None = None


def attach(store: Store, new: Iterable[Proposal]) -> list[str]:
    """Make these the frames' latest proposals. Returns the frames that may still get one."""
    by_frame = {proposal.frame: proposal for proposal in new}
    with store.writing() as connection:
        query = select(frames.c.id).where(among(frames.c.id, by_frame), MAY_GET_PROPOSAL)
        allowed = list(connection.scalars(query))
        for proposal in map(by_frame.__getitem__, allowed):
            row = {
                "frame_id": proposal.frame,
                "run_id": proposal.run_id,
                "source_revision_id": proposal.source_revision_id,
                "created_at": now(),
                "shapes": [shape.to_json() for shape in proposal.shapes],
            }
            connection.execute(insert(proposals), row)
    return allowed


def latest_proposals(connection: Connection, frame_ids: Iterable[str]) -> dict[str, Proposal]:
    """The proposal to show on each of these frames that has one and may show it."""
    latest = select(LATEST_PROPOSAL).where(among(frames.c.id, frame_ids), MAY_GET_PROPOSAL)
    found = read_proposals(connection, filter(None, connection.scalars(latest.select_from(frames))))
    return {proposal.frame: proposal for proposal in found.values()}


def read_proposals(connection: Connection, ids: Iterable[int]) -> dict[int, Proposal]:
    return {
        row.id: Proposal(
            row.frame_id,
            tuple(map(Shape.from_json, row.shapes)),
            row.run_id,
            row.source_revision_id,
            row.id,
        )
        for row in connection.execute(select(proposals).where(among(proposals.c.id, ids)))
    }
