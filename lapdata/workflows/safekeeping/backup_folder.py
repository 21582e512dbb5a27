"""Which folders `backup` may write to, and what it clears out of them."""

import os
from collections.abc import Set
from pathlib import Path

from sqlalchemy import Connection

from lapdata.domain.errors import LapdataError, UsageError
from lapdata.store.database import format_version, open_engine, transaction
from lapdata.store.settings import GUIDELINES_FILE
from lapdata.store.store import DATABASE_FILE, Store
from lapdata.store.withdrawn import Withdrawn, read_salt
from lapdata.system.durable import sync_folder
from lapdata.workflows.intake.intake import require_text
from lapdata.workflows.privacy.withdraw_files import erase_files

OWN_FILES = ("models", "qc")
"""The folders of the user's recipes and protocols."""

_MARK = ".lapdata-backup"

# Queries that tell one piece of work from another in any copy, and the frame that it is on.
# They read the content too, since SQLite's integrity check does not see damage inside a value.
_WORK = {
    "frames": "SELECT id FROM {0}.frames",
    "revisions": "SELECT frame_id, created_at, digest, looked_for, tags, unusable, shapes "
    "FROM {0}.revisions",
    "readings": "SELECT frame_id, created_at, tags, unusable, shapes FROM {0}.readings",
    "verdicts": "SELECT r.frame_id, v.created_at, v.tier, v.decision FROM {0}.verdicts v "
    "JOIN {0}.revisions r ON r.id = v.revision_id",
    "answers": "SELECT s.frame_id, a.digest FROM {0}.answers a "
    "JOIN {0}.assignments s ON s.id = a.assignment_id",
    "events": "SELECT frame_id, created_at, kind FROM {0}.events",
    "runs": "SELECT created_at FROM {0}.runs",
    "withdrawals": "SELECT created_at FROM {0}.withdrawals",
}


def claim(store: Store, folder: Path) -> None:
    """Mark a new or empty folder as a backup. Any other must be one already."""
    require_text(folder)
    if folder.is_relative_to(store.root) or store.root.is_relative_to(folder):
        raise UsageError(f"{folder} overlaps the workspace; name a folder outside it")
    if (folder / _MARK).exists():
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is neither empty nor an earlier backup; name a new folder")
    # Otherwise a disk that is not mounted would be backed up to in name only.
    if not folder.parent.is_dir():
        raise UsageError(f"there is no folder {folder.parent}; is its disk connected?")
    folder.mkdir(exist_ok=True)
    (folder / _MARK).touch()
    sync_folder(folder.parent)


def refuse_loss(store: Store, record: Connection, folder: Path) -> None:
    """An earlier backup is replaced only by one with all of its work, less what was withdrawn."""
    database = folder / DATABASE_FILE
    if not database.exists():
        return
    with transaction(open_engine(database), database, write=False) as connection:
        format_version(connection)  # If it cannot be read, the error names it.
    withdrawn, lacking = Withdrawn(store), []
    record.exec_driver_sql("ATTACH ? AS earlier", (str(database),))
    for kind, query in _WORK.items():
        only_there = f"{query.format('earlier')} EXCEPT {query.format('main')}"
        if number := sum(row[0] not in withdrawn for row in record.exec_driver_sql(only_there)):
            lacking.append(f"{kind}: {number:,}")
    record.exec_driver_sql("DETACH earlier")
    if lacking:
        raise LapdataError(
            f"{folder} holds work that this workspace lacks ({', '.join(lacking)}): it is another "
            "study's, or newer, or somebody has worked in it, or `lapdata verify` finds one of "
            "the two damaged. Keep it, and back up to a new folder"
        )


def prune(folder: Path, kept: Set[str]) -> None:
    """Delete what the backup no longer has, and all that is left of withdrawn patients."""
    for top in ("frames", "runs", *OWN_FILES):
        for inner, _, names in os.walk(folder / top):
            place = Path(inner).relative_to(folder).as_posix()
            for name in names:
                if f"{place}/{name}" not in kept:
                    Path(inner, name).unlink()
    if GUIDELINES_FILE not in kept:
        (folder / GUIDELINES_FILE).unlink(missing_ok=True)
    # Commands that were run in the backup may have left masks, pages and exports there.
    copy = Store(folder)
    with copy.reading() as connection:
        any_withdrawn = read_salt(connection) is not None
    if any_withdrawn:
        erase_files(copy, Withdrawn(copy))
