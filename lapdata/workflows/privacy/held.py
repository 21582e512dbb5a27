"""`qc screen` and `qc held`: screening a whole workspace, and looking through what is held."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path

from sqlalchemy import false, func, select, true

from lapdata.domain.privacy import HELD_BECAUSE, IN_MARGIN
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.segments import clock
from lapdata.formats.gate_pages import Figure, Strip, encode_held
from lapdata.store.gate import IS_CLEARED, IS_VOUCHED_FOR, NOT_HELD
from lapdata.store.pages import HELD_PAGE
from lapdata.store.reviews import TIME_ORDER
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, patients
from lapdata.system.durable import write_whole
from lapdata.workflows.executors import open_executor
from lapdata.workflows.privacy.screening import HELD_UNREAD, Gate

_ID_SHOWN = 10
_STILLS_IN_A_ROW = 50


@dataclass(frozen=True, slots=True)
class Stretch:
    """Held frames that follow each other in a video, or some stills of a patient, with no times."""

    patient: str
    source: str
    start_s: float | None
    end_s: float | None
    frames: list[str]

    @property
    def span(self) -> str:
        if self.start_s is None or self.end_s is None:
            return "stills"
        return f"{clock(self.start_s)}-{clock(self.end_s)}"


@dataclass(frozen=True, slots=True)
class HeldResult:
    """Counts of frames. `unscreened` ones wait behind the gate until something needs them.
    `imported` ones are approved or hold a label, and so pass without having been screened."""

    frames: int
    held: int
    unscreened: int
    imported: int
    screen_on: bool
    stretches: list[Stretch]
    page: Path


def screen(
    store: Store,
    *,
    imported: bool = False,
    device: str | None = None,
    ray: str | None = None,
    progress: Progress = no_progress,
) -> HeldResult:
    """Screen every frame that has not been, or whose file was damaged. Pictures from `import` that
    are approved or hold a label need `imported`.

    Then as `held`. It screens nothing while the screen is off.

    `ray` is the address of a cluster to work on.
    """
    if not store.settings.screen:
        return held(store)
    waiting = (frames.c.cleared == false()) & (true() if imported else ~IS_VOUCHED_FOR)
    wanted = select(frames.c.id).where(waiting | HELD_UNREAD)
    with store.reading() as connection:
        frame_ids = connection.scalars(wanted.order_by(*TIME_ORDER)).all()
    with open_executor(ray, workspace=store.root, networks=True, device=device) as executor:
        Gate(store, progress, device, executor).screen(frame_ids)
    return held(store)


def held(store: Store) -> HeldResult:
    """Write a page of the held frames, by stretch of time. It screens nothing."""
    counted = select(
        func.count(),
        func.count().filter(~NOT_HELD),
        func.count().filter(NOT_HELD, ~IS_CLEARED),
        func.count().filter(NOT_HELD, IS_VOUCHED_FOR, frames.c.sight.is_(None)),
    )
    own = frames.c["id", "original_image", "held", "by_hand", "sight"]
    theirs = select(*own, *TIME_ORDER, patients.c.pseudonym).join_from(frames, patients)
    with store.reading() as connection:
        total, stopped, unscreened, imported = connection.execute(counted).one()
        affected = select(*frames.c["patient_id", "sequence"]).where(~NOT_HELD).distinct()
        sequences = sorted(map(tuple, connection.execute(affected)))
    stretches, strips = [], []
    for patient, sequence in sequences:
        one = theirs.where(frames.c.patient_id == patient, frames.c.sequence == sequence)
        with store.reading() as connection:
            rows = connection.execute(one.order_by(*TIME_ORDER)).all()
        for shown in _runs(rows):
            stretches.append(_stretch([row for row in shown if row.held]))
            strips.append(_strip(stretches[-1], shown))
    write_whole(page := store.root / HELD_PAGE, encode_held(strips), sync=False)
    return HeldResult(total, stopped, unscreened, imported, store.settings.screen, stretches, page)


def _runs(rows: Sequence[AnyRow]) -> Iterator[Sequence[AnyRow]]:
    """Each run of held frames, with the frame on either side if they have times."""
    stills = [row for row in rows if row.held and row.time_s is None]
    yield from batched(stills, _STILLS_IN_A_ROW)
    timed = [row for row in rows if row.time_s is not None]
    for is_held, group in groupby(range(len(timed)), lambda place: timed[place].held):
        if is_held:
            places = list(group)
            yield timed[max(places[0] - 1, 0) : places[-1] + 2]


def _stretch(rows: Sequence[AnyRow]) -> Stretch:
    first, last = rows[0], rows[-1]
    return Stretch(first.pseudonym, first.source, first.time_s, last.time_s, [r.id for r in rows])


def _strip(stretch: Stretch, shown: Sequence[AnyRow]) -> Strip:
    ids = [frame[:_ID_SHOWN] for frame in stretch.frames]
    if stretch.start_s is not None and len(ids) > 1:
        ids = [ids[0], "--through", ids[-1]]
    figures = [Figure(r.original_image, r.id[:_ID_SHOWN], _caption(r), r.held) for r in shown]
    title = f"{stretch.source} ({stretch.patient}), {stretch.span}"
    return Strip(title, f"lapdata qc release {' '.join(ids)}", figures)


def _caption(row: AnyRow) -> str:
    place = row.source if row.time_s is None else clock(row.time_s)
    if not row.held:
        return f"{place}, not held"
    return f"{place}, {'held by hand' if row.by_hand else HELD_BECAUSE.get(row.sight, IN_MARGIN)}"
