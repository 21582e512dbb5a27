"""Taking what people submitted in Label Studio: each annotation once, and none unread."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sqlalchemy import select

from lapdata.domain.errors import Problem
from lapdata.domain.review import ON_APPROVED, Channel, Decision, Purpose, State
from lapdata.integrations.label_studio import trust
from lapdata.integrations.label_studio.pictures import Pictures
from lapdata.integrations.label_studio.projects import Project, Record
from lapdata.integrations.label_studio.screen import digest
from lapdata.integrations.label_studio.trust import Reading, Sent
from lapdata.store.reviews import SKIPPED, read_skippers, review_of
from lapdata.store.store import Store, now
from lapdata.store.tables import AnyRow, assignments, verdicts
from lapdata.store.tables import label_studio_tasks as tasks
from lapdata.store.withdrawn import withdrawal_of
from lapdata.system.durable import sync_folder, write_whole
from lapdata.workflows.review.answers import Answer, Outcome, receive
from lapdata.workflows.review.desk import IS_OPEN, Desk, open_desk, queue_lengths
from lapdata.workflows.serving.sync_records import change_tasks, of_task, what_was_sent

_NO_PICTURE = "its picture could not be loaded"
_UPDATED = "it was changed after it was submitted"


@dataclass(slots=True)
class Tally:
    """What one sync did. `aside` names each answer that was kept aside, by its frame."""

    accepted: int = 0
    skipped: int = 0
    sent: int = 0
    aside: list[Problem] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


class Results:
    """`strays` is a folder for answers that belong to no known assignment."""

    def __init__(self, store: Store, pictures: Pictures, strays: Path, tally: Tally) -> None:
        self._store = store
        self._pictures = pictures
        self._strays = strays
        self._tally = tally
        self.people: dict[int, int] = {}
        """By their user id on the server."""

    def collect(self, project: Project, rows: Sequence[AnyRow]) -> dict[int, str]:
        """Read these rows' tasks. Returns when each had last changed, by task id."""
        by_id = {row.task_id: row for row in rows}
        stamps = {}
        for task in project.read(list(by_id)):
            if task["updated_at"] != by_id[task["id"]].stamp:
                self._take_task(project, task, by_id[task["id"]])
            stamps[task["id"]] = task["updated_at"]
        return stamps

    def collect_strays(self, project: Project, task_ids: Sequence[int]) -> dict[int, str]:
        """As `collect`, for tasks that are not on record. No answer to one can count."""
        stamps = {}
        for task in project.read(task_ids):
            assignment = str(task["data"].get("key")).partition("-")[0]
            for annotation in task["annotations"]:
                with open_desk(self._store) as desk:
                    named = trust.assignments_in(annotation["result"]) or {assignment}
                    self._misplaced(desk, named, annotation, "its task is a copy, or was altered")
            stamps[task["id"]] = task["updated_at"]
        return stamps

    def draft(self, project: Project, row: AnyRow) -> Reading | None:
        """What the person has drawn in a task and not submitted, if anything."""
        return self._read_draft(project.draft(row.task_id, row.user_id), row)

    def _read_draft(self, result: object, row: AnyRow) -> Reading | None:
        if result is None or trust.assignments_in(result) - {row.assignment_id}:
            return None
        classes = self._store.classes()
        with self._store.reading() as database:
            sent = what_was_sent(database, classes, row.assignment_id, row.key)
        assert sent is not None
        reading = trust.read_draft(result, sent)
        return reading if reading.annotation is None or _has_work(reading, sent) else None

    def keep_draft(self, project: Project, row: AnyRow) -> None:
        """Before its task is deleted, unless a later task took it over."""
        with self._store.reading() as database:
            carried = database.scalar(select(tasks.c.carried).where(tasks.c.key == row.key))
        result = project.draft(row.task_id, row.user_id)
        reading = self._read_draft(result, row)
        if reading and (reading.annotation is None or reading.annotation.to_json() != carried):
            unfinished = replace(reading, doubt="it is a draft that was never submitted")
            raw = {"key": row.key, "result": result}
            with open_desk(self._store) as desk:
                self._receive(desk, row.assignment_id, unfinished, raw)

    def _take_task(self, project: Project, task: Record, row: AnyRow) -> None:
        """One transaction takes a task's annotations and notes that they were read."""
        blind = row.blind or (row.wanted and not self._picture_loads(row))
        change: dict[str, Any] = {"stamp": task["updated_at"], "seen": dict(row.seen)}
        with open_desk(self._store) as desk:
            sent = what_was_sent(desk.connection, desk.classes, row.assignment_id, row.key)
            assert sent is not None
            for annotation in sorted(task["annotations"], key=lambda one: one["id"]):
                reading = trust.read_result(annotation["result"], sent)
                number, content = str(annotation["id"]), _content(annotation, reading)
                if change["seen"].get(number) == content:
                    continue
                is_update = number in change["seen"]
                change["seen"][number] = content
                if foreign := trust.assignments_in(annotation["result"]) - {row.assignment_id}:
                    self._misplaced(desk, foreign, annotation, "it came back in another task")
                    change["spent"] = True
                elif annotation["was_cancelled"]:
                    change |= self._skip(desk, row, annotation, reading, sent)
                else:
                    doubt = trust.doubt_of_source(task, annotation, row.user_id, row.data_digest)
                    theirs = doubt is None
                    if theirs and sent.reviewing:
                        doubt = _doubt_of_verdict(desk, project, row, reading, is_update, blind)
                    if reading.annotation and not (doubt or reading.doubt):
                        doubt = trust.doubt_of_tags(reading.annotation, task["data"])
                    reading = replace(reading, doubt=doubt or reading.doubt)
                    change |= self._answer(desk, row, annotation, reading, is_update)
                    if theirs and "notice" in change:
                        change |= _carried(reading, sent)
            change_tasks(desk.connection, {row.key: change})

    def _picture_loads(self, row: AnyRow) -> bool:
        """Label Studio lets a frame be approved while its picture is missing."""
        loads = self._pictures.serves(row.url, row.sha256)
        if not loads and self._pictures.urls.get(row.picture) == row.url:
            del self._pictures.urls[row.picture]  # So the next task brings a new copy.
        return loads

    def _answer(
        self, desk: Desk, row: AnyRow, annotation: Record, reading: Reading, is_update: bool
    ) -> dict[str, Any]:
        seconds = annotation.get("lead_time")  # An update adds to it, whoever made it.
        timed = not is_update and isinstance(seconds, int | float) and 0 < seconds < math.inf
        raw = _raw(annotation) | {"key": row.key}
        doubt = self._receive(desk, row.assignment_id, reading, raw, seconds if timed else None)
        if doubt is None:
            return {"retired_at": now()}
        return {"spent": True, "notice": f"The last answer did not count: {doubt}."}

    def _skip(
        self, desk: Desk, row: AnyRow, annotation: Record, reading: Reading, sent: Sent
    ) -> dict[str, Any]:
        """A skip holds the whole result, a ticked Approve included. Only its drawing matters."""
        if annotation["completed_by"] != row.user_id:
            return {}
        if _has_work(reading, sent):
            skipped = replace(reading, doubt="it was skipped after changes")
            self._receive(desk, row.assignment_id, skipped, _raw(annotation) | {"key": row.key})
        is_open = select(assignments.c.id).where(assignments.c.id == row.assignment_id, IS_OPEN)
        if row.wanted and desk.connection.scalar(is_open):
            _pass_on(desk, row)
            self._tally.skipped += 1
        notice = "You skipped this frame, and nobody else is free to take it."
        return {"spent": True, "notice": notice} | _carried(reading, sent)

    def _misplaced(self, desk: Desk, named: Iterable[str], annotation: Record, doubt: str) -> None:
        """Keep an answer with the assignment that it was made for, or else as a file."""
        for assignment_id in sorted(named):
            if sent := what_was_sent(desk.connection, desk.classes, assignment_id):
                reading = replace(trust.read_result(annotation["result"], sent), doubt=doubt)
                self._receive(desk, assignment_id, reading, _raw(annotation))
                return
        if withdrawal_of(desk.connection, named):
            return
        file = self._strays / f"{digest(_raw(annotation))}.json"
        write_whole(file, json.dumps(_raw(annotation)).encode(), mode=0o600)
        sync_folder(self._strays)
        self._tally.problems.append(Problem(str(file), "holds an answer to no known assignment"))

    def _receive(
        self, desk: Desk, assignment: str, read: Reading, raw: Record, seconds: float | None = None
    ) -> str | None:
        """Returns the reason why it does not count, if it does not."""
        said = read.annotation, read.decision, read.comment, seconds, read.doubt
        proposal = of_task(desk.connection, tasks.c.proposal_id, assignment, raw.get("key"))
        answer = Answer(assignment, Channel.LABEL_STUDIO, *said, raw, proposal)
        if "updated_by" in raw:
            assignee = select(assignments.c.person_id).where(assignments.c.id == assignment)
            writer = self.people.get(raw["updated_by"])
            if writer != desk.connection.scalar(assignee):
                answer = replace(answer, writer="unknown" if writer is None else writer)
        receipt = receive(desk, answer)
        self._tally.accepted += receipt.outcome is Outcome.ACCEPTED
        if receipt.doubt:
            frame = select(assignments.c.frame_id).where(assignments.c.id == assignment)
            self._tally.aside.append(Problem(str(desk.connection.scalar(frame)), receipt.doubt))
        return receipt.doubt or read.doubt


