"""`status`: where the work stands, and what to do next."""

from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, FromClause, Table, exists, func, select, true

from lapdata.domain.review import ON_APPROVED, STATE_OF_TIER, Purpose, State, Tier
from lapdata.splits.plan import INTERNAL_SIDES
from lapdata.store.gate import NOT_HELD
from lapdata.store.reviews import read_team
from lapdata.store.selections import any_selected
from lapdata.store.store import Store
from lapdata.store.tables import (
    answers,
    assignments,
    frames,
    releases,
    revisions,
    runs,
    verdicts,
    videos,
    withdrawals,
)
from lapdata.workflows.review.answers import IS_ASIDE
from lapdata.workflows.review.assigning import IS_NEW, MAY_GO_OUT, next_to_annotate
from lapdata.workflows.review.desk import IS_OPEN, queue_lengths
from lapdata.workflows.review.pace import Pace, ProposalUse, RecentWork, hours_left, proposal_use
from lapdata.workflows.review.readings import Awaited, awaited_readings


@dataclass(frozen=True, slots=True)
class Queue:
    person: str
    tier: Tier
    waiting: int
    pace: Pace


@dataclass(frozen=True, slots=True)
class Status:
    """`unusable` frames are among the approved ones, and `held` frames among those of any state.

    `selected` counts selected frames that wait to be handed out: None if none was ever selected.
    `hours_left` is for the frames that have been begun, and `hours_left_in_all` for every frame.
    """

    protocol: str
    patients: int
    videos: int
    frames: int
    states: dict[State, int]
    held: int
    unusable: int
    selected: int | None
    queues: list[Queue]
    tiers: dict[Tier, Pace]
    proposals: list[ProposalUse]
    hours_left: float | None
    hours_left_in_all: float | None
    aside: int
    awaited: list[Awaited]
    runs: int
    releases: int
    unfinished_withdrawals: int
    next_step: str = ""


def status(store: Store) -> Status:
    """Counts of frames by state, each person's queue, and the sensible next step."""
    protocol = store.protocol()
    with store.reading() as connection:

        def count(rows: FromClause, *conditions: ColumnElement[bool]) -> int:
            return connection.scalar(select(func.count()).select_from(rows).where(*conditions)) or 0

        # One pass over an index answers every count of frames.
        kind = (frames.c.state, NOT_HELD, frames.c.patient_id)
        grouped = select(*kind, func.count()).group_by(frames.c.state, frames.c.held, kind[2])
        groups = connection.execute(grouped).all()
        waiting = {tier: queue_lengths(connection, assignments.c.tier == tier) for tier in Tier}
        latest = revisions.join(frames, frames.c.revision_id == revisions.c.id)
        work = RecentWork(connection)
        tiers = {tier: work.pace(tier) for tier in (Tier.ANNOTATOR, *protocol.reviewers)}
        begun = {s: sum(row[3] for row in groups if row[0] == s and row[1]) for s in State}
        every = begun | {State.ANNOTATING: begun[State.ANNOTATING] + begun[State.UNLABELLED]}
        awaited = awaited_readings(connection, protocol)
        # A second reading follows each first one.
        extra = assignments.c.purpose.in_((Purpose.FIRST, *ON_APPROVED))
        readings = count(assignments, IS_OPEN, extra) + sum(a.frames for a in awaited if a.people)
        to_come = begun[State.UNLABELLED] * protocol.readings_a_frame
        found = Status(
            protocol=protocol.name,
            patients=len({row.patient_id for row in groups}),
            videos=count(videos),
            frames=sum(row[3] for row in groups),
            states={state: sum(row[3] for row in groups if row[0] == state) for state in State},
            held=sum(row[3] for row in groups if not row[1]),
            unusable=count(
                latest, revisions.c.unusable == true(), frames.c.state == State.APPROVED
            ),
            selected=(
                count(frames, next_to_annotate(connection), MAY_GO_OUT)
                if any_selected(connection)
                else None
            ),
            queues=[
                Queue(person.name, tier, waiting[tier][person.id], work.pace(tier, person.id))
                for tier in Tier
                for person in read_team(connection).values()
                if person.active and tier in person.roles
            ],
            tiers=tiers,
            proposals=proposal_use(connection),
            hours_left=hours_left(begun, readings, tiers),
            hours_left_in_all=hours_left(every, readings + to_come, tiers),
            aside=count(answers, IS_ASIDE),
            awaited=awaited,
            runs=count(runs, runs.c.finished_at.is_not(None)),
            releases=count(releases),
            unfinished_withdrawals=count(withdrawals, withdrawals.c.finished_at.is_(None)),
        )
        unfinished = frames.c.state != State.APPROVED
        any_begun, any_new = (
            bool(connection.scalar(select(exists().where(kind, MAY_GO_OUT))))
            for kind in (unfinished & frames.c.revision_id.is_not(None), IS_NEW)
        )
        last_work = max(_last_added(connection, revisions), _last_added(connection, verdicts))
        trained = count(runs, runs.c.finished_at.is_not(None), runs.c.created_at > last_work) > 0
        exported = count(releases, releases.c.created_at > last_work) > 0
    step = _next_step(found, protocol.batch, any_begun, any_new, trained, exported)
    return replace(found, next_step=step)


def _last_added(connection: Connection, table: Table) -> str:
    return connection.scalar(select(table.c.created_at).order_by(table.c.id.desc()).limit(1)) or ""


def _next_step(
    found: Status, batch: int, any_begun: bool, any_new: bool, trained: bool, exported: bool
) -> str:
    """`trained` and `exported` mean since the last revision or verdict."""
    approved = found.states[State.APPROVED]
    too_few = found.patients < len(INTERNAL_SIDES) and not found.runs
    may_train = approved and not (trained or too_few)
    if found.unfinished_withdrawals:
        return "lapdata withdraw PATIENT --yes, as an erasure is not finished"
    if not found.frames:
        return "lapdata ingest VIDEOS"
    if found.aside:
        return "lapdata review aside"
    if not (any_begun or any_new or found.states[State.ANNOTATING]):
        if not approved:
            return "lapdata frames, as all are blank, frozen, held, excluded or outside a segment"
        if exported:
            return "lapdata report, or lapdata ingest VIDEOS for more frames"
        if too_few:
            return "lapdata ingest VIDEOS, as a split needs more patients; or export --split none"
        return "lapdata export" if trained else "lapdata train, or lapdata export"
    for tier in Tier:
        needed = tier in found.tiers or found.states[STATE_OF_TIER[tier]]
        if needed and not any(queue.tier is tier for queue in found.queues):
            return f"lapdata team add NAME --role {tier}"
    longest = max(found.queues, key=lambda queue: queue.waiting)
    if longest.waiting:
        return f'lapdata review serve, or lapdata review pack "{longest.person}"'
    unlabelled = found.states[State.UNLABELLED]
    # With no more frames than one batch, there is nothing to choose.
    needs_more = unlabelled > batch if found.selected is None else not found.selected
    if needs_more and not any_begun:
        train = "lapdata train" if found.runs else "lapdata train --model quick"
        first = f"{train}, then " if may_train else ""
        return f"{first}lapdata select {batch}"
    return "lapdata review assign" + (", or lapdata train" if may_train else "")
