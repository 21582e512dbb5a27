"""`lapdata convert`."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import count, exit_on_problems, progress_bar, say, show_json, suggest, warn
from lapdata.cli.options import EncodingOption, FormatOption, JsonOption, MapOption

app = typer.Typer()


@app.command()
def convert(
    source: Annotated[
        Path, typer.Argument(metavar="SRC", exists=True, help="An annotation file or a folder.")
    ],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The folder for the masks.")],
    classes: Annotated[
        Path,
        typer.Option(exists=True, dir_okay=False, help="One class name a line, background first."),
    ],
    format: FormatOption = None,
    mapping: MapOption = None,
    encoding: EncodingOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn annotation files into PNG masks of class ids. Needs no workspace.

    Example: `lapdata convert annotated/ masks/ --classes labels.txt`
    """
    from lapdata.workflows.intake import convert as workflow

    with progress_bar() as progress:
        result = workflow.convert(
            source,
            out,
            classes,
            format=format,
            mapping=mapping or (),
            encoding=encoding,
            progress=progress,
        )
    if as_json:
        show_json(result)
    else:
        failed = f"; {count(len(result.problems), 'input')} failed" if result.problems else ""
        say(f"Wrote {count(len(result.masks), 'mask')} to {out}{failed}.")
        if result.in_subfolders:
            say(f"Names repeat, so {result.in_subfolders:,} of them kept their sub-folders.")
        if result.partly_known:
            say(f"In {result.partly_known:,} of them, 0 may hide a class that nobody looked for.")
    for note in result.notes:
        warn(note)
    exit_on_problems(result.problems)
    if not as_json:
        suggest(f"lapdata score PREDICTIONS {out}  (the pixels are class ids, so they look black)")
