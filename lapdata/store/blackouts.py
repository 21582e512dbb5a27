"""Recording regions to black out, and keeping them on footage that changes its centre."""

from collections.abc import Iterable

from sqlalchemy import ColumnElement, Connection, select
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.privacy import Region, parse_regions, regions_text
from lapdata.store.tables import blackouts, frames, patients


def add_regions(connection: Connection, column: str, key: str, new: Iterable[Region]) -> None:
    """To those of a video or a centre: `column` is "video_id" or "centre_key"."""
    old = connection.scalar(select(blackouts.c.regions).where(blackouts.c[column] == key))
    regions = {"regions": regions_text([*parse_regions(old or ""), *new])}
    added = insert(blackouts).values({column: key} | regions)
    connection.execute(added.on_conflict_do_update([column], set_=regions))


def keep_regions(connection: Connection, footage: ColumnElement[bool], centre_key: str) -> None:
    """Call it before these frames come under another centre, which would uncover them.

    A video takes its old centre's regions as its own. A still has none of its own, so the new
    centre gets them.
    """
    leaving = (
        select(frames.c.video_id, blackouts.c.regions)
        .join_from(frames, patients)
        .join(blackouts, blackouts.c.centre_key == patients.c.centre_key)
        .where(footage, patients.c.centre_key != centre_key)
    )
    for video, regions in connection.execute(leaving.distinct()).all():
        column, key = ("video_id", video) if video else ("centre_key", centre_key)
        add_regions(connection, column, key, parse_regions(regions))
