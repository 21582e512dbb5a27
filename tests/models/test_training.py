from dataclasses import replace

import numpy as np
import pytest
import torch

from lapdata.domain.errors import InputError, UsageError
from lapdata.models import schedule
from lapdata.models.amay_net import AmayNet
from lapdata.models.checkpoints import Position
from lapdata.models.devices import choose_device
from lapdata.models.predictor import Prediction, Predictor
from lapdata.models.recipes import Training
from lapdata.models.run_files import CARD, WEIGHTS, read_tensors
from lapdata.models.training import starting_network
from tests.models.drawn import (
    CLASSES,
    draw_examples,
    draw_frame,
    fit,
    ticking,
    tiny_card,
    write_example,
)


@pytest.fixture
def examples(tmp_path):
    return draw_examples(tmp_path, range(4))


class Machine:
    """A stopwatch on which a frame costs a second in the network, and nothing else takes time."""

    def __init__(self, monkeypatch):
        self.seconds, features = 0, AmayNet._features

        def slowly(network, pictures):
            self.seconds += len(pictures)
            return features(network, pictures)

        monkeypatch.setattr(AmayNet, "_features", slowly)

    def __call__(self):
        return self.seconds


def test_the_seed_decides_the_run_and_leaves_torchs_own_generator_alone(tmp_path, examples):
    before = torch.get_rng_state()
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        fit(tmp_path / name, tiny_card(seed=seed), examples)
    a, b, c = ((tmp_path / name / WEIGHTS).read_bytes() for name in "abc")
    assert a == b != c
    assert torch.equal(torch.get_rng_state(), before)


def test_val_frames_do_not_touch_the_weights(tmp_path, examples):
    card = tiny_card(training={"epochs": 5})
    assert fit(tmp_path / "a", card, examples).tuning_scores is None
    seen = []
    fit(tmp_path / "b", card, examples, examples, ticking(25), seen.append)
    assert seen[-1].val_dice is not None
    assert (tmp_path / "a" / WEIGHTS).read_bytes() == (tmp_path / "b" / WEIGHTS).read_bytes()


@pytest.mark.parametrize("kind", ["linear", "plateau"])
def test_the_budget_covers_scoring_and_a_large_val_side_is_sampled(
    tmp_path, examples, monkeypatch, kind
):
    card = tiny_card(training={"epochs": None, "fit_width": True, "schedule": kind}, minutes=2)
    machine = Machine(monkeypatch)
    outcome = fit(tmp_path / "run", card, examples, examples * 100, machine)
    assert 95 < machine() <= 120
    assert (outcome.tuning_scores.frames, outcome.tuning_scores.of_frames) == (18, 400)


def test_a_resumed_run_gets_what_is_left_of_its_budget(tmp_path, examples, monkeypatch):
    card, machine = tiny_card(training={"epochs": None}, minutes=1), Machine(monkeypatch)

    def stop(status):
        if status.seconds == 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "run", card, examples, (), machine, stop)
    machine.seconds = 0
    outcome = fit(tmp_path / "run", card, examples, (), machine)
    assert (machine(), outcome.seconds, outcome.steps) == (24, 60, 15)


