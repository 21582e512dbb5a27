"""The record of exports: enough to write each one again."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import Connection, Text, select, type_coerce
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.errors import UsageError
from lapdata.domain.releases import Member, Rendering, Shown
from lapdata.store.reviews import among
from lapdata.store.store import now
from lapdata.store.tables import AnyRow, frames, release_revisions, releases, renderings, revisions

MEMBER_COLUMNS = (
    *frames.c["width", "height"],
    *(type_coerce(column, Text) for column in revisions.c["looked_for", "tags"]),
)
"""What never changes of a member. `listed` reads the last two."""

_HELD = release_revisions.c
_ITS_RENDERING = (renderings.c.revision_id == _HELD.revision_id) & (
    renderings.c.digest == _HELD.rendering
)
_OWN = ("revision_id", "pseudonym", "side", "centre", "fold", "time_s", "review")


@lru_cache(1024)
def listed(text: str) -> tuple[Any, ...]:
    """A JSON list, of which a whole workspace has only a few different ones."""
    return tuple(json.loads(text))


def find_release(connection: Connection, typed: str) -> AnyRow:
    """The one release whose id starts with what was typed."""
    starting = releases.c.id.startswith(typed.strip().lower(), autoescape=True)
    found = connection.execute(select(releases).where(starting).limit(2)).all()
    if len(found) != 1 or not typed.strip():
        cause = "fits several releases" if found[1:] else "is no release's id"
        raise UsageError(f'"{typed}" {cause}; `lapdata releases` lists them')
    return found[0]


def read_members(connection: Connection, release: str) -> list[Member]:
    """Each frame as it was then, in the manifest's order."""
    query = (
        select(frames.c.id, *_HELD[_OWN], *MEMBER_COLUMNS, _HELD.rendering, renderings.c.content)
        .join_from(release_revisions, revisions)
        .join(frames, frames.c.id == revisions.c.frame_id)
        .join(renderings, _ITS_RENDERING)
        .where(_HELD.release_id == release)
        .order_by(_HELD.position)
    )
    members = []
    for *first, looked_for, tags, digest, content in connection.execute(query):
        pictures = _rendering(digest, content).pictures
        members.append(Member._make((*first, listed(looked_for), listed(tags), pictures)))
    return members


def read_renderings(connection: Connection, release: str) -> dict[tuple[int, Any], Rendering]:
    """By revision and side."""
    query = (
        select(*_HELD["revision_id", "side"], *renderings.c["digest", "content"])
        .join_from(release_revisions, renderings, _ITS_RENDERING)
        .where(_HELD.release_id == release)
    )
    rows = connection.execute(query).all()
    return {(revision, side): _rendering(digest, text) for revision, side, digest, text in rows}


def read_regions(connection: Connection, digests: Mapping[int, str]) -> dict[int, Any]:
    """What `rendering_row` was given for COCO, by revision."""
    query = select(*renderings.c["revision_id", "digest", "regions"])
    rows = connection.execute(query.where(among(renderings.c.revision_id, digests)))
    return {revision: from_json(text) for revision, its, text in rows if its == digests[revision]}


def rendering_row(
    member: Member, files: Mapping[str, str], areas: Mapping[int, int], lost: int, regions: object
) -> tuple[Rendering, dict[str, Any]]:
    """A rendering, and its row for `save_renderings`."""
    content, coco = to_json((member.pictures, files, list(areas.items()), lost)), to_json(regions)
    digest = sha256(content + coco).hexdigest()[:16]
    row = {"revision_id": member.revision, "digest": digest}
    texts = {"content": content.decode(), "regions": coco.decode()}
    return _rendering(digest, texts["content"]), row | texts


def save_renderings(connection: Connection, rows: Sequence[dict[str, Any]]) -> None:
    connection.execute(insert(renderings).on_conflict_do_nothing(), rows)


def record_release(
    connection: Connection, release: Mapping[str, Any], held: Iterable[tuple[Member, Rendering]]
) -> None:
    """Nothing changes if the release is known."""
    new = insert(releases).values(created_at=now(), **release).on_conflict_do_nothing()
    if connection.execute(new).rowcount:
        columns = ("release_id", *_OWN, "position", "rendering")
        # SQLAlchemy's own handling of each row would take longer than SQLite does.
        connection.exec_driver_sql(
            f"INSERT INTO {release_revisions.name} ({', '.join(columns)}) "
            f"VALUES ({', '.join('?' * len(columns))})",
            [
                (release["id"], *member[1 : len(_OWN) + 1], position, rendering.digest)
                for position, (member, rendering) in enumerate(held)
            ],
        )


def _rendering(digest: str, content: str) -> Rendering:
    pictures, files, areas, lost = from_json(content)
    return Rendering(digest, tuple(map(Shown._make, pictures)), files, areas, lost)
