import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lapdata.splits.balance import FREE, balance
from lapdata.splits.groups import connected_groups

RATIOS = (0.7, 0.1, 0.2)


def place(amounts, sides=None, needs=None):
    amounts = np.asarray(amounts, float)
    sides = np.full(len(amounts), FREE) if sides is None else np.array(sides)
    needs = np.ones((len(amounts), 1), bool) if needs is None else np.array(needs)
    return balance(amounts, np.ones(amounts.shape[1]), needs, sides, RATIOS)


@given(st.lists(st.tuples(st.integers(0, 5000), st.integers(FREE, 2)), min_size=3, max_size=12))
def test_nobody_moves_and_no_side_stays_empty_needlessly(groups):
    before = [side for _, side in groups]
    after = place([[frames] for frames, _ in groups], before)
    assert all(
        new == old or (old == FREE and new >= 0) for old, new in zip(before, after, strict=True)
    )
    assert len(set(after)) == min(3, len(set(before) - {FREE}) + before.count(FREE))


def test_equal_patients_are_split_by_the_ratios():
    assert np.bincount(place(np.ones((20, 1)))).tolist() == [14, 2, 4]


def test_every_feature_gets_its_share():
    amounts = np.random.default_rng(0).gamma(1.0, 50, (60, 6))
    sides = place(amounts)
    shares = np.array([amounts[sides == side].sum(axis=0) for side in range(3)]) / amounts.sum(0)
    assert np.abs(shares - np.array(RATIOS)[:, None]).max() < 0.03


def test_three_annotated_patients_go_to_three_sides():
    annotated = [[n < 3, True] for n in range(30)]
    assert set(place(np.ones((30, 1)), needs=annotated)[:3]) == {0, 1, 2}


def test_links_chain():
    assert connected_groups([(1, 2), (5, 6), (3, 4), (2, 3)]) == [{1, 2, 3, 4}, {5, 6}]
