"""What training tells of itself. Importing this loads no torch."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class TrainingStatus:
    """`done` runs from 0 to 1. Loss and Dice are those of the last few dozen batches.

    Each Dice is a mean over foreground classes. `val_dice` is a quick one, of a few frames.
    """

    run: str
    done: float
    seconds: float
    epochs: float
    loss: float
    dice: float | None
    val_dice: float | None


Watch = Callable[[TrainingStatus], None]


def no_watch(status: TrainingStatus) -> None:
    """The default: report to nobody."""


@dataclass(frozen=True, slots=True)
class TuningScores:
    """Pooled Dice on val frames at their own size. Choices are made by it, so it is no test score.

    A class that is neither in the truth nor predicted has None. `frames` is below `of_frames`
    where the time budget allowed only a sample.
    """

    dice: dict[str, float | None]
    mean_dice: float | None
    frames: int
    of_frames: int


@dataclass(frozen=True, slots=True)
class Outcome:
    """`size` is the network's input, (width, height). `seconds` adds up all sittings.

    `left_out` counts training frames that the budget left no time to encode.
    """

    size: tuple[int, int]
    steps: int
    epochs: float
    seconds: float
    device: str
    tuning_scores: TuningScores | None
    left_out: int = 0
