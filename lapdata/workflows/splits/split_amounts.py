"""How much each patient has of the things that a split balances."""

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import Connection, func, select, true

from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.domain.patients import name_key
from lapdata.domain.review import State
from lapdata.splits.strata import APPROVED, FRAMES, PATIENTS, Amounts
from lapdata.store.gate import IN_SEGMENT, NOT_HELD
from lapdata.store.patients import read_patients
from lapdata.store.tables import frames, revisions


def known_amounts(connection: Connection) -> dict[int, Amounts]:
    """For each patient with frames: how many, how many approved, and how many show each class."""
    patient = frames.c.patient_id
    by_id = read_patients(connection)
    amounts: dict[int, Amounts] = {}
    worthwhile = select(patient, func.count().filter(IN_SEGMENT)).group_by(patient)
    for patient_id, count in connection.execute(worthwhile):
        row = by_id[patient_id]
        kinds = (PATIENTS, ("centre", row.centre_key), ("procedure", name_key(row.procedure)))
        amounts[patient_id] = Counter({FRAMES: count} | dict.fromkeys(kinds, 1))
    revised = (
        select(patient, func.count())
        .join(revisions, revisions.c.id == frames.c.revision_id)
        .where(NOT_HELD, ~revisions.c.unusable)
        .group_by(patient)
    )
    for patient_id, count in connection.execute(revised.where(frames.c.state == State.APPROVED)):
        amounts[patient_id][APPROVED] = count
    area = func.json_each(revisions.c.areas).table_valued("key")
    shown = revised.join(area, true()).add_columns(area.c.key).group_by(area.c.key)
    for patient_id, count, class_id in connection.execute(shown):
        if int(class_id) not in (BACKGROUND, IGNORE):
            amounts[patient_id]["class", int(class_id)] = count
    return amounts


def total_of(members: Iterable[int], amounts: dict[int, Amounts]) -> Amounts:
    total: Amounts = Counter()
    for member in members:
        total.update(amounts.get(member, ()))
    return total
