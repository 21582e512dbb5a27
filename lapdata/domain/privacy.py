"""What the out-of-body screen can see in a frame, and regions to black out."""

import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from enum import StrEnum
from typing import Self

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import UsageError

MARGIN_S = 2.5
"""Frames this near to one that is outside the body are held with it."""
LONGEST_MARGIN_S = 15.0
"""Where frames are sparser than that, the one before and the one after are, if within this."""


class Sight(StrEnum):
    """Only `OUTSIDE` holds a frame's neighbours too."""

    INSIDE = "inside"
    BLACK = "black"
    OUTSIDE = "outside"
    UNCLEAR = "unclear"
    UNREADABLE = "unreadable"


HELD_BECAUSE = {
    Sight.OUTSIDE: "looks like the outside of the body",
    Sight.UNCLEAR: "too dim or plain to tell",
    Sight.UNREADABLE: "its picture cannot be read",
}
IN_MARGIN = "next to a frame outside the body"


@dataclass(frozen=True, slots=True, order=True)
class Region:
    """A box, in percent of the picture's width and height, so that it fits every resolution."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            left, top, right, bottom = (float(part.strip(" %")) for part in text.split(","))
        except ValueError:
            raise UsageError(f'the region "{text}" is not LEFT,TOP,RIGHT,BOTTOM') from None
        if not (0 <= left < right <= 100 and 0 <= top < bottom <= 100):
            raise UsageError(
                f'the region "{text}" is no box in the picture: give LEFT,TOP,RIGHT,BOTTOM in '
                "percent, from 0 to 100, such as 0,0,40,10"
            )
        return cls(left, top, right, bottom)

    def __str__(self) -> str:
        return ",".join(f"{edge:g}" for edge in astuple(self))


def regions_text(regions: Iterable[Region]) -> str:
    """Two such texts can be joined into one."""
    return "".join(f"{region};" for region in sorted(set(regions)))


def parse_regions(text: str) -> list[Region]:
    return [Region.parse(part) for part in text.split(";") if part]


def black_out(picture: Picture, regions: Iterable[Region]) -> Picture:
    """A copy with the regions black, each grown to whole blocks of 16 pixels, since a JPEG or a
    video spreads an echo of what it shows over the block around it."""
    covered = picture.copy()
    height, width = picture.shape[:2]
    for region in regions:
        rows = _whole_blocks(region.top, region.bottom, height)
        covered[rows, _whole_blocks(region.left, region.right, width)] = 0
    return covered


def _whole_blocks(start: float, end: float, side: int, block: int = 16) -> slice:
    blocks = side / block / 100
    return slice(math.floor(start * blocks) * block, math.ceil(end * blocks) * block)
