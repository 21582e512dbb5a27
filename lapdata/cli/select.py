"""`lapdata select` and `lapdata simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, progress_bar, say, show_json, show_table, suggest, warn
from lapdata.cli.holds import telling_holds
from lapdata.cli.options import DeviceOption, JsonOption, RayOption, WorkspaceOption, open_workspace
from lapdata.domain.segments import clock

if TYPE_CHECKING:
    from lapdata.workflows.learning.select import SelectResult

app = typer.Typer()

_FRAMES_SHOWN = 100


@app.command()
def select(
    number: Annotated[int, typer.Argument(metavar="N", help="How many frames.")],
    run: Annotated[
        str | None, typer.Option(help="The run to ask. Default: the latest finished one, if any.")
    ] = None,
    strategy: Annotated[
        str, typer.Option(help="balanced, uncertainty, random or every-nth.")
    ] = "balanced",
    seed: Annotated[int, typer.Option(help="Fixes what is left to chance.")] = 0,
    pool: Annotated[
        int, typer.Option(help="Thin the candidates to this many, or 4 × N, before a network runs.")
    ] = 400,
    device: DeviceOption = None,
    ray: RayOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Pick the frames most worth annotating, and say why. This fixes the split.

    Example: `lapdata select 50`
    """
    with telling_holds(open_workspace(workspace)) as opened, progress_bar() as progress:
        result = opened.select(
            number,
            run=run,
            strategy=strategy,
            seed=seed,
            pool=pool,
            device=device,
            ray=ray,
            progress=progress,
        )
    if len(result.frames) < number:
        cause = (
            "the other candidates are near-duplicates"
            if result.left
            else "no frame is left to choose"
        )
        warn(f"Only {len(result.frames):,} of {number:,}: {cause}.")
    if json:
        show_json(result.frames)
    else:
        _show_selection(result)


def _show_selection(result: SelectResult) -> None:
    if not result.frames:
        return suggest("lapdata ingest VIDEOS, or lapdata status")
    rows = (
        (f.id[:8], f.source, None if f.time_s is None else clock(f.time_s), f.split, f.reason)
        for f in result.frames[:_FRAMES_SHOWN]
    )
    show_table(("id", "source", "time", "split", "why"), rows)
    if len(result.frames) > _FRAMES_SHOWN:
        say(f"The first {_FRAMES_SHOWN} are shown; `lapdata frames --json` has every reason.")
    patients = count(len({frame.patient for frame in result.frames}), "patient")
    how = f"{result.strategy}, with run {result.run}" if result.run else result.strategy
    say(f"Selected {count(len(result.frames), 'frame')} of {patients} ({how}).")
    say(f"Contact sheet: {result.sheet}")
    return suggest(f"{'lapdata predict, then ' if result.run else ''}lapdata review assign")


@app.command()
def simulate(
    strategy: Annotated[
        list[str] | None,
        typer.Option(help="One of select's, or patient-after-patient. Repeatable. Default: all."),
    ] = None,
    labels: Annotated[
        list[int] | None,
        typer.Option(help="Frames labelled after a round. Repeatable. Default: 10, 20, ... 160."),
    ] = None,
    seeds: Annotated[int, typer.Option(help="How often to repeat each strategy.")] = 5,
    first_seed: Annotated[int, typer.Option(help="The seed of the first repeat.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="For the plot and the CSV. Default: simulation/.")
    ] = None,
    device: DeviceOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Replay selection on approved frames, and plot Dice against labels. This fixes the split.

    Example: `lapdata simulate --strategy balanced --strategy random`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).simulate(
            strategies=strategy or (),
            labels=labels or (),
            seeds=seeds,
            first_seed=first_seed,
            out=out,
            device=device,
            progress=progress,
        )
    if json:
        return show_json(result)
    say(
        f"Tuning scores, not test scores: the quick recipe's mean Dice on "
        f"{count(result.val_frames, 'val frame')}, choosing from "
        f"{count(result.pool_frames, 'frame')}; {count(len(result.seeds), 'seed')}."
    )
    rows = (
        (curve.strategy, *map(_with_spread, curve.mean, curve.deviation, strict=True))
        for curve in result.curves
    )
    show_table(("labelled frames", *map(str, result.labels)), rows)
    say(f"Wrote {result.plot} and {result.table}")
    return suggest("lapdata select N --strategy NAME")


def _with_spread(mean: float, deviation: float | None) -> str:
    spread = "" if deviation is None else f"±{deviation:.3f}"
    return f"{mean:.3f}{spread}".replace("0.", ".")
