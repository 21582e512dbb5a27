"""Fixing the main split: new patients get a side and a fold, and nobody ever moves."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import cache, partial

from sqlalchemy import ColumnElement, Connection, delete, exists, func, insert, select, update

from lapdata.domain.errors import SplitError
from lapdata.domain.patients import USABLE_SIDES, Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.splits.plan import FOLDED_SIDES, INTERNAL_SIDES, Plan
from lapdata.splits.strata import Amounts, stratify
from lapdata.store.reviews import among
from lapdata.store.split_plan import read_plan
from lapdata.store.store import Store
from lapdata.store.tables import (
    AnyRow,
    frames,
    patient_links,
    patients,
    split_plan,
    split_settled,
    unlinkings,
    videos,
)
from lapdata.workflows.splits.leak_guard import match_footage
from lapdata.workflows.splits.links import LINKED_TO_EXCLUDED, Leak, enforce_links, linked_groups
from lapdata.workflows.splits.split_amounts import known_amounts, total_of

HAS_FRAMES = exists().where(frames.c.patient_id == patients.c.id)

_CHOSEN_BY_MODEL = "a model chose frames before there were enough patients for a split"

IS_FIXED = (
    patients.c.side_fixed
    & patients.c.side.in_(USABLE_SIDES)
    & patients.c.side_reason.is_distinct_from(_CHOSEN_BY_MODEL)
)
"""Once this holds for anybody, the split is fixed."""

Group = list[AnyRow]


def fix_split(store: Store, progress: Progress = no_progress) -> None:
    """Look for shared footage, give new patients a side, and hold everybody to theirs."""
    match_footage(store, progress)
    with store.reading() as connection:
        if connection.scalar(select(split_settled.c.digest)) == _basis(connection):
            return
    with store.writing() as connection:
        leaks = give_sides(connection)
        connection.execute(delete(split_settled))
        connection.execute(insert(split_settled), {"digest": _basis(connection)})
    for leak in leaks:
        logging.getLogger("lapdata").warning("%s", leak)


def _basis(connection: Connection) -> str:
    """A digest of what sides and links rest on, but for frames: `match_footage` sees to those."""
    queries = (
        select(*patients.c["id", "side", "side_fixed", "fold"], HAS_FRAMES).order_by(patients.c.id),
        select(*videos.c["id", "patient_id", "path"]).order_by(videos.c.id),
        select(patient_links),
        select(func.count()).select_from(unlinkings),
        select(split_plan),
    )
    rows = [[tuple(row) for row in connection.execute(query)] for query in queries]
    return hashlib.sha256(repr(rows).encode()).hexdigest()


def patient_folds(connection: Connection) -> dict[str, int]:
    """The fold, from 0, of each train and val patient's pseudonym. Call `fix_split` first."""
    folded = (patients.c.side.in_(FOLDED_SIDES), patients.c.fold.is_not(None), HAS_FRAMES)
    rows = connection.execute(select(*patients.c["pseudonym", "fold"]).where(*folded))
    return {row.pseudonym: row.fold for row in rows}


def keep_in_training(connection: Connection, chosen: ColumnElement[bool]) -> None:
    """Patients with no side yet can never be held out once a model has chosen their frames."""
    theirs = patients.c.id.in_(select(frames.c.patient_id).where(chosen))
    kept = {"side": Side.TRAIN, "side_fixed": True, "side_reason": _CHOSEN_BY_MODEL}
    connection.execute(update(patients).where(theirs, patients.c.side.is_(None)), kept)


def give_sides(connection: Connection) -> list[Leak]:
    plan = read_plan(connection)
    _obey(connection, plan)
    leaks = enforce_links(connection)
    groups = _groups(connection)
    amounts = cache(partial(known_amounts, connection))
    sides = _sides(groups, plan, amounts)
    for group, side in zip(groups, sides, strict=True):
        reason = LINKED_TO_EXCLUDED if side is Side.EXCLUDED else None
        _set(connection, [row for row in group if row.side is None], side=side, side_reason=reason)
    folded = [group for group, side in zip(groups, sides, strict=True) if side in FOLDED_SIDES]
    for group, fold in zip(folded, _folds(folded, plan, amounts), strict=True):
        _set(connection, [row for row in group if row.fold != fold], fold=fold)
    unfixed = (patients.c.side.is_not(None), ~patients.c.side_fixed)
    connection.execute(update(patients).where(*unfixed), {"side_fixed": True})
    return leaks


def _set(connection: Connection, rows: Sequence[AnyRow], **values: object) -> None:
    if rows:
        connection.execute(
            update(patients).where(among(patients.c.id, (r.id for r in rows))), values
        )


def _obey(connection: Connection, plan: Plan) -> None:
    """An external centre or a published split outranks a side from a CSV, unless that is fixed."""
    movable = (~patients.c.side_fixed, patients.c.side.is_distinct_from(Side.EXCLUDED))
    for row in connection.execute(select(patients).where(*movable, HAS_FRAMES)).all():
        if side := plan.side_of(row.name, row.centre):
            _set(connection, [row], side=side)


def _groups(connection: Connection) -> list[Group]:
    """Those who must stay together, where any of them has frames."""
    everybody = select(patients, HAS_FRAMES.label("has_frames")).order_by(patients.c.id)
    by_id = {row.id: row for row in connection.execute(everybody)}
    linked = linked_groups(connection)
    alone = [{patient} for patient in sorted(by_id.keys() - set().union(*linked))]
    groups = ([by_id[member] for member in sorted(group)] for group in linked + alone)
    return [group for group in groups if any(row.has_frames for row in group)]


def _totals(groups: Sequence[Group], amounts: dict[int, Amounts]) -> list[Amounts]:
    return [total_of((row.id for row in group), amounts) for group in groups]


def _sides(
    groups: list[Group], plan: Plan, amounts: Callable[[], dict[int, Amounts]]
) -> list[Side | None]:
    sides = [next((s for s in Side if any(row.side == s for row in g)), None) for g in groups]
    too_few_once = any(row.side_reason == _CHOSEN_BY_MODEL for group in groups for row in group)
    if None not in sides and not too_few_once:
        return sides
    sharing = [index for index, side in enumerate(sides) if side in (None, *INTERNAL_SIDES)]
    if len(sharing) < (needed := sum(ratio > 0 for ratio in plan.ratios)):
        raise SplitError(
            f"a split by patient needs at least {needed} patients who share no footage, and "
            f"there {'is' if len(sharing) == 1 else 'are'} {len(sharing)}; add patients, give "
            "their sides in a `split` column of --patients, or export with `--split none`"
        )
    if None in sides:
        places = [None if (s := sides[i]) is None else INTERNAL_SIDES.index(s) for i in sharing]
        totals = _totals([groups[index] for index in sharing], amounts())
        chosen = stratify(totals, places, plan.ratios, plan.seed)
        for index, place in zip(sharing, chosen, strict=True):
            sides[index] = INTERNAL_SIDES[place]
    return sides


def _folds(
    groups: list[Group], plan: Plan, amounts: Callable[[], dict[int, Amounts]]
) -> Sequence[int | None]:
    """Patients who turn out to be linked across folds all take the lowest."""
    folds = [min((r.fold for r in group if r.fold is not None), default=None) for group in groups]
    if None not in folds:
        return folds
    # With few patients, the folds in use are the first ones.
    count = max(min(plan.folds, len(groups)), 1 + max(fold or 0 for fold in folds))
    return stratify(_totals(groups, amounts()), folds, [1] * count, plan.seed)
