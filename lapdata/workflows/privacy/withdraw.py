"""`withdraw`: erasing a patient whose consent is withdrawn.

One transaction deletes the rows and records hashes. All that follows goes by those hashes and by
what the database still names, so it can be repeated at any time, and serves every withdrawal.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import Connection, select, update

from lapdata.domain.errors import LapdataError, Problem, UsageError
from lapdata.domain.patients import name_key
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.erasure import compact, erasing
from lapdata.store.intake_lock import intake_lock
from lapdata.store.store import DATABASE_FILE, Store, now
from lapdata.store.tables import AnyRow, patients, withdrawals
from lapdata.store.withdrawn import (
    ANY_CENTRE,
    Withdrawn,
    name_in_centre,
    read_salt,
    withdrawal_of,
)
from lapdata.workflows.privacy.withdraw_files import erase_files
from lapdata.workflows.privacy.withdraw_rows import SUMMARY, Holdings, PatientRows
from lapdata.workflows.scoring.browse_maps import FOLDER as BROWSE_FOLDER

_UNDER_WAY = withdrawals.c.finished_at.is_(None)
_WAITING = "Waiting for any ingest, import, sync, export or pack"


@dataclass(frozen=True, slots=True)
class WithdrawResult:
    """`holdings` is None once their names are gone, and `withdrawn_at` before anything is erased.

    It is `finished` unless this is a preview, or there are `problems` to put right before a rerun.
    """

    holdings: Holdings | None
    withdrawn_at: str | None
    finished: bool
    notes: list[str]
    problems: list[Problem] = field(default_factory=list)


def withdraw(
    store: Store,
    patient: str,
    *,
    centre: str | None = None,
    erase: bool = False,
    progress: Progress = no_progress,
) -> WithdrawResult:
    """Say what there is of a patient, given by name or pseudonym. With `erase`, erase it for good.

    For a patient who is withdrawn already, it finishes the job and looks everywhere once more.
    """
    from lapdata.workflows.privacy.withdraw_review import beyond_reach
    from lapdata.workflows.serving.review_server import SYNC_LOCK

    with store.reading() as connection:
        found = _find(connection, patient, centre)
        holdings = found.holdings(store) if isinstance(found, PatientRows) else _summary(found)
    if not erase:
        if isinstance(found, PatientRows):
            return WithdrawResult(holdings, None, False, beyond_reach(store))
        return WithdrawResult(
            holdings, found.created_at, bool(found.finished_at), beyond_reach(store)
        )

    progress(_WAITING, 0, 1)
    with (
        intake_lock(store, alone=True),
        store.lock(SYNC_LOCK),
        store.lock("export"),
        store.lock("pack"),
    ):
        progress(_WAITING, 1, 1)
        with erasing(store.root / DATABASE_FILE) as connection:
            found = _find(connection, patient, centre)
            if isinstance(found, PatientRows):
                found = found.erase(store)
        problems = _erase_the_rest(store, progress)
    return WithdrawResult(
        _summary(found), found.created_at, not problems, beyond_reach(store), problems
    )


def _summary(withdrawal: AnyRow) -> Holdings | None:
    return SUMMARY.validate_json(withdrawal.summary) if withdrawal.summary else None


def _find(connection: Connection, typed: str, centre: str | None) -> PatientRows | AnyRow:
    """The patient, or else their withdrawal. A rerun must never fall on a namesake."""
    pseudonym, salt = typed.strip().lower(), read_salt(connection)
    named = (patients.c.name_key == name_key(typed)) | (patients.c.pseudonym == pseudonym)
    query = select(patients).where(named)
    if centre is not None:
        query = query.where(patients.c.centre_key == name_key(centre))
    present = connection.execute(query).all()
    keys = [name_in_centre(salt, typed, ANY_CENTRE if centre is None else centre)] if salt else []
    earlier = withdrawal_of(connection, [pseudonym, *keys])
    if len(present) > 1 or (present and earlier and centre is None):
        choices = [f'{row.pseudonym} (--centre "{row.centre}")' for row in present]
        choices += ["one who is withdrawn already"] if earlier else []
        raise UsageError(f'"{typed}" fits {" and ".join(choices)}; give the pseudonym or --centre')
    if present:
        return PatientRows(connection, present[0].id)
    if earlier:
        return connection.execute(select(withdrawals).where(withdrawals.c.id == earlier)).one()
    place = "" if centre is None else f' in "{centre}"'
    raise UsageError(f'there is no patient "{typed}"{place}; see `lapdata patients list`')


def _erase_the_rest(store: Store, progress: Progress) -> list[Problem]:
    """A place that cannot be reached holds up no other."""
    from lapdata.integrations.fiftyone.erasure import erase_samples
    from lapdata.workflows.privacy.withdraw_review import erase_from_own_server, erase_from_remote

    withdrawn = Withdrawn(store)
    steps: list[tuple[str, Callable[[], None]]] = [
        ("Label Studio", lambda: erase_from_own_server(store, withdrawn)),
        ("the files", lambda: erase_files(store, withdrawn)),
        ("FiftyOne", lambda: erase_samples(store.root / BROWSE_FOLDER, withdrawn.strike)),
        ("Label Studio", lambda: erase_from_remote(store, withdrawn)),
        ("the database", lambda: _forget_names(store)),
    ]
    problems = []
    for done, (place, step) in enumerate(steps):
        progress("Erasing", done, len(steps))
        try:
            step()
        except (LapdataError, OSError) as error:
            problems.append(Problem(f"not yet erased from {place}", str(error)))
    if not problems:
        with store.writing() as connection:
            connection.execute(update(withdrawals).where(_UNDER_WAY), {"finished_at": now()})
    return problems


def _forget_names(store: Store) -> None:
    """The summary goes last, so that a rerun after a kill can still list the copies."""
    compact(store.root / DATABASE_FILE)
    with store.writing() as connection:
        connection.execute(update(withdrawals), {"summary": None})
