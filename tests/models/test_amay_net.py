import pytest
import timm
import torch
from safetensors.torch import save_file

from lapdata.domain.errors import InputError, UsageError
from lapdata.models.amay_net import ChannelAttention
from lapdata.models.architectures import build_network
from lapdata.models.recipes import load_recipe
from lapdata.models.training import starting_network
from tests.models.drawn import tiny_card

PRETRAINED = {"backbone": "test_resnet.r160_in1k", "pretrained": True}


def network_with(weights=None, **options):
    return starting_network(tiny_card(network=options), weights, None)


def parameter_count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_papers_network_has_about_3_8_million_parameters():
    network = build_network(load_recipe("amay-net-paper").network, 13).eval()
    assert parameter_count(network) == pytest.approx(3.8e6, rel=0.02)
    assert network(torch.zeros(1, 3, 40, 70)).shape == (1, 13, 40, 70)


@pytest.mark.parametrize(
    ("switch", "parameters"),
    [("multiscale", 4 * (9 * 16 * 16 + 32) + 80 * 16 + 32), ("attention", 99 + 17 + 32)],
)
def test_a_switch_removes_its_module(switch, parameters):
    without = network_with(**{switch: False}).eval()
    assert parameter_count(network_with()) - parameter_count(without) == parameters
    assert without(torch.zeros(1, 3, 32, 32)).shape == (1, 3, 32, 32)


def test_channel_attention_adds_mean_and_maximum_before_its_mlp():
    attention, features = ChannelAttention(16), torch.arange(2.0).expand(1, 16, 1, 2)
    gate = torch.sigmoid(attention.what(torch.full((16,), 1.5)))
    torch.testing.assert_close(attention(features)[0, :, 0, 1], gate)


def test_only_the_adaptive_loss_learns_its_weights():
    assert network_with(adaptive=True).objective.log_variances.requires_grad
    assert not network_with().objective.log_variances.requires_grad


def test_freezing_stops_at_stride_4():
    network = network_with()
    network.freeze_first_stage()
    stages = network.backbone.stages.named_parameters()
    frozen = {name.split(".")[0] for name, parameter in stages if not parameter.requires_grad}
    assert frozen == {"conv1", "bn1", "layer1"}


@pytest.mark.parametrize("backbone", ["resnett", "test_vit", "resnet18.nonsense", "hf-hub:a/b"])
def test_an_unusable_backbone_is_named(backbone):
    with pytest.raises(UsageError, match=backbone):
        network_with(backbone=backbone)


def test_pretrained_weights_come_from_the_named_folder(tmp_path):
    file = tmp_path / "timm" / "test_resnet.r160_in1k" / "model.safetensors"
    with pytest.raises(InputError, match=r"model\.safetensors is missing.*lapdata fetch"):
        network_with(tmp_path, **PRETRAINED)
    file.parent.mkdir(parents=True)
    file.write_text("<html>")
    with pytest.raises(InputError, match="does not hold the weights"):
        network_with(tmp_path, **PRETRAINED)
    save_file({"other": torch.zeros(1)}, file)
    with pytest.raises(InputError, match="does not hold the weights"):
        network_with(tmp_path, **PRETRAINED)
    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, file)
    loaded = network_with(tmp_path, **PRETRAINED).backbone.stages.state_dict()
    assert all(torch.equal(value, weights[name]) for name, value in loaded.items())


def test_without_the_hub_there_are_no_random_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"cannot be fetched.*lapdata\.toml"):
        network_with(**PRETRAINED)


@pytest.mark.slow
def test_the_default_recipes_weights_come_from_the_hub():
    network = build_network(load_recipe("amay-net").network, 3)
    network.load_pretrained(None)
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True).layer4[1].conv2.weight
    assert torch.equal(network.backbone.stages.layer4[1].conv2.weight, expected)
