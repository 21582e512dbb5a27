"""Masks for the metrics' tests."""

import cv2
import numpy as np
from hypothesis import strategies as st


def boxes(*placed, size=64):
    """A mask from (class id, top, bottom, left, right); later boxes paint over earlier ones."""
    mask = np.zeros((size, size), np.uint8)
    for class_id, top, bottom, left, right in placed:
        mask[top:bottom, left:right] = class_id
    return mask


@st.composite
def mask_pairs(draw, values=(0, 1, 2, 3), largest=200):
    """Two masks of one size, each from a few large patches down to single-pixel noise."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    width, height = draw(st.integers(2, largest)), draw(st.integers(2, largest))

    def mask():
        cells = draw(st.sampled_from([1, 2, 3, 5, 40, largest]))
        coarse = random.choice(np.array(values, np.uint8), (cells, cells + 1))
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST)

    return mask(), mask()
