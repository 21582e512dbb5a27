import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lapdata.models import samples
from lapdata.models.augmentation import augmented
from lapdata.models.recipes import Augmentation
from tests.models.drawn import draw_examples, draw_frame, tiny_card, write_example


def drawn_steps(examples, steps, seed=0):
    card = tiny_card()
    source = samples.Samples(examples, card.merge, card.recipe, (96, 64), seed)
    return source, list(source.for_steps((step, (96, 64)) for step in steps))


def test_no_augmentation_changes_nothing():
    picture, mask = draw_frame(0)
    view = augmented(picture, mask, (96, 64), 1, Augmentation(), np.random.default_rng(0))
    assert np.array_equal(view[0], picture)
    assert np.array_equal(view[1], mask)


@given(st.integers(0, 1000), st.sampled_from([1, 2, 4]))
def test_the_mask_moves_with_the_picture(seed, stride):
    limits = Augmentation(zoom=1.5, shift=0.2, degrees=40, colour=0.2, flip=True)
    frame = draw_frame(seed, 288, 192)
    picture, mask = augmented(*frame, (192, 128), stride, limits, np.random.default_rng(seed))
    colours = samples.shrunk(picture, mask.shape[::-1])
    seen = np.where(colours.max(2) < 40, 255, colours.argmax(2))
    assert (seen == mask).mean() > 0.97


def test_each_epoch_shows_every_frame_once_in_its_own_order(tmp_path):
    _, steps = drawn_steps(draw_examples(tmp_path, range(8)), range(4))
    frames = [example.frame for step in steps for _, _, example in step]
    assert sorted(frames[:8]) == sorted(frames[8:]) == list("01234567")
    assert frames[:8] != frames[8:]


def test_a_full_cache_stops_growing_and_changes_no_sample(tmp_path, monkeypatch):
    examples = draw_examples(tmp_path, range(30))
    _, roomy = drawn_steps(examples, range(10))
    monkeypatch.setattr(samples, "_CACHE_BYTES", 100_000)
    source, tight = drawn_steps(examples, range(10))
    assert 0 < len(source._kept) < 15
    assert all(np.array_equal(a[0], b[0]) for a, b in zip(roomy[9], tight[9], strict=True))


def test_a_group_is_unknown_unless_all_of_it_was_looked_for(tmp_path):
    merge = tiny_card(classes=list("abcd"), merged=[[1, 2]]).merge
    examples = [
        write_example(tmp_path, str(i), *draw_frame(i), looked_for)
        for i, looked_for in enumerate([(1, 2, 3), (2, 3), (1, 2)])
    ]
    small = [samples.read_small(example, merge, (64, 64)) for example in examples]
    _, truth = samples.as_batch(small, merge, 4, torch.device("cpu"))
    assert truth.unknown.nonzero().tolist() == [[1, 1], [2, 3]]
    assert truth.masks.unique().tolist() == [0, 1]
