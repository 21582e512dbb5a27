"""What a person points at, to get an outline."""

from typing import NamedTuple


class Click(NamedTuple):
    """A place in percent of the picture's sides, and whether it is inside the structure."""

    x: float
    y: float
    inside: bool


SIZES = 3
"""One click may mean a detail, a part or the whole. Size 0 is the likeliest."""
