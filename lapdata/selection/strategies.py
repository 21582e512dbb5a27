"""The ways of choosing frames. `select` and `simulate` both come through `choose`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from lapdata.domain.errors import UsageError
from lapdata.selection.covering import Candidates, cover
from lapdata.selection.scores import Scores, Values
from lapdata.selection.spacing import Lineup, Places, evenly, nearest_taken, thinned
from lapdata.selection.worth import Worth, typicality

DEFAULT_POOL = 400
_CANDIDATES_A_CHOICE = 4


class Strategy(StrEnum):
    BALANCED = "balanced"
    UNCERTAINTY = "uncertainty"
    RANDOM = "random"
    EVERY_NTH = "every-nth"
    PATIENT_BY_PATIENT = "patient-after-patient"

    @classmethod
    def named(cls, name: str, allowed: Sequence[Strategy]) -> Strategy:
        if name not in allowed:
            raise UsageError(f'--strategy "{name}" is not one of: {", ".join(allowed)}')
        return cls(name)

    @property
    def uses_run(self) -> bool:
        return self in (Strategy.BALANCED, Strategy.UNCERTAINTY)


@dataclass(frozen=True, slots=True)
class Evidence:
    """What a strategy may ask about a lineup's frames. It holds no label.

    `describe` gives a vector for each place; two whose cosine is above `same_above` show the
    same thing. `summarise` gives `scores.summarised` for each place, and is None with no run.
    `next_frames` has each frame's neighbour in time, or the frame itself.
    """

    describe: Callable[[Places], Values]
    same_above: float
    summarise: Callable[[Places], Values] | None
    next_frames: Places
    class_names: Sequence[str]


@dataclass(frozen=True, slots=True)
class Choice:
    place: int
    reason: str


def choose(
    strategy: Strategy,
    lineup: Lineup,
    count: int,
    evidence: Evidence,
    random: np.random.Generator,
    pool: int = DEFAULT_POOL,
) -> list[Choice]:
    """Up to `count` free frames. Uncertainty with no run has nothing to rank by, and is random."""
    free = np.flatnonzero(lineup.free)
    if not count or not len(free):
        return []
    limit = max(pool, _CANDIDATES_A_CHOICE * count)
    if strategy is Strategy.BALANCED:
        return _balanced(lineup, count, evidence, random, limit)
    if strategy is Strategy.UNCERTAINTY and evidence.summarise is not None:
        places = thinned(lineup, limit)
        summaries = evidence.summarise(places)
        entropy = Scores.of(summaries, summaries).entropy.sum(1)
        ranked = np.argsort(-entropy, kind="stable")[:count]
        return [Choice(int(places[i]), f"mean entropy {entropy[i]:.3f}") for i in ranked]
    if strategy is Strategy.EVERY_NTH:
        places, reason = evenly(lineup, count), "evenly spaced over the footage"
    elif strategy is Strategy.PATIENT_BY_PATIENT:
        turns = random.permutation(lineup.patients[-1] + 1)[lineup.patients[free]]
        places, reason = free[np.argsort(turns, kind="stable")[:count]], "next in line"
    else:
        places, reason = random.permutation(free)[:count], "drawn at random"
    return [Choice(place, reason) for place in places.tolist()]


def _balanced(
    lineup: Lineup, count: int, evidence: Evidence, random: np.random.Generator, limit: int
) -> list[Choice]:
    places, taken = thinned(lineup, limit), np.flatnonzero(lineup.taken)
    known = taken if len(taken) <= limit else nearest_taken(lineup, places)
    worth = None
    if evidence.summarise is not None:
        following = evidence.next_frames[places]
        scored = np.union1d(places, following)
        summaries = evidence.summarise(scored)
        own, theirs = (summaries[np.searchsorted(scored, some)] for some in (places, following))
        worth = Worth(Scores.of(own, theirs), evidence.class_names)
    vectors = evidence.describe(np.concatenate([places, known]))
    candidates = Candidates(
        vectors[: len(places)],
        lineup.patients[places],
        typicality(vectors[: len(places)]) if worth is None else worth.values,
    )
    had = np.bincount(lineup.patients[taken], minlength=lineup.patients[-1] + 1)
    picks = cover(candidates, vectors[len(places) :], had, count, evidence.same_above, random)
    choices = []
    for pick in picks:
        reasons = [*(worth.reasons(pick.index) if worth else ()), *pick.reasons()]
        choices.append(Choice(int(places[pick.index]), "; ".join(reasons)))
    return choices
