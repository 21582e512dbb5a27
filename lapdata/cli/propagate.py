"""`lapdata propagate`."""

from typing import Annotated

import typer

from lapdata.cli.console import count, exit_on_problems, progress_bar, say, show_json, suggest
from lapdata.cli.options import DeviceOption, JsonOption, WorkspaceOption, open_workspace

app = typer.Typer()


@app.command()
def propagate(
    frames: Annotated[
        list[str] | None,
        typer.Argument(help="Annotated frames' ids, or their starts. Default: all of them."),
    ] = None,
    seconds: Annotated[float, typer.Option(help="The farthest to go, each way.")] = 10.0,
    device: DeviceOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Carry annotated frames' shapes to their unlabelled neighbours, as proposals.

    It stops where the scene changes or its confidence falls.
    Examples: `lapdata propagate`, `lapdata propagate 3fa9 --seconds 5`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).propagate(
            frames or (), seconds=seconds, device=device, progress=progress
        )
    if as_json:
        show_json(result)
    else:
        new = count(len(result.carried), "new proposal")
        say(f"{new} from {count(result.sources, 'annotated frame')}.")
        if result.stops:
            stops = (f"{stop} ({times:,})" for stop, times in result.stops.most_common())
            say(f"Stopped by: {', '.join(stops)}.")
        say("Val, test and external frames get none, so that no model shapes their truth.")
        suggest("lapdata review assign")
    exit_on_problems(result.problems)
