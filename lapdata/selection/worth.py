"""How much a frame would teach, whatever else is chosen."""

from collections.abc import Iterator, Sequence

import numpy as np

from lapdata.selection.scores import Scores, Values

_MUCH_ABOVE, _FLICKER_ABOVE = 2, 0.5
"""From where a class's relative area, and its disagreement, are worth a word."""


def typicality(vectors: Values) -> Values:
    """With no run to ask, usual views teach more than odd ones. By rank, from 0.05 to 1.05."""
    likeness = vectors @ vectors.mean(0) / (np.linalg.norm(vectors, axis=1) + 1e-9)
    ranks: Values = likeness.argsort().argsort().astype(np.float32)
    return ranks / np.float32(len(ranks)) + np.float32(0.05)


class Worth:
    """By a run's scores, class by class, so that small and rare classes count as much as any."""

    def __init__(self, scores: Scores, class_names: Sequence[str]) -> None:
        self._names = class_names[1:]
        self._area = _relative(scores.area)
        self._doubt = (_relative(scores.entropy) + _relative(scores.closeness)) / 2
        self._disagreement = scores.disagreement[:, 1:]
        # The root prefers a frame with several classes to one with much of a single class.
        by_class = np.sqrt((self._area + self._doubt) / 2) * (1 + self._disagreement / 2)
        self.values: Values = np.add(by_class.mean(1), 0.01, dtype=np.float32)

    def reasons(self, index: int) -> Iterator[str]:
        doubt, area, flicker = self._doubt[index], self._area[index], self._disagreement[index]
        yield f"unsure of {self._names[doubt.argmax()]} ({doubt.max():.1f}x the usual)"
        if area.max() > _MUCH_ABOVE:
            yield f"much {self._names[area.argmax()]}"
        if flicker.max() > _FLICKER_ABOVE:
            yield f"the next frame disagrees on {self._names[flicker.argmax()]}"


def _relative(measure: Values) -> Values:
    """Each foreground class against its mean over the pool, which makes a rare one weigh most."""
    relative: Values = measure[:, 1:] / (measure[:, 1:].mean(0) + np.float32(1e-6))
    return relative
