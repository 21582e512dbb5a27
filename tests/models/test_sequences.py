from itertools import accumulate, count, islice, pairwise

from hypothesis import given
from hypothesis import strategies as st

from lapdata.domain.clips import clip_around
from lapdata.models.sequences import passes

STEPS = st.lists(st.sampled_from([0.04, 0.3, 0.8, 1, 1.2, 2, 30]), max_size=40)


def planned(times, sliding, spacing_s=1):
    """Each frame's number stands in for its picture."""
    return passes(((time_s, n) for n, time_s in enumerate(times)), spacing_s, 5, sliding)


def test_a_clip_keeps_its_spacing_and_repeats_its_ends():
    times = [n / 25 for n in range(100)]
    assert clip_around(times, 50, 1, 5) == [0, 25, 50, 75, 99]
    assert clip_around(times, 3, 1, 5) == [3, 3, 3, 28, 53]
    assert clip_around([0, 1, 2, 4, 5], 2, 1, 5) == [0, 1, 2, 2, 2]
    assert clip_around([0, 30, 60], 1, 1, 5) == [1] * 5


def test_frames_that_sampling_moved_are_still_neighbours():
    assert clip_around([0.25, 0.75, 2.25, 2.75, 4.25], 2, 1, 5) == [0, 1, 2, 3, 4]


@given(STEPS, st.booleans())
def test_each_frame_is_an_output_once_and_no_clip_crosses_a_gap(steps, sliding):
    times = list(accumulate(steps))
    plan = list(planned(times, sliding))
    assert sorted(n for one in plan for n in one.outputs) == list(range(len(times)))
    for one in plan:
        assert len(one.pictures) == 5
        assert all(one.pictures[at] == number for number, at in one.outputs.items())
        for before, after in pairwise(one.pictures):
            assert before == after or 0.499 < times[after] - times[before] < 1.501


@given(STEPS)
def test_a_streams_sliding_clips_are_those_of_training(steps):
    times = list(accumulate(steps))
    expected = [clip_around(times, centre, 1, 5) for centre in range(len(times))]
    assert [one.pictures for one in planned(times, sliding=True)] == expected


def test_disjoint_clips_take_a_fifth_of_the_passes_at_any_rate():
    for spacing_s in 0.04, 0.1, 1:
        assert len(list(planned([n / 25 for n in range(500)], False, spacing_s))) == 100


def test_time_that_does_not_rise_begins_another_video():
    plan = planned([0, 1, 0, 1, 1], sliding=False)
    assert [set(one.pictures) for one in plan] == [{0, 1}, {2, 3}, {4}]


def test_an_endless_stream_is_read_only_a_clip_ahead():
    numbers = count()
    last = list(islice(planned((n / 25 for n in numbers), sliding=False), 100))[-1]
    assert next(numbers) <= max(last.outputs) + 2
