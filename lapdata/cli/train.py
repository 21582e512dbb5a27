"""`lapdata train`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, err, say, show_json, show_table, suggest, warn
from lapdata.cli.options import DeviceOption, JsonOption, WorkspaceOption, open_workspace
from lapdata.domain.errors import RankLostError
from lapdata.domain.progress import Progress as Report
from lapdata.models.reports import TrainingStatus, Watch
from lapdata.system import torchrun

if TYPE_CHECKING:
    from lapdata.workflows.learning.train import TrainResult

app = typer.Typer()


_SECONDS_BETWEEN_LINES = 30


@app.command()
def train(
    model: Annotated[
        str,
        typer.Option(
            metavar="RECIPE",
            help="amay-net, vivim, quick, accurate, ... or a file in the workspace's models/.",
        ),
    ] = "amay-net",
    minutes: Annotated[
        float | None,
        typer.Option(help="Wall time for the whole command. Default: 10, unless epochs are set."),
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="Passes over the frames. Without --minutes, repeatable.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="RUN", help="An unfinished run's name resumes it.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Fixes first weights, order and augmentation.")] = 0,
    merge: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Train these classes as one. Repeat it for more groups."),
    ] = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="RUN", help="Begin with a finished run's weights.")
    ] = None,
    device: DeviceOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model on the approved frames of the training patients. This fixes the split.

    Example: `lapdata train --minutes 10 --name first`

    On several GPUs: `torchrun --standalone --nproc-per-node 2 -m lapdata train`
    """
    if torchrun.rank():
        return _follow()
    with live_display("`lapdata train --name {run}`") as (watch, progress):
        result = open_workspace(workspace).train(
            model,
            minutes=minutes,
            epochs=epochs,
            name=name,
            seed=seed,
            device=device,
            merge=merge or (),
            start_from=start_from,
            progress=progress,
            watch=watch,
        )
    return show_json(result) if as_json else _show(result)


def _follow() -> None:
    """It prints only an error that is its own."""
    from lapdata.workflows.learning.train import follow

    try:
        follow()
    except RankLostError:
        raise typer.Exit(1) from None


def _score(dice: float | None) -> str:
    return "–" if dice is None else f"{dice:.3f}"


def _clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def _line(status: TrainingStatus) -> str:
    val = "" if status.val_dice is None else f"  val {_score(status.val_dice)}"
    return (
        f"{status.done:4.0%}  {_clock(status.seconds)}  epoch {status.epochs:.1f}  "
        f"loss {status.loss:.3f}  Dice: train {_score(status.dice)}{val}"
    )


@contextmanager
def live_display(resuming: str) -> Iterator[tuple[Watch, Report]]:
    """A bar on a terminal, and plain lines now and then in a log. `resuming` is the command that
    goes on after Ctrl-C, in which {run} stands for the run's name."""
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(bar_width=14), TextColumn("{task.description}", markup=False)
    run, printed = None, -math.inf
    with Progress(
        *columns, console=err, transient=True, disable=not err.is_terminal, refresh_per_second=2
    ) as display:
        bar = display.add_task("Loading", total=None)

        def watch(status: TrainingStatus) -> None:
            nonlocal run, printed
            run, printed = status.run, printed if status.run == run else -math.inf
            line = _line(status) if status.done < 1 else f"{_line(status)}  finishing"
            display.update(bar, total=1, completed=status.done, description=f"{run} {line}")
            due = status.seconds - printed >= _SECONDS_BETWEEN_LINES or status.done == 1
            if due and not err.is_terminal:
                printed = status.seconds
                err.print(f"{run} {line}", soft_wrap=True)

        def preparing(activity: str, done: float, total: float) -> None:
            if activity != "Training":
                display.update(bar, total=total, completed=done, description=activity)

        try:
            yield watch, preparing
        except KeyboardInterrupt:
            if run is not None:
                warn(f"Stopped. {resuming.format(run=run)} goes on from the last checkpoint.")
            raise


def _show(result: TrainResult) -> None:
    outcome, scores = result.outcome, result.outcome.tuning_scores
    say(
        f"{'Resumed and finished' if result.resumed else 'Trained'} {result.run} "
        f"({result.recipe}) on {count(result.frames, 'frame')} of "
        f"{count(result.patients, 'patient')}: {outcome.epochs:.1f} epochs at "
        f"{outcome.size[0]}×{outcome.size[1]}, {_clock(outcome.seconds)} on {outcome.device}."
    )
    if result.clip_frames > 1 and result.spacing_s is not None:
        say(f"Its clips are {result.clip_frames} frames, {result.spacing_s:g} s apart.")
    elif result.clip_frames > 1:
        warn(
            "No approved frame has a neighbour in time, so each clip was one still repeated. "
            "A one-frame model is quicker for stills."
        )
    if outcome.left_out:
        warn(
            f"There was no time to encode {outcome.left_out:,} of them, so they taught nothing. "
            "Encoded frames are kept: the next run, or more --minutes, reaches further."
        )
    if scores is None:
        say("No val patient has an approved frame, so the run has no scores.")
    else:
        sample = f"{scores.frames:,} of " if scores.frames < scores.of_frames else ""
        frames = sample + count(scores.of_frames, "val frame")
        say(f"Tuning scores, not test scores: pooled over {frames}.")
        rows = [*scores.dice.items(), ("mean", scores.mean_dice)]
        show_table(["class", "val Dice"], [(name, _score(dice)) for name, dice in rows])
    suggest("lapdata select 50 for the frames that it is unsure of, or lapdata evaluate")
