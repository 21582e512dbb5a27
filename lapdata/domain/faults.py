"""What `verify` can find wrong with a workspace."""

from dataclasses import dataclass
from enum import StrEnum

TO_FIND_VIDEOS = "if it has moved, `lapdata verify --videos FOLDER` finds it again"


class Check(StrEnum):
    DATABASE = "database"
    TRIGGERS = "triggers"
    FILES = "files"
    REVISIONS = "revisions"
    MASKS = "masks"
    REVIEW = "review"
    LEAKS = "leaks"
    PRIVACY = "privacy"


@dataclass(frozen=True, slots=True)
class Fault:
    """`source` is a file's path from the workspace, or what else the fault is in."""

    check: Check
    source: str
    cause: str

    @property
    def may_be_repaired(self) -> bool:
        return self.check in (Check.TRIGGERS, Check.FILES, Check.MASKS)

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"
