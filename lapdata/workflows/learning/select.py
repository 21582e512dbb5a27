"""`select`: the frames that are most worth a surgeon's time."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sqlalchemy import func, insert, select, update

from lapdata.domain.errors import SplitError, UsageError, WeightsError
from lapdata.domain.patients import HELD_OUT_SIDES, Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import State
from lapdata.selection.spacing import Lineup, evenly_by_patient
from lapdata.selection.strategies import DEFAULT_POOL, Choice, Strategy, choose
from lapdata.store.cache import Source
from lapdata.store.gate import PASSES_GATE
from lapdata.store.pages import SELECTION_SHEET
from lapdata.store.reviews import NOT_EXCLUDED, among
from lapdata.store.selections import IS_SELECTED, SELECTED
from lapdata.store.store import Store, now
from lapdata.store.tables import events, frames, patients
from lapdata.store.unfinished import Unfinished
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads
from lapdata.workflows.executors import open_executor
from lapdata.workflows.learning.runs import Run, find_run, list_runs
from lapdata.workflows.learning.select_pool import IS_FREE, Looking, read_roster
from lapdata.workflows.listing import FrameInfo, describe_frames
from lapdata.workflows.privacy.screening import Gate
from lapdata.workflows.splits.splitting import fix_split, keep_in_training

_MOST_ON_SHEET = 225
_NO_SPLIT = (
    "There are too few patients for a split. Any whose frames a model chooses stay in train, so "
    "val and test will need others."
)
_WITHOUT_WEIGHTS = 'To select with no weights, set `descriptor = "colours"` in lapdata.toml'


@dataclass(frozen=True, slots=True)
class SelectResult:
    """`frames` are fewer than were asked for if the rest are taken, blank or near-duplicates.

    `left` counts the frames that could still be selected, and `sheet` is None with no frames.
    """

    frames: list[FrameInfo]
    strategy: Strategy
    run: str | None
    left: int
    sheet: Path | None


def select_frames(
    store: Store,
    count: int,
    *,
    run: str | None = None,
    strategy: str = Strategy.BALANCED,
    seed: int = 0,
    pool: int = DEFAULT_POOL,
    device: str | None = None,
    ray: str | None = None,
    progress: Progress = no_progress,
) -> SelectResult:
    """Choose up to `count` new frames for `assign` to hand out. This fixes the split.

    `run` is the latest finished one by default. No network sees more than `pool` candidates, or
    four for each frame wanted. Held-out patients' frames are spaced evenly, whatever the strategy.
    `ray` is the address of a cluster for the networks to run on.
    """
    if count < 1 or pool < 1:
        raise UsageError("the number of frames and --pool must be 1 or more")
    if seed < 0:
        raise UsageError("--seed must be 0 or more")
    plan = Strategy.named(strategy, [s for s in Strategy if s is not Strategy.PATIENT_BY_PATIENT])
    guide = _guiding_run(store, plan, run)
    try:
        fix_split(store)
    except SplitError:  # With too few patients for a split, all count as training ones.
        logging.getLogger("lapdata").warning(_NO_SPLIT)

    def choose_some(wanted: int) -> tuple[dict[str, str], list[str]]:
        """Each pick's reason, and the picks that a network made."""
        with store.reading() as connection:
            sides = {row.id: row.side for row in connection.execute(select(patients))}
            training, held_out = (
                read_roster(connection, (key for key, side in sides.items() if side in these))
                for these in ((Side.TRAIN, None), HELD_OUT_SIDES)
            )
            earlier = connection.scalar(select(func.count()).where(events.c.kind == SELECTED)) or 0
        lineup = training.lineup
        share = _held_out_share(wanted, earlier, lineup, held_out.lineup)
        looking = Looking(store, training, guide, max(pool, 4 * wanted), device, progress, executor)
        random = np.random.default_rng([seed, earlier])
        try:
            picks = choose(plan, lineup, wanted - share, looking.evidence(), random, pool)
        except WeightsError as error:
            raise WeightsError(f"{error}. {_WITHOUT_WEIGHTS}") from error
        reasons = {training.ids[pick.place]: pick.reason for pick in picks}
        by_network = list(reasons) if looking.used_network else []
        spaced = _evenly(held_out.lineup, sides, share)
        reasons |= {held_out.ids[pick.place]: pick.reason for pick in spaced}
        return reasons, by_network

    with (
        store.lock("select"),
        open_executor(ray, workspace=store.root, networks=True, device=device) as executor,
    ):
        gate = Gate(store, progress, device, executor)
        unfinished = Unfinished(store, "select")
        selected = _picks_so_far(store, unfinished, count)
        chosen = _passing(store, selected)
        while len(chosen) < count:
            reasons, by_network = choose_some(count - len(chosen))
            gate.admit(reasons)
            _record(store, reasons, by_network)
            selected |= reasons.keys()
            # A pick that the screen holds is replaced, and so is an earlier one in its margin.
            chosen = _passing(store, selected)
            if reasons.keys() <= {frame.id for frame in chosen}:
                break
        sheet = _write_sheet(store, chosen) if chosen else None
        unfinished.end()
    with store.reading() as connection:
        free = select(func.count()).where(IS_FREE, NOT_EXCLUDED)
        left = connection.scalar(free) or 0
    return SelectResult(chosen, plan, guide.name if guide else None, left, sheet)


