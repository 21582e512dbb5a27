import subprocess
import sys

import pytest
import segmentation_models_pytorch as smp
import torch
from torch.nn import functional as F

from lapdata.models.architectures import build_network
from lapdata.models.baselines import AttentionGate, dice_bce_loss
from lapdata.models.recipes import load_recipe
from lapdata.models.segmenter import Truth
from lapdata.models.training import starting_network
from tests.models.drawn import tiny_card


def test_the_loss_is_the_librarys_dice_plus_torchs_cross_entropy():
    torch.manual_seed(0)
    logits, masks = torch.randn(2, 3, 8, 8), torch.randint(3, (2, 8, 8))
    masks[:, :2] = 255
    counted = masks != 255
    dice = smp.losses.DiceLoss("multiclass", smooth=0.5, ignore_index=255)(logits, masks)
    chances = logits.softmax(1).permute(0, 2, 3, 1)[counted]
    errors = F.binary_cross_entropy(chances, F.one_hot(masks[counted]).float())
    ours = dice_bce_loss(logits.log_softmax(1), Truth(masks, torch.zeros(2, 3, dtype=torch.bool)))
    assert ours == pytest.approx((dice + errors).item(), rel=1e-5)


def test_a_sure_mistake_has_a_finite_gradient_that_mends_it():
    logits = torch.tensor([200.0, 0]).reshape(1, 2, 1, 1).requires_grad_()
    truth = Truth(torch.ones(1, 1, 1, dtype=torch.int64), torch.zeros(1, 2, dtype=torch.bool))
    dice_bce_loss(logits.log_softmax(1), truth).backward()
    assert logits.grad.flatten().tolist() == pytest.approx([0.5, -0.5])


def test_the_unet_is_the_librarys():
    ours = starting_network(tiny_card("unet"), None, None).eval()
    theirs = smp.Unet(
        "tu-test_resnet", encoder_weights=None, decoder_channels=[32, 16, 16, 8, 8], classes=3
    ).eval()
    theirs.encoder.model, theirs.decoder.blocks = ours.backbone.stages, ours.blocks
    theirs.segmentation_head[0] = ours.classes
    pictures = torch.randn(1, 3, 64, 96)
    torch.testing.assert_close(ours(pictures), theirs(pictures).log_softmax(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "model"), [("deeplabv3plus-paper", smp.DeepLabV3Plus), ("fpn-paper", smp.FPN)]
)
def test_the_papers_networks_are_as_large_as_the_librarys(recipe, model):
    options = load_recipe(recipe).network
    with torch.device("meta"):
        ours = build_network(options, 13)
        theirs = model(f"tu-{options.backbone}", encoder_weights=None, classes=13)
    sizes = [sum(values.numel() for values in net.parameters()) for net in (ours, theirs)]
    assert sizes[0] == sizes[1]


def test_a_gate_lets_the_coarser_features_shut_a_skip():
    gate, skipped = AttentionGate(4, 1), torch.ones(1, 4, 4, 4)
    with torch.no_grad():
        gate.coarser.weight.fill_(1)
        gate.share.weight.fill_(-1)
        gate.share.bias.fill_(20)
        assert gate(skipped, torch.zeros(1, 1, 2, 2)).min() > 0.99
        assert gate(skipped, torch.full((1, 1, 2, 2), 100.0)).max() < 0.01


@pytest.mark.slow
def test_other_networks_do_not_wait_for_the_library():
    check = (
        "import sys, lapdata.models.predictor; print('segmentation_models_pytorch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "False\n"
