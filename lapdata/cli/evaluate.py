"""`lapdata evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import (
    count,
    exit_on_problems,
    progress_bar,
    say,
    show_json,
    show_table,
    suggest,
    warn,
)
from lapdata.cli.options import DeviceOption, JsonOption, RayOption, WorkspaceOption, open_workspace
from lapdata.cli.score_views import (
    CsvOption,
    MergeOption,
    PooledOption,
    ToleranceOption,
    number,
    show_summary,
    with_interval,
)

if TYPE_CHECKING:
    from lapdata.workflows.scoring.evaluation import Evaluation, OverTime

app = typer.Typer()


@app.command()
def evaluate(
    run: Annotated[str | None, typer.Option(help="The run to score. Default: the latest.")] = None,
    split: Annotated[str, typer.Option(help="val, test or external.")] = "val",
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Score another tool's masks, named as in an export."),
    ] = None,
    export: Annotated[
        str | None,
        typer.Option(metavar="DIR|ID", help="The export that they are for, if exports differ."),
    ] = None,
    merge: MergeOption = None,
    include_model_chosen: Annotated[
        bool,
        typer.Option(
            "--include-model-chosen", help="Also score frames that a model chose or pre-annotated."
        ),
    ] = False,
    tolerance: ToleranceOption = 5.0,
    pooled_hd95: PooledOption = False,
    seed: Annotated[int, typer.Option(help="The seed of the bootstrap.")] = 0,
    device: DeviceOption = None,
    ray: RayOption = None,
    csv: CsvOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write CSV tables and plots here.")
    ] = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Score a run on held-out patients: by class, patient, centre and tag, with 95% intervals.

    Example: `lapdata evaluate --run first --split test --out scores/`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).evaluate(
            run=run,
            split=split,
            predictions=predictions,
            export=export,
            merge=merge or (),
            include_model_chosen=include_model_chosen,
            tolerance=tolerance,
            pooled_hd95=pooled_hd95,
            seed=seed,
            device=device,
            ray=ray,
            csv=csv,
            out=out,
            progress=progress,
        )
    for note in result.notes:
        warn(note)
    if as_json:
        show_json(result.to_json())
    else:
        if result.frames:
            _show(result)
        if result.problems:
            say(f"INCOMPLETE. Left out {count(len(result.problems), 'mask')}, named below.")
            suggest("add or mend those masks, and evaluate again")
        else:
            suggest(
                f"see the tables and plots in {out}" if out else "add --out DIR for CSV and plots"
            )
    exit_on_problems(result.problems)


def _show(result: Evaluation) -> None:
    from lapdata.metrics.summary import FEWEST_PATIENTS

    patients = len(result.by_patient)
    say(f"{result.title}: {count(len(result.frames), 'frame')} of {count(patients, 'patient')}\n")
    show_summary(result.summary, result.conventions)
    say(
        f"Intervals come from resampling the {patients} patients; few make them too narrow."
        if patients >= FEWEST_PATIENTS
        else f"Under {FEWEST_PATIENTS} patients give no interval: these scores may be far off."
    )
    for kind, groups in result.groups().items():
        if len(groups) > (0 if kind == "tag" else 1):
            say("")
            show_table(
                [kind, "frames", "mean Dice", "mean IoU"],
                [
                    [
                        name or "(none)",
                        summary.frames,
                        with_interval(summary.mean.pooled["dice"]),
                        number(summary.mean.pooled["iou"].value),
                    ]
                    for name, summary in groups.items()
                ],
            )
    if result.over_time:
        _show_over_time(result.over_time)
    say("")
    if confidence := result.confidence:
        say(
            f"Calibration error (ECE): {number(confidence.all_pixels.ece)}, and "
            f"{number(confidence.foreground.ece)} on the foreground. "
            f"Uncertainty against error: r = {number(confidence.uncertainty_error_r, 2)}."
        )
    if speed := result.speed:
        sizes = ["{}×{}".format(*size) for size in (speed.frame_size, speed.input_size)]
        say(
            f"Speed: {speed.frames_per_second:.1f} frames/s at {sizes[0]} "
            f"(network input {sizes[1]}) on {speed.hardware}."
        )
    if result.tuning:
        say("These are tuning scores, which flatter a model. Report those of --split test.")


def _show_over_time(over_time: OverTime) -> None:
    say("")
    show_table(
        ["class", "t-IoU (truth)", "jitter px (truth)", "response s", "followed"],
        [
            [
                item.name,
                f"{number(item.predicted.t_iou, 2)} ({number(item.truth.t_iou, 2)})",
                f"{number(item.predicted.jitter, 1)} ({number(item.truth.jitter, 1)})",
                number(item.response.seconds, 2),
                f"{item.response.events - item.response.never_followed} of {item.response.events}",
            ]
            for item in over_time.classes
        ],
        f"Over {count(over_time.pairs, 'pair')} of frames, {over_time.spacing_s:.3g} s apart",
    )
