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
_CLEAR_LEAD = 0.1
"""In IoU."""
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
    for class_id in sorted(looked_for & there.regions.keys()):
        theirs, ours = there.regions[class_id] & (here.mask != IGNORE), here.mask == class_id
        if theirs.mean() < _SMALLEST or _overlap(ours, theirs) >= limits.jump_overlap:
            continue
        # Structures do move, and the picture then changes. They seldom leave and come back.
        opposite, beyond = (
            _vote(window.get(key), class_id, ours, theirs) for key in (-side, 2 * side)
        )
        moved = not _is_unmoved(here, there, theirs)
        if opposite + beyond < 0 or (moved and opposite < 1):
            continue
        suspicion, name = 0.75 if opposite + beyond else 0.45, classes.name_of(class_id)
        taken = {
            other: _overlap(region & (there.mask != other), theirs)
            for other, region in here.regions.items()
        }
        taker, place = max(taken, key=taken.__getitem__, default=None), place_of(theirs)
        if taker is not None and taken[taker] >= limits.swap_overlap:
            message = (
                f"What is labelled {classes.name_of(taker)} {place} is labelled {name} {when}."
            )
            yield Doubt(Rule.CLASS_SWAP, suspicion + 0.1, message, class_id)
        elif ours.any():
            if moved and _has_followed(here, there, ours, theirs):
                continue
            other_place = "elsewhere" if place == place_of(ours) else place
            message = f"The {name} label {place_of(ours)} jumps: {when} it lies {other_place}."
            yield Doubt(Rule.CLASS_JUMP, suspicion, message, class_id)
        elif opposite > 0:
            message = f"The {name} label {place} is there before and after, but not here."
            yield Doubt(Rule.CLASS_JUMP, suspicion, message, class_id)


def _vote(witness: Thumbnail | None, class_id: int, ours: Region, theirs: Region) -> int:
    """1 if a third frame has the class where the neighbour has it, and -1 if where this one has."""
    if witness is None or witness.mask.shape != ours.shape:
        return 0
    seen = witness.mask == class_id
    lead = _overlap(seen, theirs) - _overlap(seen, ours)
    return int(lead > _CLEAR_LEAD) - int(lead < -_CLEAR_LEAD)


def _overlap(first: Region, second: Region) -> float:
    union = np.count_nonzero(first | second)
    return np.count_nonzero(first & second) / union if union else 1.0


def _is_unmoved(here: Thumbnail, there: Thumbnail, region: Region) -> bool:
    change = cv2.absdiff(*(cv2.blur(frame.picture, (5, 5)) for frame in (here, there)))
    return bool(change[region].mean() < _UNMOVED)


def _has_followed(here: Thumbnail, there: Thumbnail, ours: Region, theirs: Region) -> bool:
    """Whether the structure's colour is now under our label, rather than where it was."""
    colour = there.picture[theirs].mean(0)
    new, old = (np.abs(here.picture[place].mean(0) - colour).mean() for place in (ours, theirs))
    return bool(new < old / 2)
