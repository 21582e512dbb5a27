"""How an imported annotation stands to the others of its picture."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sqlalchemy import Connection, select

from lapdata.domain.arrays import Mask
from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet
from lapdata.domain.errors import InputError
from lapdata.domain.shapes import Annotation
from lapdata.geometry.bitmaps import shapes_from_mask
from lapdata.geometry.rasterise import class_areas, rasterise
from lapdata.store.reviews import read_annotations
from lapdata.store.tables import AnyRow, revisions

Size = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Version:
    """`looked_for` is None where the format does not say: such a file speaks for every class."""

    annotation: Annotation
    looked_for: frozenset[int] | None

    def leaves_out(self, other: Version) -> bool:
        """Whether the other speaks of a class that this one does not."""
        drawn = {shape.class_id for shape in other.annotation.shapes} - {BACKGROUND, IGNORE}
        return self.looked_for is not None and not self.looked_for >= drawn.union(
            other.looked_for or ()
        )

    def over(self, base: Version, size: Size) -> Version:
        """This one's word on the classes that it looked for, and the base's on the rest."""
        if self.looked_for is None or not self.leaves_out(base):
            return self
        old, new = (rasterise(one.annotation.shapes, *size) for one in (base, self))
        # The base wins where two classes overlap, so that joining again changes nothing.
        kept = ~np.isin(np.arange(256), [BACKGROUND, IGNORE, *self.looked_for])
        mask = np.where(kept[old] | ((old == IGNORE) & (new == BACKGROUND)), old, new)
        joined = replace(
            self.annotation,
            shapes=shapes_from_mask(mask),
            tags=self.annotation.tags | base.annotation.tags,
            unusable=self.annotation.unusable or base.annotation.unusable,
        )
        return Version(joined, self.looked_for.union(base.looked_for or ()))

    def after(self, base: Version, size: Size, classes: ClassSet, *, revert: bool) -> Version:
        """As `over`, unless a class would vanish under the base, as with a corrected `--map`."""
        if (joined := self.over(base, size)) is self:
            return self
        own, left = (class_areas(rasterise(one.annotation.shapes, *size)) for one in (self, joined))
        hidden = own.keys() - left.keys() - {BACKGROUND, IGNORE}
        if hidden and not revert:
            raise InputError(
                f'all of its "{classes.name_of(min(hidden))}" is another class in its frame; if '
                "that was a mistake, --revert takes this file and drops the frame's other classes"
            )
        return self if hidden else joined

    def repeats(self, base: Version, size: Size) -> bool:
        """Whether this says nothing that the base does not."""
        if not (self.looked_for or frozenset()) <= (base.looked_for or frozenset()):
            return False
        if self.annotation == base.annotation:
            return True
        new, old = self.over(base, size).annotation, base.annotation
        return (
            new.tags <= old.tags
            and new.unusable == old.unusable
            and self._same_pixels(rasterise(new.shapes, *size), rasterise(old.shapes, *size))
        )

    def _same_pixels(self, new: Mask, old: Mask) -> bool:
        if self.looked_for is not None and new.all():
            # An export writes ignore for the background of a frame that has unknown classes.
            old = np.where(old == BACKGROUND, np.uint8(IGNORE), old)
        return np.array_equal(new, old)


def versions_of(connection: Connection, frame: AnyRow) -> Sequence[Version]:
    """The frame's revisions: the present one, and then the earlier ones."""
    if frame.revision_id is None:
        return []
    theirs = select(*revisions.c["id", "looked_for"]).where(revisions.c.frame_id == frame.id)
    rows = connection.execute(theirs.order_by(revisions.c.id != frame.revision_id)).all()
    annotations = read_annotations(connection, (row.id for row in rows))
    return [Version(annotations[row.id], frozenset(row.looked_for)) for row in rows]
