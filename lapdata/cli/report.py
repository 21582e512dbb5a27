"""The report."""

from pathlib import Path
from typing import Annotated

import typer

from lapdata.cli.console import count, progress_bar, say, show_json, show_table, suggest, warn
from lapdata.cli.options import JsonOption, WorkspaceOption, open_workspace

app = typer.Typer()


@app.command()
def report(
    out: Annotated[
        Path | None, typer.Option(help="The page. Default: report.html in the workspace.")
    ] = None,
    names: Annotated[
        bool, typer.Option("--names", help="Show the team by name, not by role and number.")
    ] = False,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write one HTML page with the figures for a paper's methods section.

    Example: `lapdata report --out methods.html`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).report(out, names=names, progress=progress)
    facts = result.facts
    if any(group.leak for group in facts.leak_check.linked):
        warn("Linked patients are on different sides; `lapdata split --fix` ends that leak.")
    if facts.evaluation and any(side.changed or side.added for side in facts.evaluation.sides):
        warn("Annotations or the split have changed since the scores; run `lapdata evaluate`.")
    if json:
        return show_json(facts)
    total = facts.cohort.everybody.total
    size = f"{count(total.patients, 'patient')}, {count(total.frames, 'frame')}"
    say(f"Wrote {result.page}: {size}, {total.approved:,} approved.")
    if result.key:
        say("This key is not in the page:")
        show_table(("label", "stands for"), result.key.items())
    return suggest(f"open {result.page.resolve().as_uri()} in a browser")
