"""Connections to SQLite, and bringing a database to this version's format."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, NullPool, create_engine, exc

from lapdata.domain.errors import LapdataError
from lapdata.system.assets import bundled

FORMAT_VERSION = "0001"

_WAIT_FOR_LOCK_S = 120


def open_engine(path: Path, *, foreign_keys: bool = True, screen: bool = True) -> Engine:
    """`screen` is the workspace's setting, which the privacy gate asks for in SQL."""

    def connect() -> sqlite3.Connection:
        # Left to itself the driver commits before CREATE TABLE, so `transaction` begins by hand.
        connection = sqlite3.connect(path, timeout=_WAIT_FOR_LOCK_S, isolation_level=None)
        # The rollback journal stays, because WAL does not work on a network share. In that mode
        # only EXTRA makes a commit survive a power cut.
        connection.execute("PRAGMA synchronous = EXTRA")
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute(f"PRAGMA foreign_keys = {int(foreign_keys)}")
        connection.create_function("screen_is_off", 0, lambda: not screen, deterministic=True)
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=NullPool)


@contextmanager
def transaction(engine: Engine, path: Path, *, write: bool) -> Iterator[Connection]:
    """A writer takes its lock at once, as SQLite will not wait to upgrade a reader's."""
    try:
        with engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
            yield connection
    except exc.DatabaseError as error:
        if type(error) not in (exc.OperationalError, exc.DatabaseError):
            raise
        raise LapdataError(f"{path}: {error.orig}") from error


def format_version(connection: Connection) -> str | None:
    """None for a database that nothing has been written to."""
    if not connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").scalar():
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


@contextmanager
def migrating(path: Path) -> Iterator[Connection]:
    """Run the migrations, and whatever the caller adds, as one transaction."""
    from alembic import command
    from alembic.config import Config

    # With foreign keys on, rebuilding a table would delete or orphan the rows that refer to it.
    with transaction(open_engine(path, foreign_keys=False), path, write=True) as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(bundled("migrations")).replace("%", "%%"))
        command.upgrade(config, "head")
        yield connection
        if connection.exec_driver_sql("PRAGMA foreign_key_check").first():
            raise LapdataError(f"{path}: migrating would break references, so nothing was changed")
