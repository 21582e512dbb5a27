"""Treating several classes as one, as `--merge "pedicle,vein"` asks."""

from collections.abc import Iterable, Sequence

import numpy as np

from lapdata.domain.arguments import one_or_many
from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet, LabelClass
from lapdata.domain.errors import UsageError, did_you_mean


class Merge:
    """A group takes its lowest id and a joined name. Every other id keeps its meaning.

    `table[mask]` is the merged mask. `classes` are those that remain, so their ids have gaps.
    """

    def __init__(self, groups: Iterable[Iterable[int]], classes: ClassSet) -> None:
        self.groups = tuple(sorted(tuple(sorted(group)) for group in groups))
        self.table: Mask = np.arange(256, dtype=np.uint8)
        self._parts = {item.id: (item.id,) for item in classes} | {g[0]: g for g in self.groups}
        for group in self.groups:
            self.table[list(group)] = group[0]
        self.classes = tuple(
            item
            if len(self._parts[item.id]) == 1
            else LabelClass(
                item.id, "+".join(map(classes.name_of, self._parts[item.id])), item.colour
            )
            for item in classes
            if self.table[item.id] == item.id
        )

    @classmethod
    def parse(cls, groups: Sequence[str], classes: ClassSet) -> Merge:
        """Each group is names or ids between commas. No groups leave every class as it is."""
        parsed: list[set[int]] = []
        for text in one_or_many(groups):
            group = {_class_id(label, classes) for label in text.split(",") if label.strip()}
            if len(group) < 2:
                raise UsageError(f'--merge "{text}": name two or more classes, between commas')
            if repeated := group & set().union(*parsed):
                raise UsageError(f'--merge: "{classes.name_of(min(repeated))}" is in two groups')
            parsed.append(group)
        return cls(parsed, classes)

    def to_json(self) -> list[list[int]]:
        return [list(group) for group in self.groups]

    def apply(self, mask: Mask) -> Mask:
        """The merged mask: `mask` itself if nothing is merged."""
        if not self.groups:
            return mask
        merged = bytearray(mask.tobytes()).translate(self.table.data)
        return np.frombuffer(merged, np.uint8).reshape(mask.shape)

    def looked_for(self, ids: Iterable[int]) -> frozenset[int]:
        """The remaining foreground classes whose every part is among `ids`."""
        known = set(ids)
        return frozenset(
            item.id
            for item in self.classes
            if item.id != BACKGROUND and known.issuperset(self._parts[item.id])
        )


def _class_id(label: str, classes: ClassSet) -> int:
    class_id = classes.find(label)
    if class_id is None and label.strip().isdecimal() and int(label) < len(classes):
        return int(label)
    if class_id is None or class_id == IGNORE:
        hint = did_you_mean(label, classes.names)
        raise UsageError(f'--merge: "{label.strip()}" is not a class{hint}')
    return class_id
