"""Getting frames through the privacy gate: screening them, and blacking out their regions.

Nothing here may be called inside a transaction, but for `require_admitted`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice, tee
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import ColumnElement, Connection, bindparam, false, select, update

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError, WeightsError
from lapdata.domain.privacy import HELD_BECAUSE, IN_MARGIN, Sight
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.images import read_picture
from lapdata.store.gate import IS_CLEARED, IS_VOUCHED_FOR, NOT_HELD, PASSES_GATE
from lapdata.store.recorded import read_sound
from lapdata.store.reviews import TIME_ORDER, among
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames
from lapdata.system.executor import LOCAL, Executor, Once
from lapdata.system.parallel import in_threads
from lapdata.workflows.privacy.blackout_copies import renew_copies
from lapdata.workflows.privacy.margins import Margins
from lapdata.workflows.review.desk import Desk, open_desk

if TYPE_CHECKING:
    from lapdata.models.screen import Screen


_BATCH = 200
_FRAMES_AT_ONCE = 50

HELD_UNREAD = ~NOT_HELD & (frames.c.sight == Sight.UNREADABLE) & (frames.c.by_hand == false())
"""Held for a damaged file. `Gate.screen` judges such a frame afresh."""


def admit(store: Store, frame_ids: Iterable[str], progress: Progress = no_progress) -> set[str]:
    """Screen and black out whichever of these frames still need it. Returns those that pass.

    The others are held. It loads a model only if there is something to screen.
    """
    return Gate(store, progress).admit(frame_ids)


def admit_where(
    store: Store, *conditions: ColumnElement[bool], progress: Progress = no_progress
) -> None:
    """As `admit`, for the frames that meet some conditions on `frames`."""
    Gate(store, progress).admit_where(*conditions)


def screen_repaired(store: Store, progress: Progress) -> None:
    """Look again at the frames that were held for a damaged file."""
    with store.reading() as connection:
        frame_ids = connection.scalars(select(frames.c.id).where(HELD_UNREAD)).all()
    if frame_ids and store.settings.screen:
        Gate(store, progress).screen(frame_ids)


class _NotAdmittedError(Exception):
    def __init__(self, frame_ids: Sequence[str]) -> None:
        self.frame_ids = frame_ids


def require_admitted(connection: Connection, frame_ids: Iterable[str]) -> None:
    """End an attempt of `Gate.admitting`, and its transaction, unless all these frames pass."""
    waiting = select(frames.c.id).where(among(frames.c.id, frame_ids), ~PASSES_GATE)
    if found := connection.scalars(waiting).all():
        raise _NotAdmittedError(found)


class Gate:
    """For one command, so that the model is loaded once at most."""

    def __init__(
        self,
        store: Store,
        progress: Progress = no_progress,
        device: str | None = None,
        executor: Executor = LOCAL,
    ) -> None:
        self._store, self._progress, self._executor = store, progress, executor
        self._screen = Once(_load_screen, store.settings.weights, device)

    def admit(self, frame_ids: Iterable[str]) -> set[str]:
        named = among(frames.c.id, frame_ids)
        self.admit_where(named)
        return set(self._ids(named, PASSES_GATE))

    def admit_where(self, *conditions: ColumnElement[bool]) -> None:
        if waiting := self._ids(*conditions, NOT_HELD, ~PASSES_GATE):
            self.screen(self._ids(among(frames.c.id, waiting), ~IS_CLEARED))
        renew_copies(self._store, waiting, self._progress)

    def admitting[Result](self, attempt: Callable[[], Result]) -> Result:
        """Repeat an attempt, which chooses frames that are not held and gives them to
        `require_admitted`, until all that it chooses pass."""
        while True:
            try:
                return attempt()
            except _NotAdmittedError as stop:
                self.admit(stop.frame_ids)

    def screen(self, frame_ids: Sequence[str]) -> None:
        """Look at these frames and their neighbours, each once, and hold or clear them."""
        asked: set[str] = set()
        ahead, batches = tee(self._with_unseen(frame_ids, asked))
        unseen = (row for _, rows in ahead for row in rows)
        images = ((self._store.root / row.original_image, row.original_sha256) for row in unseen)
        seen = self._executor.run(partial(_sights, self._screen), images, _FRAMES_AT_ONCE)
        done = 0
        for batch, rows in batches:
            self._progress("Screening frames", done, len(frame_ids))
            sights = {row.id: next(seen) for row in rows}
            with open_desk(self._store) as desk:
                _record(desk, self._margins, batch, sights)
            asked.difference_update(sights)
            self._progress("Screening frames", done := done + len(batch), len(frame_ids))

    def _with_unseen(
        self, frame_ids: Sequence[str], asked: set[str]
    ) -> Iterator[tuple[Sequence[str], list[AnyRow]]]:
        """Each batch, with the frames that it needs seen and no earlier batch has `asked` for."""
        for start in range(0, len(frame_ids), _BATCH):
            batch, margins = frame_ids[start : start + _BATCH], self._margins
            with self._store.reading() as connection:
                own = among(frames.c.id, batch)
                near = among(frames.c.id, margins.with_neighbours(connection, batch))
                unseen = select(*frames.c["id", "original_image", "original_sha256"]).where(
                    near, own | ~IS_VOUCHED_FOR, frames.c.sight.is_(None) | (own & HELD_UNREAD)
                )
                rows = [row for row in connection.execute(unseen) if row.id not in asked]
            asked.update(row.id for row in rows)
            yield batch, rows

    @cached_property
    def _margins(self) -> Margins:
        with self._store.reading() as connection:
            return Margins(connection)

    def _ids(self, *conditions: ColumnElement[bool]) -> Sequence[str]:
        with self._store.reading() as connection:
            query = select(frames.c.id).where(*conditions).order_by(*TIME_ORDER)
            return connection.scalars(query).all()


def _sights(model: Once[Screen], images: Iterable[tuple[Path, str]]) -> Iterator[Sight]:
    """Each image comes with its checksum, or a repair could bring back one that nobody saw."""
    screen, remaining = model(), iter(images)

    def read(image: tuple[Path, str]) -> Picture | None:
        try:
            return screen.miniature(read_picture(read_sound(*image)))
        except InputError:
            return None

    while pictures := list(in_threads(read, islice(remaining, _BATCH))):
        seen = iter(screen.sights([picture for picture in pictures if picture is not None]))
        yield from [Sight.UNREADABLE if picture is None else next(seen) for picture in pictures]


def _load_screen(weights: Path | None, device: str | None) -> Screen:
    from lapdata.models.screen import Screen

    try:
        return Screen.load(weights, device)
    except InputError as error:
        raise ScreenWeightsError(
            f"no frame passes the out-of-body screen without its model: {error}. For footage "
            "that never leaves the body, `screen = false` in lapdata.toml turns the screen off"
        ) from error


class ScreenWeightsError(WeightsError):
    """The screen cannot run, so frames that it has not seen stay behind the gate."""


def _record(desk: Desk, margins: Margins, batch: Sequence[str], sights: dict[str, Sight]) -> None:
    execute = desk.connection.execute
    read = among(frames.c.id, (f for f, sight in sights.items() if sight != Sight.UNREADABLE))
    freed = update(frames).where(read, HELD_UNREAD).values(held=False).returning(frames.c.id)
    for frame in desk.connection.scalars(freed).all():
        desk.note(frame, "released", "its picture can be read again")
    if sights:
        seen = [{"frame": frame, "sight": sight} for frame, sight in sights.items()]
        execute(update(frames).where(frames.c.id == bindparam("frame")), seen)
    touched = margins.with_neighbours(desk.connection, [*batch, *sights])
    undecided = select(*frames.c["id", "sight"]).where(
        among(frames.c.id, touched), NOT_HELD, frames.c.by_hand == false()
    )
    # The hits first, since only one that is held has a margin.
    for frame, sight in execute(undecided.where(frames.c.sight.in_(HELD_BECAUSE))).all():
        hold_frame(desk, frame, HELD_BECAUSE[sight])
    for frame, _ in execute(undecided.where(margins.covering(desk.connection, touched))).all():
        hold_frame(desk, frame, IN_MARGIN)
    execute(update(frames).where(among(frames.c.id, batch)), {"cleared": True})


def hold_frame(desk: Desk, frame_id: str, reason: str) -> None:
    """Stop a frame at the gate, and take it out of people's queues."""
    desk.connection.execute(update(frames).where(frames.c.id == frame_id), {"held": True})
    desk.note(frame_id, "held", reason)
    desk.hand_back(frame_id)