def _picks_so_far(store: Store, unfinished: Unfinished, count: int) -> set[str]:
    """Of a selection of this size that was cut short, those that nobody has been handed."""
    size, _, before = (unfinished.read() or "").partition(" after event ")
    with store.reading() as connection:
        latest = connection.scalar(select(func.max(events.c.id))) or 0
        if size == str(count):
            picks = select(frames.c.id).join_from(events, frames)
            since = events.c.id > int(before), events.c.kind == SELECTED
            return set(connection.scalars(picks.where(*since, frames.c.state == State.UNLABELLED)))
    unfinished.begin(f"{count} after event {latest}")
    return set()


def _passing(store: Store, picks: set[str]) -> list[FrameInfo]:
    with store.reading() as connection:
        passing = among(frames.c.id, picks), IS_SELECTED, PASSES_GATE
        return describe_frames(store, connection, *passing)


def _guiding_run(store: Store, strategy: Strategy, name: str | None) -> Run | None:
    if not strategy.uses_run:
        if name is not None:
            raise UsageError(f"the strategy {strategy} uses no run; leave out --run")
        return None
    may_go_without = name is None and strategy is Strategy.BALANCED
    if may_go_without and not any(run.finished for run in list_runs(store)):
        return None
    return find_run(store, name)


def _held_out_share(count: int, earlier: int, training: Lineup, held_out: Lineup) -> int:
    """Their share of the patients, rounded over all selections so that small ones are fair too.

    What one side lacks, the other makes up.
    """
    free = [Counter(side.patients[side.free].tolist()) for side in (training, held_out)]
    part = len(free[1]) / max(len(free[0]) + len(free[1]), 1)
    share = round(part * (earlier + count)) - round(part * earlier)
    return min(max(share, count - free[0].total()), free[1].total(), count)


def _evenly(held_out: Lineup, sides: Mapping[int, str | None], count: int) -> list[Choice]:
    # Sides take turns by their size, so that a few frames do not all go to one.
    present, turns = np.unique(held_out.patients).tolist(), np.zeros(max(sides, default=0) + 1)
    for side in HELD_OUT_SIDES:
        theirs = [patient for patient in present if sides[patient] == side]
        turns[theirs] = [(rank + 0.5) / len(theirs) for rank in range(len(theirs))]
    places = evenly_by_patient(held_out, count, turns[held_out.patients])
    return [Choice(place, "held-out patient: evenly spaced in time") for place in places.tolist()]


def _record(store: Store, reasons: dict[str, str], by_network: Sequence[str]) -> None:
    with store.writing() as connection:
        # Some may have been held, or handed out while the networks ran.
        still_free = select(frames.c.id).where(among(frames.c.id, reasons), IS_FREE)
        chosen = connection.scalars(still_free).all()
        if chosen:
            event = {"kind": SELECTED, "created_at": now()}
            new = [event | {"frame_id": frame, "comment": reasons[frame]} for frame in chosen]
            connection.execute(insert(events), new)
        biased = among(frames.c.id, set(chosen).intersection(by_network))
        connection.execute(update(frames).where(biased), {"chosen_by": "model"})
        keep_in_training(connection, biased)


def _write_sheet(store: Store, chosen: Sequence[FrameInfo]) -> Path:
    from lapdata.formats.contact_sheet import Tile, encode_sheet, tile

    def tile_of(frame: FrameInfo) -> Tile:
        picture = sources[frame.id].picture()
        title = "   ".join(filter(None, (frame.id[:8], frame.patient, frame.split, *frame.flags)))
        return tile(picture, title, frame.reason or "")

    shown = chosen[:: -(-len(chosen) // _MOST_ON_SHEET)]
    files = select(*frames.c["id", "image", "sha256"])
    with store.reading() as connection:
        rows = connection.execute(files.where(among(frames.c.id, (frame.id for frame in shown))))
        sources = {row.id: Source(store.root / row.image, row.sha256) for row in rows}
    sheet = store.root / SELECTION_SHEET
    write_whole(sheet, encode_sheet(list(in_threads(tile_of, shown))), sync=False)
    return sheet
