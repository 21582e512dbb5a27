"""Other people's labels, mask values and colours, as this workspace's classes."""

import re
from collections.abc import Iterable, Mapping

from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet, label_key
from lapdata.domain.errors import InputError, did_you_mean

OTHERS = "*"

_CHANNELS = re.compile(r"(?:rgb)?[(\[]?\s*(\d{1,3})[,;\s]+(\d{1,3})[,;\s]+(\d{1,3})\s*[)\]]?")
_COLOUR = re.compile(r"#[0-9a-f]{6}")
_NUMBER = re.compile(r"([0-9]{1,9})(?:\.0+)?")


class LabelMap(ClassSet):
    """The classes, with the user's word on what a label means going before their own names.

    `pairs` give a class, "background" or "ignore" for a label, a value, a colour or `*`.
    """

    def __init__(self, classes: ClassSet, pairs: Iterable[tuple[str, str]] = ()) -> None:
        super().__init__(classes)
        self._mapped: dict[str, int] = {}
        for label, target in pairs:
            class_id = _target(label, target, classes)
            if self._mapped.setdefault(_key(label), class_id) != class_id:
                raise InputError(f'"{label}" is mapped to two classes')
        self.maps_to_ignore = IGNORE in self._mapped.values()
        self._others = self._mapped.pop(OTHERS, None)
        # Beside listed values and `*`, the rest are another numbering's, and no ids of these.
        self._renumbers = self._others is not None and any(map(_NUMBER.fullmatch, self._mapped))
        self.lists_colours = any(map(_COLOUR.fullmatch, self._mapped))
        self._own_colours = {item.colour.lower(): item.id for item in reversed(list(classes))}

    def find(self, label: str) -> int | None:
        """The class of a label that is mapped or is a class's name. `*` has no say here."""
        own = super().find(label)
        return self._mapped.get(_key(label), own) if self._mapped else own

    def resolve(self, label: str) -> int:
        class_id = self._class_of(label)
        try:
            return super().resolve(label) if class_id is None else class_id
        except InputError as error:
            raise InputError(f"{error} (or give --map LABEL=CLASS)") from error

    def of_value(self, value: int, names: Mapping[int, str] | None = None) -> int | None:
        """The class of a mask's value. `names` are the values' labels, where a data set has any."""
        for key in (str(value), "#" + f"{value:02x}" * 3):
            if key in self._mapped:
                return self._mapped[key]
        if names and value in names:
            return self.resolve(names[value])
        if value in (BACKGROUND, IGNORE):
            return value
        return self._others if names or self._renumbers or value >= len(self) else value

    def of_colour(self, colour: str) -> int | None:
        """The class of a colour given as #rrggbb."""
        known = self._mapped.get(colour, self._own_colours.get(colour))
        return self._others if known is None else known

    def looked_for(self, searched: Iterable[str], unsearched: Iterable[str] = ()) -> frozenset[int]:
        """The classes that a search for some labels covers, and leaves no part of uncovered."""
        covered = self.foreground_ids.intersection(map(self._class_of, searched))
        return covered.difference(map(self._class_of, unsearched))

    def looked_for_in_masks(self) -> frozenset[int] | None:
        """Masks of another numbering, or black-and-white ones, show only what is mapped."""
        if self._renumbers or self._mapped.get(str(IGNORE)) in self.foreground_ids:
            return self.foreground_ids.intersection((*self._mapped.values(), self._others))
        return None

    def _class_of(self, label: str) -> int | None:
        class_id = self.find(label)
        return self._others if class_id is None else class_id


def _key(label: str) -> str:
    text = label.strip().lower()
    if channels := _CHANNELS.fullmatch(text):
        return "#" + "".join(f"{int(channel):02x}" for channel in channels.groups())
    number = _NUMBER.fullmatch(text)
    return str(int(number[1])) if number else label_key(label)


def _target(label: str, target: str, classes: ClassSet) -> int:
    class_id = classes.find(target)
    if class_id is not None:
        return class_id
    ids = {str(number): number for number in (*range(len(classes)), IGNORE)}
    if _key(target) in ids:
        return ids[_key(target)]
    hint = did_you_mean(target, [*classes.names, "ignore"])
    raise InputError(f'"{label}" is mapped to "{target}", which is no class{hint}')
