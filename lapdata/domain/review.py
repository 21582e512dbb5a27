"""The review state machine. Every change of a frame's state is one of these transitions."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum

from lapdata.domain.errors import ReviewError


class State(StrEnum):
    UNLABELLED = "unlabelled"
    ANNOTATING = "annotating"
    IN_REVIEW = "in_review"
    IN_AUDIT = "in_audit"
    APPROVED = "approved"


class Tier(StrEnum):
    ANNOTATOR = "annotator"
    INTERMEDIATE = "intermediate"
    AUDITOR = "auditor"


class Decision(StrEnum):
    APPROVE = "approve"
    REJECT = "reject"


class Channel(StrEnum):
    """The way that a revision or a verdict came in."""

    IMPORT = "import"
    LABELME = "labelme"
    LABEL_STUDIO = "label-studio"
    TERMINAL = "terminal"


class Purpose(StrEnum):
    """Why an annotator gets a frame bare, to measure agreement. Their answer is a reading."""

    FIRST = "first"
    SECOND = "second"
    CALIBRATION = "calibration"
    MIXED_IN = "mixed-in"


ON_APPROVED = (Purpose.CALIBRATION, Purpose.MIXED_IN)
"""These readings are no step of a review, and several people can have the frame at once."""

STATE_OF_TIER = {
    Tier.ANNOTATOR: State.ANNOTATING,
    Tier.INTERMEDIATE: State.IN_REVIEW,
    Tier.AUDITOR: State.IN_AUDIT,
}
_TIER_OF_STATE = {State.UNLABELLED: Tier.ANNOTATOR} | {s: t for t, s in STATE_OF_TIER.items()}


@dataclass(frozen=True, slots=True)
class Person:
    id: int
    name: str
    roles: frozenset[Tier]
    active: bool = True


@dataclass(frozen=True, slots=True)
class Protocol:
    """`reviewers` are the tiers after the annotator, in order. There is at least one.

    `read_twice` is the share of new frames that two annotators draw blind, and `mix_in` the share
    of an annotator's new frames that are approved ones.
    """

    name: str
    reviewers: tuple[Tier, ...]
    settle_after: int
    batch: int
    read_twice: float = 0
    mix_in: float = 0
    seed: int = 0

    @property
    def readings_a_frame(self) -> float:
        """The second readings and mixed-in frames that each new frame brings, on average."""
        return self.read_twice + self.mix_in / (1 - self.mix_in)

    def reads_twice(self, frame: str) -> bool:
        return self._lot(frame) < self.read_twice

    def mixes_in(self, person_id: int, turn: int) -> bool:
        """Whether a person's assignment of this number is to be an approved frame."""
        return self._lot(f"{person_id} {turn}") < self.mix_in

    def _lot(self, name: str) -> float:
        """Even in [0, 1) and always the same, so a larger share holds a smaller one."""
        return int.from_bytes(hashlib.sha256(f"{self.seed} {name}".encode()).digest()[:6]) / 2**48

    def tiers_staffed(self, people: Collection[Person]) -> int:
        """How many of the one or two review tiers can have a different one of these people."""
        roles = [own for person in people if (own := person.roles.intersection(self.reviewers))]
        return min(len(roles), len({tier for own in roles for tier in own}))

    def state_after(self, tier: Tier) -> State:
        order = list(Tier)
        later = [t for t in self.reviewers if order.index(t) > order.index(tier)]
        return STATE_OF_TIER[later[0]] if later else State.APPROVED


