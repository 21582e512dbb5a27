"""Taking the files of frames that have not changed from an earlier export."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import starmap
from pathlib import Path

from sqlalchemy import select

from lapdata.domain.progress import Progress
from lapdata.domain.releases import Member, Rendering
from lapdata.store.releases import read_renderings
from lapdata.store.store import Store
from lapdata.store.tables import releases
from lapdata.system.durable import syncing_meanwhile
from lapdata.system.parallel import in_threads
from lapdata.workflows.export_folder import list_folder
from lapdata.workflows.export_frames import Staging
from lapdata.workflows.export_layout import Layout

_COPIED_TOGETHER = 32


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
            with syncing_meanwhile():
                return _copy(store.root / folder, stamp, wanted, staging, progress)
    return {}


def _copy(
    source: Path,
    stamp: str | None,
    wanted: Mapping[int, Rendering],
    staging: Staging,
    progress: Progress,
) -> dict[int, Rendering]:
    """Those of `wanted` whose files in `source` are still as they were written."""

    def in_kernel(name: str, _: str) -> bool:
        _clone(f"{source}/{name}", staging.path(name))
        return True

    def checked(name: str, checksum: str) -> bool:
        try:
            with open(f"{source}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                content = file.readall()
        except OSError:
            return False
        if intact := sha256(content).hexdigest() == checksum:
            staging.write(name, content)
        return intact

    with suppress(OSError):  # The kernel may refuse, as between two file systems.
        if hasattr(os, "copy_file_range") and list_folder(source).stamp == stamp:
            done = _copy_each(wanted, in_kernel, progress)
            if list_folder(source).stamp == stamp:
                return done
    return _copy_each(wanted, checked, progress)


def _copy_each(
    wanted: Mapping[int, Rendering], copy: Callable[[str, str], bool], progress: Progress
) -> dict[int, Rendering]:
    def copied(batch: list[int]) -> list[int]:
        return [one for one in batch if all(starmap(copy, wanted[one].files.items()))]

    revisions, done = list(wanted), dict[int, Rendering]()
    starts = range(0, len(revisions), _COPIED_TOGETHER)
    for good in in_threads(copied, (revisions[at : at + _COPIED_TOGETHER] for at in starts)):
        done |= {revision: wanted[revision] for revision in good}
        progress("Copying unchanged frames", len(done), len(wanted))
    return done


def _clone(source: str, target: str) -> None:
    """A file of its own. Some file systems share its blocks until one of the two is edited."""
    with open(source, "rb", buffering=0) as old, open(target, "wb", buffering=0) as new:  # noqa: PTH123
        size = os.fstat(old.fileno()).st_size
        if os.copy_file_range(old.fileno(), new.fileno(), size) != size:
            raise OSError(f"{source} was not copied whole")
