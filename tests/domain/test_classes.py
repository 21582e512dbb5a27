from itertools import combinations

import cv2
import numpy as np

from lapdata.domain.classes import IGNORE, default_colour


def test_the_first_twelve_colours_are_far_apart_and_none_repeats():
    colours = [default_colour(class_id) for class_id in range(IGNORE)]
    assert len(set(colours)) == len(colours)
    rgb = np.float32([[list(bytes.fromhex(colour[1:])) for colour in colours[:13]]]) / 255
    (lab,) = cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)
    assert min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 35
