"""Showing and setting the split."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, progress_bar, say, show_json, show_table, suggest, warn
from lapdata.cli.options import ConfirmOption, JsonOption, WorkspaceOption, open_workspace

if TYPE_CHECKING:
    from lapdata.workflows.splits.split_summary import SplitSummary, Spoiled

app = typer.Typer()

_FRAMES_NAMED = 8


@app.command()
def split(
    ratios: Annotated[
        str | None, typer.Option(help="Of train, val and test. Default: 70/10/20.")
    ] = None,
    external: Annotated[
        list[str] | None,
        typer.Option(help="Hold this whole centre out as an external test set. Repeatable."),
    ] = None,
    published: Annotated[
        str | None, typer.Option(help="Take a data set's own split: cholecseg8k, dsad, ...")
    ] = None,
    folds: Annotated[
        int | None, typer.Option(help="How many folds divide train and val. Default: 5.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Another seed may give another split.")] = None,
    fix: Annotated[bool, typer.Option("--fix", help="Fix the split now.")] = False,
    anew: Annotated[
        bool, typer.Option("--anew", help="Say what a new split would spoil. --confirm makes it.")
    ] = False,
    confirm: ConfirmOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Show the split of the patients and, before it is fixed, set it.

    Example: `lapdata split --ratios 60/20/20 --external north`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).split(
            ratios=ratios,
            external=external,
            published=published,
            folds=folds,
            seed=seed,
            fix=fix,
            anew=anew,
            confirm=confirm,
            progress=progress,
        )
    if json:
        return show_json(result)
    _show(result)
    if result.spoiled:
        _show_spoiled(result.spoiled)
    if not result.sides:
        return suggest("lapdata ingest VIDEOS")
    if result.fixed:
        say("The split is fixed: new patients are added, and nobody moves.")
        return suggest("lapdata status")
    if anew:
        say("Nothing has been changed.")
        return suggest(f"the same command with --confirm {result.code}")
    say("The split is not fixed yet. The first command that needs it fixes it.")
    return suggest("lapdata split --fix")


def _show(result: SplitSummary) -> None:
    sides = list(result.sides.values())
    rows = [
        ("patients", [len(side.patients) for side in sides]),
        ("frames", [side.frames for side in sides]),
        ("approved frames", [side.approved for side in sides]),
    ]
    for label, counts in (
        ("frames with", [side.classes for side in sides]),
        ("patients from", [side.centres for side in sides]),
        ("patients of", [side.procedures for side in sides]),
    ):
        names = dict.fromkeys(name for one in counts for name in one)
        rows += [(f"{label} {name}", [one.get(name, 0) for one in counts]) for name in names]
    if sides:
        shares = (
            (name, *(f"{number:,} ({number / sum(row):.0%})" for number in row))
            for name, row in rows
            if any(row)
        )
        show_table(("", *result.sides), shares)
    say(f"Ratios: {'/'.join(f'{100 * ratio:.3g}' for ratio in result.plan.ratios)}")
    if sizes := sorted(Counter(result.folds.values()).items()):
        say(f"Patients in the folds of train and val: {', '.join(str(n) for _, n in sizes)}")
    for first, second, reason in result.links:
        say(f"Linked: {first} and {second}, as {reason}")
    for first, second, reason in result.unlinked:
        say(f"Unlinked: {first} and {second}, whom the guard had linked as {reason}")
    for pseudonym, reason in result.excluded.items():
        say(f"Excluded: {pseudonym} ({reason})")
    for note in result.notes:
        warn(note)


def _show_spoiled(spoiled: Spoiled) -> None:
    say(f"{count(spoiled.moved, 'patient')} on another side than before.")
    for cause, names in (
        ("Runs that used patients who are now held out", spoiled.runs),
        (
            "Held-out frames that a model chose or pre-annotated, which no score uses",
            spoiled.biased,
        ),
        ("Annotated frames that are less held out than before", spoiled.exposed),
        ("Releases that keep the old split", spoiled.releases),
    ):
        shown = ", ".join(names[:_FRAMES_NAMED]) or "none"
        more = len(names) - _FRAMES_NAMED
        say(f"{cause}: {shown}" + (f" and {more:,} more (see --json)" if more > 0 else ""))
