"""`lapdata predict`."""

import math
import signal
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lapdata.cli.console import (
    count,
    err,
    exit_on_problems,
    progress_bar,
    say,
    show_json,
    suggest,
    warn,
)
from lapdata.cli.options import DeviceOption, JsonOption, RayOption, WorkspaceOption, open_workspace
from lapdata.domain.errors import UsageError

if TYPE_CHECKING:
    from lapdata.workflows.learning.predict_live import LiveStatus
    from lapdata.workflows.learning.predict_video import VideoResult

app = typer.Typer()

_SECONDS_BETWEEN_LINES = 5


@app.command()
def predict(
    path: Annotated[
        Path | None,
        typer.Argument(metavar="[PATH]", help="A picture, a folder of them, or a video."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder for the masks, and a video's overlay."),
    ] = None,
    limit: Annotated[int, typer.Option(help="With no PATH: the most frames to do.")] = 500,
    run: Annotated[str | None, typer.Option(help="Default: the latest finished run.")] = None,
    live: Annotated[
        bool,
        typer.Option("--live", help="Show a video, or a capture device such as 0, in real time."),
    ] = False,
    sliding: Annotated[
        bool, typer.Option("--sliding", help="For a video: a clip around each frame. Slower.")
    ] = False,
    fps: Annotated[
        float | None, typer.Option(help="For numbered stills of a video: their frame rate.")
    ] = None,
    device: DeviceOption = None,
    ray: RayOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Pre-annotate the frames that wait for an annotator, or segment any pictures or video.

    With a PATH, each picture gets DIR/NAME.png: class ids at the picture's size.
    A video gets DIR/overlay.mp4 and DIR/masks/. For research, not for guiding surgery.
    Examples: `lapdata predict`, `lapdata predict stills/ --out masks/`,
    `lapdata predict case.mp4 --out overlay/`, `lapdata predict 0 --live`
    """
    from lapdata.workflows.learning.predict_video import VideoResult

    if (sliding or fps is not None) and (live or path is None):
        raise UsageError("--sliding and --fps need a PATH, and do not go with --live")
    if live:
        if path is None:
            raise UsageError("--live needs a video, or a capture device such as 0")
        if ray is not None:
            raise UsageError("--ray does not go with --live")
        return _live(workspace, path, out, run, device, as_json)
    if path is not None and not path.exists():
        raise UsageError(f"{path} does not exist")
    if path is None and out is None:
        return _preannotate(workspace, run, limit, device, ray, as_json)
    if path is None or out is None:
        raise UsageError("give PATH and --out together, or neither to pre-annotate waiting frames")
    with progress_bar() as progress:
        result = open_workspace(workspace).predict(
            path, out, run=run, fps=fps, sliding=sliding, device=device, ray=ray, progress=progress
        )
    if isinstance(result, VideoResult):
        return _show_video(result, as_json)
    for note in result.notes:
        warn(note)
    if as_json:
        show_json(result)
    else:
        failed = f"; {count(len(result.problems), 'picture')} failed" if result.problems else ""
        say(f"Run {result.run} wrote {count(len(result.masks), 'mask')} to {out}{failed}.")
        _show_values(result.classes)
    exit_on_problems(result.problems)
    if not as_json:
        suggest(f"lapdata score {out} TRUTH  (the pixels are class ids, so they look black)")
    return None


def _show_values(classes: dict[int, str]) -> None:
    say("Values: " + ", ".join(f"{value} {name}" for value, name in classes.items()))


def _show_video(result: VideoResult, as_json: bool) -> None:
    from lapdata.formats.overlay import NOTICE

    warn(NOTICE)
    if not result.gated:
        warn("This video is not one of the workspace's, so nothing in it was blacked out or held.")
    if as_json:
        return show_json(result)
    say(
        f"Run {result.run} wrote {result.overlay} and {count(result.frames - result.held, 'mask')} "
        f"in {result.masks}, at {result.frames_per_second:.1f} frames/s."
    )
    if result.held:
        say(f"Held for privacy, so black and without a mask: {count(result.held, 'frame')}.")
    _show_values(result.classes)
    return suggest(f"play {result.overlay}")


def _live(
    workspace: Path | None,
    source: Path,
    out: Path | None,
    run: str | None,
    device: str | None,
    as_json: bool,
) -> None:
    from lapdata.formats.overlay import NOTICE

    stop, printed = threading.Event(), -math.inf
    usual = signal.getsignal(signal.SIGINT)

    def watch(status: LiveStatus) -> None:
        nonlocal printed
        if math.isinf(printed):
            # From here on Ctrl-C is the way to end, and must not spoil a recording.
            signal.signal(signal.SIGINT, lambda *_: stop.set())
            err.print(f"Watch at {status.url}  Ctrl-C ends it.", soft_wrap=True)
            printed = time.monotonic()
        elif time.monotonic() - printed >= _SECONDS_BETWEEN_LINES:
            printed = time.monotonic()
            err.print(str(status))

    warn(NOTICE)
    try:
        result = open_workspace(workspace).predict_live(
            source, out, run=run, device=device, watch=watch, stop=stop
        )
    finally:
        signal.signal(signal.SIGINT, usual)
    if as_json:
        return show_json(result)
    say(
        f"Run {result.run} showed {count(result.frames, 'frame')} and dropped {result.dropped:,}: "
        f"{result.frames_per_second:.1f} frames/s on {result.hardware}."
    )
    say(f"Latency: {result.latency_ms:.0f} ms; 95th percentile {result.latency_p95_ms:.0f} ms.")
    return suggest(
        f"play {out / 'overlay.mp4'}" if out else "add --out DIR to record what is shown"
    )


def _preannotate(
    workspace: Path | None,
    run: str | None,
    limit: int,
    device: str | None,
    ray: str | None,
    as_json: bool,
) -> None:
    with progress_bar() as progress:
        result = open_workspace(workspace).preannotate(
            run=run, limit=limit, device=device, ray=ray, progress=progress
        )
    if as_json:
        show_json(result)
    else:
        say(f"Run {result.run} made proposals for {count(len(result.frames), 'waiting frame')}.")
        say("Val, test and external frames get none, so that no model shapes their truth.")
        suggest("lapdata predict again for the rest" if result.more else "lapdata review assign")
    exit_on_problems(result.problems)
