"""Auditing anybody's train, val and test folders."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import (
    count,
    exit_on_problems,
    progress_bar,
    say,
    show_json,
    suggest,
    warn,
)
from lapdata.cli.options import EncodingOption, JsonOption

app = typer.Typer()


@app.command()
def leaks(
    folder: Annotated[Path, typer.Argument(help="The folder above train/, val/ and test/.")],
    patients: Annotated[
        Path | None, typer.Option(help="A CSV with the columns file and patient.")
    ] = None,
    patient_pattern: Annotated[
        str | None, typer.Option(help="A regular expression that finds the patient in a path.")
    ] = None,
    encoding: EncodingOption = None,
    sheet: Annotated[Path, typer.Option(help="Where to draw the matches.")] = Path("leaks.jpg"),
    json: JsonOption = False,
) -> None:
    r"""Find patients, copies and neighbouring frames that are on two sides of a data set.

    It needs no workspace, and exits 1 if it finds any.

    Example: `lapdata leaks dataset --patient-pattern 'video(\d+)'`
    """
    import lapdata

    with progress_bar() as progress:
        audit = lapdata.leaks(
            folder,
            patients=patients,
            patient_pattern=patient_pattern,
            encoding=encoding,
            sheet=sheet,
            progress=progress,
        )
    for note in audit.notes:
        warn(note)
    if json:
        show_json(audit)
    else:
        for one in audit.patients or ():
            files = ", ".join(f"{count(n, 'file')} in {side}" for side, n in one.files.items())
            say(f"patient {one.patient}{one.centre and f' of {one.centre}'}: {files}")
        for match in audit.matches:
            say(f"{match.kind}: {match.first}  {match.second}")
        say("Audited: " + ", ".join(f"{n:,} in {side}" for side, n in audit.files.items()))
        if audit.leaks:
            shared = (
                "" if audit.patients is None else f"{count(len(audit.patients), 'patient')} and "
            )
            say(f"Across sides: {shared}{count(len(audit.matches), 'pair')} of pictures.")
            suggest(f"open {audit.sheet}" if audit.sheet else "split the data again, by patient")
        else:
            say("No leak was found.")
            suggest(
                "add --patients or --patient-pattern, to look for shared patients too"
                if audit.patients is None
                else "lapdata score PRED TRUTH, on the test side"
            )
    exit_on_problems(audit.problems)
    if audit.leaks:
        raise typer.Exit(1)
