"""A run's overlay of a capture device or a playing file, in real time."""

import threading
import time
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import LapdataError
from lapdata.store.store import Store
from lapdata.workflows.learning.predict_video import legend, permitted
from lapdata.workflows.learning.runs import find_run
from lapdata.workflows.privacy.video_privacy import video_privacy

_RECENT_FRAMES = 20
_CAPTURE_RATE = 25
"""Only a hint to the encoder: each recorded frame has its own time."""


@dataclass(frozen=True, slots=True)
class LiveStatus:
    """`url` is the page to watch. The figures are those of the latest frame and the few before."""

    url: str
    frames_per_second: float
    latency_ms: float

    def __str__(self) -> str:
        return f"{self.frames_per_second:.1f} frames/s, latency {self.latency_ms:.0f} ms"


@dataclass(frozen=True, slots=True)
class LiveResult:
    """`frames` were shown, of which `held` ones as black. Latency runs from a frame's arrival to
    its finished overlay; `latency_ms` is the median."""

    run: str
    frames: int
    dropped: int
    held: int
    frames_per_second: float
    latency_ms: float
    latency_p95_ms: float
    hardware: str
    out: Path | None


def predict_live(
    store: Store,
    source: Path | str | int,
    out: Path | str | None = None,
    *,
    run: str | None = None,
    device: str | None = None,
    watch: Callable[[LiveStatus], None] = lambda status: None,
    stop: threading.Event | None = None,
) -> LiveResult:
    """Show a capture device (`0`, `/dev/video0`) or a video file on a page of this machine, until
    it ends or `stop` is set. Frames that come while the network is busy are dropped.

    `out` records the frames that were shown, as `predict_video` does.
    """
    from lapdata.formats.overlay import Overlay
    from lapdata.integrations.live_page import live_page
    from lapdata.video.latest import newest_frames
    from lapdata.video.playing import Footage, captured, device_number
    from lapdata.workflows.learning.recording import check_out, recording

    source, folder = Path(str(source)), None if out is None else Path(out)
    chosen = find_run(store, run)
    if folder is not None:
        check_out(folder, source)
    if (capture := device_number(source)) is None:
        footage = Footage(source)
        frames, rate, privacy = footage.frames(), footage.frame_rate, video_privacy(store, source)
    else:
        frames, rate, privacy = captured(capture), _CAPTURE_RATE, None
    from lapdata.models.devices import describe_hardware
    from lapdata.models.predictor import Predictor

    # Converting for ONNX Runtime would stall the stream, and it gains only on several pictures.
    predictor = Predictor.load(chosen.folder, device, onnx=False)
    predictor.predict(np.zeros((*predictor.size[::-1], 3), np.uint8))  # Builds the kernels.
    live, classes, spacing_s = predictor.live(), legend(store, predictor), predictor.spacing_s
    latencies, held, arrived, seconds = array("d"), 0, 0, 0.0

    def shown() -> Iterator[tuple[float, Picture]]:
        nonlocal held, arrived, seconds
        overlay, began = None, None
        recent: deque[float] = deque(maxlen=_RECENT_FRAMES)
        for newest in newest_ones:
            for time_s, earlier in (permitted(frame, privacy) for frame in newest.earlier):
                if earlier is not None:
                    live.remember(time_s, earlier)
            time_s, picture = permitted(newest.frame, privacy)
            size = footage.size if picture is None else (picture.shape[1], picture.shape[0])
            if overlay is None or overlay.size != size:
                overlay = Overlay(classes, size)
            if picture is None:
                mask, painted, held = None, overlay.held(), held + 1
            else:
                mask = live.predict(time_s, picture).mask()
                painted = overlay.painted(picture, mask)
            now = time.monotonic()
            if began is None:
                recent.append(began := newest.due)
            recent.append(now)
            latencies.append(1000 * (now - newest.due))
            arrived, seconds = newest.number + 1, now - began
            status = LiveStatus(page.url, (len(recent) - 1) / (now - recent[0]), latencies[-1])
            page.show(newest.number, painted, str(status))
            watch(status)
            if record:
                record.add(newest.number, time_s, mask)
            yield time_s, painted
        if not latencies:
            raise LapdataError("stopped before the first frame")

    neighbours = (predictor.clip_frames, spacing_s / 2) if spacing_s else (0, 0)
    with ExitStack() as stack:
        page = stack.enter_context(live_page())
        record = folder and stack.enter_context(recording(store, folder, source))
        newest_ones = newest_frames(frames, stop or threading.Event(), *neighbours)
        stack.enter_context(closing(newest_ones))
        if record:
            record.encode(shown(), rate)
        else:
            deque(shown(), maxlen=0)
    count, (median, slow) = len(latencies), np.percentile(latencies, [50, 95]).tolist()
    hardware = describe_hardware(predictor.device)
    return LiveResult(
        chosen.name, count, arrived - count, held, count / seconds, median, slow, hardware, folder
    )
