"""The files that the database names, each with its SHA-256."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, select

from lapdata.domain.errors import InputError, naming
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.tables import frames, runs
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads

_TO_REPAIR = "run `lapdata verify --repair`"


class Recorded(NamedTuple):
    """`name` is the path from the workspace."""

    name: str
    sha256: str

    def damage(self, root: Path) -> str | None:
        """What is wrong with this file in a workspace, if anything."""
        try:
            found = checksum_of(root / self.name)
        except FileNotFoundError:
            return "is missing"
        except OSError as error:
            return f"cannot be read: {error.strerror}"
        return None if found == self.sha256 else "does not match its checksum"

    def put(self, root: Path, content: bytes, *, sync: bool = True) -> bool:
        """Write the file into a workspace, but only if this is its content."""
        if fits := hashlib.sha256(content).hexdigest() == self.sha256:
            write_whole(root / self.name, content, sync=sync)
        return fits

    def copy(self, source: Path, target: Path, *, sync: bool = True) -> bool:
        """From one workspace to another. False if the source has no sound copy."""
        try:
            content = (source / self.name).read_bytes()
        except OSError:
            return False
        return self.put(target, content, sync=sync)


def read_sound(file: Path, sha256: str) -> bytes:
    """For whatever hands a picture on or decides by it: a damaged one often still decodes."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}; {_TO_REPAIR}") from error
    if hashlib.sha256(content).hexdigest() != sha256:
        raise InputError(f"has changed since it came in; {_TO_REPAIR}")
    return content


def require_sound(pictures: Iterable[tuple[Path, str]], progress: Progress = no_progress) -> None:
    """Before work that reads these files by their paths alone. Each comes with its SHA-256."""

    def check(picture: tuple[Path, str]) -> None:
        with naming(picture[0]):
            read_sound(*picture)

    distinct = dict.fromkeys(pictures)
    for done, _ in enumerate(in_threads(check, distinct), 1):
        progress("Checking pictures", done, len(distinct))


def checksum_of(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def recorded_files(connection: Connection) -> list[Recorded]:
    """Pictures, their blacked-out copies, and what finished runs consist of."""
    shown = select(*frames.c["image", "sha256"])
    originals = select(*frames.c["original_image", "original_sha256"])
    pictures = connection.execute(shown.union(originals).order_by("image"))
    return [*(Recorded(*row) for row in pictures), *_of_runs(connection)]


def _of_runs(connection: Connection) -> Iterator[Recorded]:
    for run in connection.execute(select(*runs.c["name", "checksums"])):
        for name, sha256 in sorted((run.checksums or {}).items()):
            yield Recorded(f"runs/{run.name}/{name}", sha256)
