"""From a model's view of a frame to doubts of its mask.

What a clue is worth depends on the class and on the footage: a model is seldom wrong about an
instrument, and often about a small artery. So errors are planted in copies of the workspace's own
masks, and the clues are weighed by how well they tell those copies from the masks as they are.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, ClassSet
from lapdata.domain.findings import NOTABLE, Doubt, Rule
from lapdata.qc import planting
from lapdata.qc.clues import Clue, classes_in, misnamed, missing, parts_of
from lapdata.qc.places import place_of, way_of
from lapdata.qc.shifts import shifted
from lapdata.qc.sight import REACH, Floats, Sight
from lapdata.qc.weighing import Scales


class Fault(Enum):
    ABSENT = auto()
    PART_ABSENT = auto()
    MISNAMED = auto()
    SHIFTED = auto()
    ALL_SHIFTED = auto()


_MEASURE = {
    Fault.ABSENT: missing,
    Fault.PART_ABSENT: missing,
    Fault.MISNAMED: misnamed,
    Fault.SHIFTED: shifted,
    Fault.ALL_SHIFTED: shifted,
}
_RULES = {
    Fault.ABSENT: Rule.MISSING_MASK,
    Fault.PART_ABSENT: Rule.MISSING_MASK,
    Fault.MISNAMED: Rule.SWAPPED_MASK,
    Fault.SHIFTED: Rule.SHIFTED_MASK,
    Fault.ALL_SHIFTED: Rule.SHIFTED_MASK,
}
_EXPECTED = {
    Fault.ABSENT: 0.03,
    Fault.PART_ABSENT: 0.015,
    Fault.MISNAMED: 0.03,
    Fault.SHIFTED: 0.02,
    Fault.ALL_SHIFTED: 0.01,
}
"""The share of frames with each fault, before any evidence."""
_LEAST_SHIFT = 5
_LIKELY = 0.7


@dataclass(frozen=True, slots=True)
class Sign:
    """A clue to one fault of one class, without its arrays."""

    fault: Fault
    class_id: int
    measures: Floats
    place: str
    other: int
    way: tuple[int, int]

    @classmethod
    def of(cls, fault: Fault, class_id: int, sight: Sight, mask: Mask) -> "Sign":
        clue: Clue = _MEASURE[fault](sight, mask, class_id)
        return cls(fault, class_id, clue.measures, place_of(clue.region), clue.other, clue.way)


Planted = tuple[Sign, float]
"""The sign of a planted error, and its share of the frame's errors of that kind."""


def signs_of(sight: Sight, mask: Mask) -> list[Sign]:
    """One for every way in which the mask could be wrong."""
    drawn = classes_in(mask)
    asked = [
        (Fault.PART_ABSENT if i in drawn else Fault.ABSENT, i) for i in sorted(sight.looked_for)
    ]
    asked += [(Fault.MISNAMED, i) for i in drawn if len(sight.looked_for) > 1]
    asked += [(Fault.SHIFTED, i) for i in drawn]
    asked += [(Fault.ALL_SHIFTED, BACKGROUND)] * (len(drawn) > 1)
    return [Sign.of(fault, class_id, sight, mask) for fault, class_id in asked]


def planted_signs(sight: Sight, mask: Mask, random: np.random.Generator) -> list[Planted]:
    return [
        (Sign.of(fault, class_id, sight, wrong), share)
        for fault, class_id, wrong, share in _errors(mask, sight.looked_for, random)
        if fault is Fault.ABSENT or class_id in (BACKGROUND, *classes_in(wrong))
        if class_id != BACKGROUND or classes_in(wrong)
    ]


