import av
import cv2
import numpy as np
import pytest

from lapdata.video.quality import (
    Change,
    change_between,
    fingerprint,
    frozen_samples,
    miniature,
    picture_flags,
)


def tissue(height=1080):
    """Detail at every scale, as in a sharp photograph."""
    random = np.random.default_rng(0)
    layers = [random.normal(size=(side, side * 16 // 9)) for side in (9, 27, 81, 243)]
    shade = sum(cv2.resize(layer.astype(np.float32), (1920, 1080)) for layer in layers)
    picture = cv2.merge([cv2.convertScaleAbs(shade, None, 16, level) for level in (170, 90, 80)])
    return cv2.resize(picture, (height * 16 // 9, height), interpolation=cv2.INTER_AREA)


def through_scope(picture):
    height, width = picture.shape[:2]
    view = np.zeros((height, width), np.uint8)
    cv2.circle(view, (width * 9 // 20, height // 2), height * 11 // 20, 1, -1)
    return cv2.copyTo(picture, view, np.full_like(picture, 16))


def defocused(picture, share):
    small = cv2.GaussianBlur(miniature(picture), (0, 0), share * 270)
    return cv2.resize(small, picture.shape[1::-1], interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("height", [288, 480, 1080])
@pytest.mark.parametrize("scope", [through_scope, np.copy])
def test_flags_depend_neither_on_resolution_nor_on_the_border(height, scope):
    sharp = tissue(height)
    assert picture_flags(scope(sharp)) == ()
    assert picture_flags(scope(sharp // 2)) == ()
    assert picture_flags(scope(sharp // 5)) == ("dark",)
    assert picture_flags(scope(defocused(sharp, 0.006))) == ("blurred",)
    assert picture_flags(scope(defocused(sharp, 0.03))) == ("blurred",)
    assert picture_flags(scope(np.full_like(sharp, 3))) == ("dark", "blank")
    for colour in ((255, 255, 255), (0, 0, 255), (200, 30, 30)):
        assert picture_flags(scope(np.full_like(sharp, colour))) == ("blank",)


@pytest.mark.parametrize("shape", [(1, 1), (2, 700), (700, 3), (543, 961)])
def test_any_shape_can_be_judged(shape):
    black = np.zeros((*shape, 3), np.uint8)
    assert picture_flags(black) == ("dark", "blank")
    assert change_between(black, black) is Change.NONE


def test_only_a_telling_picture_has_a_fingerprint():
    sharp = tissue(288)
    assert fingerprint(sharp) is not None
    assert fingerprint(sharp // 5) is None
    assert fingerprint(np.full_like(sharp, 200)) is None


def test_a_small_instrument_that_moves_is_a_clear_change():
    before, after = tissue(288), tissue(288)
    cv2.circle(before, (100, 100), 6, (230, 230, 230), -1)
    cv2.circle(after, (104, 100), 6, (230, 230, 230), -1)
    assert change_between(before, after) is Change.CLEAR


def test_a_slight_change_counts_as_frozen_only_beside_none_at_all():
    clear, slight, none = Change.CLEAR, Change.SLIGHT, Change.NONE
    frozen = frozen_samples([clear, slight, slight, clear, slight, none, slight, clear])
    assert frozen == [False] * 4 + [True] * 3 + [False]


@pytest.mark.slow
def test_real_frames_are_seldom_flagged_until_they_are_spoilt(real_data):
    paths = [*real_data.glob("endoscapes/images/*"), *real_data.glob("cholect50/*/*.png")]
    pictures = [miniature(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)) for path in paths]
    flags = [picture_flags(picture) for picture in pictures]
    assert flags.count(("dark", "blank")) == 7
    assert flags.count(()) >= len(flags) - 10
    good = [picture for picture, found in zip(pictures, flags, strict=True) if not found]
    assert all(picture_flags(defocused(picture, 0.008)) == ("blurred",) for picture in good)


@pytest.mark.slow
def test_a_motionless_real_scene_is_not_frozen(real_data):
    with av.open(str(real_data / "endovis-robotic/clip2/video.avi")) as container:
        frames = list(container.decode(video=0))[::25]
    pictures = [frame.to_ndarray(format="rgb24") for frame in frames]
    assert not any(frozen_samples(list(map(change_between, pictures, pictures[1:], strict=False))))
