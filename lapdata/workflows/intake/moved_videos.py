"""Videos that are no longer where they were ingested, and finding them again by their content."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, select

from lapdata.domain.errors import UsageError, as_text
from lapdata.domain.progress import Progress
from lapdata.formats.folders import walk
from lapdata.store.recorded import checksum_of
from lapdata.store.store import Store, place_in
from lapdata.store.tables import AnyRow, videos
from lapdata.system.parallel import in_threads
from lapdata.workflows.intake.ingest_videos import record_places, size_in, stamp_of
from lapdata.workflows.splits.links import Leak, enforce_links


def moved_videos(root: Path, connection: Connection) -> list[AnyRow]:
    """Those whose place holds no file of their size."""
    known = connection.execute(select(*videos.c["id", "path", "stamp"]).order_by("path"))
    return [video for video in known if _size(root / video.path) != size_in(video.stamp)]


def follow_videos(
    store: Store, folders: Sequence[Path], progress: Progress
) -> tuple[list[str], list[Leak]]:
    """Record the files below `folders` that are moved videos, whatever their names are now.

    Returns them, and the leaks that their new names bring to light. Nothing is sampled.
    """
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"--videos: there is no folder {folder}")
    with store.reading() as connection:
        wanted = {video.id: video for video in moved_videos(store.root, connection)}
    sizes = {size_in(video.stamp) for video in wanted.values()}
    candidates = [file for folder in folders for file in _files(folder) if _size(file) in sizes]
    found: dict[str, tuple[Path, str]] = {}
    identified = zip(candidates, in_threads(_key_and_stamp, candidates), strict=True)
    for done, (file, (key, stamp)) in enumerate(identified, 1):
        progress("Reading videos", done, len(candidates))
        # Of several copies, the one that has kept its name.
        if key in wanted and (key not in found or file.name == Path(wanted[key].path).name):
            found[key] = file, stamp
    if not found:
        return [], []
    places = {key: (place_in(store.root, file), stamp) for key, (file, stamp) in found.items()}
    with store.writing() as connection:
        record_places(connection, places)
        return sorted(str(file) for file, _ in found.values()), enforce_links(connection)


def _files(folder: Path) -> Iterator[Path]:
    """Those that cannot be listed are passed over, as is a name that the database cannot hold."""
    real = (Path(os.path.realpath(file)) for _, _, files in walk(folder) for file in files)
    return (file for file in dict.fromkeys(real) if as_text(file) == str(file))


def _size(file: Path) -> str | None:
    with suppress(OSError):
        return size_in(stamp_of(file))
    return None


def _key_and_stamp(file: Path) -> tuple[str, str]:
    stamp = stamp_of(file)
    return checksum_of(file), stamp
