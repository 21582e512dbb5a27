"""`lapdata runs`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import say, show_json, show_table, suggest, warn
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace

if TYPE_CHECKING:
    from lapdata.workflows.learning.run_tools import RunSummary

app = typer.Typer()
runs_app = typer.Typer(help="List trained runs, and export one as ONNX.", no_args_is_help=True)
app.add_typer(runs_app, name="runs")


@runs_app.command("list")
def list_runs(workspace: WorkspaceOption = None, as_json: JsonOption = False) -> None:
    """List the runs, the oldest first, with what each was fitted on and its val Dice.

    Example: `lapdata runs list`
    """
    runs = open_workspace(workspace).describe_runs()
    if as_json:
        show_json(runs)
    elif not runs:
        say("There is no run yet.")
        suggest("lapdata train")
    else:
        headers = ["run", "recipe", "frames", "patients", "input", "minutes", "val Dice", "note"]
        show_table(headers, map(_row, runs))
        say("Val Dice is a tuning score, on the val frames that were approved at the time.")
        if marked := [run.name for run in runs if run.withdrawn_at]:
            warn(f"These have learnt from a patient who was withdrawn since: {', '.join(marked)}.")
        last = runs[-1]
        suggest(f"lapdata {'evaluate --run' if last.finished else 'train --name'} {last.name}")


def _row(run: RunSummary) -> list[object]:
    fitted = [run.name, run.recipe, run.frames, run.patients]
    if not run.finished or run.outcome is None:
        return [*fitted, "", "", "", "run.json cannot be read" if run.finished else "unfinished"]
    dice = run.outcome.tuning_scores.mean_dice if run.outcome.tuning_scores else None
    return [
        *fitted,
        "{}×{}".format(*run.outcome.size),
        f"{run.outcome.seconds / 60:.1f}",
        "–" if dice is None else f"{dice:.3f}",
        run.parent and f"started from {run.parent}",
    ]


@runs_app.command()
def onnx(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write: NAME.onnx.")],
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Default: the latest finished run.")
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Export a run as one ONNX file that takes an RGB picture and gives class probabilities.

    Example: `lapdata runs onnx first --out first.onnx`
    """
    result = open_workspace(workspace).export_onnx(run, out)
    if as_json:
        show_json(result)
        return
    say(f"Wrote run {result.run} to {result.file}. On a test picture its masks agree with torch's.")
    say('Input "picture": (height, width, 3) RGB, uint8, of any size.')
    channels = ", ".join(f"{channel} {name}" for channel, name in result.classes.items())
    say(f'Output "probabilities": (classes, height, width). Channels: {channels}.')
    suggest("load it with onnxruntime.InferenceSession, as in docs/training.md")
