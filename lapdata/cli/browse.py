"""`lapdata browse`."""

import signal
import webbrowser
from contextlib import ExitStack, suppress
from threading import Thread
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import count, progress_bar, say, suggest, warn
from lapdata.cli.options import DeviceOption, WorkspaceOption, open_workspace

if TYPE_CHECKING:
    from lapdata.workflows.scoring.browse import Browsing, Refreshed

app = typer.Typer()


@app.command()
def browse(
    run: Annotated[
        str | None, typer.Option(help="Whose predictions to show. Default: the latest run.")
    ] = None,
    no_model: Annotated[
        bool, typer.Option("--no-model", help="Show the labels alone, with no predictions.")
    ] = False,
    unlabelled: Annotated[
        int, typer.Option(metavar="N", help="Show this many of the frames that have no labels.")
    ] = 500,
    port: Annotated[
        int | None, typer.Option(help="Default: 5252, or a free one if that is busy.")
    ] = None,
    no_open: Annotated[
        bool, typer.Option("--no-open", help="Print the link, and open no browser.")
    ] = False,
    device: DeviceOption = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Look at labels and a run's errors in FiftyOne. Tag a frame `relabel` to send it back.

    Example: `lapdata browse --run first`
    """
    with ExitStack() as stack:
        usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
        stack.callback(signal.signal, signal.SIGTERM, usual)
        with progress_bar() as progress:
            browsing = stack.enter_context(
                open_workspace(workspace).browse(
                    run=run,
                    model=not no_model,
                    unlabelled=unlabelled,
                    port=port,
                    device=device,
                    progress=progress,
                )
            )
        with suppress(KeyboardInterrupt):
            _introduce(browsing)
            if not no_open:
                # Some browsers do not return until they are closed.
                Thread(target=webbrowser.open, args=(browsing.url,), daemon=True).start()
            for refreshed in browsing.watch():
                _report(refreshed)
                if refreshed.predicted and not browsing.waiting:
                    say("The predictions are complete; reload the page to see them all.")
    say("Stopped FiftyOne.")
    suggest("lapdata status")


def _introduce(browsing: Browsing) -> None:
    _report(browsing.opened)
    shown = f"Showing {count(browsing.frames, 'frame')}"
    if browsing.run is None:
        say(f"{shown}, with no predictions.")
    else:
        say(f'{shown} with run "{browsing.run}"; {browsing.scored:,} of them are scored.')
        say("Only approved frames of patients that it was not fitted on get scores.")
    if browsing.left_out:
        say(f"Not shown: {count(browsing.left_out, 'unlabelled frame')}; see --unlabelled.")
    if browsing.waiting:
        say(f"Still predicting {count(browsing.waiting, 'unscored frame')}.")
    for note in browsing.notes:
        warn(note)
    say(f"FiftyOne is at {browsing.url}")
    suggest("tag a frame `relabel` there to send it back into review; Ctrl-C stops")


def _report(refreshed: Refreshed) -> None:
    for item in refreshed.relabelled:
        if item.refusal:
            warn(f"{item.frame} was not sent back: {item.refusal}")
        else:
            say(f"{item.frame} is back in review.")
    if any(item.influenced for item in refreshed.relabelled):
        warn(
            "Relabelling held-out frames beside a prediction flatters the model's scores, so "
            "their logs record it. `lapdata browse --no-model` shows the labels alone."
        )
    for problem in refreshed.problems:
        warn(str(problem))
