"""Whether each revision still says what was stored, and each mask shows it. On all cores."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lapdata.domain.errors import InputError
from lapdata.domain.faults import Check, Fault
from lapdata.domain.shapes import Annotation
from lapdata.formats.masks import encode_mask, read_mask
from lapdata.geometry.rasterise import rasterise
from lapdata.system.durable import write_whole


class Stored(NamedTuple):
    """A revision, with its JSON not yet parsed, and where its mask would be."""

    id: int
    frame: str
    digest: str
    shapes: str
    tags: str
    unusable: bool
    width: int
    height: int
    mask: str

    def annotation(self) -> Annotation | None:
        """None if it is not the one that was stored."""
        try:
            content = {"shapes": json.loads(self.shapes), "tags": json.loads(self.tags)}
            annotation = Annotation.from_json(content | {"unusable": self.unusable})
            return annotation if annotation.digest() == self.digest else None
        except ValueError, KeyError, TypeError:
            return None


def check_batch(root: Path, repair: bool, batch: Sequence[Stored]) -> list[Fault]:
    """With `repair`, each mask that is named has been painted again."""
    return list(filter(None, map(partial(_check, root, repair), batch)))


def _check(root: Path, repair: bool, revision: Stored) -> Fault | None:
    if (annotation := revision.annotation()) is None:
        cause = f"its revision {revision.id} has changed since it was stored; a backup may have it"
        return Fault(Check.REVISIONS, f"frame {revision.frame}", cause)
    try:
        stored = read_mask((root / revision.mask).read_bytes())
    except FileNotFoundError:  # It is painted when it is needed.
        return None
    except InputError, OSError:
        stored = None
    painted = rasterise(annotation.shapes, revision.width, revision.height)
    if stored is not None and np.array_equal(stored, painted):
        return None
    if repair:
        write_whole(root / revision.mask, encode_mask(painted))
    return Fault(Check.MASKS, revision.mask, f"does not show the shapes of revision {revision.id}")
