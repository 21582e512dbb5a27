import cv2
import numpy as np
import pytest

from lapdata.geometry.proposals import proposal_shapes
from lapdata.geometry.rasterise import rasterise


def worst_iou(mask):
    painted = rasterise(proposal_shapes(mask), *mask.shape[::-1])
    classes = [value for value in np.unique(mask)[1:] if (mask == value).mean() > 0.005]
    return min(
        ((painted == v) & (mask == v)).sum() / ((painted == v) | (mask == v)).sum() for v in classes
    )


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("cells", range(3, 13))
def test_each_class_keeps_an_iou_of_095(seed, cells):
    """Not for every seed: a long, thin class can need more vertices than are allowed."""
    logits = np.random.default_rng(seed).normal(size=(cells, cells, 4)) + np.array([0.7, 0, 0, 0])
    mask = cv2.resize(logits, (427, 240), interpolation=cv2.INTER_CUBIC).argmax(2).astype(np.uint8)
    mask[:40, :40] = 1
    mask[-1] = 0
    assert worst_iou(mask) >= 0.95


def test_specks_go_and_a_disc_has_few_vertices():
    mask = cv2.circle(np.zeros((480, 854), np.uint8), (300, 240), 150, 1, -1)
    mask[5:8, 5:8], mask[240:244, 300:304], mask[400:403, 700:703] = 1, 0, 2
    (disc,) = proposal_shapes(mask)
    assert len(disc.points) <= 24


def test_a_ragged_edge_gets_no_more_vertices_than_can_be_dragged():
    turns = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    radii = 180 + np.random.default_rng(0).uniform(-18, 18, len(turns))
    rim = 240 + radii[:, None] * np.column_stack([np.cos(turns), np.sin(turns)])
    mask = cv2.fillPoly(np.zeros((480, 854), np.uint8), [rim.astype(np.int32)], 1)
    cv2.line(mask, (500, 10), (800, 200), 2)
    assert all(3 <= len(shape.points) <= 100 for shape in proposal_shapes(mask))
    assert worst_iou(mask) >= 0.88


def test_rings_nest():
    mask = np.zeros((300, 300), np.uint8)
    for radius, value in ((140, 1), (110, 0), (80, 1), (50, 2)):
        cv2.circle(mask, (150, 150), radius, value, -1)
    assert [shape.class_id for shape in proposal_shapes(mask)] == [1, 0, 1, 2]
    assert worst_iou(mask) >= 0.95
