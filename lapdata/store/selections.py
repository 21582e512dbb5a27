"""Which frames `select` has chosen. Each has one event, whose comment is the reason."""

from sqlalchemy import Connection, exists, select

from lapdata.store.tables import events, frames

SELECTED = "selected"

_IS_SELECTION = events.c.kind == SELECTED
_OF_FRAME = _IS_SELECTION & (events.c.frame_id == frames.c.id)

SELECTED_IDS = select(events.c.frame_id).where(_IS_SELECTION)
IS_SELECTED = exists().where(_OF_FRAME)
SELECTION_REASON = select(events.c.comment).where(_OF_FRAME).scalar_subquery()


def any_selected(connection: Connection) -> bool:
    return bool(connection.scalar(select(exists().where(_IS_SELECTION))))
