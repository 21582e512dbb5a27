"""Sending open assignments to Label Studio, each with its pictures."""

import secrets
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import batched

from sqlalchemy import Connection, exists, insert, select

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, Problem
from lapdata.domain.progress import Progress
from lapdata.domain.shapes import Annotation
from lapdata.integrations.label_studio.connection import LabelStudioError
from lapdata.integrations.label_studio.pictures import Pictures
from lapdata.integrations.label_studio.projects import Record
from lapdata.integrations.label_studio.screen import Neighbour, Screen, build_task, digest
from lapdata.store.gate import NOT_HELD, PICTURE_NAME
from lapdata.store.recorded import read_sound
from lapdata.store.reviews import among
from lapdata.store.store import Store, now
from lapdata.store.tables import AnyRow, assignments, frames
from lapdata.store.tables import label_studio_tasks as tasks
from lapdata.workflows.privacy.screening import Gate, require_admitted
from lapdata.workflows.review.queues import SETTLE, Task, open_tasks
from lapdata.workflows.serving.sync_records import IN_STREAM, Queue, change_tasks, forget_tasks
from lapdata.workflows.serving.sync_results import Tally

_BATCH = 100  # A larger import keeps people's submits waiting.
_FILES_AT_ONCE = 25
_CONTEXT_S = 60
_PROPOSED = "These shapes are a proposal. Check every one."
_PICTURE = (
    *frames.c["id", "image", "sha256", "patient_id", "sequence", "time_s"],
    PICTURE_NAME.label("name"),
)


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """What every new task offers."""

    classes: ClassSet
    tags: tuple[str, ...]

    @property
    def digest(self) -> str:
        return digest([[(item.name, item.colour) for item in self.classes], self.tags])


@dataclass(frozen=True, slots=True)
class _Parcel:
    frame: str
    row: Record
    task: Record


