"""Each way in which a mask can be wrong: its signs in a mask, and those of a planted error."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND
from lapdata.domain.findings import Rule
from lapdata.qc.clues import Clue, absorbed, classes_in, misnamed, missing, parts_of
from lapdata.qc.places import place_of
from lapdata.qc.planting import exchanged, moved, relabelled
from lapdata.qc.shifts import part_shifted, shiftable_parts, shifted
from lapdata.qc.sight import REACH, Floats, Sight

_LEAST_SHIFT = 5


@dataclass(frozen=True, slots=True)
class Fault:
    """`expected` is the share of frames that have it, before any evidence."""

    rule: Rule
    measure: Callable[[Sight, Mask, int], Clue]
    expected: float
    words: str


ABSENT = Fault(Rule.MISSING_MASK, missing, 0.03, "The {name} label {is} missing, {place}.")
PART_ABSENT = Fault(
    Rule.MISSING_MASK, missing, 0.01, "Part of the {name} label {is} missing, {place}."
)
ABSORBED = Fault(
    Rule.SWAPPED_MASK,
    absorbed,
    0.015,
    "The {other} label {place} {is} swapped: it looks more like {name}.",
)
MISNAMED = Fault(
    Rule.SWAPPED_MASK,
    misnamed,
    0.025,
    "The {name} label {place} {is} swapped: it looks more like {other}.",
)
SHIFTED = Fault(
    Rule.SHIFTED_MASK,
    shifted,
    0.025,
    "The {name} outline {place} {is} shifted: it fits better {way}.",
)
PART_SHIFTED = Fault(
    Rule.SHIFTED_MASK,
    part_shifted,
    0.007,
    "The part of the {name} outline {place} {is} shifted: it fits better {way}.",
)
ALL_SHIFTED = Fault(
    Rule.SHIFTED_MASK, shifted, 0.01, "Every outline {is} shifted: they fit better {way}."
)


@dataclass(frozen=True, slots=True)
class Sign:
    """A clue to one fault of one class, which is BACKGROUND for all together.

    `planted` is 0 in a mask as it was drawn, or else its share of the frame's planted errors of
    that kind.
    """

    fault: Fault
    class_id: int
    measures: Floats
    place: str
    other: int
    way: tuple[int, int]
    plain: bool
    planted: float

    @classmethod
    def of(cls, sight: Sight, fault: Fault, class_id: int, mask: Mask, planted: float = 0) -> Sign:
        clue = fault.measure(sight, mask, class_id)
        measures = np.append(clue.measures, np.arange(len(sight.chances)) == class_id)
        said = place_of(clue.region), clue.other, clue.way, clue.plain
        return cls(fault, class_id, measures, *said, planted)


def signs_of(sight: Sight, mask: Mask) -> list[Sign]:
    return [Sign.of(sight, *asked, mask) for asked in _possible(mask, sight.looked_for)]


def planted_signs(sight: Sight, mask: Mask, random: np.random.Generator) -> list[Sign]:
    return [
        Sign.of(sight, fault, class_id, wrong, share)
        for fault, class_id, wrong, share in _errors(mask, sight.looked_for, random)
        if _is_possible(fault, class_id, wrong, classes_in(wrong))
    ]


def _possible(mask: Mask, looked_for: frozenset[int]) -> list[tuple[Fault, int]]:
    faults = [ABSENT, PART_ABSENT, ABSORBED, SHIFTED, PART_SHIFTED]
    faults += [MISNAMED] * (len(looked_for) > 1)
    drawn = classes_in(mask)
    asked = [
        (ALL_SHIFTED, BACKGROUND),
        *((fault, i) for fault in faults for i in sorted(looked_for)),
    ]
    return [(fault, i) for fault, i in asked if _is_possible(fault, i, mask, drawn)]


def _is_possible(fault: Fault, class_id: int, mask: Mask, drawn: list[int]) -> bool:
    if fault is ALL_SHIFTED:
        return len(drawn) > 1
    if class_id not in drawn:
        return fault is ABSENT or (fault is ABSORBED and bool(drawn))
    if fault is PART_SHIFTED:
        return len(shiftable_parts(mask, class_id)) > 1
    return fault not in (ABSENT, ABSORBED)


def _errors(
    mask: Mask, looked_for: frozenset[int], random: np.random.Generator
) -> Iterator[tuple[Fault, int, Mask, float]]:
    def way() -> tuple[int, int]:
        length, angle = random.uniform(_LEAST_SHIFT, REACH * 0.75), random.uniform(0, 2 * math.pi)
        return round(length * math.cos(angle)), round(length * math.sin(angle))

    drawn = classes_in(mask)
    for class_id in drawn:
        region, share = mask == class_id, 1 / len(drawn)
        yield ABSENT, class_id, relabelled(mask, region, BACKGROUND), share
        yield SHIFTED, class_id, moved(mask, region, way()), share
        part = region
        if len(parts := parts_of(region)) > 1:
            part = parts[random.integers(len(parts))]
            yield PART_ABSENT, class_id, relabelled(mask, part, BACKGROUND), share
            yield PART_SHIFTED, class_id, moved(mask, part, way()), share
        if rivals := sorted(looked_for - {class_id}):
            first, second, third = random.choice(rivals, 3).tolist()
            yield MISNAMED, first, relabelled(mask, part, first), share / 2
            yield MISNAMED, second, exchanged(mask, class_id, second), share / 2
            yield ABSORBED, class_id, relabelled(mask, region, third), share
    yield ALL_SHIFTED, BACKGROUND, moved(mask, None, way()), 1.0
