"""What users say of a file's patient, and the sides of a split."""

from dataclasses import dataclass
from enum import StrEnum
from unicodedata import normalize

from lapdata.domain.segments import Segment


class Side(StrEnum):
    """From the most fitted on to the most held out."""

    TRAIN = "train"
    VAL = "val"
    TEST = "test"
    EXTERNAL = "external"
    EXCLUDED = "excluded"


HELD_OUT_SIDES = (Side.VAL, Side.TEST, Side.EXTERNAL)
USABLE_SIDES = (Side.TRAIN, *HELD_OUT_SIDES)


@dataclass(frozen=True, slots=True)
class Placement:
    """Whose a file is. `sequence` and `time_s` place a still; `segments` trim a video."""

    patient: str
    centre: str = ""
    procedure: str = ""
    side: Side | None = None
    segments: tuple[Segment, ...] = ()
    sequence: str | None = None
    time_s: float | None = None
    guessed: bool = False


def name_key(name: str) -> str:
    """Names of patients, centres and people are the same whatever their case or spacing."""
    return " ".join(normalize("NFKC", name).casefold().split())
