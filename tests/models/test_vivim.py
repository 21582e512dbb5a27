import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional as F

from lapdata.domain.errors import InputError, UsageError
from lapdata.models import boundary_losses, mamba, vivit
from lapdata.models.architectures import build_network
from lapdata.models.augmentation import augmented
from lapdata.models.checkpoints import Position
from lapdata.models.encoder import Encoder
from lapdata.models.recipes import load_recipe
from lapdata.models.scan.loop import scan_by_loop
from lapdata.models.schedule import rate_factor
from lapdata.models.segmenter import Truth, resized
from lapdata.models.stages import SegformerStages
from lapdata.models.vivim import Decoder, Vivim, VivimOptions
from tests.models.drawn import draw_examples, draw_frame, fit, tiny_card


def parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def truth_of(mask, unknown=(False, False, False)):
    return Truth(torch.from_numpy(mask).long()[None], torch.tensor([unknown]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "millions", "in_mamba"),
    [("vivim-paper", 59.50, 12_281_856), ("vivim-b0", 7.01, 3_301_376)],
)
def test_the_published_parameter_counts(recipe, millions, in_mamba):
    options = load_recipe(recipe).network
    with torch.device("meta"):
        network = build_network(options, class_count=1)
    assert parameters(network.mamba) == in_mamba
    assert round(parameters(network) / 1e6, 2) == millions


@pytest.mark.parametrize(
    "rows",
    [
        ["vivim-no-mamba", "vivim-tf", "vivim-tf-tb", "vivim-no-boundary", "vivim"],
        ["segformer", "segformer-tf", "segformer-t-mamba", "segformer-st-mamba", "vivim-b0"],
    ],
)
def test_the_ablations_rows_add_one_part_each(rows):
    options = [load_recipe(name).network for name in rows]
    assert [(len(o.scans), o.boundary, o.clip_frames) for o in options] == [
        (0, False, 1),
        (1, False, 5),
        (2, False, 5),
        (3, False, 5),
        (3, True, 5),
    ]
    assert len({option.backbone for option in options}) == 1


def test_no_segformer_weights_are_fetched_unasked():
    with pytest.raises(ValueError, match="non-commercial"):
        VivimOptions(architecture="vivim", backbone="segformer-b3")


@pytest.mark.slow
def test_segformer_weights_load_from_a_segmenters_file(tmp_path):
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    published = SegformerForSemanticSegmentation(SegformerConfig())
    published.save_pretrained(tmp_path / "lab" / "b0")
    stages = SegformerStages("segformer-b0", "lab/b0")
    stages.load_pretrained(tmp_path)
    theirs = published.segformer.stages.state_dict()
    assert all(value.equal(theirs[name]) for name, value in stages.stages.state_dict().items())

    save_file({"other": torch.zeros(1)}, tmp_path / "lab" / "b0" / "model.safetensors")
    with pytest.raises(InputError, match="does not hold the weights of segformer-b0"):
        stages.load_pretrained(tmp_path)


@pytest.mark.parametrize("backbone", ["test_convnext", "pvt_v2_b0"])
def test_other_timm_backbones_run_a_stage_at_a_time(backbone):
    network = Vivim(tiny_card("vivim", {"backbone": backbone}).recipe.network, 3).eval()
    clip = torch.randn(1, 3, 3, 64, 96)
    staged = network.backbone.staged(clip[0], lambda _, maps: maps)
    torch.testing.assert_close(staged, network.backbone(clip[0]))
    network.loss(clip, truth_of(draw_frame(0)[1]))[0].backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_a_backbone_with_channels_last_is_refused():
    with pytest.raises(UsageError, match="channels last"):
        Vivim(tiny_card("vivim", {"backbone": "test_mambaout"}).recipe.network, 3)


