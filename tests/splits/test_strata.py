from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from lapdata.splits.strata import FRAMES, PATIENTS, stratify

shown = st.dictionaries(st.sampled_from([("class", 1), ("class", 2)]), st.integers(1, 99))
groups = st.builds(
    lambda frames, classes: Counter({PATIENTS: 1, FRAMES: frames} | classes),
    st.integers(0, 5000),
    shown,
)
ratios = st.lists(st.sampled_from([0, 0.001, 0.2, 1, 7]), min_size=1, max_size=4).map(
    lambda rest: [1, *rest]
)


@settings(max_examples=20)
@given(st.lists(groups, min_size=5, max_size=12), ratios, st.integers(0, 2**32 - 1))
def test_any_ratios_fill_just_their_places_and_later_arrivals_move_nobody(groups, ratios, seed):
    first = stratify(groups, [None] * len(groups), ratios, seed)
    assert set(first) == {place for place, ratio in enumerate(ratios) if ratio}
    assert first == stratify(groups, [None] * len(groups), ratios, seed)
    later = stratify(groups + groups[:2], [*first, None, None], ratios, seed)
    assert later[:-2] == first and set(later) == set(first)


def test_no_side_stays_empty_so_that_a_larger_one_has_every_class():
    groups = [Counter({PATIENTS: 1, FRAMES: 5, ("class", shown): 5}) for shown in (1, 2, 1)]
    assert sorted(stratify(groups, [None] * 3, (0.7, 0.1, 0.2), 0)) == [0, 1, 2]
