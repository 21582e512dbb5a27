import cv2
import numpy as np
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lapdata.formats.yolo import encode_data_yaml, encode_yolo

SIZES = st.tuples(st.integers(1, 14), st.integers(1, 14))
MASKS = arrays(np.uint8, SIZES, elements=st.sampled_from([0, 2, 2, 2, 5, 255]), fill=st.nothing())


def painted(labels, shape, to_pixel):
    mask = np.zeros(shape, np.uint8)
    for line in labels.content.decode().splitlines():
        number, *shares = line.split()
        points = np.array(shares, np.float32).reshape(-1, 2) * shape[::-1]
        assert len(points) >= 3
        cv2.fillPoly(mask, [to_pixel(points).astype(np.int32)], (2, 5)[int(number)])
    return mask


@settings(max_examples=150)
@given(MASKS)
def test_only_dots_and_straight_lines_are_lost_and_they_are_counted(mask):
    labels = encode_yolo(mask, [2, 5])
    for to_pixel in (np.trunc, np.round):
        differs = painted(labels, mask.shape, to_pixel) != np.where(mask == 255, 0, mask)
        assert differs.sum() == labels.lost
    for value in (2, 5):
        _, parts = cv2.connectedComponents((mask == value).view(np.uint8))
        for part in set(parts[differs & (mask == value)]):
            places = np.argwhere(parts == part)
            assert np.linalg.matrix_rank(places - places[0]) < 2


def test_holes_islands_and_speckle_are_exact():
    mask = np.full((200, 300), 2, np.uint8)
    mask[2:-2:3, 2:-2:3] = 0
    mask[50:120, 60:200] = 5
    mask[70:90, 80:100] = 2
    labels = encode_yolo(mask, [2, 5])
    assert np.array_equal(painted(labels, mask.shape, np.trunc), mask)
    assert (labels.lost, labels.content.count(b"\n")) == (0, 3)


def test_names_stay_text():
    names = ["no", "1.0", "a: b #c", "!!python/object:os.system", "肝 \U0001f600", "*x"]
    document = yaml.safe_load(encode_data_yaml(names, {"train": "images"}))
    assert document == {"train": "images", "val": None, "names": dict(enumerate(names))}
