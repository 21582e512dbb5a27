"""From the signs in frames to doubts of their masks.

What a sign is worth depends on the class and on the footage: a model is seldom wrong about an
instrument, and often about a small artery. So errors are planted in copies of the workspace's own
masks, and signs are weighed by how well they tell those copies from the masks as they are.
"""

import math
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

import numpy as np

from lapdata.domain.classes import BACKGROUND, ClassSet
from lapdata.domain.findings import NOTABLE, Doubt, Rule
from lapdata.qc.places import way_of
from lapdata.qc.signs import Fault, Sign
from lapdata.qc.weighing import Scales

_FOLDS = 5
_LIKELY = 0.7
_USUAL = -4.5
"""The log odds of a frame with nothing wrong."""
_ALLOWANCE, _MOST_ALLOWANCE = 0.6, 1.5
"""Where a patient's other frames all look doubtful too, part of that is the footage's doing."""

Weighed = list[tuple[float, Sign]]
"""Log odds, the highest first."""


class Judge:
    """Learns from frames' signs, planted ones included. No frame is judged by what was learnt from
    it, or its error would have been taught as right."""

    def __init__(self, signs: Mapping[str, Sequence[Sign]], off: Container[Rule]) -> None:
        self._fold_of = {frame: number % _FOLDS for number, frame in enumerate(signs)}
        self._scales: list[dict[Fault, Scales]] = []
        for fold in range(_FOLDS):
            by_fault = defaultdict(list)
            for frame, own in signs.items():
                for sign in own:
                    if self._fold_of[frame] != fold and sign.fault.rule not in off:
                        by_fault[sign.fault].append(sign)
            self._scales.append(
                {f: _fit(own) for f, own in by_fault.items() if any(sign.planted for sign in own)}
            )

    def doubts(
        self, signs: Mapping[str, Sequence[Sign]], classes: ClassSet
    ) -> dict[str, list[Doubt]]:
        """For some frames of one patient: each one's likeliest fault, however weak, and any
        notable ones of other classes."""
        weighed = {frame: self._weigh(frame, own) for frame, own in signs.items()}
        totals = {
            frame: float(np.logaddexp.reduce([odds for odds, _ in own]))
            for frame, own in weighed.items()
            if own
        }
        found: dict[str, list[Doubt]] = {frame: [] for frame in signs}
        for frame, total in totals.items():
            others = [odds - _USUAL for other, odds in totals.items() if other != frame]
            excess = _ALLOWANCE * sum(others) / (len(others) + 2)
            allowance = min(max(excess, -_MOST_ALLOWANCE), _MOST_ALLOWANCE)
            (_, likeliest), *rest = weighed[frame]
            reasons = [(total, likeliest), *rest]
            if likeliest.fault.rule is Rule.SHIFTED_MASK:
                # An outline fits badly beside something that has no label, so that is said first.
                reasons[:0] = [(total, sign) for _, sign in rest if sign.plain][:1]
            lessened = [(odds - allowance, sign) for odds, sign in reasons]
            found[frame] = _worded(lessened, classes)
        return found

    def _weigh(self, frame: str, signs: Sequence[Sign]) -> Weighed:
        scales = self._scales[self._fold_of.get(frame, 0)]
        weighed = [
            (scales[s.fault].log_odds(s.measures) + math.log(s.fault.expected), s)
            for s in signs
            if s.fault in scales and not s.planted
        ]
        return sorted(weighed, key=lambda pair: -pair[0])


def _fit(signs: Sequence[Sign]) -> Scales:
    planted = np.array([sign.planted for sign in signs], np.float32)
    measures = np.array([sign.measures for sign in signs], np.float32)
    return Scales.fit(measures, planted > 0, np.where(planted > 0, planted, 1))


def _worded(weighed: Weighed, classes: ClassSet) -> list[Doubt]:
    doubts: list[Doubt] = []
    named: set[int] = set()
    for odds, sign in weighed:
        suspicion = round((1 + math.tanh(odds / 2)) / 2, 5)
        if doubts and (suspicion < NOTABLE or doubts[0].class_id is None):
            break
        if sign.class_id in named:
            continue
        named |= {sign.class_id, sign.other} - {BACKGROUND}
        words = {
            "name": classes.name_of(sign.class_id),
            "other": classes.name_of(sign.other),
            "place": sign.place,
            "way": way_of(*sign.way),
            "is": "is probably" if suspicion >= _LIKELY else "may be",
        }
        message = "Weak sign only. " * (suspicion < NOTABLE) + sign.fault.words.format_map(words)
        doubts.append(Doubt(sign.fault.rule, suspicion, message, sign.class_id or None))
    return doubts
