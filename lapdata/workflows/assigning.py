"""Handing waiting frames to people."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from sqlalchemy import ColumnElement, Connection, exists, func, select

from lapdata.domain.errors import Problem, ReviewError, UsageError
from lapdata.domain.patients import Side
from lapdata.domain.review import STATE_OF_TIER, Person, State, Tier
from lapdata.store.gate import IN_SEGMENT, PASSES_GATE
from lapdata.store.reviews import TIME_ORDER, find_frame, find_person, review_of
from lapdata.store.selections import IS_SELECTED, any_selected
from lapdata.store.store import Store
from lapdata.store.tables import assignments, frames, patients, proposals
from lapdata.workflows.desk import IS_OPEN, Desk, open_desk

WORTH_ANNOTATING = (
    IN_SEGMENT & ~frames.c.flags.contains("blank") & ~frames.c.flags.contains("frozen")
)
IS_NEW = (frames.c.state == State.UNLABELLED) & frames.c.revision_id.is_(None) & WORTH_ANNOTATING
MAY_GO_OUT = PASSES_GATE & frames.c.patient_id.not_in(
    select(patients.c.id).where(patients.c.side == Side.EXCLUDED)
)
_UNASSIGNED = ~exists().where(assignments.c.frame_id == frames.c.id, IS_OPEN)


@dataclass(frozen=True, slots=True)
class Handout:
    person: str
    tier: Tier
    frames: list[str]


@dataclass(frozen=True, slots=True)
class AssignResult:
    handouts: list[Handout]
    problems: list[Problem]


def assign(
    store: Store,
    frame_ids: Sequence[str] = (),
    *,
    to: str | None = None,
    count: int | None = None,
    new_frames: bool = True,
) -> AssignResult:
    """Fill each person's queue up to `count` frames (default: the protocol's batch).

    Frames go out a patient at a time, in time order; blank and frozen ones only if named. Named
    frames go out whatever the queues' lengths, and with `to` also from another person's queue.
    Once any frame has been selected, new frames go out only if selected, propagated to or named.
    Without `new_frames`, only frames that already have a revision go out.
    """
    if count is not None and count < 1:
        raise UsageError("the count must be 1 or more")
    with open_desk(store) as desk:
        team = [person for person in desk.team.values() if person.active]
        if to is not None:
            team = [find_person(desk.connection, to)]
        if not team:
            raise UsageError("there is no team yet; add people with `lapdata team add`")
        queues = _Queues(desk)
        if frame_ids:
            named = dict.fromkeys(find_frame(desk.connection, typed) for typed in frame_ids)
            problems = [p for frame in named if (p := queues.place(frame, team, to is not None))]
            return AssignResult(queues.handouts(), problems)
        # Later tiers first: finishing a frame is worth more than starting one.
        for tier in reversed(Tier):
            for person in sorted(team, key=lambda person: queues.lengths[person.id]):
                if tier in person.roles:
                    queues.fill(person, tier, count or desk.protocol.batch, new_frames)
        return AssignResult(queues.handouts(), [])


def next_to_annotate(connection: Connection) -> ColumnElement[bool]:
    """The new frames that go out without being named: once any is selected, only those and
    the ones that `propagate` has carried shapes to."""
    carried = exists().where(proposals.c.frame_id == frames.c.id, proposals.c.run_id.is_(None))
    return IS_NEW & (IS_SELECTED | carried) if any_selected(connection) else IS_NEW


class _Queues:
    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        person = assignments.c.person_id
        counted = select(person, func.count()).where(IS_OPEN).group_by(person)
        self.lengths = Counter({row[0]: row[1] for row in desk.connection.execute(counted)})
        self.handed: dict[tuple[str, Tier], list[str]] = {}

    def handouts(self) -> list[Handout]:
        return [Handout(name, tier, ids) for (name, tier), ids in self.handed.items()]

    def fill(self, person: Person, tier: Tier, cap: int, new_frames: bool) -> None:
        room = max(cap - self.lengths[person.id], 0)
        begun = frames.c.revision_id.is_not(None)
        kinds: list[ColumnElement[bool]] = [begun]
        if tier is Tier.ANNOTATOR and new_frames:
            kinds.append(next_to_annotate(self.desk.connection))
        waiting = (frame for kind in kinds for frame in self._waiting(person, tier, kind))
        for frame_id in list(islice(waiting, room)):
            self._hand(frame_id, person, tier)

    def place(self, frame_id: str, team: list[Person], take_over: bool) -> Problem | None:
        """Hand one frame to whoever may take it and has the shortest queue."""
        review = review_of(self.desk.frame(frame_id))
        held_by = select(assignments.c.person_id).where(assignments.c.frame_id == frame_id, IS_OPEN)
        holder = self.desk.connection.scalar(held_by)
        if holder is not None and (not take_over or holder == team[0].id):
            return None
        person = min(team, key=lambda p: (review.obstacle(p) is not None, self.lengths[p.id]))
        try:
            self._hand(frame_id, person, review.tier or Tier.ANNOTATOR)
        except ReviewError as refusal:
            return Problem(frame_id, str(refusal))
        return None

    def _hand(self, frame_id: str, person: Person, tier: Tier) -> None:
        self.desk.hand_to(frame_id, person)
        self.lengths[person.id] += 1
        self.handed.setdefault((person.name, tier), []).append(frame_id)

    def _waiting(self, person: Person, tier: Tier, kind: ColumnElement[bool]) -> Iterator[str]:
        state = State.UNLABELLED if tier is Tier.ANNOTATOR else STATE_OF_TIER[tier]
        query = select(*frames.c["id", "state", "round", "revision_id", "review"]).where(
            frames.c.state == state,
            MAY_GO_OUT,
            kind,
            _UNASSIGNED,
        )
        with self.desk.connection.execute(query.order_by(*TIME_ORDER)) as rows:
            yield from (row.id for row in rows if review_of(row).obstacle(person) is None)
