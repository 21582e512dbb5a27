"""`backup`: a consistent copy of the workspace, which opens as a workspace itself.

Recorded files never change, so adding them harms no earlier backup. All else is staged and then
renamed into place. Nothing is deleted until the new database is there.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from sqlalchemy import Connection, select
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.errors import LapdataError, Problem
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.database import snapshot, write_copy
from lapdata.store.intake_lock import intake_lock
from lapdata.store.recorded import Recorded, recorded_files
from lapdata.store.settings import GUIDELINES_FILE, SETTINGS_FILE
from lapdata.store.soundness import damage_of
from lapdata.store.store import DATABASE_FILE, Store
from lapdata.store.tables import backups, runs
from lapdata.system.durable import sync_files, sync_names, write_whole
from lapdata.system.parallel import in_threads
from lapdata.workflows.safekeeping.backup_folder import OWN_FILES, claim, prune, refuse_loss
from lapdata.workflows.safekeeping.rebuilding import rebuild_copies

_STAGING = ".incoming"


@dataclass(frozen=True, slots=True)
class BackupResult:
    """Of the backup's `files`, which leave out its database, `copied` were new or had changed.

    `problems` are damaged files. Unless it is `finished`, any earlier backup still stands.
    """

    folder: Path
    finished: bool
    files: int
    copied: int
    problems: list[Problem]


def backup(
    store: Store,
    folder: Path | str,
    *,
    skip_damaged: bool = False,
    progress: Progress = no_progress,
) -> BackupResult:
    """Copy the workspace as it is now to a new folder, or bring an earlier backup up to date.

    A recorded file of which neither has a sound copy stops it, unless `skip_damaged`.
    """
    folder = Path(folder).resolve()
    # A withdrawal waits, as it would delete pictures that the snapshot names.
    with store.lock("backup"), intake_lock(store, alone=False):
        claim(store, folder)
        with store.writing() as connection:  # Before any picture, for `withdraw` to name it.
            connection.execute(insert(backups).on_conflict_do_nothing(), {"folder": str(folder)})
        progress("Copying the database", 0, 1)
        with snapshot(store.root / DATABASE_FILE, screen=store.settings.screen) as record:
            if damage := damage_of(record):
                raise LapdataError(f"nothing was backed up, as {damage}")
            refuse_loss(store, record, folder)
            progress("Copying the database", 1, 1)
            recorded = recorded_files(record)
            copied, problems = _copy_recorded(store.root, record, recorded, folder, progress)
            kept = {file.name for file in recorded}
            if problems and not skip_damaged:
                return BackupResult(folder, False, len(kept), copied, problems)
            others = (name for name in _unrecorded(store.root, record) if name not in kept)
            present, changed = _switch_over(store.root, record, others, folder)
        kept |= present
        prune(folder, kept)
    return BackupResult(folder, True, len(kept) - len(problems), copied + changed, problems)


def _copy_recorded(
    root: Path, record: Connection, files: Sequence[Recorded], folder: Path, progress: Progress
) -> tuple[int, list[Problem]]:
    """A file that is there already is read, and copied again if it has gone bad."""

    def copy(file: Recorded) -> bool | None:
        return file.copy(root, folder, sync=False) if file.damage(folder) else None

    # A finished run's card can replace its unfinished one, so its weights must be there first.
    cards = [file for file in files if file.name.endswith(".json")]
    rest = [file for file in files if not file.name.endswith(".json")]
    outcomes = chain(in_threads(copy, rest), map(copy, cards))
    copied, failed = 0, {}
    for done, (file, went_in) in enumerate(zip(rest + cards, outcomes, strict=True), 1):
        progress("Copying files", done, len(files))
        if went_in:
            copied += 1
        elif went_in is False:
            failed[file.name] = file
    # A blackout since the snapshot has deleted the copies that it replaced.
    for name, cause in rebuild_copies(folder, record, failed).items():
        if cause is None:
            del failed[name]
            copied += 1
    names = [file.name for file in files if file.name not in failed]
    sync_files([f"{folder}/{name}" for name in names])
    sync_names(folder, names)
    return copied, [
        Problem(name, file.damage(root) or "could not be read") for name, file in failed.items()
    ]


def _unrecorded(root: Path, record: Connection) -> Iterator[str]:
    """Files with no checksum on record. Read each before asking for the next."""

    def names(folder: str, pattern: str) -> list[str]:
        return sorted(f"{folder}/{f.name}" for f in (root / folder).glob(pattern) if f.is_file())

    yield from (SETTINGS_FILE, GUIDELINES_FILE)
    for folder in OWN_FILES:
        yield from names(folder, "*.toml")
    yield from names("runs/.predictions", "*.json")
    for run in record.scalars(select(runs.c.name)).all():
        # The card first: if a training has just finished it, the weights are there by now.
        yield (card := f"runs/{run}/run.json")
        yield from (name for name in names(f"runs/{run}", "[!.]*") if name != card)


def _switch_over(
    root: Path, record: Connection, others: Iterable[str], folder: Path
) -> tuple[Set[str], int]:
    """Returns those of the files that the backup now has, and how many had changed."""
    staging, present, changed = folder / _STAGING, set(), []
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir()
        for name in others:
            with suppress(FileNotFoundError):
                content, earlier = (root / name).read_bytes(), folder / name
                present.add(name)
                if not earlier.exists() or earlier.read_bytes() != content:
                    write_whole(staging / name, content)
                    changed.append(name)
        write_copy(record, staging / DATABASE_FILE)
        # Each after what it refers to. The settings make a folder a workspace.
        last = {DATABASE_FILE: 1, SETTINGS_FILE: 2}
        for name in sorted([*reversed(changed), DATABASE_FILE], key=lambda n: last.get(n, 0)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
            sync_names(folder, [name])
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return present, len(changed)
