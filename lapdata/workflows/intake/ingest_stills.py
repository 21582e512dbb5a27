"""Ingesting folders of stills."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from sqlalchemy import Connection

from lapdata.domain.errors import InputError, Problem
from lapdata.domain.progress import Progress
from lapdata.store.store import Store
from lapdata.store.withdrawn import Withdrawn
from lapdata.system.durable import sync_names
from lapdata.system.executor import Executor
from lapdata.system.parallel import in_threads
from lapdata.workflows.intake.intake import Intake, SourceFile
from lapdata.workflows.intake.patients import find_patient
from lapdata.workflows.intake.stills import (
    Still,
    StillBatch,
    frame_showing,
    reposition,
    store_still,
)

_STILLS_AT_ONCE = 64


def ingest_stills(
    store: Store,
    intake: Intake,
    files: Sequence[SourceFile],
    progress: Progress,
    executor: Executor,
) -> None:
    work = partial(in_threads, partial(_store, store.root, Withdrawn(store)))
    stills = executor.run(work, (file.path for file in files), _STILLS_AT_ONCE)
    stored: list[tuple[SourceFile, Still]] = []
    for done, (file, still) in enumerate(zip(files, stills, strict=True), 1):
        progress("Reading stills", done, len(files))
        if isinstance(still, Problem):
            intake.problems.append(still)
        else:
            stored.append((file, still))
    sync_names(store.root, (still.image for _, still in stored))

    batch = StillBatch("sampling")
    stored.sort(key=lambda pair: pair[0].placement.patient)
    for _, group in groupby(stored, key=lambda pair: pair[0].placement.patient):
        # Informative pictures first: they tell whose the black ones of a copied folder are.
        own = sorted(group, key=lambda pair: not pair[1].informative)
        copied_from: set[int] = set()
        with store.writing() as connection:
            for file, still in own:
                with intake.attempt(connection, file.path):
                    intake.patient_ids.add(
                        _add(connection, intake, batch, file, still, copied_from)
                    )


def _store(root: Path, withdrawn: Withdrawn, file: Path) -> Still | Problem:
    try:
        return store_still(root, file, file.name, None, withdrawn)
    except InputError as error:
        return Problem(str(file), str(error))


def _add(
    connection: Connection,
    intake: Intake,
    batch: StillBatch,
    file: SourceFile,
    still: Still,
    copied_from: set[int],
) -> int:
    """Add a still unless it is known, and return whose it is."""
    placement = file.placement
    if placement.guessed:
        named_id = None
        with suppress(InputError):  # A name that fits two centres matters only for a new still.
            named_id = find_patient(connection, placement.patient)
    else:
        named_id = intake.patient(connection, placement)
    others = None if still.informative else copied_from
    known = batch.claim(connection, still, [named_id]) or batch.claim(connection, still, others)
    is_copy = known is None or still.is_copy_of(known)
    if known is None and still.informative:
        known = frame_showing(connection, still, named_id)
    if known is None:
        owner_id = intake.patient(connection, placement)
        batch.add(connection, still, owner_id, placement)
        intake.frames_added += 1
        return owner_id

    intake.files_known += 1
    copied_from.add(known.patient_id)
    if not is_copy and not placement.guessed and named_id is not None:
        reposition(connection, known, placement)
        intake.correct(connection, known.id, known.patient_id, named_id)
        return named_id
    if is_copy or named_id is None:
        intake.copies.append((known.id, placement))
    return int(known.patient_id)
