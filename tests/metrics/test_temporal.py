import pytest

from lapdata.metrics.frames import score_frame
from lapdata.metrics.temporal import Changes, Response, Steadiness, clips, response
from tests.metrics.masks import boxes


def test_a_long_gap_starts_a_new_clip():
    times = [0, 1, 2, 4, 60, 61]
    assert [times[clip] for clip in clips(times)] == [[0, 1, 2, 4], [60, 61]]
    assert clips([5]) == [slice(0, 1)]


def test_steadiness_skips_and_counts_empty_masks():
    line, moved = boxes((1, 10, 11, 0, 20)), boxes((1, 13, 14, 0, 20))
    changes = Changes()
    for pair in ((line, line), (line, moved), (moved, boxes()), (boxes(), boxes())):
        changes.add(*pair, frozenset({1}))
    assert changes.result(1) == Steadiness(pytest.approx(1 / 3), 1.5, 3, 1)


def test_pixels_ignored_in_either_frame_are_no_change():
    whole, covered = boxes((1, 10, 30, 10, 30)), boxes((1, 10, 30, 10, 30), (255, 0, 20, 0, 64))
    changes = Changes()
    changes.add(whole, covered, frozenset({1}))
    changes.add(covered, whole, frozenset({1}))
    assert changes.result(1) == Steadiness(1, 0, 2, 0)


def test_response_times_of_appearing_and_partly_vanishing():
    true_rows = [20, 0, 20, 20, 20, 5, 5, 0, 20, 0, 20]
    predicted = [0, 0, 0, 10, 20, 20, 5, 0, 0, 0, 20]
    clip = [
        (index / 2, score_frame(boxes((1, 0, ours, 0, 9)), boxes((1, 0, theirs, 0, 9))))
        for index, (ours, theirs) in enumerate(zip(predicted, true_rows, strict=True))
    ]
    assert response([clip], 1) == Response((1 + 0.5 + 0) / 3, events=4, never_followed=1)
