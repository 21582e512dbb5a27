"""Drawn examples and a tiny recipe, which train in a second or two."""

import itertools
from dataclasses import replace
from hashlib import sha256

import cv2
import numpy as np
import pytest
import torch

from lapdata.domain.examples import Example
from lapdata.domain.progress import no_progress
from lapdata.formats.masks import encode_mask
from lapdata.models.encoder import FeatureCache
from lapdata.models.quick import QuickNet
from lapdata.models.quick_training import train_quick
from lapdata.models.recipes import Recipe
from lapdata.models.reports import no_watch
from lapdata.models.run_files import RunCard
from lapdata.models.training import Trainer, starting_network

CLASSES = ["background", "disc", "box"]
TINY_NETWORKS = {
    "accurate": {"backbone": "test_resnet", "channels": 16, "encoder_blocks": 1},
    "amay-net": {"backbone": "test_resnet", "channels": 16},
    "attention-unet": {"backbone": "test_resnet", "channels": [32, 16, 16, 8]},
    "convlstm-unet": {"backbone": "test_resnet", "channels": [32, 16, 16], "frames": 3},
    "deeplabv3plus": {"backbone": "test_resnet", "channels": 16},
    "fpn": {"backbone": "test_resnet", "channels": 64},
    "unet": {"backbone": "test_resnet", "channels": [32, 16, 16, 8, 8]},
    "vivim": {"backbone": "test_resnet", "channels": 16, "layers": 1, "frames": 3},
    "vivit": {"blocks": 1, "patches": 6, "channels": 16, "frames": 3},
}
"""Every architecture that is fitted in steps needs a line here: all but quick."""


@pytest.fixture(autouse=True)
def one_thread():
    """On tiny tensors and a busy machine, more threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def add_tiny_recipe(workspace, training="epochs = 2"):
    """`workspace.train("tiny")` then takes a second and downloads nothing."""
    (workspace.root / "models").mkdir(exist_ok=True)
    (workspace.root / "models" / "tiny.toml").write_text(
        'extends = "amay-net"\n'
        '[network]\nbackbone = "test_resnet"\nchannels = 16\npretrained = false\n'
        f"[training]\nwidth = 96\nbatch = 2\n{training}\n"
    )
    return workspace


def draw_frame(seed, width=96, height=64):
    """A green disc (1) on the left and a blue box (2) on the right of red noise."""
    random = np.random.default_rng(seed)
    mask = np.zeros((height, width), np.uint8)
    x, y, left, top = (random.uniform(0.2, 0.3, 4) * [width, height, width, height]).astype(int)
    cv2.circle(mask, (x, 2 * y), height // 4, 1, -1)
    mask[top : top + height // 2, width // 3 + left : width // 3 + left + width // 4] = 2
    colours = np.array([[150, 50, 50], [40, 190, 60], [50, 70, 200]], np.uint8)
    return colours[mask] + random.integers(0, 30, (height, width, 3), np.uint8), mask


def write_example(folder, name, picture, mask, looked_for=(1, 2)):
    image, mask_file = folder / f"{name}.png", folder / f"{name}-mask.png"
    cv2.imwrite(str(image), picture[..., ::-1])
    mask_file.write_bytes(encode_mask(mask))
    height, width = mask.shape
    example = Example(name, 0, "p", None, image, mask_file, width, height, frozenset(looked_for))
    return replace(example, checksum=sha256(image.read_bytes()).hexdigest())


def draw_examples(folder, seeds, **size):
    return [write_example(folder, str(seed), *draw_frame(seed, **size)) for seed in seeds]


def tiny_card(architecture="amay-net", network=(), training=(), **card):
    tiny = {"architecture": architecture}
    if architecture != "quick":
        tiny |= {"pretrained": False, **TINY_NETWORKS[architecture]}
    recipe = {
        "network": tiny | dict(network),
        "training": {"width": 96, "batch": 4, "epochs": 2, "rate": 0.02} | dict(training),
        "augmentation": {"zoom": 1.1, "shift": 0.1, "degrees": 5, "colour": 0.1},
    }
    card = {"recipe_name": "tiny", "classes": CLASSES} | card
    return RunCard(recipe=Recipe.model_validate(recipe), **card)


def ticking(seconds):
    """A stopwatch that moves on by this much whenever it is read."""
    return itertools.count(0, seconds).__next__


def fit(folder, card, fitted, tuned=(), stopwatch=None, watch=no_watch, device="cpu"):
    network = starting_network(card, None, None)
    stopwatch = stopwatch or ticking(1e-6)
    if isinstance(network, QuickNet):
        features = FeatureCache(folder.parent, None, device=device)
        return train_quick(folder, card, network, fitted, tuned, features, stopwatch, no_progress)
    return Trainer(folder, card, network, fitted, tuned, torch.device(device), stopwatch).run(watch)
