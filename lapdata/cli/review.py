"""Handing frames out, and verdicts at the terminal."""

from collections import Counter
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
)
from lapdata.cli.holds import telling_holds
from lapdata.cli.options import FramesArgument, JsonOption, WorkspaceOption, open_workspace
from lapdata.domain.errors import UsageError

if TYPE_CHECKING:
    from lapdata.workflows.review.assigning import AssignResult
    from lapdata.workflows.review.readings import Awaited
    from lapdata.workflows.review.verdicts import ReviewResult

app = typer.Typer()
review_app = typer.Typer(
    help="Hand out frames, and take them through review.", no_args_is_help=True
)
app.add_typer(review_app, name="review")

ByOption = Annotated[str, typer.Option(help="Whose verdict it is.")]
RevisionOption = Annotated[int | None, typer.Option(help="The revision that they saw.")]


@review_app.command()
def assign(
    frames: Annotated[list[str] | None, typer.Argument(help="Hand out just these frames.")] = None,
    to: Annotated[str | None, typer.Option(help="Only to this person.")] = None,
    number: Annotated[
        int | None, typer.Option("--count", "-n", help="The length to fill each queue to.")
    ] = None,
    calibration: Annotated[
        bool,
        typer.Option(
            "--calibration", help="Give annotators 20 approved frames, or --count, to draw blind."
        ),
    ] = False,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Fill everybody's queue, a patient at a time in time order.

    Example: `lapdata review assign --to resident1 --count 20`
    """
    with telling_holds(open_workspace(workspace)) as opened, progress_bar() as progress:
        result = opened.assign(
            frames or (), to=to, count=number, calibration=calibration, progress=progress
        )
    (show_json if json else _show_handouts)(result)
    exit_on_problems(result.problems)


def _show_handouts(result: AssignResult) -> None:
    for handout in result.handouts:
        say(f"{handout.person} ({handout.tier}) got {count(len(handout.frames), 'frame')}.")
    if not result.handouts:
        say("Nothing was handed out: the queues are full, or no frame waits that they may take.")
    if result.excluded:
        say(f"{count(len(result.excluded), 'frame')} of excluded patients left the queues.")
    if result.read_once:
        say(f"{count(len(result.read_once), 'frame')} went to review with no second reading.")
    show_awaited(result.awaited)
    if result.handouts:
        suggest(f'lapdata review serve, or lapdata review pack "{result.handouts[0].person}"')
    else:
        suggest("lapdata status")


def show_awaited(awaited: list[Awaited]) -> None:
    for one in awaited:
        frames = count(one.frames, "frame")
        if one.people:
            say(f"Waiting for a blind second reading by {' or '.join(one.people)}: {frames}.")
        else:
            say(f"No second annotator can read {frames}, so review will go on with one reading.")


@review_app.command()
def pack(
    person: Annotated[str, typer.Argument(help="Whose queue. An empty one is filled first.")],
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: under packs/.")] = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write one person's queue as a LabelMe folder.

    Example: `lapdata review pack resident1 --out for-resident1`
    """
    with telling_holds(open_workspace(workspace)) as opened, progress_bar() as progress:
        result = opened.pack(person, out, progress=progress)
    if json:
        return show_json(result)
    say(f"Wrote {count(len(result.frames), 'frame')} to {result.folder}")
    return suggest(f'when it is back, lapdata import "{result.folder}" --by "{result.person}"')


@review_app.command()
def approve(
    frames: FramesArgument,
    by: ByOption,
    revision: RevisionOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Approve frames. The log shows that the verdict was typed at the terminal.

    Example: `lapdata review approve 3fa9 --by consultant1`
    """
    _show(open_workspace(workspace).approve(frames, by=by, revision=revision), json)


@review_app.command()
def reject(
    frames: FramesArgument,
    by: ByOption,
    comment: Annotated[str, typer.Option(help="What must be corrected.")],
    revision: RevisionOption = None,
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Send frames back to their annotators.

    Example: `lapdata review reject 3fa9 --by consultant1 --comment "the vein is missing"`
    """
    _show(open_workspace(workspace).reject(frames, by=by, comment=comment, revision=revision), json)


@review_app.command()
def reopen(
    frames: FramesArgument,
    comment: Annotated[str, typer.Option(help="What the annotator should look at.")] = "",
    json: JsonOption = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Send frames through annotation and review again, approved or not.

    Example: `lapdata review reopen 3fa9 --comment "mark the new class too"`
    """
    _show(open_workspace(workspace).reopen(frames, comment=comment), json)


@review_app.command()
def aside(json: JsonOption = False, workspace: WorkspaceOption = None) -> None:
    """List the stale or doubtful answers that were kept aside.

    Example: `lapdata review aside`
    """
    answers = open_workspace(workspace).aside()
    if json:
        return show_json(answers)
    if not answers:
        say("No answer is aside.")
        return suggest("lapdata status")
    rows = (
        (a.id, a.frame, a.person, a.tier, a.doubt, a.state + ", with newer work" * a.overtaken)
        for a in answers
    )
    show_table(("answer", "frame", "person", "tier", "why", "the frame is now"), rows)
    return suggest("lapdata review resolve ANSWER --dismiss, or --take for its shapes")


@review_app.command()
def resolve(
    answer: Annotated[int, typer.Argument(help="Its number in `lapdata review aside`.")],
    take: Annotated[
        bool | None,
        typer.Option("--take/--dismiss", help="Take its shapes, which restarts review."),
    ] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Settle an answer that was kept aside. Its verdict never counts.

    Example: `lapdata review resolve 12 --take`
    """
    if take is None:
        raise UsageError("give --dismiss, or --take to put its shapes in place of the frame's")
    frame = open_workspace(workspace).resolve(answer, take=take)
    say(f"Its shapes were taken for frame {frame}." if take else f"Frame {frame} stays as it is.")
    suggest(f"lapdata log {frame[:8]}" if take else "lapdata status")


def _show(result: ReviewResult, json: bool) -> None:
    if json:
        show_json(result)
    elif result.states:
        for state, number in Counter(result.states.values()).items():
            say(f"{count(number, 'frame')} now {state}.")
        suggest("lapdata status")
    exit_on_problems(result.problems)
