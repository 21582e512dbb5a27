"""A workspace on the disk: its settings, its database and its folders."""

from contextlib import AbstractContextManager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from sqlalchemy import Connection, insert, select

from lapdata.domain.classes import ClassSet, LabelClass
from lapdata.domain.errors import UsageError, as_text
from lapdata.domain.review import Protocol
from lapdata.store import tables
from lapdata.store.database import bring_up_to_date, migrating, open_engine, transaction
from lapdata.store.protocols import read_protocol
from lapdata.store.settings import NEW_SETTINGS, SETTINGS_FILE, read_settings
from lapdata.system.durable import sync_folder, write_whole

DATABASE_FILE = "lapdata.db"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="microseconds")


def find_root(start: Path) -> Path | None:
    """The nearest workspace at or above a folder."""
    folders = (start, *start.parents)
    return next((folder for folder in folders if (folder / SETTINGS_FILE).is_file()), None)


def place_in(root: Path, path: Path) -> str:
    """An absolute path as a row holds it, for `root / place` to give back. What lies in the
    workspace is named from there, as the two move together."""
    return as_text(path.relative_to(root).as_posix() if path.is_relative_to(root) else path)


def _no_workspace(place: str, folder: Path) -> UsageError:
    if below := min(folder.glob(f"*/{SETTINGS_FILE}"), default=None):
        advice = f'there is one in "{below.parent}", so go there or give it as --workspace'
    else:
        advice = "go to yours, or make one with `lapdata init` or `lapdata ingest VIDEOS`"
    return UsageError(f"there is no workspace {place}; {advice}")


def read_classes(connection: Connection) -> ClassSet:
    rows = connection.execute(select(tables.classes).order_by(tables.classes.c.id))
    return ClassSet(LabelClass(row.id, row.name, row.colour, tuple(row.aliases)) for row in rows)


class Store:
    """Holds no connection between transactions, so it needs no closing."""

    def __init__(self, root: Path | str) -> None:
        if not Path(root, SETTINGS_FILE).is_file():
            raise _no_workspace(f"in {root}", Path(root))
        self.root = Path(root).resolve()
        self._database = self.root / DATABASE_FILE
        bring_up_to_date(self._database)  # First, as a newer lapdata may have settings of its own.
        self.settings = read_settings(self.root)
        self._engine = open_engine(self._database, screen=self.settings.screen)

    @classmethod
    def open(cls, folder: Path | str | None = None) -> Self:
        """The workspace in `folder`, or else the one found upward from the current folder."""
        root = find_root(Path.cwd()) if folder is None else folder
        if root is None:
            raise _no_workspace("here or above", Path())
        return cls(root)

    @classmethod
    def _create(cls, root: Path, classes: ClassSet) -> Self:
        if (root / SETTINGS_FILE).exists():
            raise UsageError(f"{root.resolve()} is already a workspace")
        root.mkdir(parents=True, exist_ok=True)
        # The settings come last and mark the workspace as made. A database found here is kept.
        with migrating(root / DATABASE_FILE) as connection:
            if not read_classes(connection):
                connection.execute(insert(tables.classes), [asdict(item) for item in classes])
        write_whole(root / SETTINGS_FILE, NEW_SETTINGS.encode())
        sync_folder(root)
        return cls(root)

    def reading(self) -> AbstractContextManager[Connection]:
        """One consistent view. Keep it short: writers wait for it."""
        return transaction(self._engine, self._database, write=False)

    def writing(self) -> AbstractContextManager[Connection]:
        return transaction(self._engine, self._database, write=True)

    def lock(self, name: str) -> AbstractContextManager[object]:
        """Wait until no other process is doing the job of this name."""
        from filelock import FileLock

        return FileLock(self.root / ".locks" / name)

    def classes(self) -> ClassSet:
        """The classes by id, from 0 for the background. Its `names` lists their names."""
        with self.reading() as connection:
            return read_classes(connection)

    def protocol(self) -> Protocol:
        return read_protocol(self.settings.protocol, self.root)
