"""Reading all patients, and their centres."""

from collections.abc import Mapping

from sqlalchemy import Connection, select

from lapdata.store.tables import AnyRow, patients

Patients = Mapping[int, AnyRow]
"""Rows of `patients` by id, in the order in which they came in."""


def read_patients(connection: Connection) -> Patients:
    return {row.id: row for row in connection.execute(select(patients).order_by(patients.c.id))}


def centre_names(patients: Patients) -> dict[str, str]:
    """By key. Having no centre is not among them."""
    return {row.centre_key: row.centre for row in patients.values() if row.centre_key}


def centre_numbers(patients: Patients) -> dict[str, int]:
    """By key: the numbers that stand for centres in whatever leaves the workspace."""
    return {key: number for number, key in enumerate(centre_names(patients), 1)}
