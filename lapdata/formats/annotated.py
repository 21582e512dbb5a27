"""What every reader of annotations returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lapdata.domain.classes import label_key
from lapdata.domain.patients import Placement
from lapdata.domain.shapes import Shape


@dataclass(frozen=True, slots=True)
class AnnotatedImage:
    """One picture's shapes, in the coordinates of the upright picture.

    `name` is the picture's file name. `image` is its file, its embedded bytes, or None where it
    was not found. `flags` are the ticked frame-level flags, `notes` what people wrote on shapes,
    and `extra` the top-level keys that the format does not define.

    Only some formats say which classes were `looked_for`, or give a `placement`. `warnings` tell
    the user what was not read as it stood.
    """

    source: Path
    name: str
    image: Path | bytes | None
    width: int
    height: int
    shapes: tuple[Shape, ...]
    flags: frozenset[str] = frozenset()
    notes: tuple[str, ...] = ()
    extra: Mapping[str, Any] = field(default_factory=dict)
    looked_for: frozenset[int] | None = None
    placement: Placement | None = None
    warnings: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """How a message names it: its file, and its picture too where that has another name."""
        same = self.source.stem == Path(self.name).stem
        return str(self.source) if same else f"{self.source} ({self.name})"

    @property
    def rejected(self) -> bool:
        return "reject" in map(label_key, self.flags)

    @property
    def unusable(self) -> bool:
        return any(label_key(flag) in ("unusable", "unusableframe") for flag in self.flags)


@dataclass(frozen=True, slots=True)
class Reading:
    """One picture of a source, which any thread may `read`. That raises InputError.

    `path` tells it from the rest of its batch: the source, or the picture where that has many.
    """

    source: Path
    path: Path
    read: Callable[[], AnnotatedImage]
