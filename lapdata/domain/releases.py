"""What a release is made of: its frames, and the files and pixel counts that each one gave."""

from typing import NamedTuple

RELEASE_FILE = "release.json"
MANIFEST_FILE = "manifest.csv"

# These are tuples, since an export makes some for every frame, also when it paints none.


class Shown(NamedTuple):
    """A picture that leaves: a labelled frame's own, or that of a neighbour in its clip."""

    frame: str
    sha256: str
    suffix: str
    offset_s: float = 0.0


class Member(NamedTuple):
    """A frame of a release. `side` is None in a release with no split.

    `centre` is a number that stands for the centre's name. `pictures` are in time order, with
    the frame's own in the middle.
    """

    frame: str
    revision: int
    pseudonym: str
    side: str | None
    centre: int | None
    fold: int | None
    time_s: float | None
    review: str
    width: int
    height: int
    looked_for: tuple[int, ...]
    tags: tuple[str, ...]
    pictures: tuple[Shown, ...]

    @property
    def picture(self) -> Shown:
        return self.pictures[len(self.pictures) // 2]


class Rendering(NamedTuple):
    """A member's files, with each one's SHA-256 by its path in the export.

    `areas` pairs each value in its mask with its pixels. `lost` is what YOLO's polygons miss.
    """

    digest: str
    pictures: tuple[Shown, ...]
    files: dict[str, str]
    areas: list[tuple[int, int]]
    lost: int


def centre_label(centre: int | None) -> str:
    return "" if centre is None else f"centre-{centre}"


def side_label(side: str | None) -> str:
    return str(side or "none")
