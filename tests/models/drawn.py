"""Drawn examples and a tiny recipe, which train in a second or two."""

import itertools

import cv2
import numpy as np
import pytest
import torch

from lapdata.domain.examples import Example
from lapdata.formats.masks import encode_mask
from lapdata.models.recipes import Recipe
from lapdata.models.reports import no_watch
from lapdata.models.run_files import RunCard
from lapdata.models.training import Trainer, starting_network

CLASSES = ["background", "disc", "box"]
TINY_NETWORKS = {
    "accurate": {"backbone": "test_resnet", "channels": 16, "encoder_blocks": 1},
    "amay-net": {"backbone": "test_resnet", "channels": 16},
}
"""Every architecture but quick has a line here, and with it passes test_architectures.py."""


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
    return Example(name, 0, "p", None, image, mask_file, width, height, frozenset(looked_for))


def draw_examples(folder, seeds, **size):
    return [write_example(folder, str(seed), *draw_frame(seed, **size)) for seed in seeds]


def tiny_card(architecture="amay-net", network=(), training=(), **card):
    tiny = {"architecture": architecture, "pretrained": False, **TINY_NETWORKS[architecture]}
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
    return Trainer(folder, card, network, fitted, tuned, torch.device(device), stopwatch).run(watch)
