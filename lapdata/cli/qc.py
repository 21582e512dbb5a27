"""The privacy gate, and the group of commands that it shares with quality control."""

from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, progress_bar, say, show_json, show_table, suggest, warn
from lapdata.cli.options import (
    DeviceOption,
    FramesArgument,
    JsonOption,
    RayOption,
    WorkspaceOption,
    open_workspace,
)

if TYPE_CHECKING:
    from lapdata.workflows.privacy.held import HeldResult

app = typer.Typer()
qc_app = typer.Typer(help="Find wrong labels, and keep the privacy gate.", no_args_is_help=True)
app.add_typer(qc_app, name="qc")

ReasonOption = Annotated[str, typer.Option(help="For the frame's log.")]
ThroughOption = Annotated[
    str | None, typer.Option(metavar="FRAME", help="The last frame of a whole stretch.")
]
_STRETCHES_SHOWN = 20


@qc_app.command()
def screen(
    imported: Annotated[
        bool, typer.Option("--imported", help="Also imports that are approved or hold a label.")
    ] = False,
    device: DeviceOption = None,
    ray: RayOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Screen the frames now, and hold those filmed outside the body.

    Example: `lapdata qc screen`
    """
    with progress_bar() as progress:
        opened = open_workspace(workspace)
        result = opened.screen(imported=imported, device=device, ray=ray, progress=progress)
    show_json(result) if json else _show_held(result)


@qc_app.command()
def held(json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Write a page of the held frames, by stretch of time.

    Example: `lapdata qc held`
    """
    result = open_workspace(workspace).held()
    show_json(result) if json else _show_held(result)


def _show_held(result: HeldResult) -> None:
    if result.stretches:
        shown = result.stretches[:_STRETCHES_SHOWN]
        rows = ((s.source, s.span, len(s.frames), s.frames[0], s.frames[-1]) for s in shown)
        show_table(("source", "time", "frames", "first", "last"), rows)
        if more := len(result.stretches) - len(shown):
            say(f"... and {more:,} more.")
    say(f"Held: {result.held:,} of {count(result.frames, 'frame')}.")
    if not result.screen_on:
        warn("lapdata.toml turns the screen off: nothing is screened, and other frames pass.")
    elif result.imported:
        say(f"Imported, and not screened without --imported: {result.imported:,}.")
    if result.held:
        say(f"Look through them in {result.page}")
    if result.unscreened:
        say(f"Not screened yet: {result.unscreened:,}.")
        suggest("lapdata qc screen")
    else:
        suggest("lapdata qc release FIRST --through LAST" if result.held else "lapdata status")


@qc_app.command()
def hold(
    frames: FramesArgument,
    through: ThroughOption = None,
    reason: ReasonOption = "",
    workspace: WorkspaceOption = None,
) -> None:
    """Keep frames from people, training and exports.

    Example: `lapdata qc hold 3fa9 --through 81c0 --reason "shows a face"`
    """
    chosen = open_workspace(workspace).hold(frames, reason, through=through)
    say(f"{count(len(chosen), 'frame')} held. Packs and exports written earlier are not changed.")
    suggest("lapdata qc held")


@qc_app.command()
def release(
    frames: FramesArgument,
    through: ThroughOption = None,
    reason: ReasonOption = "",
    workspace: WorkspaceOption = None,
) -> None:
    """Let held frames through the gate, whatever the screen says.

    Example: `lapdata qc release 3fa9 --through 81c0`
    """
    chosen = open_workspace(workspace).release(frames, reason, through=through)
    say(f"{count(len(chosen), 'frame')} released.")
    suggest("lapdata review assign")


@qc_app.command()
def blackout(
    video: Annotated[str | None, typer.Argument(help="A video's name, path or id.")] = None,
    centre: Annotated[
        str | None, typer.Option(help='All frames of a centre. "" is patients with none.')
    ] = None,
    add: Annotated[
        list[str] | None,
        typer.Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="A region, in percent. Repeatable."),
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove its earlier regions.")] = False,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Black out regions where a recorder burns in a name; list them, or preview them.

    Example: `lapdata qc blackout case07.mp4 --add 0,0,40,10`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).blackout(
            video, centre=centre, add=add or (), clear=clear, progress=progress
        )
    if json:
        show_json(result)
        return
    if result.blackouts:
        rows = (
            (one.video or f'centre "{one.centre}"', "  ".join(one.regions))
            for one in result.blackouts
        )
        show_table(("of", "black, in percent"), rows)
    else:
        say("No region is blacked out.")
    if result.preview:
        say(f"The preview is in {result.preview}")
    for note in result.notes:
        warn(note)
    for earlier in (*(f"the export of release {key}" for key in result.releases), *result.packs):
        warn(f"Written earlier and not changed: {earlier}")
    if add:
        say("Packs, reports and videos that were written or sent elsewhere are not changed.")
    suggest(
        "lapdata review sync, which replaces the pictures in Label Studio"
        if add or clear
        else "lapdata qc blackout VIDEO --add 0,0,40,10"
    )
