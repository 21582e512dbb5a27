"""Logistic regression with weights of its own for each class, drawn towards those of all."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

_PULL_TO_NOTHING, _PULL_TO_ALL = 1.0, 2.0
_STEPS = 25


@dataclass(frozen=True, slots=True)
class Scales:
    """Turns measures into the log odds that they come from an error."""

    mean: Numbers
    spread: Numbers
    shared: Numbers
    own: dict[int, Numbers]

    @classmethod
    def fit(
        cls,
        measures: Numbers,
        class_ids: NDArray[np.int_],
        wrong: NDArray[np.bool_],
        weights: Numbers,
    ) -> "Scales":
        mean, spread = measures.mean(0), measures.std(0) + 0.01
        inputs = _inputs(measures, mean, spread)
        shared = _fitted(inputs, wrong, weights, np.zeros(inputs.shape[1]), _PULL_TO_NOTHING)
        own = {}
        for class_id in np.unique(class_ids).tolist():
            rows = class_ids == class_id
            own[class_id] = _fitted(inputs[rows], wrong[rows], weights[rows], shared, _PULL_TO_ALL)
        return cls(mean, spread, shared, own)

    def log_odds(self, measures: Numbers, class_id: int) -> float:
        inputs = _inputs(measures[None], self.mean, self.spread)[0]
        return float(inputs @ self.own.get(class_id, self.shared))


def _inputs(measures: Numbers, mean: Numbers, spread: Numbers) -> Numbers:
    return np.column_stack([((measures - mean) / spread).clip(-5, 5), np.full(len(measures), 3)])


def _fitted(
    inputs: Numbers, wrong: NDArray[np.bool_], weights: Numbers, prior: Numbers, pull: float
) -> Numbers:
    """Newton's method. Long steps are shortened, or it could swing to and fro."""
    found = prior.copy()
    for _ in range(_STEPS):
        chance = (1 + np.tanh(inputs @ found / 2)) / 2
        slope = inputs.T @ (weights * (chance - wrong)) + pull * (found - prior)
        curve = (inputs.T * (weights * chance * (1 - chance))) @ inputs + pull * np.eye(len(found))
        step = np.linalg.solve(curve, slope)
        found -= step / max(1.0, float(np.linalg.norm(step)))
    return found