@dataclass(frozen=True, slots=True)
class Review:
    """Where one frame stands.

    `authors` have annotated it in any round, the latest last. `judges` have given a verdict in
    this round. `basis` says, once it is approved, what the approval rests on. A frame that is
    read twice `awaits_second`, then has its `second` reading until the first verdict.
    """

    state: State = State.UNLABELLED
    round: int = 1
    revision: int | None = None
    authors: tuple[int, ...] = ()
    judges: tuple[tuple[Tier, int], ...] = ()
    rejections: int = 0
    settling: bool = False
    basis: str | None = None
    awaits_second: bool = False
    second: int | None = None

    @property
    def tier(self) -> Tier | None:
        """The tier that the frame waits for."""
        return _TIER_OF_STATE.get(self.state)

    @property
    def annotator(self) -> int | None:
        return self.authors[-1] if self.authors else None

    @property
    def worked_on(self) -> bool:
        return bool(self.authors or self.judges or self.round > 1 or self.state is State.ANNOTATING)

    def obstacle(self, person: Person) -> str | None:
        """Why this person cannot take the frame now, or None if they can."""
        if self.tier is None:
            return "it is already approved"
        if not person.active:
            return f"{person.name} has left the team"
        if self.tier not in person.roles:
            return f"it waits for an {self.tier}, and {person.name} is not one"
        if self.tier is Tier.ANNOTATOR:
            return None
        if person.id in self.authors:
            return f"{person.name} annotated it, so somebody else must review it"
        if any(judge == person.id and tier is not self.tier for tier, judge in self.judges):
            return f"{person.name} reviewed it in another tier, so somebody else must audit it"
        return None

    def handed_to(self, person: Person) -> Review:
        if obstacle := self.obstacle(person):
            raise ReviewError(obstacle)
        state = State.ANNOTATING if self.state is State.UNLABELLED else self.state
        return replace(self, state=state, awaits_second=False)

    def second_readers(self, team: Collection[Person], protocol: Protocol) -> list[Person]:
        """Who may give the second reading: nobody whom its review cannot do without."""
        others = [person for person in team if person.active and person.id not in self.authors]
        staffed = protocol.tiers_staffed(others)
        return [
            person
            for person in others
            if self.awaits_second
            and Tier.ANNOTATOR in person.roles
            and protocol.tiers_staffed([p for p in others if p != person]) == staffed
        ]

    def read_again(self, reading: int, person: Person) -> Review:
        """The second reader is an author too, but rework goes to the first."""
        authors = self.authors if person.id in self.authors else (person.id, *self.authors)
        return replace(self, authors=authors, awaits_second=False, second=reading)

    def handed_back(self) -> Review:
        return replace(self, state=State.UNLABELLED) if self.state is State.ANNOTATING else self

    def submitted(self, revision: int, author: Person | None, protocol: Protocol) -> Review:
        """New work, in any state, starts review from its first tier."""
        authors = self.authors
        if author:
            authors = (*(other for other in authors if other != author.id), author.id)
        restarted = self if self.tier is Tier.ANNOTATOR else self.reopened()
        state = protocol.state_after(Tier.ANNOTATOR)
        return replace(restarted, state=state, revision=revision, authors=authors)

    def imported_as_approved(self, revision: int) -> Review:
        if self.worked_on:
            raise ReviewError("the team has worked on it, and --approved would bypass their review")
        return replace(self, state=State.APPROVED, revision=revision, basis="imported")

    def approved(self, person: Person, revision: int, protocol: Protocol) -> Review:
        """`revision` is the one that was seen, or the reviewer's own correction of it."""
        tier, judged = self._judged(person)
        state = protocol.state_after(tier)
        basis = None
        if state is State.APPROVED:
            tiers = "+".join(tier for tier, _ in judged.judges)
            basis = "settled by auditor" if self.settling else tiers
        return replace(judged, state=state, revision=revision, basis=basis)

    def rejected(self, person: Person, revision: int, protocol: Protocol) -> Review:
        _, judged = self._judged(person)
        rejections = 0 if self.settling else self.rejections + 1
        judged = replace(judged, revision=revision, rejections=rejections)
        if rejections >= protocol.settle_after and Tier.AUDITOR in protocol.reviewers:
            return replace(judged, state=State.IN_AUDIT, settling=True)
        return judged.reopened()

    def reopened(self) -> Review:
        """Back in the open queue for a new round, with no verdict left standing."""
        rejections = 0 if self.state is State.APPROVED or self.settling else self.rejections
        return Review(State.UNLABELLED, self.round + 1, self.revision, self.authors, (), rejections)

    def _judged(self, person: Person) -> tuple[Tier, Review]:
        if self.tier is Tier.ANNOTATOR:
            raise ReviewError(f"it is {self.state}, so there is nothing to review yet")
        if obstacle := self.obstacle(person):
            raise ReviewError(obstacle)
        assert self.tier is not None
        judges = (*self.judges, (self.tier, person.id))
        return self.tier, replace(self, judges=judges, awaits_second=False, second=None)
