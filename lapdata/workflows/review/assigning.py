"""Handing waiting frames to people."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from sqlalchemy import ColumnElement, Connection, exists, func, select

from lapdata.domain.arguments import one_or_many
from lapdata.domain.errors import Problem, ReviewError, UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import STATE_OF_TIER, Person, Purpose, Tier
from lapdata.store.findings import SUSPICION
from lapdata.store.gate import IN_SEGMENT, NOT_HELD
from lapdata.store.reviews import (
    IS_UNLABELLED,
    NO_TEAM,
    NOT_EXCLUDED,
    TIME_ORDER,
    among,
    find_frame,
    find_person,
    review_of,
)
from lapdata.store.selections import SELECTED_IDS, any_selected
from lapdata.store.store import Store
from lapdata.store.tables import assignments, frames
from lapdata.workflows.privacy.screening import Gate, require_admitted
from lapdata.workflows.quality.qc_rules import check_waiting
from lapdata.workflows.review.desk import FOR_REVIEW, IS_OPEN, Desk, open_desk, queue_lengths
from lapdata.workflows.review.proposals import CARRIED_TO_IDS
from lapdata.workflows.review.readings import (
    Awaited,
    awaited_readings,
    second_readers,
    unseen_approved,
)

WORTH_ANNOTATING = (
    IN_SEGMENT & ~frames.c.flags.contains("blank") & ~frames.c.flags.contains("frozen")
)
IS_NEW = IS_UNLABELLED & frames.c.revision_id.is_(None) & WORTH_ANNOTATING
MAY_GO_OUT = NOT_HELD & NOT_EXCLUDED
CALIBRATION_FRAMES = 20
_UNASSIGNED = ~exists().where(assignments.c.frame_id == frames.c.id, IS_OPEN)


@dataclass(frozen=True, slots=True)
class Handout:
    person: str
    tier: Tier
    frames: list[str]


@dataclass(frozen=True, slots=True)
class AssignResult:
    """`read_once` frames went to review without their second reading, and `excluded` ones were
    taken out of queues. `awaited` says whose second readings other frames wait for."""

    handouts: list[Handout]
    problems: list[Problem]
    awaited: list[Awaited]
    read_once: list[str]
    excluded: list[str]


def assign(
    store: Store,
    frame_ids: Sequence[str] = (),
    *,
    to: str | None = None,
    count: int | None = None,
    new_frames: bool = True,
    calibration: bool = False,
    progress: Progress = no_progress,
) -> AssignResult:
    """Fill each person's queue up to `count` frames (default: the protocol's batch).

    Frames go out a patient at a time, in time order; blank and frozen ones only if named. Named
    frames go out whatever the queues' lengths, and with `to` also from another person's queue.
    Once any frame has been selected, new frames go out only if selected, propagated to or named.
    Without `new_frames`, only frames that already have a revision go out. Reviewers get frames
    with findings first.

    With `calibration`, annotators get approved frames to draw blind instead: those that are named,
    or else `count` of them (default 20).
    """
    if count is not None and count < 1:
        raise UsageError("the count must be 1 or more")
    check_waiting(store)

    def attempt() -> AssignResult:
        with open_desk(store) as desk:
            team = [person for person in desk.team.values() if person.active]
            if to is not None:
                team = [find_person(desk.connection, to)]
            if not team:
                raise UsageError(NO_TEAM)
            found = (find_frame(desk.connection, typed) for typed in one_or_many(frame_ids))
            named = list(dict.fromkeys(found))
            queues = _Queues(desk)
            if calibration:
                queues.calibrate(team, named, count or CALIBRATION_FRAMES)
            elif named:
                for frame_id in named:
                    queues.place(frame_id, team, to is not None)
            else:
                queues.fill(team, count or desk.protocol.batch, new_frames)
            require_admitted(desk.connection, chain(*queues.handed.values()))
            return queues.result()

    return Gate(store, progress).admitting(attempt)


def next_to_annotate(connection: Connection) -> ColumnElement[bool]:
    """The new frames that go out without being named: once any is selected, only those and
    the ones that `propagate` has carried shapes to."""
    chosen = frames.c.id.in_(SELECTED_IDS.union_all(CARRIED_TO_IDS))
    return IS_NEW & chosen if any_selected(connection) else IS_NEW


class _Queues:
    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        self.excluded = desk.take_back(~NOT_EXCLUDED)
        self.lengths = queue_lengths(desk.connection)
        self.readers = second_readers(desk.connection, desk.protocol)
        self.handed: dict[tuple[str, Tier], list[str]] = {}
        self.read_once: list[str] = []
        self.problems: list[Problem] = []

    def result(self) -> AssignResult:
        handouts = [Handout(name, tier, ids) for (name, tier), ids in self.handed.items()]
        awaited = awaited_readings(self.desk.connection, self.desk.protocol)
        return AssignResult(handouts, self.problems, awaited, self.read_once, self.excluded)

    def fill(self, team: list[Person], cap: int, new_frames: bool) -> None:
        # Later tiers first: finishing a frame is worth more than starting one.
        for tier in reversed(Tier):
            for person in sorted(team, key=lambda person: self.lengths[person.id]):
                if tier in person.roles:
                    self._fill(person, tier, cap, new_frames)

    def _fill(self, person: Person, tier: Tier, cap: int, new_frames: bool) -> None:
        def fitting(waiting: Iterator[str]) -> list[str]:
            return list(islice(waiting, max(cap - self.lengths[person.id], 0)))

        for frame_id in fitting(self._waiting(person, tier, frames.c.revision_id.is_not(None))):
            self._hand(frame_id, person, tier)
        if tier is not Tier.ANNOTATOR:
            return
        for frame_id in fitting(self._to_read_again(person)):
            self._hand(frame_id, person, tier, Purpose.SECOND)
        if new_frames:
            new = fitting(self._waiting(person, tier, next_to_annotate(self.desk.connection)))
            mixed = unseen_approved(self.desk.connection, person, self._due(person, len(new)), new)
            for frame_id in mixed:
                self._hand(frame_id, person, tier, Purpose.MIXED_IN)
            for frame_id in fitting(iter(new)):
                self._hand(frame_id, person, tier)

    def place(self, frame_id: str, team: list[Person], take_over: bool) -> None:
        """Hand one frame to whoever may take it and has the shortest queue."""
        review = review_of(self.desk.frame(frame_id))
        held_by = select(assignments.c.person_id).where(assignments.c.frame_id == frame_id)
        holder = self.desk.connection.scalar(held_by.where(IS_OPEN, FOR_REVIEW))
        if holder is not None and (not take_over or holder == team[0].id):
            return
        readers = [person for person in self.readers.get(frame_id, ()) if person in team]
        try:
            if readers:
                person = min(readers, key=lambda p: self.lengths[p.id])
                self._hand(frame_id, person, Tier.ANNOTATOR, Purpose.SECOND)
            else:
                person = min(team, key=lambda p: (bool(review.obstacle(p)), self.lengths[p.id]))
                self._hand(frame_id, person, review.tier or Tier.ANNOTATOR)
        except ReviewError as refusal:
            self.problems.append(Problem(frame_id, str(refusal)))

    def calibrate(self, team: list[Person], named: list[str], count: int) -> None:
        """Frames that a person still has waiting count, so a second call adds none."""
        connection, purpose = self.desk.connection, Purpose.CALIBRATION
        annotators = [person for person in team if Tier.ANNOTATOR in person.roles]
        if not annotators:
            raise UsageError("a calibration round is for annotators; see `lapdata team list`")
        waiting = queue_lengths(connection, assignments.c.purpose == purpose)
        for person in annotators:
            wanted = len(named) or count - waiting[person.id]
            found = unseen_approved(connection, person, wanted, only=named)
            for frame_id in found:
                self._hand(frame_id, person, Tier.ANNOTATOR, purpose)
            unfit = f"it is no usable approved frame, or {person.name} has seen it"
            self.problems += [Problem(one, unfit) for one in sorted({*named} - {*found})]
            if not named and wanted == count and not found:
                self.problems.append(Problem(person.name, "no approved frame is new to them"))

    def _hand(
        self, frame_id: str, person: Person, tier: Tier, purpose: Purpose | None = None
    ) -> None:
        if purpose:
            self.desk.hand_bare(frame_id, person, purpose)
        else:
            self.desk.hand_to(frame_id, person)
            if self.readers.pop(frame_id, None) is not None:
                self.read_once.append(frame_id)
        self.lengths[person.id] += 1
        self.handed.setdefault((person.name, tier), []).append(frame_id)

    def _due(self, person: Person, places: int) -> int:
        """How many of a person's next places go to approved frames."""
        protocol = self.desk.protocol
        if not (places and protocol.mix_in):
            return 0
        theirs = select(func.count()).where(assignments.c.person_id == person.id)
        so_far = self.desk.connection.scalar(theirs) or 0
        return sum(protocol.mixes_in(person.id, so_far + place) for place in range(places))

    def _to_read_again(self, person: Person) -> Iterator[str]:
        theirs = [frame for frame, readers in self.readers.items() if person in readers]
        query = select(frames.c.id).where(among(frames.c.id, theirs), MAY_GO_OUT, _UNASSIGNED)
        return iter(self.desk.connection.scalars(query.order_by(*TIME_ORDER)).all())

    def _waiting(self, person: Person, tier: Tier, kind: ColumnElement[bool]) -> Iterator[str]:
        query = select(*frames.c["id", "state", "round", "revision_id", "review"]).where(
            IS_UNLABELLED if tier is Tier.ANNOTATOR else frames.c.state == STATE_OF_TIER[tier],
            MAY_GO_OUT,
            kind,
            _UNASSIGNED,
        )
        order = TIME_ORDER if tier is Tier.ANNOTATOR else (SUSPICION.desc(), *TIME_ORDER)
        with self.desk.connection.execute(query.order_by(*order)) as rows:
            for row in rows:
                if not self.readers.get(row.id) and review_of(row).obstacle(person) is None:
                    yield row.id
