"""Deleting patients' rows. The schema's foreign keys say which those are."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Connection,
    Table,
    Text,
    delete,
    func,
    or_,
    select,
    type_coerce,
    update,
)

from lapdata.domain.errors import LapdataError
from lapdata.store.database import WAIT_FOR_LOCK_S, open_engine, transaction
from lapdata.store.reviews import among
from lapdata.store.tables import blackouts, metadata, patients

_IN_PLACE_OF_PSEUDONYM = "a withdrawn patient"


def erasing(database: Path) -> AbstractContextManager[Connection]:
    """With foreign keys on, each deleted row would cost a scan of the tables that refer to it."""
    return transaction(open_engine(database, foreign_keys=False), database, write=True)


def rows_of(table: Table, patient_ids: Collection[int]) -> ColumnElement[bool] | None:
    """A row is a patient's if it cannot exist without one that is. None where no row can be."""
    if table is patients:
        return among(patients.c.id, patient_ids)
    owners = [
        refers
        for key in table.foreign_keys
        if not key.parent.nullable or key.parent is blackouts.c.video_id
        if (refers := _refers_to(key.parent, key.column, patient_ids)) is not None
    ]
    return or_(*owners) if owners else None


def _refers_to(
    column: Column[object], target: Column[object], patient_ids: Collection[int]
) -> ColumnElement[bool] | None:
    theirs = rows_of(target.table, patient_ids)
    return None if theirs is None else column.in_(select(target).where(theirs).correlate(None))


def erase_rows(
    connection: Connection, patient_ids: Collection[int], pseudonyms: Collection[str]
) -> None:
    """In a transaction from `erasing`. Other rows stay, less what they say of these patients."""
    with _without_triggers(connection):
        for table in metadata.sorted_tables:
            _let_go(connection, table, patient_ids)
        for table in reversed(metadata.sorted_tables):
            if (theirs := rows_of(table, patient_ids)) is not None:
                connection.execute(delete(table).where(theirs))
            for pseudonym in pseudonyms:
                _strike_out(connection, table, pseudonym)
    if connection.exec_driver_sql("PRAGMA foreign_key_check").first():
        raise LapdataError("erasing would break references, so nothing was changed")


def _let_go(connection: Connection, table: Table, patient_ids: Collection[int]) -> None:
    theirs = rows_of(table, patient_ids)
    others = [] if theirs is None else [theirs.is_not(True)]
    for key in table.foreign_keys:
        refers = _refers_to(key.parent, key.column, patient_ids)
        if key.parent.nullable and refers is not None:
            connection.execute(update(table).where(refers, *others).values({key.parent: None}))


def _strike_out(connection: Connection, table: Table, pseudonym: str) -> None:
    texts = {c: type_coerce(c, Text) for c in table.c if isinstance(c.type, Text | JSON)}
    if texts:
        naming = or_(*(func.instr(text, pseudonym) > 0 for text in texts.values()))
        struck = {c: func.replace(t, pseudonym, _IN_PLACE_OF_PSEUDONYM) for c, t in texts.items()}
        connection.execute(update(table).where(naming).values(struck))


@contextmanager
def _without_triggers(connection: Connection) -> Iterator[None]:
    """The append-only guards. No other connection ever sees them missing."""
    listed = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"
    triggers = connection.exec_driver_sql(listed).all()
    for name, _ in triggers:
        connection.exec_driver_sql(f'DROP TRIGGER "{name}"')
    yield
    for _, definition in triggers:
        connection.exec_driver_sql(definition)


def compact(database: Path) -> None:
    """Write any SQLite file anew, so that no free page, gap in a page or log holds old rows."""
    try:
        with closing(sqlite3.connect(database, timeout=WAIT_FOR_LOCK_S)) as connection:
            connection.execute("VACUUM")
            busy = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.Error as error:
        raise LapdataError(f"{database}: {error}") from error
    if busy:
        raise LapdataError(f"{database}: another program keeps reading it")