class Sender:
    def __init__(
        self, store: Store, pictures: Pictures, vocabulary: Vocabulary, tally: Tally
    ) -> None:
        self._store = store
        self._pictures = pictures
        self._vocabulary = vocabulary
        self._tally = tally
        self._gate = Gate(store)

    def send(self, queues: Collection[Queue], progress: Progress) -> None:
        """Give a task to each open assignment that has none in its person's stream."""
        has_task = exists().where(tasks.c.assignment_id == assignments.c.id, IN_STREAM)
        waiting, done = open_tasks(self._store, ~has_task), 0
        for queue in queues:
            theirs = [task for task in waiting if task.person_id == queue.person_id]
            for batch in batched(theirs, _BATCH):
                self._import(queue, self._prepare(queue, batch))
                done += len(batch)
                progress("Sending frames", done, len(waiting))

    def _prepare(self, queue: Queue, batch: Sequence[Task]) -> list[_Parcel]:
        views = self._gate.admitting(lambda: self._views(batch))
        with self._store.reading() as database:
            same = among(tasks.c.assignment_id, (task.assignment for task in batch))
            earlier = select(*tasks.c["assignment_id", "notice", "carried", "proposal_id"]).where(
                same
            )
            last = {r.assignment_id: r for r in database.execute(earlier.order_by(tasks.c.sent_at))}
        self._supply({row.id: row for view in views.values() for row in view}.values())
        supplied = {frame for frame, view in views.items() if view[0].name in self._pictures.urls}
        ready = [task for task in batch if task.frame in supplied]
        if ready:
            self._check_served(views[ready[0].frame][0])
        return [
            self._parcel(queue, task, views[task.frame], last.get(task.assignment))
            for task in ready
        ]

    def _views(self, batch: Sequence[Task]) -> dict[str, list[AnyRow]]:
        """Each task's frame, then its neighbours."""
        named = select(*_PICTURE).where(among(frames.c.id, (t.frame for t in batch)), NOT_HELD)
        with self._store.reading() as database:
            views = {row.id: [row, *_neighbours(database, row)] for row in database.execute(named)}
            require_admitted(database, (row.id for view in views.values() for row in view))
        return views

    def _supply(self, wanted: Collection[AnyRow]) -> None:
        missing = [frame for frame in wanted if frame.name not in self._pictures.urls]
        for some in batched(missing, _FILES_AT_ONCE):
            files = {}
            for frame in some:
                path = self._store.root / frame.image
                try:
                    files[frame.name + path.suffix] = read_sound(path, frame.sha256)
                except InputError as error:
                    self._tally.problems.append(Problem(str(path), str(error)))
            self._pictures.add(files)

    def _check_served(self, frame: AnyRow) -> None:
        """One picture a batch shows that the server hands them out. An approval checks its own."""
        if not self._pictures.serves(self._pictures.urls[frame.name], frame.sha256):
            del self._pictures.urls[frame.name]
            self._supply([frame])
            if not self._pictures.serves(self._pictures.urls.get(frame.name, ""), frame.sha256):
                raise LabelStudioError(f"Label Studio does not serve the picture of {frame.id}")

    def _parcel(self, queue: Queue, task: Task, view: list[AnyRow], last: AnyRow | None) -> _Parcel:
        """`last` is the task that this one replaces."""
        urls = self._pictures.urls
        shown = task.shown if task.base_revision or task.shown.shapes else None
        proposal, carried = task.proposal and task.proposal.id, last and last.carried
        proposed = task.proposal and task.proposal.shapes and _PROPOSED
        if last and carried:
            shown, proposal, proposed = Annotation.from_json(carried), last.proposal_id, None
        remarks = [*task.remarks, task.settling and SETTLE, proposed, last and last.notice]
        context = [frame for frame in view[1:] if frame.name in urls]
        screen = Screen(
            key=f"{task.assignment}-{secrets.token_hex(4)}",
            assignment=task.assignment,
            tier=task.tier,
            frame=task.frame,
            url=urls[view[0].name],
            width=task.width,
            height=task.height,
            shown=shown,
            remarks=[remark for remark in reversed(remarks) if isinstance(remark, str)],
            neighbours=[Neighbour(urls[near.name], near.time_s - task.time_s) for near in context],
            second=task.second,
        )
        built = build_task(screen, self._vocabulary.classes, self._vocabulary.tags)
        row = {
            "key": screen.key,
            "assignment_id": task.assignment,
            "user_id": queue.user_id,
            "sent_at": now(),
            "data_digest": digest(built["data"]),
            "vocabulary": self._vocabulary.digest,
            "findings": task.findings,
            "proposal_id": proposal,
            "carried": carried,  # In case this task is replaced too.
            "url": screen.url,
            "pictures": [frame.name for frame in (view[0], *context)],
            "shown": (shown or Annotation()).to_json(),
        }
        return _Parcel(task.frame, row, built)

    def _import(self, queue: Queue, parcels: list[_Parcel]) -> None:
        """The intent is recorded first. After a fault, the next sync looks what arrived."""
        if not parcels:
            return
        keys = [parcel.row["key"] for parcel in parcels]
        with self._store.writing() as database:
            database.execute(insert(tasks), [parcel.row for parcel in parcels])
        try:
            task_ids = queue.project.add([parcel.task for parcel in parcels])
        except LabelStudioError as error:
            if error.status not in (400, 413):
                raise
            # One task that the server refuses must not hold up the others.
            forget_tasks(self._store, keys)
            if len(parcels) == 1:
                self._tally.problems.append(Problem(parcels[0].frame, str(error)))
            else:
                self._import(queue, parcels[: len(parcels) // 2])
                self._import(queue, parcels[len(parcels) // 2 :])
            return
        with self._store.writing() as database:
            arrived = zip(keys, task_ids, strict=True)
            change_tasks(database, {key: {"task_id": task_id} for key, task_id in arrived})
        self._tally.sent += len(parcels)


def _neighbours(database: Connection, frame: AnyRow) -> list[AnyRow]:
    """The nearest frames before and after it that are not held."""
    if frame.time_s is None:
        return []
    time = frames.c.time_s
    near = select(*_PICTURE).where(
        frames.c.patient_id == frame.patient_id, frames.c.sequence == frame.sequence, NOT_HELD
    )
    before = near.where(time < frame.time_s, time >= frame.time_s - _CONTEXT_S)
    after = near.where(time > frame.time_s, time <= frame.time_s + _CONTEXT_S)
    nearest = before.order_by(time.desc()), after.order_by(time)
    return [row for query in nearest for row in database.execute(query.limit(1))]
