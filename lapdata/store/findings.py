"""Stored findings. Only those that still stand are ever read."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select

from lapdata.domain.findings import NOTABLE, Doubt, Finding, Rule
from lapdata.domain.patients import Side
from lapdata.store.reviews import among
from lapdata.store.tables import checks, classes, findings, frames, patients

_PATIENTS = patients.alias()
IN_TRAINING = frames.c.patient_id.in_(select(_PATIENTS.c.id).where(_PATIENTS.c.side == Side.TRAIN))

STANDS = (findings.c.revision_id == frames.c.revision_id) & (~findings.c.by_model | IN_TRAINING)
"""It is of the latest revision. No model shapes held-out truth, even if a frame was moved there."""

IS_NOTABLE = findings.c.suspicion >= NOTABLE

SUSPICION = func.coalesce(
    select(func.max(findings.c.suspicion))
    .where(STANDS, IS_NOTABLE)
    .correlate(frames)
    .scalar_subquery(),
    0.0,
)
"""Of a row of `frames`: that of its worst notable finding, or 0."""

_MOST_REMARKS = 3


@dataclass(frozen=True, slots=True)
class Checked:
    """What one check of a revision found. `basis` is a digest of all else that it depends on."""

    frame: str
    revision: int
    basis: str
    doubts: Sequence[Doubt]


def read_findings(connection: Connection, *conditions: ColumnElement[bool]) -> list[Finding]:
    """The standing findings that meet the conditions, the most suspect first."""
    query = (
        select(*findings.c["frame_id", "rule", "message", "suspicion"], classes.c.name)
        .add_columns(*findings.c["by_model", "revision_id"], *patients.c["pseudonym", "side"])
        .add_columns(frames.c.state)
        .join_from(findings, frames, frames.c.id == findings.c.frame_id)
        .join(patients, patients.c.id == frames.c.patient_id)
        .outerjoin(classes, classes.c.id == findings.c.class_id)
        .where(STANDS, *conditions)
        .order_by(findings.c.suspicion.desc(), findings.c.frame_id, findings.c.id)
    )
    return [Finding(row[0], Rule(row[1]), *row[2:]) for row in connection.execute(query)]


def finding_remarks(connection: Connection, revision_ids: Iterable[int]) -> dict[int, list[str]]:
    """What to tell whoever is shown these revisions: a few notable findings, the worst first."""
    remarks: dict[int, list[str]] = defaultdict(list)
    for finding in read_findings(
        connection, among(findings.c.revision_id, revision_ids), IS_NOTABLE
    ):
        if len(remarks[finding.revision]) < _MOST_REMARKS:
            remarks[finding.revision].append(f"Automatic check: {finding.message}")
    return remarks


def last_checks(
    connection: Connection, *conditions: ColumnElement[bool], by_model: bool
) -> dict[str, str]:
    """The basis of each frame whose latest revision has been checked."""
    query = select(checks.c.frame_id, checks.c.basis).join(frames, is_checked(by_model=by_model))
    return {row.frame_id: row.basis for row in connection.execute(query.where(*conditions))}


def is_checked(*, by_model: bool) -> ColumnElement[bool]:
    """Joins a frame to the check of its latest revision."""
    same = (checks.c.frame_id == frames.c.id) & (checks.c.revision_id == frames.c.revision_id)
    return same & (checks.c.by_model == by_model)


def replace_findings(connection: Connection, done: Sequence[Checked], *, by_model: bool) -> None:
    """Results for frames that were revised or erased during the check are dropped."""
    named = among(frames.c.id, (checked.frame for checked in done))
    latest = set(connection.scalars(select(frames.c.revision_id).where(named)))
    keyed = [
        (
            checked,
            {"frame_id": checked.frame, "revision_id": checked.revision, "by_model": by_model},
        )
        for checked in done
        if checked.revision in latest
    ]
    new = {
        checks: [key | {"basis": checked.basis} for checked, key in keyed],
        findings: [key | asdict(doubt) for checked, key in keyed for doubt in checked.doubts],
    }
    for table, rows in new.items():
        theirs = among(table.c.frame_id, (checked.frame for checked, _ in keyed))
        connection.execute(delete(table).where(theirs, table.c.by_model == by_model))
        if rows:
            connection.execute(insert(table), rows)
