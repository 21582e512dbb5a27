"""`qc check`: annotations that are likely to be wrong."""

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
from lapdata.cli.options import DeviceOption, JsonOption, WorkspaceOption, open_workspace
from lapdata.cli.qc import qc_app
from lapdata.domain.findings import NOTABLE

if TYPE_CHECKING:
    from lapdata.workflows.quality.qc_check import CheckResult


@qc_app.command()
def check(
    model: Annotated[
        bool, typer.Option(help="Also look for missing, swapped and shifted masks with a model.")
    ] = True,
    top: Annotated[int, typer.Option(min=1, help="How many findings the table shows.")] = 20,
    device: DeviceOption = None,
    as_json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Rank annotations by how likely they are to be wrong, each with a reason.

    Findings approve and change nothing. The model judges training patients only, and fixes the
    split.

    Example: `lapdata qc check`
    """
    with progress_bar() as progress:
        result = open_workspace(workspace).check(model=model, device=device, progress=progress)
    for note in result.not_checked:
        warn(note)
    if as_json:
        show_json(result.findings)
    else:
        _show(result, top)
    exit_on_problems(result.problems)


def _show(result: CheckResult, top: int) -> None:
    if not result.frames:
        say("There is no annotation to check yet.")
        suggest("lapdata status")
        return
    shown = result.findings[:top]
    if shown:
        rows = ((f.frame, f.state, f"{f.suspicion:.2f}", f.message) for f in shown)
        show_table(("frame", "state", "suspicion", "finding"), rows)
    suspect = {finding.frame for finding in result.findings if finding.suspicion >= NOTABLE}
    say(
        f"The rules checked {count(result.frames, 'frame')} and the model {result.by_model:,}: "
        f"{len(suspect):,} to look at."
    )
    if rest := len(result.findings) - len(shown):
        say(f"--top or --json shows {count(rest, 'more finding')}.")
    if suspect:
        suggest('lapdata browse, with the view "suspect labels"; or lapdata review reopen FRAME')
    else:
        suggest("lapdata status")
