"""Two structures that drift over a still ground, and patches by colour in place of an encoder's."""

from itertools import product

import cv2
import numpy as np

_PALETTE = np.array(list(product(range(0, 256, 51), repeat=3)), np.float32)


def drifting(second):
    """A picture and its mask."""
    mask = np.zeros((90, 160), np.uint8)
    cv2.circle(mask, (22 + round(6 * second), 28), 14, 1, -1)
    cv2.circle(mask, (140 - round(4 * second), 66), 12, 2, -1)
    colours = np.array([(150, 60, 60), (220, 210, 120), (60, 70, 180)])
    grain = np.random.default_rng(0).integers(-15, 15, (*mask.shape, 3))
    return (colours[mask] + grain).astype(np.uint8), mask


def colour_patches(picture):
    means = cv2.resize(picture, (32, 18), interpolation=cv2.INTER_AREA)
    return np.exp(-np.linalg.norm(means[:, :, None] - _PALETTE, axis=3) / 20)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())
