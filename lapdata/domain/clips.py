"""Which frames of one video make a clip. `times` are its frames' seconds, in rising order."""

from bisect import bisect_left
from collections.abc import Sequence

CLIP_FRAMES = 5

LONGEST_STEP = 1.5
"""In spacings. Sampling moves each frame by up to a quarter of one; a longer step is a gap."""

_ROUNDING_S = 1e-6


def walk(times: Sequence[float], start: int, spacing_s: float, steps: int) -> list[int]:
    """Up to `steps` places after `start`, or before it if negative, the nearest first.

    Each is the frame closest to one spacing from the last. The walk ends at a gap.
    """
    places, direction = [start], 1 if steps > 0 else -1
    slack = (LONGEST_STEP - 1) * spacing_s + _ROUNDING_S
    for _ in range(abs(steps)):
        target = times[places[-1]] + direction * spacing_s
        place = bisect_left(times, target)
        # Halfway between two frames, rounding must not decide: the steps would be uneven.
        if place == len(times) or (
            place and target - times[place - 1] <= times[place] - target + _ROUNDING_S
        ):
            place -= 1
        if place == places[-1] or abs(times[place] - target) > slack:
            break
        places.append(place)
    return places[1:]


def clip_around(times: Sequence[float], centre: int, spacing_s: float, frames: int) -> list[int]:
    """The places of an odd number of `frames`. Where the video ends, its last frame repeats."""
    reach = frames // 2
    before, after = ([centre, *walk(times, centre, spacing_s, steps)] for steps in (-reach, reach))
    before, after = (side + side[-1:] * (reach + 1 - len(side)) for side in (before, after))
    return before[:0:-1] + after
