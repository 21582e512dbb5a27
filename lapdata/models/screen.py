"""Telling the inside of a body from everything else, by the frozen encoder's class token.

The score is one linear function, fitted to give 1 inside and 0 outside. It has no constant term,
so a picture like none that it was fitted to scores near 0, and is held.
"""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import WeightsError
from lapdata.domain.privacy import Sight
from lapdata.models.encoder import ENCODER, Encoder
from lapdata.models.segmenter import Size, shrunk
from lapdata.system.assets import bundled

REFERENCE = bundled("qc") / "out-of-body.json"
"""Written by `benchmarks/out_of_body.py`."""
INSIDE_FROM = 0.5

_SIZE: Size = (168, 98)
# Levels are out of 255, in a miniature, where a sensor's noise has averaged out.
_FAINT, _FLAT, _LIT, _MOST_GAIN = 24, 1, 200, 16
_PROBE_VALUES, _PROBE_TOLERANCE = 12, 0.01


class Screen:
    def __init__(self, encoder: Encoder, direction: NDArray[np.float32]) -> None:
        self._encoder, self._direction = encoder, direction

    @classmethod
    def load(cls, weights: Path | None, device: str | None = None) -> Screen:
        reference = json.loads(REFERENCE.read_bytes())
        encoder = Encoder.load(weights, device)
        if not np.allclose(probe(encoder), reference["probe"], atol=_PROBE_TOLERANCE):
            raise WeightsError(f"the weights are not those published as {ENCODER}; fetch them anew")
        return cls(encoder, np.array(reference["direction"], np.float32))

    @staticmethod
    def miniature(picture: Picture) -> Picture:
        """All that `sights` needs of a picture."""
        return shrunk(picture, _SIZE)

    def sights(self, miniatures: Sequence[Picture]) -> list[Sight]:
        scores = embeddings(self._encoder, miniatures) @ self._direction if miniatures else ()
        return list(map(sight_of, miniatures, scores, strict=True))


def sight_of(miniature: Picture, score: float) -> Sight:
    if miniature.max() < _FAINT and _spread(miniature) <= _FLAT:
        return Sight.BLACK
    if score >= INSIDE_FROM:
        return Sight.INSIDE
    # Recorders write their captions along the edges, also while the lamp is off.
    rows, columns = (side // 8 for side in miniature.shape[:2])
    shows_nothing = _spread(miniature[rows:-rows, columns:-columns]) < _FAINT
    return Sight.UNCLEAR if shows_nothing else Sight.OUTSIDE


def embeddings(encoder: Encoder, miniatures: Iterable[Picture]) -> NDArray[np.float32]:
    """Of unit length. A dim picture is brightened first, as anybody who gets it could do."""
    encoded = encoder.encode_each(map(_brightened, miniatures), _SIZE)
    tokens = np.array([features.embedding for features in encoded])
    return np.asarray(tokens / np.linalg.norm(tokens, axis=1, keepdims=True), np.float32)


def probe(encoder: Encoder) -> NDArray[np.float32]:
    """Some of a fixed pattern's embedding. With any other encoder the scores would mean nothing."""
    rows, columns, channels = np.indices((*_SIZE[::-1], 3))
    pattern = (rows * (1 + channels) + 2 * columns) % 256
    return embeddings(encoder, [pattern.astype(np.uint8)]).ravel()[:_PROBE_VALUES]


def _brightened(picture: Picture) -> Picture:
    brightest = float(np.percentile(picture, 99.5))
    gain = max(1.0, _LIT / max(brightest, _LIT / _MOST_GAIN))
    return np.asarray(cv2.convertScaleAbs(picture, alpha=gain))


def _spread(picture: Picture) -> int:
    return int(np.ptp(picture, axis=(0, 1)).max())
