"""What every architecture must do."""

import numpy as np
import pytest
import torch

from lapdata.models.architectures import ARCHITECTURES
from lapdata.models.predictor import Predictor
from lapdata.models.run_files import CHECKPOINT, WEIGHTS
from lapdata.models.segmenter import Truth
from lapdata.models.training import starting_network
from tests.models.drawn import TINY_NETWORKS, draw_examples, draw_frame, fit, ticking, tiny_card
from tests.stand_in_encoder import stand_in_encoder  # noqa: F401

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NO_GPU])]
# convlstm-unet holds a U-Net, and the other baselines' state and dropout are as fpn's.
RESUMED = [n for n in TINY_NETWORKS if n not in ("unet", "attention-unet", "deeplabv3plus")]


@pytest.fixture(params=ARCHITECTURES)
def architecture(request):
    if request.param == "quick":
        request.getfixturevalue("stand_in_encoder")
    return request.param


def truth_of(masks):
    return Truth(masks, torch.zeros(len(masks), 3, dtype=torch.bool))


def test_the_loss_reaches_every_trained_parameter(architecture):
    network = starting_network(tiny_card(architecture), None, None)
    masks = torch.from_numpy(np.stack([draw_frame(seed)[1] for seed in (0, 1)])).long()
    network.loss(torch.randn(2, 3, 64, 96), truth_of(masks))[0].backward()
    for name, parameter in network.named_parameters():
        assert not parameter.requires_grad or parameter.grad.isfinite().all(), name


def test_a_batch_with_every_pixel_ignored_teaches_nothing(architecture):
    network = starting_network(tiny_card(architecture), None, None)
    loss, _ = network.loss(torch.randn(2, 3, 64, 64), truth_of(torch.full((2, 64, 64), 255)))
    loss.backward()
    assert loss == 0
    assert not any(p.grad.any() for p in network.parameters() if p.requires_grad)


def test_a_class_that_nobody_looked_for_costs_nothing_on_the_background(architecture):
    network = starting_network(tiny_card(architecture), None, None).eval()
    pictures, masks = torch.randn(2, 3, 64, 64), torch.zeros(2, 64, 64, dtype=torch.int64)
    nobody_looked = Truth(masks, torch.tensor([[False, True, True]] * 2))
    assert network.loss(pictures, nobody_looked)[0].item() == pytest.approx(0, abs=1e-4)
    assert network.loss(pictures, truth_of(masks))[0] > 0.1


def test_any_size_gives_probabilities_of_that_size(architecture):
    network = starting_network(tiny_card(architecture), None, None).eval()
    for size in (1, 1), (33, 47), (70, 31), (64, 96):
        probabilities = network(torch.randn(1, 3, *size)).exp()
        assert probabilities.shape == (1, 3, *size)
        torch.testing.assert_close(probabilities.sum(1), torch.ones(1, *size))


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_it_overfits_a_few_frames_and_loads_again(architecture, device, tmp_path):
    examples = draw_examples(tmp_path, range(4))
    card = tiny_card(architecture, training={"epochs": 40})
    scores = fit(tmp_path / "run", card, examples, examples, device=device).tuning_scores
    assert min(scores.dice.values()) > 0.9

    assert sorted(file.name for file in (tmp_path / "run").iterdir()) == [WEIGHTS, "run.json"]
    predictor = Predictor.load(tmp_path / "run", device)
    frames = [draw_frame(seed) for seed in range(4)]
    guess = np.stack([predictor.predict(picture).mask() for picture, _ in frames]) == 1
    truth = np.stack([mask for _, mask in frames]) == 1
    dice = 2 * (guess & truth).sum() / (guess.sum() + truth.sum())
    assert dice == pytest.approx(scores.dice["disc"], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "schedule"),
    [*((name, "linear") for name in RESUMED), ("amay-net", "plateau")],
)
def test_a_resumed_run_equals_an_undisturbed_one(architecture, schedule, tmp_path):
    examples = draw_examples(tmp_path, range(6))
    training = {"epochs": 4, "schedule": schedule, "first_scale": 0.6}
    card = tiny_card(architecture, training=training)
    fit(tmp_path / "whole", card, examples, examples[:2])

    def stop(status):
        if status.epochs == 2.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "cut", card, examples, examples[:2], ticking(100), stop)
    assert (tmp_path / "cut" / CHECKPOINT).exists()
    seen = []
    fit(tmp_path / "cut", card, examples, examples[:2], watch=seen.append)
    assert [status.epochs for status in seen] == [3, 3.5, 4]
    assert (tmp_path / "cut" / WEIGHTS).read_bytes() == (tmp_path / "whole" / WEIGHTS).read_bytes()
