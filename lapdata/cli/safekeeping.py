"""`lapdata verify` and `lapdata backup`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, exit_on_problems, progress_bar, say, show_json, suggest, warn
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace
from lapdata.domain.faults import Check

if TYPE_CHECKING:
    from lapdata.workflows.safekeeping.verify import VerifyResult

app = typer.Typer()

_MOST_NAMED = 20


@app.command()
def verify(
    repair: Annotated[
        bool, typer.Option("--repair", help="Make lost or damaged pictures and masks again.")
    ] = False,
    videos: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="Look here for videos that have moved. Repeatable."),
    ] = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the database, every recorded file, the approvals, the split and the privacy gate.

    It changes nothing without --repair or --videos, and exits 1 on a fault.

    Example: `lapdata verify --repair`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).verify(
            repair=repair, videos=videos or (), progress=progress
        )
    if as_json:
        show_json(result)
    else:
        _show(result)
        if not result.faults:
            suggest("lapdata backup DIR")
        elif not repair and any(fault.may_be_repaired for fault in result.faults):
            suggest("lapdata verify --repair")
        else:
            suggest("put right what is named above, then lapdata verify --repair")
    if result.faults:
        raise typer.Exit(1)


def _show(result: VerifyResult) -> None:
    for check in Check:
        _list(f"Faults in {check}:", [fault for fault in result.faults if fault.check is check])
    _list("Repaired:", result.repaired)
    _list("Videos found again:", result.found_videos)
    _list("Videos that are no longer where they were:", result.moved_videos)
    if result.moved_videos:
        say("To say where they are now, run `lapdata verify --videos FOLDER`.")
    for note in result.notes:
        warn(note)
    if result.leftovers_removed:
        say(f"Removed {count(result.leftovers_removed, 'half-written file')}.")
    checked = f"{count(result.files, 'file')} and {count(result.revisions, 'revision')}"
    left = " left" if result.repaired else ""
    say(f"Checked the database, {checked}: {count(len(result.faults), 'fault')}{left}.")


def _list(title: str, items: Sequence[object]) -> None:
    if items:
        say(title)
    for item in items[:_MOST_NAMED]:
        say(f"  {item}")
    if len(items) > _MOST_NAMED:
        say(f"  and {len(items) - _MOST_NAMED:,} more, which --json names")


@app.command()
def backup(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new folder, or an earlier backup.")
    ],
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Go on without files that are lost for good.")
    ] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the workspace, also while other commands run. The copy opens as a workspace.

    A second backup to the same folder copies only what is new. It holds patients' names.

    Example: `lapdata backup /mnt/archive/study`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).backup(
            folder, skip_damaged=skip_damaged, progress=progress
        )
    if as_json:
        show_json(result)
    elif result.finished:
        files = f"{count(result.files, 'file')}, {result.copied:,} of them copied now"
        without = f", without {count(len(result.problems), 'damaged file')}"
        say(f"{result.folder} has the database and {files}{without if result.problems else ''}.")
        suggest(shlex.join(["lapdata", "verify", "--workspace", str(result.folder)]))
    else:
        say(f"Not backed up, because of {count(len(result.problems), 'damaged file')}.")
        suggest("lapdata verify --repair; for what that cannot mend, back up with --skip-damaged")
    exit_on_problems(result.problems)
