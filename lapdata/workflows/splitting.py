"""Fixing the main split: new patients get a side, and nobody ever moves."""

from collections import Counter, defaultdict

import numpy as np
from sqlalchemy import ColumnElement, Connection, func, select, true, update

from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.domain.errors import SplitError
from lapdata.domain.patients import USABLE_SIDES, Side
from lapdata.splits.balance import FREE, balance
from lapdata.store.gate import IN_SEGMENT
from lapdata.store.reviews import among
from lapdata.store.store import Store
from lapdata.store.tables import frames, patients, revisions
from lapdata.workflows.examples import IS_USABLE
from lapdata.workflows.links import enforce_links, linked_groups

RATIOS = {Side.TRAIN: 0.7, Side.VAL: 0.1, Side.TEST: 0.2}

# How much each kind of feature matters. A kind's weight is shared by its features.
_WEIGHTS = {"patients": 2.0, "frames": 1.0, "approved": 3.0, "class": 4.0, "centre": 2.0}

_CHOSEN_BY_MODEL = "a model chose frames before there were enough patients for a split"

Feature = tuple[str, object]


def fix_split(store: Store) -> None:
    """Give a side to every patient who has frames and no side, and hold everybody to theirs."""
    with store.writing() as connection:
        enforce_links(connection)
        amounts = _known_amounts(connection)
        listed = connection.execute(select(*patients.c["id", "side", "side_reason"])).all()
        side_of = {row.id: row.side for row in listed}
        groups = linked_groups(connection)
        linked = set().union(*groups)
        groups += [{patient} for patient in sorted(amounts) if patient not in linked]
        groups = [group for group in groups if not group.isdisjoint(amounts)]
        sides = [_side_of_group({side_of[member] for member in group}) for group in groups]
        if None in sides or any(row.side_reason == _CHOSEN_BY_MODEL for row in listed):
            sides = _place(groups, sides, amounts)
        for group, side in zip(groups, sides, strict=True):
            if new := [member for member in group if side_of[member] is None]:
                reason = "linked to an excluded patient" if side is Side.EXCLUDED else None
                placing = update(patients).where(among(patients.c.id, new))
                connection.execute(placing, {"side": side, "side_reason": reason})
        unfixed = (patients.c.side.is_not(None), ~patients.c.side_fixed)
        connection.execute(update(patients).where(*unfixed), {"side_fixed": True})


def keep_in_training(connection: Connection, chosen: ColumnElement[bool]) -> None:
    """Patients with no side yet can never be held out once a model has chosen their frames."""
    theirs = patients.c.id.in_(select(frames.c.patient_id).where(chosen))
    kept = {"side": Side.TRAIN, "side_fixed": True, "side_reason": _CHOSEN_BY_MODEL}
    connection.execute(update(patients).where(theirs, patients.c.side.is_(None)), kept)


def _side_of_group(sides: set[str | None]) -> Side | None:
    return next((side for side in (*USABLE_SIDES, Side.EXCLUDED) if side in sides), None)


def _place(
    groups: list[set[int]], sides: list[Side | None], amounts: dict[int, Counter[Feature]]
) -> list[Side | None]:
    order = list(RATIOS)
    sharing = [index for index, side in enumerate(sides) if side is None or side in RATIOS]
    if len(sharing) < len(order):
        raise SplitError(
            f"a split by patient needs at least {len(order)} patients who share no footage, and "
            f"there {'is' if len(sharing) == 1 else 'are'} {len(sharing)}; add patients, give "
            "their sides in a `split` column of --patients, or export with `--split none`"
        )
    totals = [sum((amounts.get(p, Counter()) for p in groups[i]), Counter()) for i in sharing]
    features = sorted(set().union(*totals), key=repr)
    kinds = Counter(kind for kind, _ in features)
    chosen = balance(
        np.array([[total[feature] for feature in features] for total in totals], dtype=float),
        np.array([_WEIGHTS[kind] / kinds[kind] for kind, _ in features]),
        np.array([[total["approved", None] > 0, True] for total in totals]),
        np.array([FREE if (side := sides[i]) is None else order.index(side) for i in sharing]),
        list(RATIOS.values()),
    )
    placed = dict(zip(sharing, chosen, strict=True))
    return [order[placed[i]] if i in placed else side for i, side in enumerate(sides)]


def _known_amounts(connection: Connection) -> dict[int, Counter[Feature]]:
    """For each patient with frames: how many, how many approved, and how many show each class."""
    amounts: dict[int, Counter[Feature]] = defaultdict(Counter)
    patient = frames.c.patient_id
    counted = select(patient, func.count()).group_by(patient)
    worthwhile = select(patient, func.count().filter(IN_SEGMENT)).group_by(patient)
    centres = {row.id: row.centre_key for row in connection.execute(select(patients))}
    for patient_id, count in connection.execute(worthwhile):
        own = {("patients", None): 1, ("centre", centres[patient_id]): 1, ("frames", None): count}
        amounts[patient_id].update(own)
    revised = counted.join(revisions, revisions.c.id == frames.c.revision_id)
    for patient_id, count in connection.execute(revised.where(IS_USABLE)):
        amounts[patient_id]["approved", None] = count
    area = func.json_each(revisions.c.areas).table_valued("key")
    shown = revised.join(area, true()).add_columns(area.c.key).group_by(area.c.key)
    for patient_id, count, class_id in connection.execute(shown):
        if int(class_id) not in (BACKGROUND, IGNORE):
            amounts[patient_id]["class", class_id] = count
    return dict(amounts)
