"""Whether a model knows when it is wrong: calibration error, and uncertainty against error."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lapdata.metrics.overlap import Scores, ratio

_BINS = 15


def uncertainty(probabilities: NDArray[np.float32]) -> NDArray[np.float32]:
    """Entropy / log K over the first axis, which holds the K classes: 0 is sure, 1 is a guess."""
    logs = np.log(np.maximum(probabilities, np.float32(1e-30)))
    entropy = -np.einsum("k...,k...->...", probabilities, logs)
    return np.asarray(entropy / math.log(max(len(probabilities), 2)), np.float32)


@dataclass(frozen=True, slots=True)
class Reliability:
    """The expected calibration error, and each bin's pixels, mean confidence and accuracy."""

    ece: float
    pixels: list[int]
    confidence: list[float]
    accuracy: list[float]


class Calibration:
    """Sums over 15 equal bins of the top class's probability, each closed at its upper end."""

    def __init__(self) -> None:
        self._sums: Scores = np.zeros((3, _BINS))

    def add(self, confidence: NDArray[np.float32], correct: NDArray[np.bool_]) -> None:
        """Add pixels, as two flat arrays."""
        bins = np.clip(np.ceil(confidence * _BINS).astype(np.intp) - 1, 0, _BINS - 1)
        for total, weights in zip(self._sums, (None, confidence, correct), strict=True):
            total += np.bincount(bins, weights, _BINS)

    def result(self) -> Reliability:
        pixels, confidence, correct = self._sums
        return Reliability(
            float(ratio(np.abs(correct - confidence).sum(), pixels.sum())),
            pixels.astype(int).tolist(),
            ratio(confidence, pixels).tolist(),
            ratio(correct, pixels).tolist(),
        )


class ErrorCorrelation:
    """Pearson's r between pixels' uncertainty and their being wrong."""

    def __init__(self) -> None:
        self._sums: Scores = np.zeros(5)

    def add(self, unsure: NDArray[np.float32], wrong: NDArray[np.bool_]) -> None:
        """Add pixels, as two flat arrays."""
        values = unsure.astype(np.float64)
        self._sums += np.array(
            [
                values.size,
                values.sum(),
                (values**2).sum(),
                wrong.sum(),
                values[wrong].sum(),
            ]
        )

    def result(self) -> float:
        """NaN if no pixel is wrong, all are, or the uncertainty never varies."""
        mean, mean_square, error_rate, joint = ratio(self._sums[1:], self._sums[0])
        variance = mean_square - mean**2
        if not (variance > 1e-12 and 0 < error_rate < 1):
            return math.nan
        return float(
            (joint - mean * error_rate) / np.sqrt(variance * error_rate * (1 - error_rate))
        )
