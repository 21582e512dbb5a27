from itertools import islice

import cv2
import numpy as np
import pytest

from lapdata.domain.propagation import Stop
from lapdata.geometry.rasterise import rasterise
from lapdata.models.propagation import View, carry
from lapdata.models.propagation_edges import SIZE, snap_to_edges
from lapdata.video.drawn import HEIGHT, PEDICLE, VEIN, WIDTH, DrawnOperation
from tests.models.drifting import colour_patches, dice, drifting


def view(picture):
    return View(picture, colour_patches(picture))


def test_every_class_is_followed_at_the_size_of_each_frame():
    pictures, masks = zip(*map(drifting, range(5)), strict=True)
    larger = cv2.resize(pictures[4], None, fx=2, fy=2)
    *found, last = carry(view(pictures[0]), masks[0] * 7, map(view, [*pictures[1:4], larger]))
    assert dice(masks[0] == 1, masks[3] == 1) < 0.6
    for mask, truth in zip([*found, last[::2, ::2]], masks[1:], strict=True):
        assert set(np.unique(mask)) == {0, 7, 14}
        assert min(dice(mask == 7 * value, truth == value) for value in (1, 2)) > 0.9


def test_a_line_finer_than_a_patch_survives_where_nothing_moves():
    picture, mask = drifting(0)
    mask[5:7, 20:140] = 3
    [found] = carry(view(picture), mask, [view(picture)])
    assert dice(found == 3, mask == 3) > 0.8


def test_a_cut_ends_it_for_good():
    picture, mask = drifting(0)
    views = map(view, [drifting(1)[0], 255 - picture, picture])
    assert list(carry(view(picture), mask, views))[1:] == [Stop.SCENE]


def test_it_stops_once_the_structure_has_gone():
    picture, mask = drifting(0)
    gone = np.where((mask == 1)[..., None], np.roll(picture, 45, axis=0), picture)
    assert list(carry(view(picture), mask * (mask == 1), [view(gone)])) == [Stop.CONFIDENCE]


def test_a_blurred_map_takes_the_edge_of_the_picture():
    truth = np.zeros(SIZE[::-1], np.float32)
    truth[:, 200:] = 1
    picture = np.where(truth[..., None], (200, 180, 90), (150, 60, 60)).astype(np.uint8)
    late = cv2.blur(np.roll(truth, 2, axis=1), (15, 1))
    [snapped] = snap_to_edges(late[None], picture)
    assert (snapped[100, 150:250] > 0.5).tolist() == (truth[100, 150:250] > 0).tolist()


@pytest.mark.slow
def test_the_real_encoder_follows_drawn_footage_up_to_a_cut():
    from lapdata.models.encoder import Encoder

    operation = DrawnOperation(0)
    noise = np.random.default_rng(0).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    pictures = [*islice(operation.pictures(4, 1), 4), noise]
    features = Encoder.load(None).encode_each(pictures)
    first, *rest = (View(p, f.patches) for p, f in zip(pictures, features, strict=True))
    truths = [rasterise(operation.shapes(second), WIDTH, HEIGHT) for second in range(4)]
    *found, stop = carry(first, truths[0], rest)
    assert stop is Stop.SCENE
    for mask, truth in zip(found, truths[1:], strict=True):
        assert min(dice(mask == value, truth == value) for value in (PEDICLE, VEIN)) > 0.9
