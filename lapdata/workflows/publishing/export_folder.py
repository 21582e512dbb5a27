"""Folders that were exported earlier: whose they are, and whether anybody has changed them."""

import json
import os
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from sqlalchemy import select

from lapdata.domain.errors import UsageError
from lapdata.domain.releases import RELEASE_FILE, Rendering
from lapdata.store.releases import read_renderings
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, releases


@dataclass(frozen=True, slots=True)
class Listing:
    """A folder's files. Any edit changes the `stamp`, also one that restores a file's time.

    `newest_ns` is when one of them was last written.
    """

    names: set[str]
    stamp: str
    newest_ns: int


@dataclass(frozen=True, slots=True)
class OldExport:
    """A folder that holds only files of this release, each as it was written."""

    release: AnyRow
    renderings: dict[tuple[int, str | None], Rendering]
    listing: Listing


def list_folder(folder: Path) -> Listing:
    names, stamp, inner = set(), sha256(), [""] if folder.is_dir() else []
    newest_ns = 0
    while inner:
        prefix, marks = inner.pop(), []
        for entry in os.scandir(folder / prefix):
            if entry.is_dir(follow_symlinks=False):
                inner.append(f"{prefix}{entry.name}/")
            else:
                names.add(name := prefix + entry.name)
                of = entry.stat(follow_symlinks=False)
                marks.append(f"{name} {of.st_ino} {of.st_size} {of.st_mtime_ns} {of.st_ctime_ns}")
                newest_ns = max(newest_ns, of.st_mtime_ns)
        stamp.update(os.fsencode("\0".join(marks)))
    return Listing(names, stamp.hexdigest(), newest_ns)


def release_in(store: Store, folder: Path) -> AnyRow | None:
    """The release of this workspace that a folder says it holds."""
    try:
        release = str(json.loads((folder / RELEASE_FILE).read_bytes())["release"])
    except OSError, ValueError, LookupError, TypeError:
        return None
    with store.reading() as connection:
        return connection.execute(select(releases).where(releases.c.id == release)).first()


def replaceable_export(store: Store, folder: Path) -> OldExport | None:
    """None where there is nothing. Refuses a folder in which somebody's work would be lost."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return None
    if (release := release_in(store, folder)) is None:
        raise UsageError(f"{folder} is not an export of this workspace; name a new folder")
    with store.reading() as connection:
        renderings = read_renderings(connection, release.id)
    listing = list_folder(folder)
    if listing.stamp != release.stamp:
        checksums = {name: sum_ for one in renderings.values() for name, sum_ in one.files.items()}
        checksums |= release.checksums
        checksums |= {n: sha256(text.encode()).hexdigest() for n, text in release.documents.items()}
        for name in sorted(listing.names):
            file = folder / name
            known = name in checksums and not file.is_symlink()
            if not known or sha256(file.read_bytes()).hexdigest() != checksums[name]:
                raise UsageError(f"{file} was added or changed after the export; name a new folder")
    return OldExport(release, renderings, listing)


def require_untouched(folder: Path, old: OldExport | None) -> None:
    now = list_folder(folder)
    if now.stamp != old.listing.stamp if old else now.names:
        raise UsageError(f"{folder} was changed during the export; name a new folder")
