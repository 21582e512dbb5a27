"""Connections to SQLite, copies of it, and bringing a database to this version's format."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from sqlalchemy import Connection, Engine, NullPool, create_engine, exc

from lapdata.domain.errors import LapdataError
from lapdata.store.tables import metadata
from lapdata.system.assets import bundled
from lapdata.system.durable import partial_beside, sync_files, sync_folder

FORMAT_VERSION = "0001"

OLDER_FORMATS = "lapdata-format-*.db"
"""The copies that migrations leave beside the database."""

GUARDS = {
    f"{table}_no_{change}": f"CREATE TRIGGER {table}_no_{change} BEFORE {change} ON {table} "
    f"BEGIN SELECT RAISE(ABORT, '{table} are append-only'); END"
    for table in ("revisions", "verdicts", "readings")
    for change in ("update", "delete")
}
"""The triggers that `migrations/` makes."""

WAIT_FOR_LOCK_S = 120

_OLDEST_SQLITE = (3, 35)  # The first with RETURNING.

# It would print a traceback when Ctrl-C comes just as a connection closes.
logging.getLogger("sqlalchemy.pool").addHandler(logging.NullHandler())


def open_engine(path: Path | str, *, foreign_keys: bool = True, screen: bool = True) -> Engine:
    """`screen` is the workspace's setting, which the privacy gate asks for in SQL."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise LapdataError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and a workspace needs "
            f"{'.'.join(map(str, _OLDEST_SQLITE))} or newer; use a Python from conda or uv"
        )

    def connect() -> sqlite3.Connection:
        # Left to itself the driver commits before CREATE TABLE, so `transaction` begins by hand.
        connection = sqlite3.connect(path, timeout=WAIT_FOR_LOCK_S, isolation_level=None)
        # The rollback journal stays, because WAL does not work on a network share. In that mode
        # only EXTRA makes a commit survive a power cut.
        connection.execute("PRAGMA synchronous = EXTRA")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA foreign_keys = {int(foreign_keys)}")
        connection.create_function("screen_is_off", 0, lambda: not screen, deterministic=True)
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=NullPool)


@contextmanager
def _naming(place: object) -> Iterator[None]:
    """Damage, a full disk and a lock that is never released are the user's to put right."""
    try:
        yield
    except exc.DatabaseError as error:
        if type(error) not in (exc.OperationalError, exc.DatabaseError):
            raise
        raise LapdataError(f"{place}: {_first_cause(error)}") from error


def _first_cause(error: BaseException) -> BaseException:
    """On a full disk SQLite rolls all back, and then the way back to a savepoint fails too."""
    first, earlier = error, error.__context__
    while isinstance(earlier, exc.DatabaseError | sqlite3.Error):
        first, earlier = earlier, earlier.__context__
    return first


@contextmanager
def transaction(engine: Engine, path: Path, *, write: bool) -> Iterator[Connection]:
    """A writer takes its lock at once, as SQLite will not wait to upgrade a reader's."""
    with _naming(path), engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        yield connection


@contextmanager
def snapshot(path: Path, *, screen: bool) -> Iterator[Connection]:
    """A private copy of one moment, page for page. Writers wait only while it is made.

    It is a temporary file with no name, so not even a kill leaves it behind.
    """
    with _naming(path), open_engine("", screen=screen).connect() as copy:
        with transaction(open_engine(path), path, write=False) as original:
            format_version(original)  # Takes the lock. The copying would wait for it forever.
            try:
                _driver(original).backup(_driver(copy))
            except sqlite3.Error as error:
                raise LapdataError(f"{path}: copying it to TMPDIR failed: {error}") from error
        yield copy


def _driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def write_copy(connection: Connection, target: Path) -> None:
    """The database as a new file, whole or not at all. Call it outside any transaction."""
    partial = partial_beside(target)
    try:
        with _naming(target):
            connection.exec_driver_sql("VACUUM INTO ?", (str(partial.absolute()),))
        sync_files([partial])
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(target.parent)


def format_version(connection: Connection) -> str | None:
    """None for a database that nothing has been written to."""
    if not connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def broken_guards(connection: Connection) -> list[str]:
    """The append-only triggers that are missing or changed."""
    listed = "SELECT sql FROM sqlite_master WHERE type = 'trigger'"
    present = set(connection.exec_driver_sql(listed).scalars())
    return [name for name, definition in GUARDS.items() if definition not in present]


def bring_up_to_date(path: Path) -> None:
    """Migrate a database of an older format. One of this format is only read."""
    if not path.is_file():
        raise LapdataError(f"{path} is missing; restore it from a backup")
    with transaction(open_engine(path), path, write=False) as connection:
        version = _known_version(connection, path)
    if version is None:
        raise LapdataError(f"{path} is empty; restore it from a backup")
    if version != FORMAT_VERSION:
        with migrating(path):
            pass


def _known_version(connection: Connection, path: Path) -> str | None:
    version = format_version(connection)
    if version is not None and version > FORMAT_VERSION:
        raise LapdataError(
            f"{path} has format {version}, and this lapdata reads {FORMAT_VERSION}; upgrade lapdata"
        )
    return version


@contextmanager
def migrating(path: Path) -> Iterator[Connection]:
    """Run the migrations, and whatever the caller adds, as one transaction.

    A database of an older format is first copied to a file beside it.
    """
    from alembic import command
    from alembic.config import Config

    # With foreign keys on, rebuilding a table would delete or orphan the rows that refer to it.
    engine = open_engine(path, foreign_keys=False)
    with transaction(engine, path, write=True) as connection:
        version, kept = _known_version(connection, path), None
        if version is not None and version != FORMAT_VERSION:
            kept = path.with_name(OLDER_FORMATS.replace("*", version))
            with engine.connect() as reader:
                write_copy(reader, kept)
        before = _row_counts(connection)
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(bundled("migrations")).replace("%", "%%"))
        command.upgrade(config, "head")
        yield connection
        if harm := _harm_done(connection, before):
            raise LapdataError(f"{path}: migrating would {harm}, so nothing was changed")
    if kept:
        logging.getLogger("lapdata").warning(
            "%s now has format %s. The earlier one is kept as %s", path, FORMAT_VERSION, kept.name
        )


def _row_counts(connection: Connection) -> Counter[str]:
    """Of the tables that this format has."""
    listed = connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type = 'table'")
    return Counter(
        {
            name: connection.exec_driver_sql(f"SELECT count(*) FROM {name}").scalar_one()
            for name in metadata.tables.keys() & set(listed.scalars())
        }
    )


def _harm_done(connection: Connection, before: Counter[str]) -> str | None:
    if shrunk := before - _row_counts(connection):
        return f"lose rows of {', '.join(sorted(shrunk))}"
    if connection.exec_driver_sql("PRAGMA foreign_key_check").first():
        return "break references"
    if guards := broken_guards(connection):
        return f"leave it without the triggers {', '.join(guards)}"
    return None
