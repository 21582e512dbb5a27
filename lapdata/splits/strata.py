"""What a split balances, and how much each thing matters."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lapdata.splits.balance import FREE, balance

Feature = tuple[str, object]
"""A kind, and which one of that kind: ("class", 3), ("centre", "north") or ("frames", None)."""

Amounts = Counter[Feature]

PATIENTS, FRAMES, APPROVED = (("patients", None), ("frames", None), ("approved", None))

# A kind's weight is shared by its features.
_WEIGHTS = {
    "patients": 2.0,
    "frames": 1.0,
    "approved": 3.0,
    "class": 12.0,
    "centre": 2.0,
    "procedure": 2.0,
}


def stratify(
    groups: Sequence[Amounts], places: Sequence[int | None], ratios: Sequence[float], seed: int
) -> list[int]:
    """The index in `ratios` of each group's place. Those that have a place keep it."""
    features = sorted(set().union(*groups), key=repr)
    kinds = Counter(kind for kind, _ in features)
    amounts = np.array([[group[feature] for feature in features] for group in groups], float)
    needed = [kind in ("patients", "approved", "class") for kind, _ in features]
    chosen = balance(
        amounts,
        np.array([_WEIGHTS[kind] / kinds[kind] for kind, _ in features]),
        amounts[:, needed] > 0,
        np.array([FREE if place is None else place for place in places]),
        ratios,
        seed,
    )
    return [int(place) for place in chosen]
