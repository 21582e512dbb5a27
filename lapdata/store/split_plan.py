"""Reading and saving the split's plan."""

from dataclasses import asdict

from sqlalchemy import Connection, delete, insert, select

from lapdata.splits.plan import Plan
from lapdata.store.tables import split_plan


def read_plan(connection: Connection) -> Plan:
    row = connection.execute(select(split_plan)).first()
    if row is None:
        return Plan()
    return Plan(tuple(row.ratios), tuple(row.external), row.published, row.folds, row.seed)


def save_plan(connection: Connection, plan: Plan) -> None:
    connection.execute(delete(split_plan))
    connection.execute(insert(split_plan), asdict(plan))
