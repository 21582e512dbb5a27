"""What the record can show of leaks between sides, and of privacy."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import Connection, exists, false, select

from lapdata.domain.faults import Check, Fault
from lapdata.domain.patients import USABLE_SIDES
from lapdata.domain.privacy import HELD_BECAUSE
from lapdata.store.gate import NOT_HELD
from lapdata.store.intake_lock import intake_lock
from lapdata.store.store import Store
from lapdata.store.tables import (
    frames,
    patients,
    revisions,
    run_patients,
    run_revisions,
    runs,
    videos,
    withdrawals,
)
from lapdata.store.withdrawn import Withdrawn
from lapdata.workflows.review.desk import IS_QUEUED
from lapdata.workflows.splits.links import linked_groups
from lapdata.workflows.splits.split_summary import spoiled_by


def leak_faults(connection: Connection) -> Iterator[Fault]:
    # A side that is not fixed has not been relied on, and is put right before it is.
    fixed = select(patients).where(patients.c.side.in_(USABLE_SIDES), patients.c.side_fixed)
    by_id = {row.id: row for row in connection.execute(fixed)}
    for group in linked_groups(connection):
        members = [by_id[member] for member in sorted(group) if member in by_id]
        if len({member.side for member in members}) > 1:
            yield Fault(
                Check.LEAKS,
                ", ".join(f"{member.pseudonym} ({member.side})" for member in members),
                "share footage across sides; `lapdata split --fix` excludes the held-out ones",
            )

    astray = select(videos.c.path).join_from(frames, videos).distinct()
    for path in connection.scalars(astray.where(frames.c.patient_id != videos.c.patient_id)):
        yield Fault(Check.LEAKS, path, "some of its frames belong to another patient than it does")

    on_record = exists().where(
        run_patients.c.run_id == run_revisions.c.run_id,
        run_patients.c.patient_id == frames.c.patient_id,
        run_patients.c.use == run_revisions.c.use,
    )
    used = (
        select(runs.c.name, patients.c.pseudonym)
        .join_from(run_revisions, runs)
        .join(revisions, revisions.c.id == run_revisions.c.revision_id)
        .join(frames, frames.c.id == revisions.c.frame_id)
        .join(patients, patients.c.id == frames.c.patient_id)
    )
    for run, patient in connection.execute(used.where(~on_record).distinct()):
        cause = f"used frames of {patient} without a record of it, so it could be scored on them"
        yield Fault(Check.LEAKS, f"run {run}", cause)


def leak_notes(connection: Connection) -> Iterator[str]:
    """A new split or a correction can bring these about, and no score counts them."""
    spoiled = spoiled_by(connection, {})
    if spoiled.runs:
        yield f"Runs that used a patient who is now held out: {', '.join(spoiled.runs)}."
    if spoiled.biased:
        yield f"Held-out frames that a model chose or pre-annotated: {len(spoiled.biased):,}."
    tainted = select(runs.c.name).where(runs.c.withdrawn_at.is_not(None))
    if names := connection.scalars(tainted).all():
        yield f"Runs that have learnt from a withdrawn patient: {', '.join(names)}."


def privacy_faults(connection: Connection, withdrawn: Withdrawn) -> Iterator[Fault]:
    """`withdrawn` must have been read no later than the rows."""
    for condition, cause in (
        (~NOT_HELD & IS_QUEUED, "is held, but waits in somebody's queue"),
        (
            NOT_HELD & frames.c.sight.in_(HELD_BECAUSE) & (frames.c.by_hand == false()),
            "failed the screen and nobody released it, but it is not held; see `lapdata qc hold`",
        ),
        (
            (frames.c.blackout != "") & (frames.c.image == frames.c.original_image),
            "counts as blacked out, but shows its original picture; see `lapdata qc hold`",
        ),
    ):
        for frame in connection.scalars(select(frames.c.id).where(condition)):
            yield Fault(Check.PRIVACY, f"frame {frame}", cause)
    for kind, key in (("patient", patients.c.pseudonym), ("frame", frames.c.id)):
        for erased in filter(withdrawn.__contains__, connection.scalars(select(key))):
            yield Fault(Check.PRIVACY, f"{kind} {erased}", "was withdrawn, but is on record again")


def unfinished_withdrawals(store: Store) -> list[Fault]:
    """It waits for one that is still running, so the caller must not hold the intake lock."""

    def begun() -> list[str]:
        under_way = select(withdrawals.c.created_at).where(withdrawals.c.finished_at.is_(None))
        with store.reading() as connection:
            return list(connection.scalars(under_way))

    if begun() and (store.root / ".locks").is_dir():
        with suppress(OSError, sqlite3.Error), intake_lock(store, alone=False):  # If read-only.
            pass
    cause = "is not finished; run `lapdata withdraw PATIENT --yes` again"
    return [Fault(Check.PRIVACY, f"the withdrawal of {time[:10]}", cause) for time in begun()]
