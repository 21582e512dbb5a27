"""Proposals: which frames may get one, and attaching them. They change no state."""

from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, func, insert, select

from lapdata.domain.patients import Side
from lapdata.domain.shapes import Shape
from lapdata.store.gate import NOT_HELD
from lapdata.store.reviews import among
from lapdata.store.store import Store, now
from lapdata.store.tables import frames, patients, proposals

MAY_GET_PROPOSAL = (
    NOT_HELD
    & frames.c.revision_id.is_(None)
    & frames.c.patient_id.in_(select(patients.c.id).where(patients.c.side == Side.TRAIN))
)
"""No model shapes held-out truth, so only training patients' frames. Call `fix_split` first."""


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
    latest = (
        select(func.max(proposals.c.id))
        .join_from(proposals, frames)
        .where(among(frames.c.id, frame_ids), MAY_GET_PROPOSAL)
        .group_by(proposals.c.frame_id)
    )
    found = read_proposals(connection, connection.scalars(latest))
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
