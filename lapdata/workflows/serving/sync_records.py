"""lapdata's record of what is in Label Studio: each person's project, and the tasks sent."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from lapdata.domain.classes import ClassSet
from lapdata.domain.review import Tier
from lapdata.domain.shapes import Annotation
from lapdata.integrations.label_studio import connection as server
from lapdata.integrations.label_studio.projects import (
    Project,
    Record,
    create_project,
    list_projects,
)
from lapdata.integrations.label_studio.trust import Sent
from lapdata.store.findings import SUSPICION, finding_remarks
from lapdata.store.gate import PASSES_GATE, PICTURE_NAME
from lapdata.store.reviews import among, read_annotations
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, assignments, frames
from lapdata.store.tables import label_studio_projects as projects
from lapdata.store.tables import label_studio_tasks as tasks
from lapdata.workflows.review.desk import IS_OPEN
from lapdata.workflows.review.readings import read_readings

IS_WANTED = IS_OPEN & PASSES_GATE
WITH_FRAMES = tasks.join(assignments).join(frames)
IN_STREAM = tasks.c.retired_at.is_(None)


@dataclass(frozen=True, slots=True)
class Queue:
    """One person's project. `user_id` is None once they have left the team."""

    person_id: int
    user_id: int | None
    project: Project


class Projects:
    """Finds this workspace's projects among the server's, whatever a colleague has renamed."""

    def __init__(self, store: Store, connection: server.Connection) -> None:
        self._store = store
        self._connection = connection
        self.made: set[int | None] = set()
        self._listed = list_projects(connection)
        with store.reading() as database:
            self._rows = {row.person_id: row for row in database.execute(select(projects))}

    @property
    def people(self) -> list[int]:
        return [person_id for person_id in self._rows if person_id is not None]

    def marker(self, person_id: int | None) -> str:
        """On record before a project is made with it, so that a kill leaves no orphan."""
        if person_id not in self._rows:
            row = {"marker": secrets.token_hex(8), "person_id": person_id}
            with self._store.writing() as database:
                added = database.execute(insert(projects).returning(projects), row)
                self._rows[person_id] = added.one()
        return str(self._rows[person_id].marker)

    def find(self, person_id: int | None) -> Project | None:
        row = self._rows[person_id]
        known = (row.project_id, row.project_made_at)
        same = (record for record in self._listed if (record["id"], record["created_at"]) == known)
        marked = (record for record in self._listed if row.marker in (record["description"] or ""))
        record = next(same, None) or next(marked, None)
        return self._remember(row, record) if record else None

    def ensure(self, person_id: int | None, settings: Record) -> Project:
        if found := self.find(person_id):
            return found
        self.made.add(person_id)
        return self._remember(self._rows[person_id], create_project(self._connection, settings))

    def _remember(self, row: AnyRow, record: Record) -> Project:
        if (row.project_id, row.project_made_at) != (record["id"], record["created_at"]):
            where = {"project_id": record["id"], "project_made_at": record["created_at"]}
            with self._store.writing() as database:
                database.execute(update(projects).where(projects.c.marker == row.marker), where)
        return Project(self._connection, record)


def sent_tasks(store: Store, *conditions: ColumnElement[bool]) -> list[AnyRow]:
    """Oldest first, without their shapes. `wanted` says that the assignment awaits an answer."""
    light = [column for column in tasks.c if column.name not in ("shown", "carried")]
    asked = assignments.c["person_id", "tier", "frame_id", "purpose"]
    picture = frames.c.sha256, PICTURE_NAME.label("picture")
    query = select(*light, *asked, *picture, IS_WANTED.label("wanted"))
    query = query.select_from(WITH_FRAMES).where(*conditions)
    with store.reading() as database:
        return list(database.execute(query.order_by(tasks.c.sent_at)))


def overtaken_by_findings(store: Store, queue: Queue) -> list[str]:
    """The keys of a reviewer's tasks whose findings have changed since they were sent.

    A stream grows only at its end, so the less suspect tasks have to be sent again too.
    """
    query = select(*tasks.c["key", "task_id", "findings"], assignments.c.base_revision_id)
    query = query.add_columns(SUSPICION.label("suspicion")).select_from(WITH_FRAMES)
    theirs = assignments.c.person_id == queue.person_id, assignments.c.tier != Tier.ANNOTATOR
    with store.reading() as database:
        rows = database.execute(query.where(*theirs, IN_STREAM, IS_WANTED)).all()
        found = finding_remarks(database, (row.base_revision_id for row in rows))
    changed = [row for row in rows if row.task_id and row.findings != found[row.base_revision_id]]
    # One that was begun stays as it is, and would have the others sent again in every pass.
    drafted = queue.project.drafted() if changed else set()
    suspicions = {row.key: row.suspicion for row in changed if row.task_id not in drafted}
    worst = max(suspicions.values(), default=0)
    return [row.key for row in rows if row.key in suspicions or row.suspicion < worst]


def task_keys(store: Store, person_id: int) -> dict[str, int | None]:
    """A task has no id while it is unknown whether it arrived."""
    query = select(*tasks.c["key", "task_id"]).join(assignments)
    with store.reading() as database:
        rows = database.execute(query.where(assignments.c.person_id == person_id))
        return {row.key: row.task_id for row in rows}


def change_tasks(database: Connection, changes: Mapping[str, Mapping[str, Any]]) -> None:
    for key, values in changes.items():
        database.execute(update(tasks).where(tasks.c.key == key), values)


def forget_tasks(store: Store, keys: Iterable[str]) -> None:
    if keys := list(keys):
        with store.writing() as database:
            database.execute(delete(tasks).where(among(tasks.c.key, keys)))


def of_task(
    database: Connection, column: ColumnElement[Any], assignment_id: str, key: str | None
) -> Any:
    """A value of the task with this key, or else of the assignment's latest."""
    theirs = select(column).where(tasks.c.assignment_id == assignment_id)
    return database.scalar(theirs.order_by(tasks.c.key != key, tasks.c.sent_at.desc()).limit(1))


def what_was_sent(
    database: Connection, classes: ClassSet, assignment_id: str, key: str | None = None
) -> Sent | None:
    """By the task with this key, or else the assignment's latest. None for no such assignment."""
    query = select(assignments, *frames.c["width", "height"]).join(frames)
    asked = database.execute(query.where(assignments.c.id == assignment_id)).first()
    if asked is None:
        return None
    shown = of_task(database, tasks.c.shown, assignment_id, key)
    if shown is not None:
        annotation = Annotation.from_json(shown)
    else:
        bases = read_annotations(database, filter(None, [asked.base_revision_id]))
        annotation = bases.get(asked.base_revision_id, Annotation())
    reviewing = asked.tier != Tier.ANNOTATOR
    second = read_readings(database, filter(None, [asked.second_id])).get(asked.second_id)
    return Sent(assignment_id, reviewing, annotation, asked.width, asked.height, classes, second)