def test_the_mixer_follows_its_formulas():
    torch.manual_seed(0)
    mixer, clips = mamba.Mixer(16, ["Tf", "Tb", "S"]), torch.randn(2, 3, 2, 2, 16)
    for parameter in mixer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    tokens, numbers = clips.flatten(1, 3), torch.arange(12)
    orders = {"Tf": numbers, "Tb": numbers.flip(0), "S": numbers.view(3, 4).T.flatten()}
    outputs = []
    for scan, order in orders.items():
        branch, values = mixer.branches[scan], mixer.values(tokens)[:, order].mT
        kernel, bias = branch.causal.weight[:, :, 0], branch.causal.bias
        u = F.silu(F.conv1d(values, kernel, bias, padding=3, groups=32)[..., :12]).mT
        r, b, c = branch.select(u).split([1, 16, 16], -1)
        delta, a = F.softplus(branch.step(r)), -branch.log_decay.exp()
        outputs.append(scan_by_loop(u, delta, a, b, c, branch.skip)[:, order.argsort()])
    expected = mixer.out(sum(outputs) / 3 * F.silu(mixer.gate(tokens)))
    torch.testing.assert_close(mixer(clips).flatten(1, 3), expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("frames", [1, 4])
def test_the_clip_convolution_is_a_depthwise_conv3d(frames):
    layer, clips = mamba.ClipConvolution(6), torch.randn(2, frames, 3, 5, 6)
    kernel = torch.stack([part.weight for part in (layer.before, layer.now, layer.after)], 2)
    expected = F.conv3d(clips.movedim(-1, 1), kernel, layer.now.bias, padding=1, groups=6)
    torch.testing.assert_close(layer(clips), expected.movedim(1, -1))


def test_the_decoder_equals_the_one_that_concatenates():
    decoder = Decoder([4, 6, 8, 10], 16, 3).eval()
    stages = [torch.randn(2, 4 + 2 * n, 16 >> n, 8 >> n) for n in range(4)]
    wide = [
        resized(widen(maps.movedim(1, -1)).movedim(-1, 1), stages[0])
        for widen, maps in zip(decoder.widen, stages, strict=True)
    ]
    fused = decoder.fuse(torch.cat(wide[::-1], 1).movedim(1, -1)).movedim(-1, 1)
    torch.testing.assert_close(decoder(stages), decoder.classes(fused))


def test_new_mamba_layers_leave_a_pretrained_backbones_maps_alone(monkeypatch):
    network = Vivim(tiny_card("vivim").recipe.network, 3).eval()
    monkeypatch.setattr(network.backbone, "load_pretrained", lambda weights: None)
    network.load_pretrained(None)
    clips = torch.randn(1, 3, 2, 2, network.backbone.channels[0])
    assert network.mamba[0](clips).equal(clips)


@pytest.mark.parametrize(
    "architecture",
    ["vivim", *(pytest.param(name, marks=pytest.mark.slow) for name in ("convlstm-unet", "vivit"))],
)
def test_a_centre_depends_on_its_own_clip_and_no_other(architecture):
    network = build_network(tiny_card(architecture).recipe.network, 3).eval()
    clips = torch.randn(2, 3, 3, 32, 64, requires_grad=True)
    network(clips)[1, 1].sum().backward()
    assert clips.grad[1, 0].any()
    assert not clips.grad[0].any()
    torch.testing.assert_close(network(clips, torch.arange(6))[[1, 4]], network(clips))


def test_edges_are_opencvs_sobel_dilated_by_a_cross():
    mask = draw_frame(0)[1]
    mask[0, :5] = 2
    gradients = [
        cv2.Sobel(np.float32(mask == k), -1, *order, borderType=cv2.BORDER_REPLICATE)
        for k in range(3)
        for order in ((0, 1), (1, 0))
    ]
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    expected = cv2.dilate(np.uint8(np.any(gradients, axis=0)), cross)
    assert np.array_equal(boundary_losses.edges(truth_of(mask).masks, 3)[0], expected)


def test_pixel_weights_rise_towards_a_border():
    one_hot = F.one_hot(truth_of(draw_frame(0)[1]).masks).movedim(-1, 1).float()
    means = F.avg_pool2d(one_hot, 31, 1, 15, count_include_pad=False)
    expected = 1 + 5 * (means - one_hot).abs().amax(1, keepdim=True)
    torch.testing.assert_close(boundary_losses.pixel_weights(one_hot), expected)


def gradients(truth):
    logits = torch.zeros(1, 3, 64, 96, requires_grad=True)
    edge_logits = torch.full((1, 64, 96), 2.0, requires_grad=True)
    log_probabilities = logits.log_softmax(1)
    loss = boundary_losses.region_loss(log_probabilities, truth)
    (loss + boundary_losses.boundary_loss(edge_logits, log_probabilities, truth)).backward()
    return logits.grad[0], edge_logits.grad[0]


def test_ignored_pixels_teach_nothing_and_their_rim_is_no_edge():
    mask = draw_frame(0)[1]
    mask[:, 88:] = 255
    classes, edges = gradients(truth_of(mask))
    assert not classes[..., 88:].any()
    assert (edges[:, 84:] >= 0).all()
    assert (edges < 0).any()


def test_a_class_that_nobody_looked_for_is_not_taught_as_absent():
    mask = draw_frame(0)[1]
    mask[mask == 2] = 0
    classes, edges = gradients(truth_of(mask, unknown=(False, False, True)))
    assert (classes[2][mask == 0] < 0).all()
    assert not edges[:, 60:].any()
    classes, edges = gradients(truth_of(mask))
    assert (classes[2][mask == 0] > 0).all()
    assert (edges[:, 60:] > 0).all()


@pytest.mark.slow
def test_vivit_starts_as_dinov2_on_a_still(monkeypatch):
    torch.manual_seed(0)
    encoder = Encoder(1).eval()
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    monkeypatch.setattr(vivit, "Encoder", lambda blocks: encoder)
    monkeypatch.setattr(encoder, "load_pretrained", lambda weights: None)
    network = build_network(tiny_card("vivit", {"patches": 12}).recipe.network, 3).eval()
    network.load_pretrained(None)
    still = torch.randn(1, 3, 168, 168)
    tokens = network.backbone(still[:, None].expand(-1, 3, -1, -1, -1)).last_hidden_state
    # Not exactly: the class token has a third of its share of the attention.
    torch.testing.assert_close(tokens[:, 1:145], encoder(still)[0].flatten(1, 2), atol=2e-3, rtol=0)


def test_the_papers_protocol():
    recipe = load_recipe("vivim-paper")
    rates = [
        recipe.training.rate * rate_factor(Position(size=(512, 512), done=done), recipe.training)
        for done in (0, 0.5, 1)
    ]
    assert rates == pytest.approx([1e-4, 5.05e-5, 1e-6])

    picture, mask = draw_frame(0)
    flips = [mask, mask[::-1], mask[:, ::-1], mask[::-1, ::-1]]
    views = (
        augmented(picture, mask, (96, 64), 1, recipe.augmentation, np.random.default_rng(seed))[1]
        for seed in range(20)
    )
    assert {[np.array_equal(view, flip) for flip in flips].index(True) for view in views} == {
        0,
        1,
        2,
        3,
    }


def test_a_square_input_whatever_the_frames_shape(tmp_path):
    card = tiny_card(training={"square": True, "epochs": 1})
    assert fit(tmp_path / "run", card, draw_examples(tmp_path, [0])).size == (96, 96)
