"""Taking the files of frames that have not changed from an earlier export."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import batched, starmap
from pathlib import Path
from shutil import copyfile

from sqlalchemy import select

from lapdata.domain.progress import Progress
from lapdata.domain.releases import Member, Rendering
from lapdata.store.recorded import checksum_of
from lapdata.store.releases import read_renderings
from lapdata.store.store import Store
from lapdata.store.tables import releases
from lapdata.system.parallel import in_threads
from lapdata.workflows.publishing.export_folder import list_folder
from lapdata.workflows.publishing.export_frames import Staging
from lapdata.workflows.publishing.export_layout import Layout

_BATCH = 32


def unchanged(
    members: Sequence[Member], earlier: Mapping[tuple[int, str | None], Rendering]
) -> dict[int, Rendering]:
    return {
        member.revision: rendering
        for member in members
        if (rendering := earlier.get((member.revision, member.side)))
        and rendering.pictures == member.pictures
    }


def copy_from_latest(
    store: Store, layout: Layout, members: Sequence[Member], staging: Staging, progress: Progress
) -> dict[int, Rendering]:
    """What the latest export of this kind has to offer, if it is still where it was written."""
    classes = store.classes()
    written = select(*releases.c["id", "options", "folder", "stamp"])
    written = written.where(releases.c.folder.is_not(None))
    with store.reading() as connection:
        rows = connection.execute(written.order_by(releases.c.created_at.desc())).all()
    for release, options, folder, stamp in rows:
        if layout.renders_like(Layout(options, classes)) and (store.root / folder).is_dir():
            with store.reading() as connection:
                wanted = unchanged(members, read_renderings(connection, release))
            source = store.root / folder
            copied = _those(wanted, partial(_copy, source, staging), "Copying frames", progress)
            # Any edit since the export, even one during the copying, has changed the stamp.
            if list_folder(source).stamp == stamp:
                return copied
            return _those(copied, partial(_is_intact, staging), "Checking the copies", progress)
    return {}


def _copy(source: Path, staging: Staging, name: str, _: str) -> bool:
    try:
        copyfile(f"{source}/{name}", staging.path(name))
    except OSError:
        return False
    return True


def _is_intact(staging: Staging, name: str, checksum: str) -> bool:
    return checksum_of(staging.folder / name) == checksum


def _those(
    renderings: Mapping[int, Rendering],
    succeeds: Callable[[str, str], bool],
    activity: str,
    progress: Progress,
) -> dict[int, Rendering]:
    """For which it succeeds on the name and checksum of every file."""

    def good_among(batch: tuple[int, ...]) -> list[int]:
        return [one for one in batch if all(starmap(succeeds, renderings[one].files.items()))]

    good: dict[int, Rendering] = {}
    for found in in_threads(good_among, batched(renderings, _BATCH)):
        good |= {revision: renderings[revision] for revision in found}
        progress(activity, len(good), len(renderings))
    return good
