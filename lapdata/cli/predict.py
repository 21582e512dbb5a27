"""`lapdata predict`."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import count, exit_on_problems, progress_bar, say, show_json, suggest
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace
from lapdata.cli.train import DeviceOption
from lapdata.domain.errors import UsageError

app = typer.Typer()


@app.command()
def predict(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="[PATH]", exists=True, help="A picture or a folder of them."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the masks.")
    ] = None,
    limit: Annotated[int, typer.Option(help="With no PATH: the most frames to do.")] = 500,
    run: Annotated[str | None, typer.Option(help="Default: the latest finished run.")] = None,
    device: DeviceOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pre-annotate the frames that wait for an annotator, or write masks for any pictures.

    With a PATH, each picture gets DIR/NAME.png: class ids at the picture's size.
    Examples: `lapdata predict`, `lapdata predict stills/ --out masks/`
    """
    if path is None and out is None:
        return _preannotate(workspace, run, limit, device, as_json)
    if path is None or out is None:
        raise UsageError("give PATH and --out together, or neither to pre-annotate waiting frames")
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
    return None


def _preannotate(
    workspace: Path | None, run: str | None, limit: int, device: str | None, as_json: bool
) -> None:
    with progress_bar() as progress:
        result = open_workspace(workspace).preannotate(
            run=run, limit=limit, device=device, progress=progress
        )
    if as_json:
        show_json(result)
    else:
        say(f"Run {result.run} made proposals for {count(len(result.frames), 'waiting frame')}.")
        say("Val, test and external frames get none, so that no model shapes their truth.")
        suggest("lapdata predict again for the rest" if result.more else "lapdata review assign")
    exit_on_problems(result.problems)
