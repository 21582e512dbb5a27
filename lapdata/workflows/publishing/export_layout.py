"""What an export holds, where, and which value each class has in it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any, Self

import cv2
import numpy as np
import PIL

from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet, LabelClass
from lapdata.domain.errors import UsageError
from lapdata.domain.merging import Merge
from lapdata.domain.patients import Side

FORMATS = ("masks", "coco", "yolo", "nnunet", "labelme", "clips")
SPLITS = ("by-patient", "by-centre", "none")


class Layout:
    """Made from a release's `options` alone, so later classes and names change nothing in it.

    `classes` start with the background.
    """

    def __init__(self, options: Mapping[str, Any], known: ClassSet) -> None:
        self.options = options
        self.formats: Sequence[str] = options["formats"]
        self.classes = tuple(LabelClass(**item) for item in options["classes"])
        self.has_masks = "masks" in self.formats or "clips" in self.formats
        self._merge = Merge(options["groups"], known)
        self._unknown: dict[tuple[int, ...], tuple[int, ...]] = {}
        ids = [item.id for item in self.classes]
        kept = np.isin(self._merge.table, [IGNORE, *ids])
        self._values = np.where(kept, self._merge.table, BACKGROUND).astype(np.uint8)
        self.consecutive = np.full(256, len(ids), np.uint8)
        """For the formats that allow no gaps: each class's place, and ignore after the last."""
        self.consecutive[ids] = range(len(ids))

    @classmethod
    def of(
        cls,
        choices: Mapping[str, Any],
        known: ClassSet,
        only: Collection[int],
        looked_for: Iterable[tuple[int, ...]],
    ) -> Self:
        """A class that nobody has looked for in any of the frames is no part of the data set."""
        merge = Merge(choices["groups"], known)
        # One part of a merged class is enough, or what was drawn of it would be lost.
        parts = set[int]().union(*looked_for)
        searched = {int(merge.table[part]) for part in parts} - {BACKGROUND}
        if unsearched := set(only) - searched:
            name = known.name_of(min(unsearched))
            raise UsageError(f'--only: nobody has looked for "{name}" in any approved frame')
        if not (kept := only or searched):
            raise UsageError("nobody has looked for any class in the approved frames")
        classes = [
            {"id": item.id, "name": item.name, "colour": item.colour}
            for item in merge.classes
            if item.id in (BACKGROUND, *kept)
        ]
        return cls({**choices, "classes": classes, "made_with": _made_with()}, known)

    @property
    def names(self) -> list[str]:
        """Without the background's."""
        return [item.name for item in self.classes[1:]]

    @property
    def usual_sides(self) -> tuple[str | None, ...]:
        """These have folders even when they are empty."""
        return (None,) if self.options["split"] == "none" else (Side.TRAIN, Side.VAL, Side.TEST)

    def renders_like(self, other: Layout) -> bool:
        """Whether a revision's files are the same in both.

        A release that mixed two encoders' files could be rebuilt by neither.
        """
        return (
            self.formats == other.formats
            and self.options["made_with"] == other.options["made_with"]
            and np.array_equal(self._values, other._values)
            and ("labelme" not in self.formats or self.names == other.names)
        )

    def unknown(self, looked_for: tuple[int, ...]) -> tuple[int, ...]:
        """The export's classes that a revision says nothing about."""
        if looked_for not in self._unknown:
            searched = self._merge.looked_for(looked_for)
            self._unknown[looked_for] = tuple(
                item.id for item in self.classes[1:] if item.id not in searched
            )
        return self._unknown[looked_for]

    def values(self, looked_for: tuple[int, ...]) -> np.ndarray:
        """The value in the export of each value that a revision paints."""
        table = self._values.copy()
        if self.unknown(looked_for):
            # The unknown class may lie anywhere in the background, which so cannot be asserted.
            table[BACKGROUND] = IGNORE
        return table


def _made_with() -> str:
    """What the bytes of a release depend on."""
    return f"lapdata {version('lapdata')}, OpenCV {cv2.__version__}, Pillow {PIL.__version__}"


def side_folder(side: str | None) -> str:
    return f"{side}/" if side else ""


def image_file(side: str | None, frame: str, suffix: str) -> str:
    return f"{side_folder(side)}images/{frame}{suffix}"


def mask_file(side: str | None, frame: str) -> str:
    return f"{side_folder(side)}masks/{frame}.png"
