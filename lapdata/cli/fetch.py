"""Gathering what a machine with no internet needs."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import exit_on_problems, progress_bar, say, show_json, show_table, suggest
from lapdata.cli.options import JsonOption

app = typer.Typer()

_USES_NAMED = 3


@app.command()
def fetch(
    folder: Annotated[Path, typer.Argument(help="Where to put it all.")],
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Just what this needs: screen, select, propagate, check, assist, label-studio, a "
            "recipe, or a hub repository. Repeatable.",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Tell the sizes, and download nothing.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Gather model weights and Label Studio, for a machine with no internet.

    It needs no workspace. Run again, it checks what is there and resumes the rest. Label Studio's
    packages, about 300 MB, are for the kind of system and the Python that fetched them.

    Example: `lapdata fetch offline --only screen --only amay-net --only label-studio`
    """
    import lapdata

    with progress_bar() as progress:
        result = lapdata.fetch(folder, only=only or (), dry_run=dry_run, progress=progress)
    if json:
        show_json(result)
    elif not result.parts:
        say("That needs no download.")
        suggest("lapdata train")
    else:
        rows = (
            (part.name, _megabytes(part.size), part.state, part.made_for or _some(part.needed_by))
            for part in result.parts
        )
        show_table(("part", "MB", "state", "for"), rows)
        if result.problems:
            suggest("the same command again, which keeps what it has")
        elif any(part.state == "missing" for part in result.parts):
            suggest("the same command without --dry-run")
        else:
            suggest(
                f"copy {folder} to the other machine, and there set LAPDATA_OFFLINE to its path"
            )
    exit_on_problems(result.problems)


def _megabytes(size: int | None) -> str:
    return "?" if size is None else f"{size / 1e6:,.0f}"


def _some(uses: list[str]) -> str:
    more = len(uses) - _USES_NAMED
    return ", ".join(uses[:_USES_NAMED]) + (f" and {more} more" if more > 0 else "")
