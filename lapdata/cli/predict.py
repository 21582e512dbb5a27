"""`lapdata predict`."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import count, exit_on_problems, progress_bar, say, show_json, suggest
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace
from lapdata.cli.train import DeviceOption

app = typer.Typer()


@app.command()
def predict(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", exists=True, help="A picture or a folder of them.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the masks.")],
    run: Annotated[str | None, typer.Option(help="Default: the latest finished run.")] = None,
    device: DeviceOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a run's mask for each picture: DIR/NAME.png, class ids at the picture's size.

    Example: `lapdata predict stills/ --out masks/`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).predict(
            path, out, run=run, device=device, progress=progress
        )
    if as_json:
        show_json(result)
    else:
        failed = f"; {count(len(result.problems), 'picture')} failed" if result.problems else ""
        say(f"Run {result.run} wrote {count(len(result.masks), 'mask')} to {out}{failed}.")
        say("Values: " + ", ".join(f"{value} {name}" for value, name in result.classes.items()))
    exit_on_problems(result.problems)
    if not as_json:
        suggest(f"lapdata score {out} TRUTH  (the pixels are class ids, so they look black)")
