"""Bringing footage and annotations in, and saying whose they are."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import (
    count,
    exit_on_problems,
    progress_bar,
    say,
    show_json,
    show_table,
    suggest,
    warn,
)
from lapdata.cli.options import (
    ConfirmOption,
    EncodingOption,
    FormatOption,
    JsonOption,
    MapOption,
    RayOption,
    WorkspaceOption,
    open_workspace,
)

if TYPE_CHECKING:
    from lapdata.workflows.intake.importing import ImportResult
    from lapdata.workflows.intake.ingest import IngestResult
    from lapdata.workflows.intake.patients import PatientInfo

app = typer.Typer()
patients_app = typer.Typer(
    help="List patients, and correct whose footage is whose.", no_args_is_help=True
)
app.add_typer(patients_app, name="patients")

_NOTES_SHOWN = 20

PatientsOption = Annotated[
    Path | None,
    typer.Option(
        help="A CSV with file, patient, and optionally centre, procedure, split, start, end.",
        exists=True,
        dir_okay=False,
    ),
]
PatternOption = Annotated[
    str | None, typer.Option(help="A regular expression whose group takes the patient from a path.")
]


@app.command()
def ingest(
    paths: Annotated[
        list[Path], typer.Argument(help="Videos, stills, or folders of them.", exists=True)
    ],
    fps: Annotated[float, typer.Option(help="Frames to take for each second.")] = 1.0,
    exact: Annotated[
        bool, typer.Option("--exact", help="Take the nearest frame, not the cheapest one nearby.")
    ] = False,
    patients: PatientsOption = None,
    patient_pattern: PatternOption = None,
    encoding: EncodingOption = None,
    ray: RayOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Sample frames from videos, making a workspace if there is none.

    Without --patients, a sub-folder is a patient, a loose video is one, and loose stills are one
    together.

    Example: `lapdata ingest videos/`
    """
    from lapdata import Workspace

    opened = Workspace.open_or_init(workspace, sources=paths)
    with progress_bar() as progress:
        result = opened.ingest(
            paths,
            fps=fps,
            exact=exact,
            patients=patients,
            patient_pattern=patient_pattern,
            encoding=encoding,
            ray=ray,
            progress=progress,
        )
    added, known = count(result.frames_added, "frame"), count(result.files_known, "file")
    already = f"; {known} already known" * bool(result.files_known)
    _finish(result, json, f"Added {added} to {opened.root}{already}.")


@app.command("import")
def import_annotations(
    path: Annotated[Path, typer.Argument(help="A file or folder of annotations, or a pack.")],
    format: FormatOption = None,
    mapping: MapOption = None,
    patients: PatientsOption = None,
    patient_pattern: PatternOption = None,
    by: Annotated[str | None, typer.Option(help="Who made them, or whose pack it is.")] = None,
    approved: Annotated[
        bool, typer.Option("--approved", help="Reference data: record it as imported, unreviewed.")
    ] = False,
    revert: Annotated[
        bool, typer.Option("--revert", help="Take earlier versions too, undoing what came since.")
    ] = False,
    encoding: EncodingOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Take in annotations, or take back a LabelMe pack.

    Example: `lapdata import labelled/ --patients patients.csv --approved`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).import_annotations(
            path,
            format=format,
            mapping=mapping or (),
            patients=patients,
            patient_pattern=patient_pattern,
            by=by,
            approved=approved,
            revert=revert,
            encoding=encoding,
            progress=progress,
        )
    parts = [f"Took {count(result.taken, 'annotation')}"]
    parts += [f"added {count(result.frames_added, 'frame')}"] * bool(result.frames_added)
    parts += [f"{result.known:,} already known"] * bool(result.known)
    parts += [f"{result.outdated:,} out of date and not taken"] * bool(result.outdated)
    parts += [f"{result.unanswered:,} not answered yet"] * bool(result.unanswered)
    _finish(result, json, "; ".join(parts) + ".")


@patients_app.command("list")
def list_patients(json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """Show who is who, their sides and their links.

    Example: `lapdata patients list`
    """
    patients = open_workspace(workspace).patients()
    if json:
        return show_json(patients)
    if not patients:
        say("There is no patient yet.")
        return suggest("lapdata ingest VIDEOS")
    _show_patients(patients)
    return suggest("lapdata patients move FILE --to PATIENT if one is wrong, or lapdata status")


@patients_app.command()
def move(
    sources: Annotated[list[str], typer.Argument(help="File names, frame ids, or whole patients.")],
    to: Annotated[str, typer.Option(help="The right patient, who may be new.")],
    centre: Annotated[str, typer.Option(help="That patient's centre.")] = "",
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Give footage to the right patient. If that reveals a leak, name what it affects.

    Example: `lapdata patients move case07b.mp4 --to case07`
    """
    result = open_workspace(workspace).move(sources, to=to, centre=centre)
    for leak in result.leaks:
        warn(str(leak))
    if json:
        return show_json(result)
    say(f"Moved {count(result.frames, 'frame')} to {to} ({result.pseudonym}).")
    return suggest("lapdata patients list")


@patients_app.command()
def unlink(
    first: Annotated[str, typer.Argument(help="A patient's id or pseudonym.")],
    second: Annotated[str, typer.Argument(help="The patient who was wrongly linked to them.")],
    confirm: ConfirmOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Dismiss a false link between two patients, and undo the exclusions that it caused.

    It first shows the evidence and what would follow. Identical files cannot be dismissed.

    Example: `lapdata patients unlink case07 case08`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).unlink(first, second, confirm=confirm, progress=progress)
    if json:
        return show_json(result)
    for evidence in result.evidence:
        say(f"{'Dismissed' if result.done else 'Linked, as'}{':' * result.done} {evidence}")
    if result.together:
        say("They stay on one side all the same, as other patients link them.")
    for name, side in result.restored.items():
        where = f"back in {side}" if side else "given a side like a new patient"
        say(f"{name} {'is' if result.done else 'would be'} {where}.")
    for name, reason in result.excluded.items():
        say(f"{name} stays excluded: {reason}.")
    if result.done:
        return suggest("lapdata split")
    say("Nothing has been changed. Look at the footage: dismissing a true link leaks a patient.")
    return suggest(f"the same command with --confirm {result.code}")


def _finish(result: IngestResult | ImportResult, json: bool, summary: str) -> None:
    for line in (*result.notes[:_NOTES_SHOWN], *result.leaks):
        warn(str(line))
    if len(result.notes) > _NOTES_SHOWN:
        warn(f"... and {len(result.notes) - _NOTES_SHOWN:,} more notes, which --json lists")
    if json:
        show_json(result)
    else:
        if result.patients:
            _show_patients(result.patients)
        say(summary)
        again = "put right what is named below and run it again, or go on with lapdata status"
        suggest(again if result.problems else "lapdata status")
    exit_on_problems(result.problems)


def _show_patients(patients: Sequence[PatientInfo]) -> None:
    columns: dict[str, list[object]] = {
        "patient": [p.name for p in patients],
        "centre": [p.centre for p in patients],
        "pseudonym": [p.pseudonym for p in patients],
        "frames": [p.frames for p in patients],
        "split": [p.split for p in patients],
        "videos": ["\n".join(p.videos) for p in patients],
    }
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    show_table(list(filled), zip(*filled.values(), strict=True))
    for patient in patients:
        if patient.links:
            say(f"{patient.name} stays on one side with {'; '.join(patient.links)}")
        if patient.split_reason:
            say(f"{patient.name} is {patient.split}: {patient.split_reason}")
