"""The screen's shipped model. `benchmarks/out_of_body.py` measures it with each source left out."""

from itertools import islice

import cv2
import numpy as np
import pytest

from benchmarks import screen_pictures as pictures
from lapdata.domain.errors import WeightsError
from lapdata.domain.privacy import Sight
from lapdata.models.encoder import ENCODER, FeatureCache
from lapdata.models.screen import Screen, sight_of
from lapdata.store.cache import Source
from lapdata.store.recorded import checksum_of
from tests.stand_in_encoder import stand_in_encoder  # noqa: F401

BLACK = np.zeros((360, 640, 3), np.uint8)
BOARD = pictures.name_board(1)


@pytest.mark.parametrize(
    ("picture", "sight"),
    [
        (BLACK, Sight.BLACK),
        (BLACK + 16, Sight.BLACK),
        (BLACK + 200, Sight.UNCLEAR),
        (pictures.captioned(BLACK), Sight.UNCLEAR),
        (BOARD // 30, Sight.UNCLEAR),
        (BOARD // 5, Sight.OUTSIDE),
    ],
)
def test_with_a_low_score_only_black_passes_and_only_a_view_holds_its_neighbours(picture, sight):
    assert sight_of(Screen.miniature(picture), 0.1) is sight


def test_another_encoder_is_refused(stand_in_encoder):  # noqa: F811
    with pytest.raises(WeightsError, match="not those published"):
        Screen.load(None, "cpu")


def test_features_of_other_weights_are_not_taken_from_the_cache(stand_in_encoder, tmp_path):  # noqa: F811
    (tmp_path / "board.png").write_bytes(cv2.imencode(".png", BOARD)[1].tobytes())
    source = Source(tmp_path / "board.png", checksum_of(tmp_path / "board.png"))
    file = tmp_path / ENCODER / "model.safetensors"
    file.parent.mkdir(parents=True)
    for content in (b"one", b"other", b"one"):
        file.write_bytes(content)
        FeatureCache(tmp_path, tmp_path).get(source)
    assert len(stand_in_encoder) == 2


@pytest.mark.slow
def test_the_shipped_model_passes_surgery_and_holds_the_rest(real_data):
    screen = Screen.load(None, "cpu")
    worst = (pictures.red, pictures.blurred, pictures.vignetted)
    for sources, changes, expected in (
        (pictures.inside(real_data), (), Sight.INSIDE),
        (pictures.outside(real_data), worst, Sight.OUTSIDE),
    ):
        some = [picture for source in sources.values() for picture in islice(source, 2)]
        miniatures = [screen.miniature(pictures.changed(picture, changes)) for picture in some]
        assert screen.sights(miniatures) == [expected] * len(some)
