"""`lapdata compare`."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import exit_on_problems, say, show_json, suggest
from lapdata.cli.options import DeviceOption, JsonOption, WorkspaceOption, open_workspace
from lapdata.cli.train import live_display

app = typer.Typer()


@app.command()
def compare(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...",
            help="Recipes, finished runs or folders of masks. The first is the baseline.",
        ),
    ],
    minutes: Annotated[
        float | None, typer.Option(help="Wall time for training each recipe.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(help="Passes over the frames for each recipe.")
    ] = None,
    split: Annotated[str, typer.Option(help="val, test or external.")] = "val",
    merge: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Train and score these classes as one. Repeatable."),
    ] = None,
    export: Annotated[
        str | None,
        typer.Option(metavar="DIR|ID", help="The export that masks are for, if exports differ."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The seed of training and of the bootstrap.")] = 0,
    device: DeviceOption = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write comparison.md and comparison.csv.")
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train recipes with equal budgets, or take finished runs, and score all on the same frames.

    Example: `lapdata compare unet deeplabv3plus amay-net --minutes 5 --out table/`
    """
    from lapdata.workflows.scoring.comparison_tables import as_markdown

    with live_display("The same command") as (watch, progress):
        result = open_workspace(workspace).compare(
            models,
            minutes=minutes,
            epochs=epochs,
            split=split,
            merge=merge or (),
            export=export,
            seed=seed,
            device=device,
            out=out,
            progress=progress,
            watch=watch,
        )
    if as_json:
        show_json(result)
    else:
        say(as_markdown(result))
        suggest(
            f"see {out / 'comparison.md'} and .csv, or `lapdata evaluate --run RUN` for one model"
            if out
            else "add --out DIR for Markdown and CSV files; nothing is trained twice"
        )
    exit_on_problems(result.problems)