def test_the_size_grows_with_the_budget_up_to_the_frames_own(examples):
    def width(pixels, frame_width=1920, frames=100):
        example = replace(examples[0], width=frame_width, height=frame_width * 9 // 16)
        return schedule.fitted_size(pixels, example.width / example.height, [example] * frames)[0]

    assert width(-1) == 128 < width(1e8) < width(5e8) < width(1e12) == 768
    assert width(1e12, frame_width=320) == 320
    assert width(1e9, frames=20_000) < width(1e9)


def test_the_plateau_schedule_cuts_after_5_epochs_and_stops_after_10():
    position, factors = Position(size=(64, 64)), []
    for loss in [3, 4, 2, *[2] * 10]:
        assert position.done == 0
        schedule.note_epoch_loss(position, loss)
        factors.append(schedule.rate_factor(position, Training(schedule="plateau")))
    assert factors == [1] * 7 + [0.1] * 6
    assert position.done == 1


@pytest.mark.slow
def test_a_class_that_few_frames_looked_for_is_still_learned(tmp_path):
    examples = draw_examples(tmp_path, [0])
    for seed in range(1, 8):
        picture, mask = draw_frame(seed)
        examples.append(write_example(tmp_path, str(seed), picture, mask * (mask != 2), [1]))
    card = tiny_card(training={"epochs": 25})
    outcome = fit(tmp_path / "run", card, examples, draw_examples(tmp_path, [8, 9]))
    assert outcome.tuning_scores.dice["box"] > 0.7


def test_mixed_sizes_and_merged_classes(tmp_path):
    sizes = [(96, 64), (50, 90), (333, 101)]
    examples = [draw_examples(tmp_path, [w], width=w, height=h)[0] for w, h in sizes]
    outcome = fit(tmp_path / "run", tiny_card(merged=[[1, 2]]), examples, examples)
    assert list(outcome.tuning_scores.dice) == ["disc+box"]
    pictures = [((h, w), draw_frame(0, w, h)[0]) for w, h in sizes]
    predictions = list(Predictor.load(tmp_path / "run").predict_each(pictures))
    assert len(predictions) == 3
    for shape, prediction in predictions:
        probabilities = prediction.probabilities()
        assert (probabilities.shape, probabilities.dtype) == ((3, *shape), np.float32)
        assert probabilities.sum(0) == pytest.approx(1, abs=1e-5)
        assert not probabilities[2].any()


def test_the_mask_is_the_argmax_of_the_probabilities():
    prediction = Prediction(np.random.default_rng(0).random((5, 7, 9), np.float32), (41, 30))
    prediction.coarse[2] = 0
    assert np.array_equal(prediction.mask(), prediction.probabilities().argmax(0))
    # The last class wins only between two pixels.
    between = Prediction(np.float32([[[0.6, 0]], [[0, 0.6]], [[0.4, 0.4]]]), (5, 1))
    assert between.mask().tolist() == [[0, 0, 2, 1, 1]]
    # And here only amid four, with little more than a quarter of what each of them has.
    corners = 0.79 * np.eye(4).reshape(4, 2, 2)
    amid = np.concatenate([corners, np.full((1, 2, 2), 0.21), np.zeros((20, 2, 2))])
    assert Prediction(np.float32(amid), (3, 3)).mask().tolist() == [[0, 0, 1], [0, 4, 1], [2, 2, 3]]


def test_a_run_starts_from_its_parent_even_with_a_class_added(tmp_path, examples):
    fit(tmp_path / "parent", tiny_card(), examples)
    theirs = read_tensors(tmp_path / "parent" / WEIGHTS)
    ours = starting_network(tiny_card(classes=[*CLASSES, "new"]), None, tmp_path / "parent")
    assert torch.equal(ours.classes.weight[:3], theirs["classes.weight"])
    assert torch.equal(ours.fuse[0].weight, theirs["fuse.0.weight"])
    assert not ours.objective.pixels.any()
    for other in {"channels": 32}, {"attention": False}:
        with pytest.raises(UsageError, match="another network"):
            starting_network(tiny_card(network=other), None, tmp_path / "parent")


@pytest.mark.parametrize("name", [WEIGHTS, CARD])
def test_a_damaged_run_file_is_named(tmp_path, examples, name):
    fit(tmp_path / "run", tiny_card(), examples)
    file = tmp_path / "run" / name
    file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(InputError, match=name):
        Predictor.load(tmp_path / "run")


def test_a_damaged_picture_is_named(tmp_path, examples):
    examples[2].image.write_bytes(b"?")
    with pytest.raises(InputError, match=r"2\.png"):
        fit(tmp_path / "run", tiny_card(), examples)


def test_an_absent_device_lists_those_present():
    with pytest.raises(UsageError, match="cpu"):
        choose_device("cuda:99")
