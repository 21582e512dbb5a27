"""Writing the approved frames as a data set."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import count, progress_bar, say, show_json, show_table, suggest, warn
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace

app = typer.Typer()


@app.command()
def export(
    split: Annotated[str, typer.Option(help="by-patient or none.")] = "by-patient",
    format: Annotated[
        list[str] | None, typer.Option(help="masks (the default) or coco. Repeat it for both.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Default: a new folder under exports/.")] = None,
    merge: Annotated[
        list[str] | None, typer.Option(help='Classes to write as one: "a,b". Repeatable.')
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Write just this class. Repeatable.")
    ] = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write the approved frames, split by patient.

    Example: `lapdata export --format masks --format coco --out dataset`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).export(
            out,
            split=split,
            format=format or "masks",
            merge=merge or (),
            only=only or (),
            progress=progress,
        )
    if result.partly_known:
        warn(
            f"In {count(result.partly_known, 'frame')} nobody looked for some class, so their "
            "background is written as ignore (255). --only leaves such a class out."
        )
    if json:
        return show_json(result)
    rows = ((side, result.patients[side], frames) for side, frames in result.frames.items())
    show_table(("split", "patients", "frames"), rows)
    say("Approval: " + ", ".join(f"{number:,} {basis}" for basis, number in result.review.items()))
    if left_out := [f"{number:,} {cause}" for cause, number in result.left_out.items() if number]:
        say(f"Left out: {', '.join(left_out)}")
    say(f"Wrote release {result.release} to {result.folder}")
    return suggest(f"open {result.folder / 'manifest.csv'}")
