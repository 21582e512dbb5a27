"""Spreading frames over patients and over time, without looking at any picture."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.intp]
"""Indices into a lineup."""
Flags = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class Lineup:
    """Frames a patient at a time, in time order. Every array has one value for each frame.

    `patients` are numbers that never fall. A frame is `free` if it may be chosen, and `taken` if
    it is labelled or on its way there. A blank one is neither.
    """

    patients: NDArray[np.intp]
    free: Flags
    taken: Flags

    def __getitem__(self, part: slice | Places) -> Lineup:
        return Lineup(self.patients[part], self.free[part], self.taken[part])

    def stretches(self) -> list[slice]:
        """Each patient's frames."""
        starts = np.unique(self.patients, return_index=True)[1].tolist()
        return [slice(*ends) for ends in pairwise([*starts, len(self.patients)])]


def evenly(lineup: Lineup, count: int) -> Places:
    """Up to `count` free frames, which leave the gaps between all taken ones as even as can be."""
    free, taken = np.flatnonzero(lineup.free), np.flatnonzero(lineup.taken)
    # Each end is mirrored, so that it lies half a step from its nearest frame.
    edges = np.concatenate([[-0.5], taken, [len(lineup.free) - 0.5]])
    first_steps, last_steps = np.ones((2, len(taken) + 1))
    first_steps[0] = last_steps[-1] = 0.5
    gaps = np.searchsorted(taken, free)
    starts = np.searchsorted(gaps, np.arange(len(taken) + 2))
    spare = first_steps + last_steps - 1
    # Each free frame stands for one more frame in its gap. The widest spacings are split first.
    spacings = np.diff(edges)[gaps] / (np.maximum(_ranks(gaps) + spare[gaps], 1e-9))
    shares = np.bincount(gaps[np.argsort(-spacings, kind="stable")[:count]])
    chosen = [free[:0]]
    for gap in np.flatnonzero(shares):
        step = (edges[gap + 1] - edges[gap]) / (shares[gap] + spare[gap])
        wanted = edges[gap] + step * (first_steps[gap] + np.arange(shares[gap]))
        chosen.append(_nearest_distinct(free[starts[gap] : starts[gap + 1]], wanted))
    return np.concatenate(chosen)


def evenly_by_patient(lineup: Lineup, count: int, turns: NDArray[np.float64]) -> Places:
    """Up to `count` free frames. Patients with the fewest taken frames come first, and of those
    the one whose frames have the lowest of `turns`."""
    free = np.flatnonzero(lineup.free)
    patients = lineup.patients[free]
    had = np.bincount(lineup.patients, lineup.taken)[patients]
    served = np.zeros(len(lineup.free), bool)
    served[free[np.lexsort((turns[free], had + _ranks(patients)))[:count]]] = True
    chosen = (own.start + evenly(lineup[own], int(served[own].sum())) for own in lineup.stretches())
    return np.concatenate([free[:0], *chosen])


def thinned(lineup: Lineup, limit: int) -> Places:
    """At most `limit` free frames: as many of each patient as can be, spread over their time.

    A later call gives the same frames, but for those that replace taken ones. So what was
    computed for them is used again.
    """
    free = np.flatnonzero(lineup.free)
    if len(free) <= limit:
        return free
    patients = lineup.patients[free]
    spread = np.concatenate([_halving_order(own.stop - own.start) for own in lineup.stretches()])
    in_turn = free[np.lexsort((spread[free], patients))]
    return np.sort(in_turn[np.argsort(_ranks(patients), kind="stable")[:limit]])


def nearest_taken(lineup: Lineup, places: Places) -> Places:
    """The taken frames that lie next to `places` in time, on either side."""
    taken = np.flatnonzero(lineup.taken)
    after = np.searchsorted(taken, places)
    beside = np.union1d(after - 1, after)
    return taken[beside[(beside >= 0) & (beside < len(taken))]]


def _ranks(groups: NDArray[np.intp]) -> NDArray[np.intp]:
    """Each item's place within its group. The groups are sorted."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _halving_order(count: int) -> NDArray[np.intp]:
    """For each of `count` places, its turn: the middle, the quarters, the eighths and so on."""
    bits = count.bit_length() + 1
    turns = np.arange(1, 2**bits)
    mirrored = sum(((turns >> bit) & 1) << (bits - 1 - bit) for bit in range(bits))
    return np.unique(mirrored * count >> bits, return_index=True)[1]


def _nearest_distinct(places: Places, wanted: NDArray[np.float64]) -> Places:
    """For each of `wanted`, in order, a place near it and after the one before."""
    nearest = np.searchsorted((places[:-1] + places[1:]) / 2, wanted)
    earlier = np.arange(len(wanted))
    slack = np.maximum.accumulate(nearest - earlier).clip(max=len(places) - len(wanted))
    distinct: Places = places[earlier + slack]
    return distinct
