"""Each vector's most similar one in another group, without comparing all pairs."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Places = NDArray[np.int64]

_ASKED_AT_ONCE = 1024
"""Up to this many questions are answered exactly, in one pass over the vectors."""
_TREES = 10  # One tree parts about a quarter of noisy copies, so six missed one in 5,000.
_COMPARED_AT_ONCE = 4096
_SAMPLE = 256
_PROJECTED_AT_ONCE = 65536


def nearest_in_other_group(
    vectors: NDArray[np.int8], groups: NDArray[np.int64], asked: Places
) -> tuple[Places, NDArray[np.float32]]:
    """For each asked row: the best row of another group, or -1, and their cosine.

    With many questions, rows are compared only within the leaves of several random trees, so the
    time grows as n log n. The nearer two rows are, the surer they are to share a leaf.
    """
    partners = np.full(len(vectors), -1, np.int64)
    cosines = np.full(len(vectors), -np.inf, np.float32)
    is_asked = np.zeros(len(vectors), bool)
    is_asked[asked] = True
    random = np.random.default_rng(0)
    for _ in range(1 if len(asked) <= _ASKED_AT_ONCE else _TREES):
        for leaf in _leaves(vectors, np.arange(len(vectors)), is_asked, random):
            rows = leaf[is_asked[leaf]]
            questions = _units(vectors[rows])
            for start in range(0, len(leaf), _COMPARED_AT_ONCE):
                columns = leaf[start : start + _COMPARED_AT_ONCE]
                similar = questions @ _units(vectors[columns]).T
                np.copyto(similar, -np.inf, where=groups[rows, None] == groups[columns])
                best = similar.argmax(axis=1)
                found = similar[np.arange(len(rows)), best]
                better = found > cosines[rows]
                partners[rows[better]], cosines[rows[better]] = columns[best[better]], found[better]
    return partners[asked], cosines[asked]


def _leaves(
    vectors: NDArray[np.int8], places: Places, is_asked: NDArray[np.bool_], rng: np.random.Generator
) -> Iterator[Places]:
    questions = int(is_asked[places].sum())
    if questions <= _ASKED_AT_ONCE:
        if questions:
            yield places
        return
    # A random direction, drawn toward those along which these rows spread most.
    sample = _units(vectors[rng.choice(places, _SAMPLE)])
    sample -= sample.mean(axis=0)
    direction = sample.T @ (sample @ (sample.T @ rng.standard_normal(_SAMPLE, np.float32)))
    parts = np.array_split(places, -(-len(places) // _PROJECTED_AT_ONCE))
    heights = np.concatenate([_units(vectors[part]) @ direction for part in parts])
    # Not at the median, or the trees would all part the same pairs.
    cut = int(len(places) * rng.uniform(0.35, 0.65))
    order = np.argpartition(heights, cut)
    for half in (order[:cut], order[cut:]):
        yield from _leaves(vectors, places[half], is_asked, rng)


def _units(vectors: NDArray[np.int8]) -> NDArray[np.float32]:
    rows = vectors.astype(np.float32)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows)).clip(1)[:, None]
    return rows
