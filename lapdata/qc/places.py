"""Where something is in a picture, in words."""

import numpy as np

from lapdata.geometry.bitmaps import Region

_PLACES = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the middle", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


def place_at(x: float, y: float, size: tuple[int, int]) -> str:
    """`size` is the picture's width and height."""
    column, row = (
        min(max(int(3 * at / side), 0), 2) for at, side in zip((x, y), size, strict=True)
    )
    return _PLACES[row][column]


def place_of(region: Region) -> str:
    """That of its pixel nearest to its centre, since a ring's centre is no part of the ring."""
    rows, columns = np.nonzero(region)
    nearest = np.argmin((rows - rows.mean()) ** 2 + (columns - columns.mean()) ** 2)
    return place_at(columns[nearest], rows[nearest], (region.shape[1], region.shape[0]))


def way_of(right: float, down: float) -> str:
    """The direction of a move."""
    least = max(abs(right), abs(down)) / 2
    upright = ["lower down" if down > 0 else "higher up"] * (abs(down) >= least)
    sideways = ["to the right" if right > 0 else "to the left"] * (abs(right) >= least)
    return " and ".join(upright + sideways)
