"""Whether a database holds together."""

from collections import Counter

from sqlalchemy import Connection, exc

from lapdata.domain.faults import Check, Fault
from lapdata.store.database import broken_guards
from lapdata.store.store import DATABASE_FILE

RESTORE = "restore the workspace from a backup"


def damage_of(connection: Connection) -> Fault | None:
    """With such a fault, nothing that the database says can be trusted."""
    try:
        verdict = str(connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar())
    except exc.DatabaseError as error:
        verdict = str(error.orig)
    if verdict == "ok":
        return None
    cause = f"is damaged ({verdict.splitlines()[-1]}); {RESTORE}"
    return Fault(Check.DATABASE, DATABASE_FILE, cause)


def broken_references(connection: Connection) -> list[Fault]:
    rows = connection.exec_driver_sql("PRAGMA foreign_key_check")
    return [
        Fault(Check.DATABASE, table, f"rows that refer to lost {parent}: {number:,}; {RESTORE}")
        for (table, parent), number in sorted(Counter((r[0], r[2]) for r in rows).items())
    ]


def unguarded(connection: Connection) -> list[Fault]:
    cause = "this trigger is missing or changed, so its table is no longer append-only"
    return [Fault(Check.TRIGGERS, name, cause) for name in broken_guards(connection)]
