from math import exp, log

import numpy as np
import pytest
import torch

from lapdata.models import losses
from lapdata.models.amay_net import AmayLoss, AmayOptions, gated_log_probabilities
from lapdata.models.segmenter import Truth

# One row of four pixels, three classes. The last pixel is ignored.
P = torch.tensor([[0.5, 0.3, 0.2], [0.1, 0.8, 0.1], [0.6, 0.25, 0.15], [0.1, 0.1, 0.8]])
LOG_P = P.T.reshape(1, 3, 1, 4).log()
MASKS = torch.tensor([[[0, 1, 1, 255]]])
IOU_LOSS = 1 - ((0.5 + 1) / (1.2 + 1 - 0.5 + 1) + (1.05 + 1) / (1.35 + 2 - 1.05 + 1)) / 2


def truth(unknown=(False, False, False), masks=MASKS):
    return Truth(masks, torch.tensor([unknown]))


def objective(**options):
    return AmayLoss(AmayOptions(architecture="amay-net", backbone="", **options), 3)


def test_class_weights():
    pixels = torch.tensor([4_000_000, 1600, 400, 0, 100, 1])
    assert losses.class_weights(pixels, 0.5).tolist() == pytest.approx([0.1, 0.5, 1, 1, 2, 10])
    assert losses.class_weights(pixels, 1).tolist() == pytest.approx([0.1, 0.25, 1, 1, 4, 10])


def test_focal_loss():
    expected = (0.25 * -log(0.5) + 3 * 0.04 * -log(0.8) + 3 * 0.5625 * -log(0.25)) / 7
    loss = losses.focal_loss(LOG_P, MASKS, torch.tensor([1.0, 3, 9]), 2)
    assert loss.item() == pytest.approx(expected)


def test_iou_loss_averages_the_present_classes():
    assert losses.iou_loss(LOG_P, MASKS).item() == pytest.approx(IOU_LOSS)


def test_boxes_go_round_each_8_connected_region_of_a_class():
    mask = np.array([[1, 0, 0, 0, 1], [0, 1, 2, 0, 255]], np.uint8)
    in_pixels = losses.box_distances(mask).transpose(1, 2, 0) * [5, 2, 5, 2]
    assert in_pixels[0, 0] == pytest.approx([0.5, 0.5, 1.5, 1.5])
    assert in_pixels[1, 1] == pytest.approx([1.5, 1.5, 0.5, 0.5])
    assert in_pixels[0, 4] == pytest.approx([0.5] * 4) == in_pixels[1, 2]
    assert not in_pixels[(mask == 0) | (mask == 255)].any()


def test_objectness_scales_only_the_foreground():
    objectness = torch.full((1, 1, 1, 4), log(3))  # σ = 0.75
    gated = gated_log_probabilities(LOG_P, objectness).exp()[0, :, 0, 0]
    assert gated.tolist() == pytest.approx([0.625, 0.225, 0.15])


@pytest.mark.parametrize("scale", [0, 0.5, 5])
def test_the_whole_loss_without_balance(scale):
    classes = -(log(0.5) + log(0.8) + log(0.25)) / 3
    box = 0.125**2 + 0.375**2 + 2 * 0.5**2
    objects = -(log(0.25) + 2 * log(0.75)) / 3
    fixed = classes + IOU_LOSS + 0.5 * box + 0.5 * objects
    loss = objective(balanced_loss=False, adaptive=True)
    loss.log_variances.data.fill_(scale)
    value = loss(LOG_P, torch.full((1, 1, 1, 4), log(3)), torch.zeros(1, 4, 1, 4), truth())
    assert value.item() == pytest.approx(exp(-min(scale, 3)) * fixed + 3 * min(scale, 3))


def test_balance_comes_from_training_pixels_only():
    arguments = LOG_P, torch.zeros(1, 1, 1, 4), torch.zeros(1, 4, 1, 4), truth()
    balanced = objective()
    gain = balanced(*arguments) - objective(balanced_loss=False)(*arguments)
    weights = torch.tensor([1.5**0.5, 0.75**0.5, 1])
    plain = losses.focal_loss(LOG_P, MASKS, torch.ones(3), 0)
    torch.testing.assert_close(gain, losses.focal_loss(LOG_P, MASKS, weights, 2) - plain)
    balanced.eval()(*arguments)
    assert balanced.pixels.tolist() == [1, 2, 0]


def test_an_unknown_class_joins_the_background_only_on_background_pixels():
    known = losses.marginal(LOG_P, truth((False, False, True))).exp()[0, :, 0].T
    torch.testing.assert_close(known, torch.cat([torch.tensor([[0.7, 0.3, 0]]), P[1:]]))


@pytest.mark.parametrize("unknown", [False, True])
def test_finding_an_unknown_class_on_the_background_costs_nothing(unknown):
    background = truth((False, False, unknown), torch.zeros(1, 1, 4, dtype=torch.int64))
    classes = torch.tensor([0.0, 0, 20]).reshape(1, 3, 1, 1).expand(1, 3, 1, 4)
    objectness = torch.full((1, 1, 1, 4), 20.0)
    log_p = gated_log_probabilities(classes, objectness)
    loss = objective()(log_p, objectness, torch.zeros(1, 4, 1, 4), background)
    assert loss < 1e-6 if unknown else loss > 10
