"""Quality control and the privacy gate."""

from typing import Annotated

import typer

from lapdata.cli.console import count, say, suggest
from lapdata.cli.options import FramesArgument, WorkspaceOption, open_workspace

app = typer.Typer()
qc_app = typer.Typer(
    help="Hold frames at the privacy gate, and release them.", no_args_is_help=True
)
app.add_typer(qc_app, name="qc")

ReasonOption = Annotated[str, typer.Option(help="For the frame's log.")]


@qc_app.command()
def hold(
    frames: FramesArgument, reason: ReasonOption = "", workspace: WorkspaceOption = None
) -> None:
    """Keep frames from people, training and exports.

    Example: `lapdata qc hold 3fa9 --reason "shows a face"`
    """
    held = open_workspace(workspace).hold(frames, reason)
    say(f"{count(len(held), 'frame')} held. Packs and exports written earlier are not changed.")
    suggest("lapdata frames --flag out_of_body")


@qc_app.command()
def release(
    frames: FramesArgument, reason: ReasonOption = "", workspace: WorkspaceOption = None
) -> None:
    """Let held frames through the gate again.

    Example: `lapdata qc release 3fa9`
    """
    say(f"{count(len(open_workspace(workspace).release(frames, reason)), 'frame')} released.")
    suggest("lapdata review assign")
