"""What every reader of annotations returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lapdata.domain.shapes import Shape


@dataclass(frozen=True, slots=True)
class AnnotatedImage:
    """One picture's shapes, in the coordinates of the upright picture.

    `name` is the picture's file name. `image` is its file, its embedded bytes, or None where it
    was not found. `flags` are the ticked frame-level flags, `notes` what people wrote on shapes,
    and `extra` the top-level keys that the format does not define.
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
