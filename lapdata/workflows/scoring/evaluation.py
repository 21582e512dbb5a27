"""What `evaluate` returns, and the files that it writes."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lapdata.domain.errors import Problem
from lapdata.domain.examples import Example
from lapdata.metrics.calibration import Reliability
from lapdata.metrics.frames import Conventions, FrameScore
from lapdata.metrics.summary import Summary
from lapdata.metrics.temporal import Response, Steadiness
from lapdata.system.durable import write_whole
from lapdata.workflows.scoring.score_tables import (
    frame_rows,
    scores_json,
    write_rows,
    write_summaries,
)

_FRAME_COLUMNS = ("name", "patient", "centre")


@dataclass(frozen=True, slots=True)
class Confusion:
    """Pixels of each true class (row) by predicted class (column), the background included."""

    names: list[str]
    pixels: list[list[int]]


@dataclass(frozen=True, slots=True)
class Confidence:
    """Calibration over all pixels, and over those that either mask calls foreground."""

    all_pixels: Reliability
    foreground: Reliability
    uncertainty_error_r: float


@dataclass(frozen=True, slots=True)
class ClassOverTime:
    id: int
    name: str
    predicted: Steadiness
    truth: Steadiness
    response: Response


@dataclass(frozen=True, slots=True)
class OverTime:
    """Scores over `pairs` of consecutive frames, whose median spacing is `spacing_s`."""

    pairs: int
    spacing_s: float
    classes: list[ClassOverTime]


@dataclass(frozen=True, slots=True)
class Speed:
    """From decoded pictures to masks of their size. Sizes are (width, height)."""

    frames_per_second: float
    frames: int
    hardware: str
    input_size: tuple[int, int]
    frame_size: tuple[int, int]


@dataclass(frozen=True, slots=True)
class Evaluation:
    """`tuning` scores are of patients that guided the model's choices, so they flatter it.

    `confidence` and `speed` need a run, and `over_time` frames in sequence. Frames in `problems`
    are in no score. Those in `relabelled` were sent back beside a prediction, and are scored.
    """

    run: str | None
    split: str
    tuning: bool
    conventions: Conventions
    frames: list[tuple[Example, FrameScore]]
    summary: Summary
    by_patient: dict[str, Summary]
    by_centre: dict[str, Summary]
    by_tag: dict[str, Summary]
    confusion: Confusion
    confidence: Confidence | None
    over_time: OverTime | None
    speed: Speed | None
    relabelled: list[str]
    problems: list[Problem]
    notes: list[str]

    @property
    def title(self) -> str:
        subject = "Predictions" if self.run is None else f'Run "{self.run}"'
        marks = " (tuning scores)" * self.tuning + " (incomplete)" * bool(self.problems)
        return f"{subject} on {self.split}{marks}"

    def rows(self) -> list[dict[str, Any]]:
        described = (
            (dict(zip(_FRAME_COLUMNS, (e.frame, e.patient, e.centre), strict=True)), score)
            for e, score in self.frames
        )
        return frame_rows(described, {item.id: item.name for item in self.summary.classes})

    def groups(self) -> dict[str, dict[str, Summary]]:
        return {"patient": self.by_patient, "centre": self.by_centre, "tag": self.by_tag}

    def to_json(self) -> dict[str, Any]:
        parts = {
            name: getattr(self, name) for name in ("confusion", "confidence", "over_time", "speed")
        }
        return {
            "run": self.run,
            "split": self.split,
            "tuning": self.tuning,
            "relabelled": self.relabelled,
            **scores_json(self.rows(), self.summary, self.conventions, self.problems, self.notes),
            **{
                f"by_{kind}": {name: asdict(summary) for name, summary in groups.items()}
                for kind, groups in self.groups().items()
            },
            **{name: part and asdict(part) for name, part in parts.items()},
        }

    def write_csv(self, file: Path) -> None:
        write_rows(file, _FRAME_COLUMNS, self.rows())

    def write(self, folder: Path) -> None:
        """Write frames.csv, summary.csv and the plots."""
        from lapdata.formats import plots

        self.write_csv(folder / "frames.csv")
        grouped = [
            (kind, *item) for kind, groups in self.groups().items() for item in groups.items()
        ]
        write_summaries(folder / "summary.csv", [("split", self.split, self.summary), *grouped])
        drawn = {
            "confusion": plots.confusion(self.title, self.confusion.names, self.confusion.pixels),
            "patients": plots.patient_spread(self.title, self.summary, self.by_patient.values()),
        }
        if self.confidence:
            curves = {
                "all pixels": self.confidence.all_pixels,
                "foreground": self.confidence.foreground,
            }
            drawn["calibration"] = plots.calibration(self.title, curves)
        else:
            # An earlier run's plot must not pass for these predictions'.
            (folder / "calibration.png").unlink(missing_ok=True)
        for name, png in drawn.items():
            write_whole(folder / f"{name}.png", png, sync=False)
