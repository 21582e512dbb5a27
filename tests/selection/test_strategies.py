import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lapdata.selection.scores import Scores, summarised
from lapdata.selection.spacing import Lineup
from lapdata.selection.strategies import Evidence, Strategy, choose

NAMES = ["background", "liver", "vein"]


def vectors_for(count, seed=0, width=32):
    return np.random.default_rng(seed).standard_normal((count, width), np.float32)


def chosen(vectors, count, *, patients=None, taken=(), summaries=None, following=None, **options):
    size = len(vectors)
    is_taken = np.isin(np.arange(size), taken)
    lineup = Lineup(np.zeros(size, np.intp) if patients is None else patients, ~is_taken, is_taken)
    evidence = Evidence(
        vectors.__getitem__,
        0.95,
        None if summaries is None else summaries.__getitem__,
        np.arange(size) if following is None else following,
        NAMES,
    )
    strategy = options.pop("strategy", Strategy.BALANCED)
    picks = choose(strategy, lineup, count, evidence, np.random.default_rng(0), **options)
    assert len({pick.place for pick in picks}) == len(picks)
    return {pick.place: pick.reason for pick in picks}


def summary(liver=0.3, vein=0.0, liver_doubt=0.05):
    """Of a frame with these areas. The vein's pixels are all in doubt."""
    probabilities = np.zeros((3, 1, 1000), np.float32)
    probabilities[0] = 1
    probabilities[:2, :, : int(1000 * liver)] = [[[liver_doubt]], [[1 - liver_doubt]]]
    probabilities[::2, :, 1000 - int(1000 * vein) :] = [[[0.4]], [[0.6]]]
    return summarised(probabilities)


def test_a_summary_adds_up_to_the_frames_entropy_and_margin():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(4), (5, 6)).T.astype(np.float32)
    summaries = summarised(probabilities)[None]
    scores, ranked = Scores.of(summaries, summaries), np.sort(probabilities, 0)
    entropy = -(probabilities * np.log(probabilities)).sum(0)
    assert scores.entropy.sum() == pytest.approx(entropy.mean(), 1e-5)
    assert scores.closeness.sum() == pytest.approx(1 - (ranked[-1] - ranked[-2]).mean(), 1e-5)
    assert scores.area[0, 2] == pytest.approx((probabilities.argmax(0) == 2).mean())
    assert not scores.disagreement.any()


def test_before_labels_every_patient_and_every_scene_gets_a_frame():
    patients = np.repeat(np.arange(4), [100, 10, 5, 5])
    assert set(patients[list(chosen(vectors_for(120), 4, patients=patients))]) == {0, 1, 2, 3}
    scenes = np.repeat(np.arange(5), 20)
    vectors = vectors_for(5)[scenes] + 0.5 * vectors_for(100, 1)
    assert set(scenes[list(chosen(vectors, 5))]) == set(range(5))


@given(st.lists(st.integers(0, 11), min_size=1, max_size=40), st.integers(1, 15), st.integers(0, 3))
def test_no_near_duplicate_of_the_batch_or_of_a_labelled_frame(scenes, count, labelled):
    scenes, taken = np.array(scenes), np.arange(min(labelled, len(scenes)))
    vectors = vectors_for(12)[scenes] + 0.05 * vectors_for(len(scenes), 1)
    new = set(scenes) - set(scenes[taken])
    got = scenes[list(chosen(vectors, count, taken=taken))]
    assert set(got) <= new
    assert len(set(got)) == len(got) == min(count, len(new))


def test_a_small_rare_class_wins_where_plain_entropy_follows_the_large_one():
    summaries = np.array([summary(liver_doubt=0.05 + n / 500) for n in range(60)])
    summaries[[5, 15]] = summary(vein=0.01)
    picks = chosen(vectors_for(60), 2, summaries=summaries)
    assert set(picks) == {5, 15}
    assert all("unsure of vein" in reason for reason in picks.values())
    plain = chosen(vectors_for(60), 2, summaries=summaries, strategy=Strategy.UNCERTAINTY)
    assert list(plain) == [59, 58]


def test_a_class_that_vanishes_in_the_next_frame_draws_attention():
    summaries = np.array([summary(vein=0.02)] * 30 + [summary()])
    following = np.minimum(np.arange(31) + 1, 30)
    vectors = np.eye(31, dtype=np.float32)
    picks = chosen(vectors, 1, summaries=summaries, following=following)
    assert "the next frame disagrees on vein" in picks[29]


def test_patient_after_patient_finishes_one_before_the_next():
    patients = np.repeat(np.arange(5), 10)
    picks = chosen(vectors_for(50), 25, patients=patients, strategy=Strategy.PATIENT_BY_PATIENT)
    assert sorted(np.bincount(patients[list(picks)], minlength=5)) == [0, 0, 5, 10, 10]


def test_a_large_pool_needs_no_table_of_all_pairs():
    size = 50_000
    vectors, patients = vectors_for(size), np.arange(size) // 500
    tracemalloc.start()
    picks = chosen(vectors, 300, patients=patients, taken=np.arange(0, size, 100), pool=size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(picks) == 300 and len(set(patients[list(picks)])) == 100
    assert peak < 100e6
