"""`lapdata score`."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import count, exit_on_problems, progress_bar, say, show_json, suggest, warn
from lapdata.cli.options import EncodingOption, JsonOption, RayOption
from lapdata.cli.score_views import (
    CsvOption,
    MergeOption,
    PooledOption,
    ToleranceOption,
    show_summary,
)

app = typer.Typer()


@app.command()
def score(
    predicted: Annotated[Path, typer.Argument(metavar="PRED", help="The predicted masks.")],
    truth: Annotated[Path, typer.Argument(metavar="TRUTH", help="True masks of the same names.")],
    classes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="One name a line, background first.")
    ] = None,
    merge: MergeOption = None,
    binary: Annotated[
        bool, typer.Option("--binary", help="255 is the object (class 1), not ignore.")
    ] = False,
    tolerance: ToleranceOption = 5.0,
    pooled_hd95: PooledOption = False,
    csv: CsvOption = None,
    encoding: EncodingOption = None,
    ray: RayOption = None,
    as_json: JsonOption = False,
) -> None:
    """Score a folder of masks against the true ones: Dice, IoU, HD95 and more. Needs no workspace.

    Pixel values are class ids. 0 is background, and 255 in the truth is left out.

    Example: `lapdata score predictions/ dataset/test/masks/ --csv scores.csv`
    """
    from lapdata.workflows.scoring.score import score as score_folders

    with progress_bar() as progress:
        result = score_folders(
            predicted,
            truth,
            classes=classes,
            merge=merge or (),
            binary=binary,
            tolerance=tolerance,
            pooled_hd95=pooled_hd95,
            csv=csv,
            encoding=encoding,
            ray=ray,
            progress=progress,
        )
    for note in result.notes:
        warn(note)
    if as_json:
        show_json(result.to_json())
    else:
        if result.frames:
            show_summary(result.summary, result.conventions)
        scored = f"Scored {count(len(result.frames), 'frame')}"
        if result.problems:
            say(f"INCOMPLETE. {scored} and left out {len(result.problems):,}, named below.")
            suggest("mend or remove those files, and score again")
        else:
            say(f"{scored}.")
            suggest(f"open {csv}" if csv else "add --csv FILE or --json for every frame's scores")
    exit_on_problems(result.problems)
