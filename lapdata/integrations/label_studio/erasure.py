"""Erasing tasks from the files of lapdata's own server, whether or not it is running.

Its API would leave them in free pages, and would need the server started.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from lapdata.integrations.label_studio.connection import LabelStudioError
from lapdata.integrations.label_studio.install import DATABASE
from lapdata.store.erasure import compact

_WAIT_FOR_LOCK_S = 60
# A result is in the wrong task if it came from a tab that was left open.
_TELLING = {
    "task": "json_extract(data, '$.key')",
    "task_completion": "result",
    "tasks_annotationdraft": "result",
}
_REFERRING = """
    SELECT t.name, k."from", k."to" FROM sqlite_master t, pragma_foreign_key_list(t.name) k
    WHERE t.type = 'table' AND k."table" = ?
"""


def erase_tasks(state: Path, is_erased: Callable[[str], bool]) -> None:
    """`is_erased` is asked about each task's key and each result. The logs are emptied."""
    if (database := state / DATABASE).exists():
        try:
            with closing(sqlite3.connect(database, timeout=_WAIT_FOR_LOCK_S)) as server, server:
                server.create_function("is_erased", 1, lambda text: is_erased(str(text)))
                server.execute("BEGIN IMMEDIATE")
                for table, telling in _TELLING.items():
                    found = server.execute(f"SELECT id FROM {table} WHERE is_erased({telling})")
                    _delete(server, table, f"id IN ({','.join(str(row[0]) for row in found)})")
        except sqlite3.Error as error:
            raise LabelStudioError(f"{database}: {error}") from error
        compact(database)
    for log in state.glob("*.log"):
        log.write_bytes(b"")  # In place, since a running server holds it open.


def _delete(server: sqlite3.Connection, table: str, condition: str) -> None:
    """Django cascades in Python, so the database does not."""
    for child, column, target in server.execute(_REFERRING, [table]).fetchall():
        refers = f'"{column}" IN (SELECT "{target}" FROM "{table}" WHERE {condition})'
        if column.startswith("parent_"):
            server.execute(f'UPDATE "{child}" SET "{column}" = NULL WHERE {refers}')
        else:
            _delete(server, child, refers)
    server.execute(f'DELETE FROM "{table}" WHERE {condition}')
