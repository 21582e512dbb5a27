"""Holding frames at the privacy gate, and releasing them, by hand."""

from collections.abc import Sequence

from sqlalchemy import update

from lapdata.store.reviews import find_frame
from lapdata.store.store import Store
from lapdata.store.tables import frames
from lapdata.workflows.desk import open_desk


def hold(store: Store, frame_ids: Sequence[str], reason: str = "") -> list[str]:
    """Keep frames from people, training and exports. Returns their full ids."""
    return _set_held(store, frame_ids, True, reason)


def release(store: Store, frame_ids: Sequence[str], reason: str = "") -> list[str]:
    """Let held frames through the gate again. Returns their full ids."""
    return _set_held(store, frame_ids, False, reason)


def _set_held(store: Store, typed_ids: Sequence[str], held: bool, reason: str) -> list[str]:
    with open_desk(store) as desk:
        frame_ids = [find_frame(desk.connection, typed) for typed in typed_ids]
        for frame_id in frame_ids:
            change = update(frames).where(frames.c.id == frame_id, frames.c.held != held)
            if desk.connection.execute(change.values(held=held)).rowcount:
                desk.note(frame_id, "held" if held else "released", reason)
            if held:
                desk.hand_back(frame_id)
    return frame_ids
