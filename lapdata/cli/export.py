"""Writing the approved frames as a data set."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import count, progress_bar, say, show_json, show_table, suggest, warn
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace

app = typer.Typer()
releases = typer.Typer()
app.add_typer(releases, name="releases")

OutOption = Annotated[Path | None, typer.Option(help="Default: a new folder under exports/.")]
ReleaseArgument = Annotated[str, typer.Argument(help="A release's id, its start, or its folder.")]

_MOST_SHOWN = 5


@app.command()
def export(
    split: Annotated[str, typer.Option(help="by-patient, by-centre or none.")] = "by-patient",
    format: Annotated[
        list[str] | None,
        typer.Option(help="masks (the default), coco, yolo, nnunet, labelme or clips. Repeatable."),
    ] = None,
    out: OutOption = None,
    merge: Annotated[
        list[str] | None, typer.Option(help='Classes to write as one: "a,b". Repeatable.')
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(help="Write just this class. Repeatable.")
    ] = None,
    clip_frames: Annotated[int, typer.Option(help="Pictures in a clip: an odd number.")] = 5,
    clip_spacing: Annotated[
        float | None, typer.Option(help="Seconds between them. Default: as they were sampled.")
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
            clip_frames=clip_frames,
            clip_spacing_s=clip_spacing,
            progress=progress,
        )
    if result.partly_known:
        warn(
            f"In {count(result.partly_known, 'frame')} nobody looked for some class, so their "
            "background is written as ignore (255). --only leaves such a class out."
        )
    if partly := result.left_out.get("partly known"):
        warn(
            f"Left out {count(partly, 'frame')} in which nobody looked for some class: YOLO would "
            "call it absent. --only leaves such a class out instead."
        )
    if result.yolo:
        warn(str(result.yolo))
    if result.still_clips:
        warn(
            f"{count(result.still_clips, 'clip')} had no neighbour, and repeat one picture. "
            "Ingest the videos, or give another --clip-spacing."
        )
    if json:
        return show_json(result)
    rows = ((side, result.patients[side], frames) for side, frames in result.frames.items())
    show_table(("split", "patients", "frames"), rows)
    say("Approval: " + ", ".join(f"{number:,} {basis}" for basis, number in result.review.items()))
    if left_out := [f"{number:,} {cause}" for cause, number in result.left_out.items() if number]:
        say(f"Left out: {', '.join(left_out)}")
    if centres := [f"{label} is {name}" for label, name in result.centre_names.items()]:
        say(f"Centres, whose names are not in the export: {', '.join(centres)}")
    say(f"Wrote release {result.release} to {result.folder}")
    return suggest(f"open {result.folder / 'DATASHEET.md'}")


@releases.callback(invoke_without_command=True)
def list_releases(
    context: typer.Context, json: JsonOption = False, workspace: WorkspaceOption = None
) -> None:
    """List what was exported, compare two releases, or write one again.

    Example: `lapdata releases`
    """
    if context.invoked_subcommand:
        context.obj = workspace
        return None
    found = open_workspace(workspace).releases()
    if json:
        return show_json(found)
    if not found:
        say("Nothing has been exported.")
        return suggest("lapdata export")
    rows = (
        (
            *(one.id, one.created_at[:16].replace("T", " "), one.split, ", ".join(one.formats)),
            *(one.patients, sum(one.frames.values()), "spoiled" if one.spoiled else ""),
        )
        for one in found
    )
    show_table(("release", "made (UTC)", "split", "formats", "patients", "frames", ""), rows)
    for one in found:
        if one.spoiled:
            say(f"{one.id} is spoiled: {'; '.join(one.spoiled)}")
    return suggest(f"lapdata releases rebuild {found[-1].id} --out FOLDER")


@releases.command()
def compare(
    context: typer.Context,
    first: ReleaseArgument,
    second: ReleaseArgument,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show the frames and classes that differ from the first release to the second.

    Example: `lapdata releases compare exports/1 exports/2`
    """
    found = open_workspace(workspace or context.obj).compare_releases(first, second)
    if json:
        return show_json(found)
    kinds = {"added": found.added, "removed": found.removed, "changed": found.changed}
    kinds["moved"] = list(found.moved)
    rows = [
        (kind, len(ids), " ".join(ids[:_MOST_SHOWN]) + " ..." * (len(ids) > _MOST_SHOWN))
        for kind, ids in kinds.items()
    ]
    title = f"From {found.first} to {found.second}"
    show_table(("", "frames", ""), [*rows, ("unchanged", found.unchanged, "")], title)
    for before, after in sorted(set(found.moved.values())):
        say(f"Moved: {before} to {after}")
    for class_id, (old, new) in found.classes.items():
        say(f"Class {class_id}: {old or '(none)'} to {new or '(none)'}")
    if found.formats[0] != found.formats[1]:
        say("Formats: " + " to ".join(map("+".join, found.formats)))
    return suggest("lapdata log FRAME shows a frame's history")


@releases.command()
def rebuild(
    context: typer.Context,
    release: ReleaseArgument,
    out: OutOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write a release again, byte for byte.

    Example: `lapdata releases rebuild 3fa2 --out dataset`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace or context.obj).rebuild_release(release, out, progress)
    if result.spoiled:
        warn(f"This release is spoiled: {'; '.join(result.spoiled)}")
    if json:
        return show_json(result)
    say(f"Wrote release {result.id} to {result.folder}, with the checksums that it had")
    return suggest("lapdata releases")
