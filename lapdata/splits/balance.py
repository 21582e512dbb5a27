"""Placing groups of patients so that each side gets its share of everything that is known."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

FREE = -1

_PLACEMENTS_TRIED = 600  # Small problems get many fresh starts, and large ones need only one.
_SWAPS_TRIED = 256
_UNMET_NEED_COST = 1e6


def balance(
    amounts: NDArray[np.float64],
    weights: NDArray[np.float64],
    needs: NDArray[np.bool_],
    sides: NDArray[np.int64],
    ratios: Sequence[float],
    seed: int = 0,
) -> NDArray[np.int64]:
    """Give each `FREE` group a side; the others keep theirs.

    `amounts` is (groups, features), and each side should get its ratio of every feature, which
    matters by its weight. `needs` is (groups, kinds): every side gets a group of each kind while
    there are enough, the larger sides first, but never so that one stays empty. A side whose ratio
    is 0 gets nobody new.
    """
    free = np.flatnonzero(sides == FREE)
    if not len(free):
        return sides
    shares = amounts / np.maximum(amounts.sum(axis=0), 1e-12) * np.sqrt(weights)
    wanted = np.asarray(ratios, dtype=np.float64) / sum(ratios)
    random = np.random.default_rng(seed)
    searches = []
    for _ in range(min(max(_PLACEMENTS_TRIED // len(free), 1), 20)):
        start = sides.copy()
        start[free] = random.choice(len(wanted), len(free), p=wanted)
        search = _Search(shares, needs.astype(np.float64), start, wanted)
        while sum(search.improve(group, free, random) for group in random.permutation(free)):
            pass
        searches.append(search)
    return min(searches, key=_Search.cost).sides


class _Search:
    """Moves one group, or swaps two, for as long as that lowers the cost."""

    def __init__(
        self,
        shares: NDArray[np.float64],
        needs: NDArray[np.float64],
        sides: NDArray[np.int64],
        wanted: NDArray[np.float64],
    ) -> None:
        self.features = shares.shape[1]
        self.loads = np.hstack([shares, needs])
        self.sides, self.wanted = sides, wanted
        self.targets = wanted[:, None] * shares.sum(axis=0)
        self.totals = np.stack([self.loads[sides == s].sum(axis=0) for s in range(len(wanted))])

    def cost(self) -> float:
        return float(self._cost_of(np.arange(len(self.wanted)), self.totals).sum())

    def improve(self, group: int, free: NDArray[np.int64], random: np.random.Generator) -> bool:
        here = self.sides[group]
        partners = free if len(free) <= _SWAPS_TRIED else random.choice(free, _SWAPS_TRIED)
        open_sides = np.flatnonzero(self.wanted)
        # The first candidates are plain moves: swaps with nobody.
        there = np.concatenate([open_sides, self.sides[partners]])
        returned = np.vstack(
            [np.zeros((len(open_sides), self.loads.shape[1])), self.loads[partners]]
        )
        sent = self.loads[group] - returned
        homes = np.full(len(there), here)
        gain = sum(
            self._cost_of(side, self.totals[side]) - self._cost_of(side, self.totals[side] + change)
            for side, change in ((homes, -sent), (there, sent))
        )
        gain = np.where(there == here, 0, gain)
        best = int(gain.argmax())
        if gain[best] < 1e-7:
            return False
        self.totals[here] -= sent[best]
        self.totals[there[best]] += sent[best]
        self.sides[group] = there[best]
        if best >= len(open_sides):
            self.sides[partners[best - len(open_sides)]] = here
        return True

    def _cost_of(self, side: NDArray[np.int64], totals: NDArray[np.float64]) -> NDArray[np.float64]:
        off = ((totals[:, : self.features] - self.targets[side]) ** 2).sum(axis=1)
        unmet = totals[:, self.features :] < 0.5
        # The same error weighs more on a small side.
        scaled = off / np.maximum(self.wanted[side], 0.05)
        # An empty side is worse than all the needs of any other.
        urgency = self.wanted[side] + 1e-3 + 2 * unmet.all(axis=1)
        lack = np.where(self.wanted[side] > 0, urgency * unmet.sum(axis=1), 0)
        return np.asarray(scaled + _UNMET_NEED_COST * lack)
