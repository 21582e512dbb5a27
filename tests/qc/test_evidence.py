"""What the model's signs are reported as."""

import numpy as np
import pytest

from lapdata.domain.classes import ClassSet
from lapdata.qc.evidence import Judge
from lapdata.qc.planting import moved
from lapdata.qc.sight import CELLS, SIZE, Sight, stretched
from lapdata.qc.signs import SHIFTED, signs_of

TOOLS = np.zeros(SIZE[::-1], np.uint8)
TOOLS[20:50, 20:80] = TOOLS[170:240, 180:280] = 1


@pytest.mark.parametrize(
    ("mask", "rule", "words"),
    [
        (TOOLS * (np.arange(SIZE[0]) < 100), "missing_mask", "probably missing, at the bottom"),
        (moved(TOOLS, None, (50, 0)), "shifted_mask", "probably shifted"),
    ],
)
def test_an_unlabelled_instrument_is_not_called_a_shift(monkeypatch, mask, rule, words):
    seen = stretched(TOOLS, CELLS).astype(np.float32)
    picture = np.dstack([TOOLS * 200] * 3)
    sight = Sight(picture, np.stack([1 - seen, seen]), frozenset({1}), np.ones((2, 2), np.float32))
    signs = sorted(signs_of(sight, mask), key=lambda sign: sign.fault is not SHIFTED)
    judge, shift_leads = Judge({}, ()), [(3.0 - 5 * i, sign) for i, sign in enumerate(signs)]
    monkeypatch.setattr(judge, "_weigh", lambda *_: shift_leads)
    (doubt,) = judge.doubts({"frame": signs}, ClassSet.from_names(["background", "tool"]))["frame"]
    assert doubt.rule == rule and words in doubt.message
