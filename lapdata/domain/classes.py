"""Classes, and how a label that somebody typed finds its class."""

import colorsys
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from lapdata.domain.errors import InputError, did_you_mean

BACKGROUND = 0
IGNORE = 255
IGNORE_NAME = "ignore"

# Hue alone cannot keep more than five or so apart.
_FIRST_COLOURS = (
    *("#000000", "#26ff49", "#8826ff", "#ffc726", "#26f7ff", "#ff26b8", "#2f8cff"),
    *("#ff6a1f", "#0b7a54", "#ffc2e0", "#f4ffa8", "#1b2f8a", "#7d5a12"),
)
_GOLDEN_TURN = 0.381966
_LONGEST_SHOWN = 200


def label_key(label: str) -> str:
    """What is left of a label without its case, spacing, underscores and hyphens."""
    return re.sub(r"[\s_\-]+", "", unicodedata.normalize("NFKC", label).casefold())


def default_colour(class_id: int) -> str:
    """Twelve distinct colours, then bright hues. The first ones stand out on red tissue."""
    if class_id < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[class_id]
    hue = (0.36 + (class_id - 1) * _GOLDEN_TURN) % 1
    return "#" + bytes(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.85, 1)).hex()


@dataclass(frozen=True, slots=True)
class LabelClass:
    id: int
    name: str
    colour: str
    aliases: tuple[str, ...] = ()


class ClassSet:
    """Classes with the ids 0, 1, 2, ...; 0 is background."""

    def __init__(self, classes: Iterable[LabelClass]) -> None:
        self._classes = tuple(classes)
        if len(self._classes) > IGNORE:
            raise InputError(f"{len(self._classes)} classes are too many: the limit is {IGNORE}")
        self._ids = {"background": BACKGROUND, IGNORE_NAME: IGNORE}
        for item in self._classes:
            for name in (item.name, *item.aliases):
                if not label_key(name):
                    raise InputError(f"class {item.id} needs a name")
                taken = self._ids.setdefault(label_key(name), item.id)
                if taken != item.id:
                    raise InputError(
                        f'"{name}" cannot name class {item.id}: it already means '
                        f'"{self.name_of(taken)}" ({taken})'
                    )

    @classmethod
    def from_names(cls, names: Sequence[str]) -> ClassSet:
        """Number the names in order. The first one is the background."""
        return cls(LabelClass(i, name, default_colour(i)) for i, name in enumerate(names))

    def __iter__(self) -> Iterator[LabelClass]:
        return iter(self._classes)

    def __len__(self) -> int:
        return len(self._classes)

    def __getitem__(self, class_id: int) -> LabelClass:
        return self._classes[class_id]

    @property
    def names(self) -> list[str]:
        return [item.name for item in self._classes]

    @property
    def foreground(self) -> tuple[LabelClass, ...]:
        return self._classes[1:]

    @property
    def foreground_ids(self) -> frozenset[int]:
        return frozenset(item.id for item in self.foreground)

    def name_of(self, class_id: int) -> str:
        return IGNORE_NAME if class_id == IGNORE else self._classes[class_id].name

    def find(self, label: str) -> int | None:
        """The id that a label means, whatever its case or spacing; 255 for `__ignore__`."""
        return self._ids.get(label_key(label))

    def resolve(self, label: str) -> int:
        """As `find`, but an unknown label is an error that names the nearest class."""
        class_id = self.find(label)
        if class_id is None:
            label = label[:_LONGEST_SHOWN]
            shown = label if label.isprintable() else repr(label)[1:-1]
            hint = "" if label.isascii() else " (if it looks garbled, give the file's --encoding)"
            raise InputError(f'unknown label "{shown}"{hint}{did_you_mean(label, self.names)}')
        return class_id
