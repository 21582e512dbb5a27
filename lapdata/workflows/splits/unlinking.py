"""`patients unlink`: dismissing a false link, and undoing the exclusions that it caused."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import Connection, delete, insert, select, update

from lapdata.domain.confirmation import confirmation_code
from lapdata.domain.errors import InputError, SplitError, UsageError
from lapdata.domain.patients import USABLE_SIDES, Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.segments import clock
from lapdata.store.reviews import among
from lapdata.store.split_plan import read_plan
from lapdata.store.store import Store, now
from lapdata.store.tables import AnyRow, frames, patient_links, patients, unlinkings, videos
from lapdata.workflows.intake.patients import find_patient
from lapdata.workflows.splits.leak_guard import match_footage
from lapdata.workflows.splits.links import (
    BEYOND_DOUBT,
    LINKED_TO_EXCLUDED,
    Evidence,
    linked_groups,
    read_evidence,
    sides_used,
)


@dataclass(frozen=True, slots=True)
class Unlinking:
    """What happens, or would with `confirm=code`. Patients are given by name.

    `restored` ones get back their side, or none if they never had one. `excluded` ones stay so, for
    the reason given. The two stay `together` if others link them.
    """

    done: bool
    code: str
    evidence: list[str]
    restored: dict[str, str | None]
    excluded: dict[str, str]
    together: bool


def unlink(
    store: Store,
    first: str,
    second: str,
    *,
    confirm: str | None = None,
    progress: Progress = no_progress,
) -> Unlinking:
    """Show what links two patients. With the `confirm` code of that, dismiss it for good."""
    with store.reading() as connection:
        pair = {_patient(connection, name) for name in (first, second)}
    if len(pair) < 2:
        raise UsageError("name two different patients")
    match_footage(store, progress)
    with store.writing() as connection, connection.begin_nested() as trial:
        evidence = [one for one in read_evidence(connection) if set(one.patients) == pair]
        if firm := [one.reason for one in evidence if one.reason in BEYOND_DOUBT]:
            raise SplitError(
                f'"{first}" and "{second}" cannot be unlinked, as {firm[0]}; if footage is under '
                "the wrong patient, see `lapdata patients move`"
            )
        affected = pair.union(*(group for group in linked_groups(connection) if group & pair))
        _dismiss(connection, evidence)
        groups = [group for group in linked_groups(connection) if group & affected]
        groups += [{alone} for alone in sorted(affected.difference(*groups))]
        restored, excluded = dict[str, str | None](), dict[str, str]()
        for group in groups:
            for row, obstacle in list(_excluded_by_links(connection, group)):
                if obstacle:
                    excluded[row.name] = obstacle
                else:
                    restored[row.name] = row.side_before
                _settle(connection, row, obstacle)
        if not evidence and not restored:
            raise UsageError(
                f'nothing links "{first}" and "{second}" directly; see `lapdata patients list`'
            )
        shown = [_in_words(connection, one) for one in evidence]
        code = confirmation_code((evidence, restored, excluded), confirm)
        if confirm is None:
            trial.rollback()
    together = any(pair <= group for group in groups)
    return Unlinking(confirm is not None, code, shown, restored, excluded, together)


def _patient(connection: Connection, name: str) -> int:
    try:
        patient_id = find_patient(connection, name)
    except InputError as error:
        raise UsageError(f'several centres have a patient "{name}"; give the pseudonym') from error
    if patient_id is None:
        raise UsageError(f'there is no patient "{name}"; see `lapdata patients list`')
    return patient_id


def _in_words(connection: Connection, evidence: Evidence) -> str:
    names = list(connection.scalars(select(videos.c.path).where(videos.c.id.in_(evidence.footage))))
    for frame in connection.execute(select(frames).where(frames.c.id.in_(evidence.footage))):
        moment = f" at {clock(frame.time_s)}" if frame.video_id else ""
        names.append(f"{frame.source}{moment} ({frame.image})")
    return f"{evidence.reason}: {' and '.join(names)}" if names else evidence.reason


def _dismiss(connection: Connection, evidence: list[Evidence]) -> None:
    for one in evidence:
        pair = dict(zip(("first_id", "second_id"), sorted(one.patients), strict=True))
        connection.execute(delete(patient_links).filter_by(**pair))
        record = {"evidence": one.digest, "reason": one.reason, "created_at": now()}
        connection.execute(insert(unlinkings).prefix_with("OR REPLACE"), pair | record)


def _excluded_by_links(
    connection: Connection, group: set[int]
) -> Iterator[tuple[AnyRow, str | None]]:
    """Each such member of a group, with what still keeps them out, if anything does."""
    members = select(patients).where(among(patients.c.id, group)).order_by(patients.c.id)
    rows, plan = connection.execute(members).all(), read_plan(connection)
    used = sides_used(connection, group, among(frames.c.patient_id, group))
    in_use = _first({row.side for row in rows})
    side = in_use or _first({row.side_before for row in rows})
    for row in rows:
        if (was := row.side_before) is None:
            continue
        obstacle = None
        if was != side:
            obstacle = f"is linked to a patient in {side}"
        elif (lowest := _first(used | {was})) != was:
            obstacle = f"its footage, or footage linked to it, was used in {lowest}"
        elif (planned := plan.side_of(row.name, row.centre)) not in (None, was):
            obstacle = f"the split's plan now says {planned}"
        else:
            in_use = side
        yield row, obstacle and f"was {was}, but {obstacle}"
    unplaced = [row for row in rows if row.side_reason == LINKED_TO_EXCLUDED]
    others_out = any(row.side == Side.EXCLUDED and row not in unplaced for row in rows)
    free = in_use or not (others_out or used)
    yield from ((row, None if free else LINKED_TO_EXCLUDED) for row in unplaced)


def _first(sides: set[str]) -> Side | None:
    """The least held out of the usable ones."""
    return next((side for side in USABLE_SIDES if side in sides), None)


def _settle(connection: Connection, row: AnyRow, obstacle: str | None) -> None:
    change: dict[str, object] = {"side_reason": obstacle}
    if obstacle is None:
        fixed = row.side_fixed and row.side_before is not None
        change |= {"side": row.side_before, "side_fixed": fixed, "side_before": None}
    connection.execute(update(patients).where(patients.c.id == row.id), change)
