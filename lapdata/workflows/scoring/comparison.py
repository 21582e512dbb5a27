"""What `compare` returns."""

from dataclasses import dataclass

from lapdata.domain.errors import Problem
from lapdata.metrics.summary import Difference, Summary
from lapdata.workflows.scoring.evaluation import OverTime, Speed


@dataclass(frozen=True, slots=True)
class Cost:
    """What a run was fitted on and for how long, and how large and quick its network is."""

    run: str
    recipe: str
    frames: int
    minutes: float
    epochs: float
    device: str
    parameters: int
    speed: Speed


@dataclass(frozen=True, slots=True)
class Compared:
    """One row. The baseline has no `difference`, and a folder of masks no `cost`."""

    name: str
    summary: Summary
    difference: Difference | None
    over_time: OverTime | None
    cost: Cost | None


@dataclass(frozen=True, slots=True)
class Comparison:
    """All `models` are scored on the same `frames` and classes. The first is the baseline.

    `tuning` scores are of patients that guided a model's choices. `problems` are recipes whose
    training failed.
    """

    split: str
    tuning: bool
    frames: int
    patients: int
    models: list[Compared]
    notes: list[str]
    problems: list[Problem]