def _doubt_of_verdict(
    desk: Desk, project: Project, row: AnyRow, reading: Reading, is_update: bool, blind: bool
) -> str | None:
    """For a reviewer's own answer. An update never counts, but it can take an approval back."""
    if is_update:
        if reading.decision is Decision.REJECT and _approval_stands(desk, row):
            name = desk.team[row.person_id].name
            desk.reopen(row.frame_id, f"{name} took back their approval. {reading.comment}".strip())
        return _UPDATED
    if blind:
        return _NO_PICTURE
    return trust.TICKED_BEFOREHAND if project.ticks_beforehand else None


def _approval_stands(desk: Desk, row: AnyRow) -> bool:
    frame = desk.frame(row.frame_id)
    approved_in = select(assignments.c.round).join_from(verdicts, assignments)
    approved_in = approved_in.where(
        assignments.c.id == row.assignment_id, verdicts.c.decision == Decision.APPROVE
    )
    in_review = frame.state not in (State.UNLABELLED, State.ANNOTATING)
    return in_review and desk.connection.scalar(approved_in) == frame.round


def _pass_on(desk: Desk, row: AnyRow) -> None:
    """Hand a skipped frame to a colleague who has never skipped it, if there is one."""
    desk.note(row.frame_id, SKIPPED, "", desk.team[row.person_id])
    frame = desk.frame(row.frame_id)
    if row.purpose in (Purpose.SECOND, *ON_APPROVED) or frame.held or not frame.included:
        desk.take_back(assignments.c.id == row.assignment_id)  # `assign` decides who is next.
        return
    review = review_of(frame)
    skippers = read_skippers(desk.connection, [row.frame_id])[row.frame_id]
    free = [p for p in desk.team.values() if p.id not in skippers and not review.obstacle(p)]
    if free:
        lengths = queue_lengths(desk.connection)
        desk.hand_to(row.frame_id, min(free, key=lambda p: lengths[p.id]))


def _has_work(reading: Reading, sent: Sent) -> bool:
    return reading.annotation is not None and reading.annotation.shapes not in (
        (),
        sent.shown.shapes,
    )


def _carried(reading: Reading, sent: Sent) -> dict[str, Any]:
    """An annotator goes on from their own drawing. A reviewer starts from the revision again."""
    if sent.reviewing or reading.annotation is None or not _has_work(reading, sent):
        return {}
    return {"carried": reading.annotation.to_json()}


def _raw(annotation: Record) -> Record:
    kept = ("id", "result", "completed_by", "updated_by", "was_cancelled", "updated_at")
    return {name: annotation.get(name) for name in kept}


def _content(annotation: Record, reading: Reading) -> str:
    """The same after an Update that changed nothing."""
    said = reading.annotation.to_json() if reading.annotation else annotation["result"]
    source = [annotation.get(name) for name in ("completed_by", "updated_by", "was_cancelled")]
    return digest([said, reading.decision, reading.comment, reading.doubt, source])
