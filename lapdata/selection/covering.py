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
    """`stands_for` is the share of the pool that it is now the nearest chosen frame to."""

    index: int
    patient_had: int
    stands_for: float

    def reasons(self) -> Iterator[str]:
        if not self.patient_had:
            yield "this patient's first frame"
        yield f"best example for {self.stands_for:.1%} of candidates"


def cover(
    candidates: Candidates,
    known: Values,
    had: NDArray[np.floating],
    count: int,
    same_above: float,
    random: np.random.Generator,
) -> list[Pick]:
    """Up to `count` picks. `known` are the vectors of frames that are labelled already, and `had`
    counts each patient's."""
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
        first = len(picks)
        while open_.any() and len(picks) < min(count, first + _CHOICES_A_SHORTLIST):
            gains = np.maximum(likeness - covered, 0) @ candidates.worth[listed]
            merit = (gains + 1e-9) * liking[listed] / (1 + had[patients])
            best = int(np.where(open_, merit, -1).argmax())
            nearest = float((likeness[best] > covered).mean())
            picks.append(Pick(int(listed[best]), int(had[patients[best]]), nearest))
            had[patients[best]] += 1
            covered = np.maximum(covered, likeness[best])
            open_ &= ~twins[best]
            open_[best] = False
        waiting[listed[~open_]] = False
        known = np.concatenate([known, candidates.vectors[[p.index for p in picks[first:]]]])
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
    return first @ second.T


def _likeness(first: Values, second: Values, centre: Values) -> Values:
    """From 0 to 1, by how the frames differ from the pool's usual one."""
    likeness: Values = np.exp(_cosines(first - centre, second - centre) - 1)
    return likeness
