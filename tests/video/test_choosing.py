from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lapdata.domain.errors import InputError
from lapdata.video.choosing import choose_frames

TEN_SECONDS = np.arange(250) / 25
frame_times = st.lists(st.sampled_from([0.02, 0.04, 0.1, 0.7, 3.0]), min_size=1, max_size=80).map(
    lambda steps: np.array(list(accumulate(steps, initial=0)))
)
rates = st.sampled_from([0.2, 1, 2.5, 7, 60])


@given(frame_times, rates)
def test_exact_takes_the_nearest_frame_to_every_moment_once(times, fps):
    chosen = choose_frames(times, None, fps, ())
    assert len(set(chosen)) == len(chosen)
    for moment in np.arange(0, times[-1], 1 / fps):
        assert abs(times[chosen] - moment).min() == pytest.approx(abs(times - moment).min())


@given(frame_times, rates, st.randoms())
def test_snapping_takes_the_cheapest_frame_within_a_quarter_period(times, fps, random):
    costs = np.array([random.random() for _ in times])
    chosen = choose_frames(times, costs, fps, ())
    for step in range(int(times[-1] * fps)):
        near = abs(times - step / fps) * fps
        if (near < 0.249).any() and not ((near > 0.249) & (near < 0.251)).any():
            assert np.where(near < 0.25, costs, 2).argmin() in chosen


@given(frame_times, rates, st.floats(0, 1), st.floats(0.01, 9), st.booleans())
def test_no_frame_lies_outside_its_segment(times, fps, share, length, exact):
    start = share * times[-1]
    chosen = choose_frames(times, None if exact else -times, fps, [(start, start + length)])
    assert all(start - 1e-6 <= time_s < start + length for time_s in times[chosen])


@pytest.mark.parametrize(
    ("segments", "expected"),
    [
        ([], range(10)),
        ([(2, 5)], [2, 3, 4]),
        ([(8, None), (0, 1)], [0, 8, 9]),
        ([(1, 4), (2, 3), (3.5, 6)], [1, 2, 3, 4, 5]),
        ([(2.2, 2.6)], [2.4]),
        ([(8.5, 99)], [9]),
    ],
)
def test_segments(segments, expected):
    chosen = choose_frames(TEN_SECONDS, None, 1, segments)
    assert TEN_SECONDS[chosen].tolist() == pytest.approx(list(expected))


def test_a_segment_past_the_end_is_refused():
    with pytest.raises(InputError, match=r"ends at 10\.0 s, before the segment from 60 s"):
        choose_frames(TEN_SECONDS, None, 1, [(60, 70)])


def test_a_huge_rate_takes_each_frame_once():
    assert choose_frames(TEN_SECONDS, TEN_SECONDS, 1e9, ()) == list(range(250))
