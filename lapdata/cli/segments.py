"""`lapdata segments`."""

from typing import Annotated

import typer

from lapdata.cli.console import (
    count,
    exit_on_problems,
    progress_bar,
    say,
    show_json,
    show_table,
    suggest,
)
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace
from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.segments import Segment, clock, parse_segment

app = typer.Typer()


@app.command()
def segments(
    video: Annotated[str | None, typer.Argument(help="A video's name, path or id.")] = None,
    set_to: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="START-END", help="A stretch worth annotating. Repeatable."),
    ] = None,
    whole: Annotated[bool, typer.Option("--whole", help="All of it is worth annotating.")] = False,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show videos as timelines of thumbnails, and set the stretches that are worth annotating.

    Example: `lapdata segments case07.mp4 --set 1:02:00-1:09:30 --set 2:15:00-2:20:00`
    """
    if set_to and whole:
        raise UsageError("give either --set or --whole, not both")
    wanted = [_parse(text) for text in set_to or ()] if set_to or whole else None
    with progress_bar() as progress:
        result = open_workspace(workspace).segments(video, set_to=wanted, progress=progress)
    if json:
        show_json(result)
    else:
        rows = (
            (
                v.id,
                v.source,
                clock(v.duration_s),
                v.summary,
                f"{v.frames_in_segments} of {v.frames}",
            )
            for v in result.videos
        )
        show_table(("id", "video", "length", "worth annotating", "frames"), rows)
        if result.frames_added:
            say(f"Added {count(result.frames_added, 'frame')}.")
        say(f"The timelines are in {result.page}")
        suggest("lapdata select 50" if wanted else "lapdata segments VIDEO --set START-END")
    exit_on_problems(result.problems)


def _parse(text: str) -> Segment:
    start, dash, end = text.replace("–", "-").partition("-")
    try:
        if not dash:
            raise InputError("write it as START-END")
        return parse_segment(start.strip(), end.strip())
    except InputError as error:
        raise UsageError(f'--set "{text}": {error}') from error
