"""Weighing measures against each other, with one small hidden layer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lapdata.qc.sight import Floats

_HIDDEN, _STEPS, _BATCH, _RATE = 64, 400, 128, 0.01
_DECAY = 1.0
_CAUTION = 1.0
"""A pull of the weights towards 0, which matters only where examples are few."""
_DROPOUT = 0.35


@dataclass(frozen=True, slots=True)
class Scales:
    """Turns measures into the log odds that they come from an error."""

    mean: Floats
    spread: Floats
    hidden: Floats
    out: Floats

    @classmethod
    def fit(cls, measures: Floats, wrong: NDArray[np.bool_], weights: Floats) -> Scales:
        """Adam on the cross-entropy. The same examples give the same scales."""
        random = np.random.default_rng(0)
        width = measures.shape[1] + 1
        hidden = random.standard_normal((width, _HIDDEN), np.float32) * (0.5 / width**0.5)
        out = np.zeros(_HIDDEN + width, np.float32)
        scales = cls(measures.mean(0), measures.std(0) + 0.01, hidden, out)
        inputs, caution = scales._inputs(measures), _CAUTION / float(weights.sum())
        batches = random.choice(len(inputs), (_STEPS, _BATCH), p=weights / weights.sum())
        kept = (random.random((_BATCH + _STEPS, width), np.float32) > _DROPOUT) / np.float32(
            1 - _DROPOUT
        )
        kept[:, -1] = 1
        moments = [np.zeros((2, *layer.shape), np.float32) for layer in (hidden, out)]
        for step, batch in enumerate(batches, 1):
            seen = scales._layer(inputs[batch] * kept[step : step + _BATCH])
            error = ((1 + np.tanh(seen @ out / 2)) / 2 - wrong[batch]) / _BATCH
            back = np.outer(error, out[:_HIDDEN]) * (seen[:, :_HIDDEN] > 0)
            slopes = seen[:, _HIDDEN:].T @ back, error @ seen
            rate = _RATE * (1 - step / _STEPS) * min(step / 20, 1)
            for layer, slope, (mean, square) in zip((hidden, out), slopes, moments, strict=True):
                slope += caution * layer
                mean += 0.1 * (slope - mean)
                square += max(0.01, 1 / step) * (slope**2 - square)
                layer -= rate * (mean / (np.sqrt(square) + 1e-8) + _DECAY * layer)
        return scales

    def log_odds(self, measures: Floats) -> float:
        return float(self._layer(self._inputs(measures[None]))[0] @ self.out)

    def _inputs(self, measures: Floats) -> Floats:
        standard = ((measures - self.mean) / self.spread).clip(-5, 5)
        return np.column_stack([standard, np.full(len(measures), 3, np.float32)])

    def _layer(self, inputs: Floats) -> Floats:
        return np.column_stack([np.maximum(inputs @ self.hidden, 0), inputs])
