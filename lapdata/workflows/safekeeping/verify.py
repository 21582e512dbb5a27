"""`verify`: checking the database, the files and the promises, and mending what can be derived.

The checks read a snapshot, so they see one moment and hold up no other command.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched
from pathlib import Path

from sqlalchemy import Connection, Text, func, select, type_coerce

from lapdata.domain.arguments import one_or_many
from lapdata.domain.faults import Check, Fault
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.database import GUARDS, snapshot
from lapdata.store.intake_lock import intake_lock
from lapdata.store.recorded import Recorded, recorded_files
from lapdata.store.reviews import among
from lapdata.store.soundness import broken_references, damage_of, unguarded
from lapdata.store.store import DATABASE_FILE, Store
from lapdata.store.tables import frames, revisions
from lapdata.store.withdrawn import Withdrawn
from lapdata.system.durable import is_partial
from lapdata.system.parallel import in_processes, in_threads
from lapdata.workflows.intake.moved_videos import follow_videos, moved_videos
from lapdata.workflows.learning.examples import mask_name
from lapdata.workflows.privacy.screening import ScreenWeightsError, screen_repaired
from lapdata.workflows.safekeeping.rebuilding import rebuild
from lapdata.workflows.safekeeping.verify_patients import (
    leak_faults,
    leak_notes,
    privacy_faults,
    unfinished_withdrawals,
)
from lapdata.workflows.safekeeping.verify_reviews import review_faults
from lapdata.workflows.safekeeping.verify_shapes import Stored, check_batch

_BATCH = 256
_ABANDONED_AFTER_S = 24 * 3600


@dataclass(frozen=True, slots=True)
class VerifyResult:
    """`files` and `revisions` count what was checked. `faults` are those that remain.

    `notes` and `moved_videos`, which are not where they were last seen, are no faults.
    `found_videos` are the new places of those that were looked for.
    """

    files: int = 0
    revisions: int = 0
    faults: list[Fault] = field(default_factory=list)
    repaired: list[Fault] = field(default_factory=list)
    leftovers_removed: int = 0
    moved_videos: list[str] = field(default_factory=list)
    found_videos: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def verify(
    store: Store,
    *,
    repair: bool = False,
    videos: Path | str | Sequence[Path | str] = (),
    progress: Progress = no_progress,
) -> VerifyResult:
    """Check the workspace. By default it writes nothing there.

    `videos` are folders in which it first looks for videos that have moved, by their content.
    `repair` makes files and triggers again, and screens the frames that were held as damaged.
    """
    folders = [Path(folder) for folder in one_or_many(videos)]
    found, leaks = follow_videos(store, folders, progress) if folders else ([], [])
    unfinished = unfinished_withdrawals(store)
    if repair:
        # A withdrawal waits, so that no picture which it erases comes back.
        with store.lock("repair"), intake_lock(store, alone=False):
            result = _verify(store, True, progress)
            result = replace(result, leftovers_removed=_remove_leftovers(store.root))
    else:
        result = _verify(store, False, progress)
    notes = [*map(str, leaks), *result.notes]
    return replace(result, faults=result.faults + unfinished, found_videos=found, notes=notes)


def _verify(store: Store, repair: bool, progress: Progress) -> VerifyResult:
    withdrawn = Withdrawn(store)
    progress("Checking the database", 0, 1)
    with snapshot(store.root / DATABASE_FILE, screen=store.settings.screen) as record:
        if damage := damage_of(record):
            return VerifyResult(faults=[damage], notes=["Nothing else was checked."])
        faults = [
            *broken_references(record),
            *unguarded(record),
            *review_faults(record),
            *leak_faults(record),
            *privacy_faults(record, withdrawn),
        ]
        progress("Checking the database", 1, 1)
        stored = record.scalar(select(func.count()).select_from(revisions)) or 0
        faults += _shape_faults(store.root, record, stored, repair, progress)
        files = recorded_files(record)
        damaged = _damaged(store, files, progress)
        faults += [Fault(Check.FILES, file.name, cause) for file, cause in damaged.items()]
        moved = [str(store.root / video.path) for video in moved_videos(store.root, record)]
        notes = list(leak_notes(record))
        result = VerifyResult(len(files), stored, faults, moved_videos=moved, notes=notes)
        if not repair:
            return result
        lost = rebuild(store, record, damaged, progress)
    _restore_guards(store, [fault.source for fault in faults if fault.check is Check.TRIGGERS])
    try:
        screen_repaired(store, progress)
    except ScreenWeightsError as error:
        notes.append(f"Frames that were held as damaged wait for `lapdata qc screen`: {error}.")
    return _after_repair(result, lost)


def _shape_faults(
    root: Path, record: Connection, total: int, repair: bool, progress: Progress
) -> Iterator[Fault]:
    texts = (type_coerce(column, Text) for column in revisions.c["shapes", "tags"])
    query = select(*revisions.c["id", "frame_id", "digest"], *texts, revisions.c.unusable)
    query = query.add_columns(*frames.c["width", "height"])
    rows = record.execute(query.join_from(revisions, frames, frames.c.id == revisions.c.frame_id))
    batches = (
        [Stored._make((*row, mask_name(row.frame_id, row.digest))) for row in batch]
        for batch in rows.partitions(_BATCH)
    )
    for done, faults in enumerate(in_processes(partial(check_batch, root, repair), batches), 1):
        progress("Checking revisions and masks", min(done * _BATCH, total), total)
        yield from faults


def _damaged(store: Store, files: Sequence[Recorded], progress: Progress) -> dict[Recorded, str]:
    def damaged_among(batch: Sequence[Recorded]) -> dict[Recorded, str]:
        return {file: cause for file in batch if (cause := file.damage(store.root))}

    damaged: dict[Recorded, str] = {}
    batches = batched(files, _BATCH)
    for done, found in enumerate(in_threads(damaged_among, batches), 1):
        progress("Checking files", min(done * _BATCH, len(files)), len(files))
        damaged |= found
    # A blackout or a withdrawal since the snapshot deletes pictures, after their rows.
    gone = {file.name for file in damaged if file.name.startswith("frames/")}
    if gone:
        with store.reading() as connection:
            for column in frames.c["image", "original_image"]:
                gone -= set(connection.scalars(select(column).where(among(column, gone))))
    return {file: cause for file, cause in damaged.items() if file.name not in gone}


def _restore_guards(store: Store, names: Sequence[str]) -> None:
    for name in names:
        with store.writing() as connection:
            connection.exec_driver_sql(f"DROP TRIGGER IF EXISTS {name}")
            connection.exec_driver_sql(GUARDS[name])


def _after_repair(found: VerifyResult, lost: dict[str, str]) -> VerifyResult:
    result = replace(found, faults=[], repaired=[])
    for fault in found.faults:
        if fault.check is Check.FILES and fault.source in lost:
            cause = f"{fault.cause}, and cannot be mended: {lost[fault.source]}"
            result.faults.append(replace(fault, cause=cause))
        else:
            (result.repaired if fault.may_be_repaired else result.faults).append(fault)
    return result


def _remove_leftovers(root: Path) -> int:
    """What killed commands were writing. A recent one may belong to a command that still runs."""
    removed, long_ago = 0, time.time() - _ABANDONED_AFTER_S
    for folder, _, names in os.walk(root):
        for file in (Path(folder, name) for name in filter(is_partial, names)):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < long_ago:
                    file.unlink()
                    removed += 1
    return removed
