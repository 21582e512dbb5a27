"""An approved frame as training, scoring and exports see it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Example:
    """`mask` is an 8-bit greyscale PNG of class ids.

    A foreground class outside `looked_for` is unknown in this frame, not absent: it may lie
    anywhere in the mask's background. `clip` is the pictures around `image`, itself in the
    middle, where a network needs them. `checksum` is the SHA-256 of `image`.
    """

    frame: str
    revision: int
    patient: str
    split: str | None
    image: Path
    mask: Path
    width: int
    height: int
    looked_for: frozenset[int]
    centre: str = ""
    tags: frozenset[str] = frozenset()
    chosen_by_model: bool = False
    sequence: str | None = None
    time_s: float | None = None
    from_proposal: bool = False
    clip: tuple[Path, ...] = ()
    checksum: str = ""

    @property
    def biased(self) -> bool:
        """A model had a say in it. A patient's correction can bring it to a held-out side."""
        return self.chosen_by_model or self.from_proposal
