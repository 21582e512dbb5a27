"""`qc blackout`: regions of a video's or a centre's pictures that are black in all that leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, delete, func, select

from lapdata.domain.arguments import one_or_many
from lapdata.domain.errors import UsageError, did_you_mean
from lapdata.domain.patients import name_key
from lapdata.domain.privacy import Region, parse_regions
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.gate_pages import encode_ruled
from lapdata.store.blackouts import add_regions
from lapdata.store.gate import NOT_HELD
from lapdata.store.pages import BLACKOUT_PAGE, WITH_THUMBNAILS
from lapdata.store.reviews import among
from lapdata.store.store import Store
from lapdata.store.tables import blackouts, frames, patients, release_revisions, revisions, videos
from lapdata.system.durable import write_whole
from lapdata.workflows.intake.segments import find_videos
from lapdata.workflows.privacy.screening import ScreenWeightsError, admit
from lapdata.workflows.review.packs import frame_in_name

_PREVIEWED = 6


@dataclass(frozen=True, slots=True)
class Blackout:
    """Of a video, by its file's name, or else of a centre."""

    video: str | None
    centre: str | None
    regions: list[str]


@dataclass(frozen=True, slots=True)
class BlackoutResult:
    """`blackouts` are all that are now set. The `releases` (exports) and the `packs` in the
    workspace's own folder were written before a new region, and may still show it."""

    blackouts: list[Blackout]
    preview: Path | None = None
    releases: list[str] = field(default_factory=list)
    packs: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def blackout(
    store: Store,
    video: str | None = None,
    *,
    centre: str | None = None,
    add: Sequence[str] = (),
    clear: bool = False,
    progress: Progress = no_progress,
) -> BlackoutResult:
    """List the regions. For a video or centre, also write a page that previews them.

    `clear` first removes its regions, and `add` adds some: "LEFT,TOP,RIGHT,BOTTOM" in percent.
    The centre "" is that of the patients who have none.
    """
    new = [Region.parse(text) for text in one_or_many(add)]
    if video is None and centre is None and not new and not clear:
        return BlackoutResult(_listed(store))
    if (video is None) == (centre is None):
        raise UsageError("name either a video or, with --centre, a centre")
    with store.writing() as connection:
        column, key, covered = _target(store.root, connection, video, centre)
        if clear:
            connection.execute(delete(blackouts).where(blackouts.c[column] == key))
        if new:
            add_regions(connection, column, key, new)
            # Before the commit, so that no kill leaves these behind.
            for name in WITH_THUMBNAILS:
                (store.root / name).unlink(missing_ok=True)
    releases, packs = _written_earlier(store, covered) if new else ([], [])
    try:
        return BlackoutResult(_listed(store), _preview(store, covered, progress), releases, packs)
    except ScreenWeightsError as error:
        return BlackoutResult(_listed(store), None, releases, packs, [f"No preview: {error}"])


def _target(
    root: Path, connection: Connection, video: str | None, centre: str | None
) -> tuple[str, str, ColumnElement[bool]]:
    """Its column and value in `blackouts`, and its frames."""
    if centre is None:
        key = find_videos(root, connection, video)[0].id
        return "video_id", key, frames.c.video_id == key
    key, known = name_key(centre), _centres(connection)
    if key not in known:
        hint = did_you_mean(centre, known.values())
        raise UsageError(f'no patient is of the centre "{centre}"{hint}')
    theirs = select(patients.c.id).where(patients.c.centre_key == key)
    return "centre_key", key, frames.c.patient_id.in_(theirs)


def _centres(connection: Connection) -> dict[str, str]:
    return {
        row[0]: row[1] for row in connection.execute(select(*patients.c["centre_key", "centre"]))
    }


def _listed(store: Store) -> list[Blackout]:
    query = select(blackouts, videos.c.path).outerjoin_from(blackouts, videos)
    with store.reading() as connection:
        centres = _centres(connection)
        return [
            Blackout(
                row.path and Path(row.path).name,
                centres.get(row.centre_key, row.centre_key),
                list(map(str, parse_regions(row.regions))),
            )
            for row in connection.execute(query.order_by(videos.c.path, blackouts.c.centre_key))
        ]


def _written_earlier(store: Store, covered: ColumnElement[bool]) -> tuple[list[str], list[Path]]:
    exported = select(release_revisions.c.release_id).join_from(release_revisions, revisions)
    exported = exported.join(frames, frames.c.id == revisions.c.frame_id).where(covered)
    files = [
        (frame, f.parent) for f in store.root.glob("packs/*/*") if (frame := frame_in_name(f.name))
    ]
    packed = select(frames.c.id).where(among(frames.c.id, (frame for frame, _ in files)), covered)
    with store.reading() as connection:
        releases = sorted(connection.scalars(exported.distinct()))
        affected = set(connection.scalars(packed))
    return releases, sorted({folder for frame, folder in files if frame in affected})


def _preview(store: Store, covered: ColumnElement[bool], progress: Progress) -> Path:
    # Ids are hashes, so the lowest are an even sample. Each size of picture gets its turn.
    turn = func.row_number().over(partition_by=frames.c["width", "height"], order_by=frames.c.id)
    sample = select(frames.c.id).where(covered, NOT_HELD).order_by(turn).limit(_PREVIEWED)
    with store.reading() as connection:
        wanted = connection.scalars(sample).all()
    passing = select(frames.c.image).where(among(frames.c.id, admit(store, wanted, progress)))
    with store.reading() as connection:
        images = connection.scalars(passing).all()
    summary = "Some frames as they now leave the workspace. The grid is in percent."
    write_whole(page := store.root / BLACKOUT_PAGE, encode_ruled(summary, images), sync=False)
    return page