def _errors(
    mask: Mask, looked_for: frozenset[int], random: np.random.Generator
) -> Iterator[tuple[Fault, int, Mask, float]]:
    def way() -> tuple[int, int]:
        length, angle = random.uniform(_LEAST_SHIFT, REACH * 0.75), random.uniform(0, 2 * math.pi)
        return round(length * math.cos(angle)), round(length * math.sin(angle))

    drawn = classes_in(mask)
    for class_id in drawn:
        region, share = mask == class_id, 1 / len(drawn)
        yield Fault.ABSENT, class_id, planting.relabelled(mask, region, BACKGROUND), share
        yield Fault.SHIFTED, class_id, planting.moved(mask, region, way()), share
        part = region
        if len(parts := parts_of(region)) > 1:
            part = parts[random.integers(len(parts))]
            yield Fault.PART_ABSENT, class_id, planting.relabelled(mask, part, BACKGROUND), share
        if rivals := sorted(looked_for - {class_id}):
            first, second = random.choice(rivals, 2).tolist()
            yield Fault.MISNAMED, first, planting.relabelled(mask, part, first), share / 2
            yield Fault.MISNAMED, second, planting.exchanged(mask, class_id, second), share / 2
    if len(drawn) > 1:
        yield Fault.ALL_SHIFTED, BACKGROUND, planting.moved(mask, None, way()), 1.0


class Judge:
    """Learns from frames' signs, and from those of the errors that were planted in them."""

    def __init__(self, as_drawn: Iterable[Sign], planted: Iterable[Planted]) -> None:
        rows: dict[Fault, list[tuple[Sign, bool, float]]] = defaultdict(list)
        for sign in as_drawn:
            rows[sign.fault].append((sign, False, 1.0))
        for sign, share in planted:
            rows[sign.fault].append((sign, True, share))
        self._scales = {}
        for fault, own in rows.items():
            signs, wrong, weights = zip(*own, strict=True)
            if any(wrong):
                self._scales[fault] = Scales.fit(
                    np.array([sign.measures for sign in signs], float),
                    np.array([sign.class_id for sign in signs]),
                    np.array(wrong),
                    np.array(weights),
                )

    def log_odds(self, sign: Sign) -> float:
        odds = self._scales[sign.fault].log_odds(sign.measures.astype(float), sign.class_id)
        return odds + math.log(_EXPECTED[sign.fault])

    def doubts(self, signs: Iterable[Sign], classes: ClassSet, off: Container[Rule]) -> list[Doubt]:
        """The frame's likeliest fault, however weak, and the notable ones of other classes."""
        known = [s for s in signs if s.fault in self._scales and _RULES[s.fault] not in off]
        weighed = sorted(((self.log_odds(s), s) for s in known), key=lambda pair: -pair[0])
        doubts: dict[int, Doubt] = {}
        for odds, sign in weighed:
            suspicion = round((1 + math.tanh(odds / 2)) / 2, 5)
            if doubts and (suspicion < NOTABLE or BACKGROUND in doubts):
                break
            message = _message(sign, suspicion, classes)
            doubt = Doubt(_RULES[sign.fault], suspicion, message, sign.class_id or None)
            doubts.setdefault(sign.class_id, doubt)
        return list(doubts.values())


def _message(sign: Sign, suspicion: float, classes: ClassSet) -> str:
    name, place = classes.name_of(sign.class_id), sign.place
    is_ = "is probably" if suspicion >= _LIKELY else "may be"
    said = {
        Fault.ABSENT: f"The {name} label {is_} missing, {place}.",
        Fault.PART_ABSENT: f"Part of the {name} label {is_} missing, {place}.",
        Fault.MISNAMED: f"The {name} label {place} {is_} swapped: it looks more like "
        f"{classes.name_of(sign.other)}.",
        Fault.SHIFTED: f"The {name} outline {place} {is_} shifted: it fits better "
        f"{way_of(*sign.way)}.",
        Fault.ALL_SHIFTED: f"Every outline {is_} shifted: they fit better {way_of(*sign.way)}.",
    }[sign.fault]
    return said if suspicion >= NOTABLE else f"Weak sign only. {said}"
