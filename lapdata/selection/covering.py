"""Choosing frames that stand for many others, across patients and with no near-duplicates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lapdata.selection.scores import Values
from lapdata.selection.spacing import Flags, Places

_SHORTLIST = 1000
"""Only this many frames are compared with each other at once, whatever the pool's size."""
_CHOICES_A_SHORTLIST = 250
_NOISE = 0.1


@dataclass(frozen=True, slots=True)
class Candidates:
    """A patient at a time in time order. `vectors` is (frames, any), and `worth` is above 0."""

    vectors: Values
    patients: NDArray[np.intp]
    worth: Values


@dataclass(frozen=True, slots=True)
class Pick:
    """`stands_for` is the share of the pool that is more like it than like any other chosen."""

    index: int
    patients_first: bool
    stands_for: float

    def reasons(self) -> Iterator[str]:
        if self.patients_first:
            yield "this patient's first frame"
        yield f"stands for {self.stands_for:.1%} of the pool"


def cover(
    candidates: Candidates,
    known: Values,
    had: NDArray[np.intp],
    count: int,
    same_above: float,
    random: np.random.Generator,
) -> list[Pick]:
    """Up to `count` picks, first one of each patient who has none.

    `known` are the vectors of frames that are labelled already, and `had` counts each patient's.
    """
    centre, had = candidates.vectors.mean(0), had.copy()
    liking = candidates.worth * random.lognormal(0, _NOISE, len(candidates.worth))
    waiting = np.ones(len(liking), bool)
    picks: list[Pick] = []
    while len(picks) < count and waiting.any():
        listed = _shortlist(candidates.patients, liking, waiting)
        vectors, patients = candidates.vectors[listed], candidates.patients[listed]
        likeness = _likeness(vectors, vectors, centre)
        twins = _cosines(vectors, vectors) > same_above
        covered = _likeness(vectors, known, centre).max(1, initial=0)
        open_ = ~(_cosines(vectors, known) > same_above).any(1)
        nearest, wanted = np.full(len(listed), -1), min(count - len(picks), _CHOICES_A_SHORTLIST)
        was_first: dict[int, bool] = {}
        while open_.any() and len(was_first) < wanted:
            gains = np.maximum(likeness - covered, 0) @ candidates.worth[listed]
            merit = (gains + 1e-9) * liking[listed] / (1 + had[patients])
            unseen = open_ & (had[patients] == 0)
            best = int(np.where(unseen if unseen.any() else open_, merit, -1).argmax())
            was_first[best] = not had[patients[best]]
            had[patients[best]] += 1
            nearest[likeness[best] > covered] = best
            covered = np.maximum(covered, likeness[best])
            open_ &= ~twins[best]
            open_[best] = False
        picks += [
            Pick(int(listed[best]), first, float((nearest == best).mean()))
            for best, first in was_first.items()
        ]
        waiting[listed[~open_]] = False
        known = np.concatenate([known, vectors[list(was_first)]])
    return picks


def _shortlist(patients: NDArray[np.intp], liking: NDArray[np.floating], waiting: Flags) -> Places:
    """The best-liked frame of each of many stretches of time, with as many for each patient."""
    places = np.flatnonzero(waiting)
    if len(places) <= _SHORTLIST:
        return places
    _, numbers, sizes = np.unique(patients[places], return_inverse=True, return_counts=True)
    stretches = (np.cumsum(1 / sizes[numbers]) * (_SHORTLIST / len(sizes))).astype(np.intp)
    ranked = np.lexsort((-liking[places], stretches))
    best: Places = places[ranked[np.unique(stretches, return_index=True)[1]]]
    return best


def _cosines(first: Values, second: Values) -> Values:
    first, second = (v / (np.linalg.norm(v, axis=1, keepdims=True) + 1e-9) for v in (first, second))
    cosines: Values = first @ second.T
    return cosines


def _likeness(first: Values, second: Values, centre: Values) -> Values:
    """From 0 to 1, by how the frames differ from the pool's usual one."""
    likeness: Values = np.exp(_cosines(first - centre, second - centre) - 1)
    return likeness
