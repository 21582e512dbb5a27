"""Options and tables that `score` and `evaluate` share."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, say, show_table

if TYPE_CHECKING:
    from lapdata.metrics.frames import Conventions
    from lapdata.metrics.summary import Estimate, Spread, Summary

MergeOption = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B", help="Score these classes as one. Repeat it for more groups."),
]
ToleranceOption = Annotated[
    float,
    typer.Option(
        help="How near, in pixels, a border counts as right: for surface Dice and redraw."
    ),
]
PooledOption = Annotated[
    bool,
    typer.Option("--pooled-hd95", help="HD95 as MedPy has it, not MONAI: both directions joined."),
]
CsvOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write a row for each frame and class.")
]


def number(value: float, digits: int = 3) -> str:
    return "–" if math.isnan(value) else f"{value:.{digits}f}"


def with_interval(score: Estimate) -> str:
    if score.interval is None:
        return number(score.value)
    return "{} [{:.2f}, {:.2f}]".format(number(score.value), *score.interval)


def _with_deviation(score: Spread, digits: int) -> str:
    deviation = "" if math.isnan(score.deviation) else f" ± {score.deviation:.{digits}f}"
    return number(score.mean, digits) + deviation


def show_summary(summary: Summary, conventions: Conventions) -> None:
    others = ("iou", "precision", "recall")
    rows = [(item.name, item.frames, item.pooled) for item in summary.classes]
    intervals = summary.mean.pooled["dice"].interval is not None
    show_table(
        ["class", "frames", "Dice [95%]" if intervals else "Dice", "IoU", "precision", "recall"],
        [
            [
                name,
                frames,
                with_interval(pooled["dice"]),
                *(number(pooled[m].value) for m in others),
            ]
            for name, frames, pooled in [*rows, ("mean", None, summary.mean.pooled)]
        ],
        "Pooled over all pixels",
    )
    say("")
    digits = {"dice": 3, "hd95": 1, "surface_dice": 2, "outline_to_redraw": 2}
    show_table(
        ["class", "Dice", "HD95 px", "surface Dice", "to redraw"],
        [
            *(
                [item.name, *(_with_deviation(item.per_frame[m], digits[m]) for m in digits)]
                for item in summary.classes
            ),
            ["mean", *(number(summary.mean.per_frame[m].value, digits[m]) for m in digits)],
        ],
        "Mean ± deviation over frames",
    )
    say("")
    say("Means leave out the background, and frames in which neither mask holds the class.")
    hd95 = "both directions joined" if conventions.pooled_hd95 else "the larger direction"
    say(f"HD95 takes {hd95}. Borders match within {conventions.tolerance:g} px.")
    missed = sum(item.missed for item in summary.classes)
    false_alarms = sum(item.false_alarms for item in summary.classes)
    if missed or false_alarms:
        say(
            f"HD95 is the frame's diagonal for {count(missed, 'missed structure')} "
            f"and {count(false_alarms, 'false alarm')}."
        )
