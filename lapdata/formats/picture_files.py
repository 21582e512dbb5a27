"""Which file on this machine an annotation file's path means. Nothing is ever fetched.

No such path reaches outside the parent of the folder being read.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from lapdata.domain.errors import InputError, naming
from lapdata.formats.images import IMAGE_SUFFIXES, check_size, picture_size

Parts = tuple[str, ...]
StatedSize = tuple[int | None, int | None]

NOT_FOUND = "was not found in the folder being read or its parent"

_MOST_PARTS = 8


def path_parts(written: str) -> Parts:
    """The end of a path or URL of any system, without whatever would lead out of a folder."""
    parts = re.split(r"[/\\]", written.replace("\0", ""))
    names = (re.sub(r"^\w:", "", part) for part in parts[-_MOST_PARTS:])
    return tuple(name for name in names if name.strip(". "))


def is_within_reach(file: Path, root: Path) -> bool:
    """Whether this is a file that may be read. A path to elsewhere is not even looked up."""
    return (
        Path(os.path.abspath(file)).is_relative_to(Path(os.path.abspath(root)).parent)  # noqa: PTH100
        and os.path.isfile(file)  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        and file.resolve().is_relative_to(root.resolve().parent)
    )


def checked_size(image: Path | bytes | None, name: str, stated: StatedSize) -> tuple[int, int]:
    """The picture's width and height, which must be those stated; or else those stated."""
    if image is None:
        width, height = stated
        if width is None or height is None:
            raise InputError(f'states no image size, and its picture "{name}" {NOT_FOUND}')
        check_size(width, height)
        return width, height
    with naming(f"its picture {name}" if isinstance(image, Path) else "its imageData"):
        size = picture_size(image)
    if any(said not in (None, real) for said, real in zip(stated, size, strict=True)):
        cause = "turned" if stated == size[::-1] else "resized or replaced"
        raise InputError(
            f"was drawn on a picture of {stated[0] or '?'}×{stated[1] or '?'}, but {name} is "
            f"{size[0]}×{size[1]}; was it {cause} afterwards?"
        )
    return size


@dataclass(frozen=True, slots=True)
class Address:
    """The path where the picture was annotated, and the name that its owner knows it by."""

    parts: Parts
    name: str

    def endings(self) -> list[Parts]:
        """What the file's path here may end in, the most telling first."""
        endings = [self.parts[start:] for start in range(len(self.parts))]
        return list(dict.fromkeys([*endings, (self.name,)]))

    def beside(self, source: Path) -> Path:
        """A path to know the picture by where it is not found."""
        return source.parent.joinpath(*self.parts[:-1], self.name)


class PictureFinder:
    """For a file of many pictures. It never guesses between namesakes."""

    def __init__(self, source: Path, root: Path, addresses: Iterable[Address]) -> None:
        self._root = root.resolve()
        near = dict.fromkeys((source.parent.resolve(), self._root, self._root.parent))
        # instances_val2017.json is about val2017/, and val.json about images/val/.
        subset = re.split(r"[_\-.]", source.stem)[-1]
        below = (subset, f"images/{subset}", f"{subset}/images") if subset else ()
        places = [place / folder for place in near for folder in (*below, "", "images")]
        self._places = [place for place in places if place.is_dir()]
        self._uses = Counter(ending for address in set(addresses) for ending in address.endings())

    def find(self, address: Address) -> Path | None:
        for ending in address.endings():
            if self._uses[ending] > 1:  # video01/0.jpg must not get the picture of video02/0.jpg
                continue
            for place in self._places:
                if is_within_reach(file := place.joinpath(*ending), self._root):
                    return file
            nearby = _nearby_files(self._root, self._root.stat().st_mtime_ns).get(ending, [])
            if len(nearby) == 1 and is_within_reach(nearby[0], self._root):
                return nearby[0]
        return None


@lru_cache(maxsize=1)
def _nearby_files(root: Path, changed_ns: int) -> dict[Parts, list[Path]]:
    """Pictures one or two folders down, by their paths' endings. Listed once for all files."""
    files = defaultdict(list)
    for pattern in ("[!.]*/*", "[!.]*/[!.]*/*"):
        for file in root.glob(pattern):
            # A mask often has its picture's name.
            if file.suffix.lower() in IMAGE_SUFFIXES and file.parent.name.lower() != "masks":
                files[file.parts[-1:]].append(file)
                files[file.parts[-2:]].append(file)
    return files
