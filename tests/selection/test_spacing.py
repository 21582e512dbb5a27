import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lapdata.selection.spacing import Lineup, evenly, evenly_by_patient, nearest_taken, thinned

FRAMES = st.lists(st.tuples(st.integers(0, 4), st.sampled_from("fftb")), max_size=60)


def lineup_from(frames):
    """Each frame is a patient and a letter: free, taken or blank."""
    frames = sorted(frames, key=lambda frame: frame[0])
    kinds = np.array([kind for _, kind in frames], str)
    return Lineup(np.array([p for p, _ in frames], np.intp), kinds == "f", kinds == "t")


def all_free(*sizes):
    return lineup_from([(p, "f") for p, size in enumerate(sizes) for _ in range(size)])


def take(lineup, places):
    lineup.free[places], lineup.taken[places] = False, True
    return places


@given(FRAMES, st.integers(0, 70))
def test_each_gives_as_many_distinct_free_frames_as_it_can(frames, count):
    lineup = lineup_from(frames)
    turns = np.zeros(len(frames))
    for places in (
        evenly(lineup, count),
        evenly_by_patient(lineup, count, turns),
        thinned(lineup, count),
    ):
        assert len(set(places)) == len(places) == min(count, lineup.free.sum())
        assert lineup.free[places].all()


def test_a_first_choice_is_every_nth():
    assert evenly(all_free(55), 5).tolist() == [5, 16, 27, 38, 49]


@given(st.lists(st.integers(1, 12), min_size=2, max_size=8))
def test_repeated_choices_leave_no_wide_gap_and_no_close_pair(counts):
    lineup = all_free(2000)
    for count in counts:
        take(lineup, evenly(lineup, count))
    gaps, even = np.diff(np.flatnonzero(lineup.taken)), 2000 / sum(counts)
    assert even / 3 <= gaps.min() and gaps.max() <= 2.5 * even


def test_patients_with_the_fewest_frames_come_first():
    lineup = all_free(100, 10, 2)
    take(lineup, np.arange(4))
    places = evenly_by_patient(lineup, 8, np.zeros(112))
    assert np.bincount(lineup.patients[places]).tolist() == [1, 5, 2]


def test_thinning_is_fair_spread_and_repeats_itself():
    lineup = all_free(5000, 700, 6)
    first = thinned(lineup, 100)
    assert np.bincount(lineup.patients[first]).tolist() == [47, 47, 6]
    assert np.diff(first[:47]).max() < 5000 / 47 * 2
    take(lineup, first[::10])
    assert set(first) - set(first[::10]) < set(thinned(lineup, 100))


def test_the_taken_frames_beside_a_place():
    lineup = lineup_from([(0, kind) for kind in "ttfttttf"])
    assert nearest_taken(lineup, np.array([2, 7])).tolist() == [1, 3, 6]
