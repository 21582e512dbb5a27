"""Labels that do not follow from those of the frames just before and after."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np

from lapdata.domain.classes import IGNORE, ClassSet
from lapdata.domain.findings import Doubt, Rule
from lapdata.geometry.bitmaps import Region
from lapdata.qc.pictures import Thumbnail
from lapdata.qc.places import place_of
from lapdata.qc.thresholds import Thresholds

REACH = 2
"""Frames on each side. The outer ones tell which of two that disagree is the odd one."""

_SMALLEST = 0.002
"""Share of the frame. Smaller things come and go."""
_AGREEING = 0.4
"""IoU."""
_UNMOVED = 12
"""Mean change in levels, where the picture still shows the same thing."""


def neighbour_doubts(
    window: Mapping[int, Thumbnail],
    looked_for: Mapping[int, frozenset[int]],
    classes: ClassSet,
    limits: Thresholds,
) -> list[Doubt]:
    """Doubts of `window[0]`. The keys count frames from it, up to REACH, with no gaps."""
    here = window[0]
    if here.is_dark(limits):
        return []
    sides = [side for side in (-1, 1) if side in window]
    if not here.regions and len(sides) == 2:
        both = window[-1].regions.keys() & window[1].regions.keys() & looked_for[0]
        either = (window[-1].regions.keys() | window[1].regions.keys()) & looked_for[0]
        if (
            either
            and window[-1].regions
            and window[1].regions
            and np.mean(here.mask == IGNORE) < 0.5
        ):
            names = ", ".join(map(classes.name_of, sorted(both or either)))
            message = f"Nothing is labelled here, but the frames before and after show {names}."
            return [Doubt(Rule.EMPTY_BETWEEN, 0.85 if both else 0.4, message)]
    worst: dict[int | None, Doubt] = {}
    for side in sides:
        shared = looked_for[0] & looked_for[side]
        for doubt in _breaks(window, side, shared, classes, limits):
            if doubt.class_id not in worst or doubt.suspicion > worst[doubt.class_id].suspicion:
                worst[doubt.class_id] = doubt
    return list(worst.values())


def _breaks(
    window: Mapping[int, Thumbnail],
    side: int,
    looked_for: frozenset[int],
    classes: ClassSet,
    limits: Thresholds,
) -> Iterator[Doubt]:
    here, there = window[0], window[side]
    if here.mask.shape != there.mask.shape:
        return
    seconds = abs(there.time_s - here.time_s)
    when = f"{seconds:.2g} s {'later' if side > 0 else 'earlier'}"
    witnesses = [window[key] for key in (-side, 2 * side) if key in window]
    for class_id in sorted(looked_for & there.regions.keys()):
        theirs = there.regions[class_id]
        ours = here.mask == class_id
        known = theirs & (here.mask != IGNORE)
        if known.mean() < _SMALLEST or _overlap(ours, known) >= limits.jump_overlap:
            continue
        for_us, for_them = (_backing(region, class_id, witnesses) for region in (ours, theirs))
        if for_us > for_them:
            continue
        suspicion, name = 0.75 if for_them > for_us else 0.45, classes.name_of(class_id)
        taken = {
            other: _overlap(region & (there.mask != other), known)
            for other, region in here.regions.items()
        }
        taker = max(taken, key=taken.__getitem__, default=None)
        unmoved = _is_unmoved(here, there, known)
        # Structures do move, and the picture then changes. They seldom return within a frame.
        if not (unmoved or for_them == 2):
            continue
        if taker is not None and taken[taker] >= limits.swap_overlap:
            message = (
                f"What is labelled {classes.name_of(taker)} {place_of(known)} is labelled {name} "
                f"{when}."
            )
            yield Doubt(Rule.CLASS_SWAP, suspicion + 0.1, message, class_id)
        elif ours.any():
            message = (
                f"The {name} label jumps: it is {place_of(ours)} here, and somewhere else "
                f"({place_of(known)}) {when}."
            )
            yield Doubt(Rule.CLASS_JUMP, suspicion, message, class_id)
        elif for_them == len(witnesses) and -side in window:
            message = f"The {name} label {place_of(known)} is there {when}, but not here."
            yield Doubt(Rule.CLASS_JUMP, suspicion, message, class_id)


def _backing(region: Region, class_id: int, witnesses: list[Thumbnail]) -> int:
    """How many of the witnesses have the class in that place, or lack it as an empty one does."""
    return sum(
        witness.mask.shape == region.shape
        and _overlap(witness.mask == class_id, region) >= _AGREEING
        for witness in witnesses
    )


def _overlap(first: Region, second: Region) -> float:
    union = np.count_nonzero(first | second)
    return np.count_nonzero(first & second) / union if union else 1.0


def _is_unmoved(here: Thumbnail, there: Thumbnail, region: Region) -> bool:
    change = cv2.absdiff(*(cv2.blur(frame.picture, (5, 5)) for frame in (here, there)))
    return bool(change[region].mean() < _UNMOVED)
