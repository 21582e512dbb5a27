"""`review serve --assist`: who may have an outline, and embedding the queue ahead of them."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Lock, Thread
from typing import TYPE_CHECKING, Any

from sqlalchemy import Select, func, select

from lapdata.domain.clicks import Click
from lapdata.domain.errors import InputError, LapdataError, ReviewError
from lapdata.domain.patients import Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import Purpose, Tier
from lapdata.geometry.clicks import clicked_polygons
from lapdata.integrations.label_studio.assist import Outlines, answering
from lapdata.store.cache import FrameCache, Source
from lapdata.store.reviews import ASSISTED
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, assignments, frames, patients
from lapdata.store.tables import label_studio_tasks as tasks
from lapdata.workflows.review.desk import open_desk
from lapdata.workflows.serving.sync_records import IN_STREAM, IS_WANTED
from lapdata.workflows.splits.splitting import fix_split

if TYPE_CHECKING:
    from lapdata.models.clicks import ClickModel

MOST_EMBEDDINGS = 120  # 1 GB
_OPEN_TABS = 16
_IDLE_S = 2
_BETWEEN_S = 0.05  # A lock is not fair, and a click may be waiting for it.

_HELD_OUT = "Not on this frame: it is kept for measuring, so no model may shape it. Draw by hand."
_SENT = (
    select(*frames.c["image", "sha256", "width", "height"], *patients.c["side", "side_fixed"])
    .add_columns(*assignments.c["purpose", "frame_id", "person_id"])
    .select_from(tasks.join(assignments).join(frames).join(patients))
    .where(IS_WANTED)
)


@contextmanager
def assisting(store: Store, progress: Progress = no_progress) -> Iterator[str]:
    """Answer clicks until the block ends. Gives the secret address for the server to ask."""
    progress("Loading SAM 2.1", 0, 1)
    from lapdata.models.clicks import ClickModel

    model = ClickModel(store.settings.weights)
    progress("Loading SAM 2.1", 1, 1)
    fix_split(store)
    assistant, stop = Assistant(store, model), Event()

    def work_ahead() -> None:
        pause = 0.0
        while not stop.wait(pause):
            pause = _IDLE_S
            # A busy database or a full disk passes. Meanwhile a click embeds its own frame.
            with suppress(LapdataError, OSError):
                pause = _BETWEEN_S if assistant.embed_next() else _IDLE_S

    worker = Thread(target=work_ahead)
    worker.start()
    try:
        with answering(assistant.outline) as address:
            yield address
    finally:
        stop.set()
        worker.join()


class Assistant:
    def __init__(self, store: Store, model: ClickModel) -> None:
        self._store, self._model = store, model
        self._cache = FrameCache(store.root, model.name, lambda p: map(model.embed, p))
        self._embedding = Lock()
        self._opened: deque[str] = deque(maxlen=_OPEN_TABS)
        self._unreadable: set[Source] = set()
        self._noted: set[str] = set()

    def outline(self, user_id: int, key: str, clicks: list[Click], size: int = 0) -> Outlines:
        """With no clicks, it only checks, and moves the frame to the front of the queue."""
        theirs = self._tasks(_SENT.where(tasks.c.key == key, tasks.c.user_id == user_id))
        if not theirs:
            raise ReviewError("This frame is not in your queue.")
        [task] = theirs
        # Two people who click get one outline, which is no agreement of theirs.
        if task.side != Side.TRAIN or task.purpose not in (None, Purpose.MIXED_IN):
            raise ReviewError(_HELD_OUT)
        if key not in self._opened:
            self._opened.append(key)
        if not clicks:
            return []
        source = self._source(task)
        try:
            self._embed(source)
            embedding = self._cache.get(source)
        except (InputError, OSError) as error:  # Its text holds a path, which is not for them.
            raise InputError("This frame cannot be prepared. Draw it by hand.") from error
        region = self._model.region(embedding, clicks, size, task.width, task.height)
        polygons = clicked_polygons(region, clicks)
        if polygons and key not in self._noted:  # On record before anybody sees it.
            with open_desk(self._store) as desk:
                desk.note(task.frame_id, ASSISTED, "click to segment", desk.team[task.person_id])
            self._noted.add(key)
        return [
            [(100 * x / task.width, 100 * y / task.height) for x, y in polygon]
            for polygon in polygons
        ]

    def embed_next(self) -> bool:
        """Embed the frame that is needed soonest, and drop those that are not. False if idle."""
        place = func.row_number().over(partition_by=tasks.c.user_id, order_by=tasks.c.task_id)
        soonest = (
            _SENT.where(IN_STREAM, (patients.c.side == Side.TRAIN) | ~patients.c.side_fixed)
            .order_by(tasks.c.key.not_in(list(self._opened)), assignments.c.tier != Tier.ANNOTATOR)
            .order_by(place)
            .limit(MOST_EMBEDDINGS)
        )
        wanted = [self._source(task) for task in self._tasks(soonest)]
        self._cache.keep_only(wanted)
        for source in wanted:
            if not (self._cache.has(source) or source in self._unreadable):
                try:
                    self._embed(source)
                except InputError:  # The sync names it.
                    self._unreadable.add(source)
                return True
        return False

    def _tasks(self, query: Select[*tuple[Any, ...]]) -> list[AnyRow]:
        """A patient who came in since the start is given a side first."""
        with self._store.reading() as connection:
            rows = list(connection.execute(query))
        if all(row.side_fixed for row in rows):
            return rows
        fix_split(self._store)
        with self._store.reading() as connection:
            return list(connection.execute(query))

    def _embed(self, source: Source) -> None:
        if not self._cache.has(source):
            with self._embedding:
                self._cache.fill([source], "Embedding")

    def _source(self, task: AnyRow) -> Source:
        return Source(self._store.root / task.image, task.sha256)
