"""What quality control suspects of an annotation. A finding approves and changes nothing."""

from dataclasses import dataclass
from enum import StrEnum

NOTABLE = 0.3
"""Findings below this suspicion only rank frames: no reviewer is told of them."""


class Rule(StrEnum):
    SELF_CROSSING = "self_crossing"
    SLIVER = "sliver"
    SPECK = "speck"
    ON_BORDER = "on_border"
    DARK_FRAME = "dark_frame"
    EMPTY_BETWEEN = "empty_between"
    CLASS_JUMP = "class_jump"
    CLASS_SWAP = "class_swap"
    HASTY_PROPOSAL = "hasty_proposal"
    MISSING_MASK = "missing_mask"
    SWAPPED_MASK = "swapped_mask"
    SHIFTED_MASK = "shifted_mask"


@dataclass(frozen=True, slots=True)
class Doubt:
    """A finding before it is bound to a revision. `suspicion` runs from 0 to 1."""

    rule: Rule
    suspicion: float
    message: str
    class_id: int | None = None


@dataclass(frozen=True, slots=True)
class Finding:
    """`patient` is the pseudonym, and `class_name` is None if it is about the whole frame."""

    frame: str
    rule: Rule
    message: str
    suspicion: float
    class_name: str | None
    by_model: bool
    revision: int
    patient: str
    split: str | None
    state: str
