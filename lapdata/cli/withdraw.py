"""`lapdata withdraw`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, exit_on_problems, progress_bar, say, show_json, suggest, warn
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace

if TYPE_CHECKING:
    from lapdata.workflows.privacy.withdraw_rows import Holdings

app = typer.Typer()

_SOURCES_NAMED = 20


@app.command()
def withdraw(
    patient: Annotated[str, typer.Argument(help="The patient's id or pseudonym.")],
    centre: Annotated[str | None, typer.Option(help="Where two centres use the same id.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Erase. This cannot be undone.")] = False,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase a patient whose consent is withdrawn. Without --yes, only show what would go.

    It also lists what it cannot erase. Source videos are never touched.

    Example: `lapdata withdraw case07 --yes`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).withdraw(
            patient, centre=centre, erase=yes, progress=progress
        )
    again = ["lapdata", "withdraw", patient, *([] if centre is None else ["--centre", centre])]
    if as_json:
        show_json(result)
    else:
        if result.holdings:
            _show(result.holdings, erased=result.withdrawn_at is not None)
        elif result.withdrawn_at:
            say(f"This patient was withdrawn on {result.withdrawn_at[:10]}.")
        for note in result.notes:
            warn(note)
        if not result.finished:
            say("The erasure is not finished." if result.withdrawn_at else "Nothing was changed.")
            first = "put right what is named below, then " if result.problems else ""
            suggest(f"{first}{shlex.join(again)} --yes")
        elif result.holdings:
            suggest("see to the copies above; lapdata does not keep that list")
        else:
            suggest("lapdata status")
    exit_on_problems(result.problems)


def _show(patient: Holdings, *, erased: bool) -> None:
    whose = ", ".join(filter(None, (patient.pseudonym, patient.centre)))
    amounts = (
        f"{count(patient.frames, 'frame')}, {count(patient.annotations, 'annotation')} and "
        f"{count(patient.verdicts, 'verdict')}"
    )
    say(f'{"Erased" if erased else "This would erase"} "{patient.name}" ({whose}): {amounts}.')
    if patient.former_names:
        say(f"Their former names go too: {', '.join(patient.former_names)}.")
    if patient.moved_to:
        warn(
            f'Their footage was moved to "{patient.moved_to}", and stays unless you withdraw them.'
        )
    if patient.linked:
        warn(
            f"These share footage with them, and keep theirs: {', '.join(patient.linked)}. "
            "Withdraw any who is the same person."
        )
    say("lapdata cannot erase:")
    for line in _sources(patient.sources):
        say(f"  {line}")
    for release, folder in patient.releases.items():
        say(f"  copies of release {release}" + (f", last written to {folder}" if folder else ""))
    if patient.people:
        say(f"  packs outside the workspace's packs/, for {', '.join(patient.people)}")
    for run in patient.runs:
        say(f"  what run {run} has learnt, and copies of it")
    say("  your backups and patient tables, and reports, scores and overlays written with --out")
    if patient.releases or patient.runs:
        say(f"Those releases and runs {'are' if erased else 'would be'} marked.")


def _sources(paths: list[str]) -> list[str]:
    if len(paths) <= _SOURCES_NAMED:
        return [f"the source {path}" for path in paths]
    folders = Counter(Path(path).parent for path in paths)
    return [
        f"{count(n, 'source')} in {folder} (--json names them)" for folder, n in folders.items()
    ]
