"""Holding frames at the privacy gate, and releasing them, by hand. The screen never undoes it."""

from collections.abc import Sequence

from sqlalchemy import ColumnElement, and_, select, update

from lapdata.domain.arguments import one_or_many
from lapdata.domain.errors import UsageError
from lapdata.store.gate import NOT_HELD
from lapdata.store.reviews import TIME_ORDER, among, find_frame
from lapdata.store.store import Store
from lapdata.store.tables import frames
from lapdata.workflows.privacy.screening import hold_frame
from lapdata.workflows.review.desk import Desk, open_desk


def hold(
    store: Store, frame_ids: Sequence[str], reason: str = "", *, through: str | None = None
) -> list[str]:
    """Keep frames from people, training and exports. Returns their full ids.

    With `through`, hold every frame from the one named to that one.
    """
    with open_desk(store) as desk:
        chosen = _decide(desk, _named(desk, frame_ids, through))
        for frame_id, is_held in chosen.items():
            if not is_held:
                hold_frame(desk, frame_id, reason)
    return list(chosen)


def release(
    store: Store, frame_ids: Sequence[str], reason: str = "", *, through: str | None = None
) -> list[str]:
    """Let frames through the gate. Returns their full ids.

    With `through`, release the held frames from the one named to that one.
    """
    with open_desk(store) as desk:
        named = _named(desk, frame_ids, through)
        # Nobody has vouched for the frames between two stretches, so those still get screened.
        chosen = _decide(desk, named if through is None else named & ~NOT_HELD)
        desk.connection.execute(update(frames).where(among(frames.c.id, chosen)), {"held": False})
        for frame_id, was_held in chosen.items():
            if was_held:
                desk.note(frame_id, "released", reason)
    return list(chosen)


def _named(desk: Desk, typed_ids: Sequence[str], through: str | None) -> ColumnElement[bool]:
    frame_ids = [find_frame(desk.connection, typed) for typed in one_or_many(typed_ids)]
    if through is None:
        return among(frames.c.id, frame_ids)
    if len(frame_ids) != 1:
        raise UsageError("with --through, name one frame: the first of the stretch")
    first, last = desk.frame(frame_ids[0]), desk.frame(find_frame(desk.connection, through))
    times = first.time_s, last.time_s
    if None in times or (first.patient_id, first.sequence) != (last.patient_id, last.sequence):
        raise UsageError(f"{first.id} and {last.id} are not frames of one video")
    same_video = frames.c.patient_id == first.patient_id, frames.c.sequence == first.sequence
    return and_(*same_video, frames.c.time_s.between(*sorted(times)))


def _decide(desk: Desk, which: ColumnElement[bool]) -> dict[str, bool]:
    """Take these frames out of the screen's hands. Returns whether each is held so far."""
    desk.connection.execute(update(frames).where(which), {"by_hand": True})
    rows = desk.connection.execute(
        select(*frames.c["id", "held"]).where(which).order_by(*TIME_ORDER)
    )
    return {row.id: row.held for row in rows}
