import pytest
import torch

from lapdata.domain.errors import InputError, UsageError
from lapdata.models.architectures import ARCHITECTURES, build_network
from lapdata.models.recipes import load_recipe
from lapdata.system.assets import bundled

SHIPPED = sorted(file.stem for file in bundled("models").glob("*.toml"))


def load(root, name, **files):
    (root / "models").mkdir(exist_ok=True)
    for stem, text in files.items():
        (root / "models" / f"{stem}.toml").write_text(text)
    return load_recipe(name, root)


def test_the_papers_protocol():
    training = load_recipe("amay-net-paper").training
    assert (training.rate, training.backbone_rate, training.weight_decay) == (1e-3, 1e-3, 0)
    assert (training.batch, training.epochs, training.schedule) == (16, 100, "plateau")


@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_recipe_builds(name):
    options = load_recipe(name).network
    with torch.device("meta"):
        network = build_network(options, 13)
    assert type(network) is ARCHITECTURES[options.architecture]
    assert sum(values.numel() for values in network.parameters()) > 1e6


@pytest.mark.parametrize("name", ["unet", "attention-unet", "deeplabv3plus", "fpn"])
def test_a_baseline_is_trained_as_amay_net_is(name):
    ours, theirs = load_recipe("amay-net"), load_recipe(name)
    assert (theirs.training, theirs.augmentation) == (ours.training, ours.augmentation)
    assert (theirs.network.backbone, theirs.network.pretrained) == (ours.network.backbone, True)


@pytest.mark.parametrize("whole", ["amay-net", "amay-net-paper"])
@pytest.mark.parametrize("part", ["multiscale", "attention", "balanced-loss"])
def test_a_shipped_ablation_turns_one_switch_off(whole, part):
    expected = load_recipe(whole).model_dump()
    switch = part.replace("-", "_")
    assert expected["network"][switch]
    expected["network"][switch] = False
    assert load_recipe(f"{whole}-no-{part}").model_dump() == expected


def test_an_ablation_is_three_lines(tmp_path):
    ablation = load(tmp_path, "a", a='extends = "amay-net"\n[network]\nattention = false')
    expected = load_recipe("amay-net").model_dump()
    expected["network"]["attention"] = False
    assert ablation.model_dump() == expected


def test_the_workspaces_own_wins_and_may_extend_its_namesake(tmp_path):
    own = {"amay-net": 'extends = "amay-net"\ntraining.batch = 3'}
    recipe = load(tmp_path, "child", child='extends = "amay-net"', **own)
    assert recipe.training.batch == 3
    assert recipe.network == load_recipe("amay-net").network


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "amay-net"\nnetwork.atention = false', r"network\.atention"),
        ('extends = "amay-net"\ntraining.rate = nan', r"training\.rate"),
        ('extends = "amay-net"\ntraining.width = 100', "multiple of 32"),
        ('extends = "amay-net"\nnetwork = 3', "network"),
        ('extends = "amay-net"\n[trainig]', "trainig"),
        ('network.architecture = "u-net"', "one of: amay-net"),
        ('extends = "other"', "circle"),
        ("", "network"),
    ],
)
def test_a_mistake_names_its_file_and_key(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"mine\.toml: .*{message}"):
        load(tmp_path, "mine", mine=text, other='extends = "mine"')


def test_an_unknown_recipe_names_the_nearest():
    with pytest.raises(UsageError, match='did you mean "amay-net"'):
        load_recipe("amy-net")
