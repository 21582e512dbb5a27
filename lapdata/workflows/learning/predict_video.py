"""A run's masks for every frame of a video, and the video with them painted on."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lapdata.domain.arrays import Picture
from lapdata.domain.classes import LabelClass
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.store import Store
from lapdata.system.parallel import ahead, in_threads
from lapdata.workflows.learning.runs import find_run
from lapdata.workflows.privacy.video_privacy import VideoPrivacy, video_privacy

if TYPE_CHECKING:
    from lapdata.models.predictor import Prediction, Predictor
    from lapdata.video.playing import Footage, Timed

_Predicted = tuple[int, float, tuple[Picture, "Prediction"] | None]


@dataclass(frozen=True, slots=True)
class VideoResult:
    """Of its `frames`, `held` ones are black and have no mask. Only a video that the workspace
    has ingested is `gated`: any other has had no privacy check."""

    run: str
    overlay: Path
    masks: Path
    frames: int
    held: int
    gated: bool
    frames_per_second: float
    classes: dict[int, str]


def predict_video(
    store: Store,
    video: Path | str,
    out: Path | str,
    *,
    run: str | None = None,
    sliding: bool = False,
    device: str | None = None,
    progress: Progress = no_progress,
) -> VideoResult:
    """Make the folder `out`, with overlay.mp4, masks/NUMBER.png and frames.csv, or change nothing.

    With `sliding`, a run that sees clips gives each frame a clip of its own.
    """
    from lapdata.formats.overlay import Overlay
    from lapdata.video.playing import Footage
    from lapdata.workflows.learning.recording import MASKS, OVERLAY, check_out, recording

    video, out = Path(video), Path(out)
    chosen = find_run(store, run)
    check_out(out, video)
    footage = Footage(video)
    privacy = video_privacy(store, video, progress)
    from lapdata.models.predictor import Predictor

    total = len(footage.times)
    held = sum(map(privacy.held, footage.times)) if privacy else 0
    predictor = Predictor.load(chosen.folder, device, total - held)
    overlay = Overlay(legend(store, predictor), footage.size)
    began = time.monotonic()

    def paint(predicted: _Predicted) -> tuple[float, Picture]:
        number, time_s, seen = predicted
        if seen is None:
            record.add(number, time_s, None)
            return time_s, overlay.held()
        record.add(number, time_s, mask := seen[1].mask())
        return time_s, overlay.painted(seen[0], mask)

    def counted() -> Iterator[tuple[float, Picture]]:
        for done, frame in enumerate(painted, 1):
            yield frame
            progress("Predicting", done, total)

    # Decoding, the network, painting and encoding each go on in threads of their own.
    with (
        recording(store, out, video) as record,
        closing(ahead(_predicted(predictor, footage, privacy, sliding))) as predicted,
        closing(in_threads(paint, predicted)) as painted,
    ):
        record.encode(counted(), footage.frame_rate)
    rate = total / (time.monotonic() - began)
    classes = {item.id: item.name for item in predictor.merge.classes}
    return VideoResult(
        chosen.name, out / OVERLAY, out / MASKS, total, held, privacy is not None, rate, classes
    )


def legend(store: Store, predictor: Predictor) -> list[LabelClass]:
    """The run's classes, in the workspace's colours."""
    own = store.classes()
    return [LabelClass(c.id, c.name, own[c.id].colour) for c in predictor.merge.classes]


def permitted(frame: Timed, privacy: VideoPrivacy | None) -> tuple[float, Picture | None]:
    """What a person or a network may see of a frame."""
    time_s, picture = frame
    if privacy is None:
        return time_s, picture()
    return time_s, None if privacy.held(time_s) else privacy.blacked_out(picture())


def _predicted(
    predictor: Predictor, footage: Footage, privacy: VideoPrivacy | None, sliding: bool
) -> Iterator[_Predicted]:
    def visible() -> Iterator[tuple[int, float, Picture]]:
        frames = enumerate(ahead(permitted(frame, privacy) for frame in footage.frames()))
        return ((n, time_s, picture) for n, (time_s, picture) in frames if picture is not None)

    predictions: Iterator[tuple[tuple[int, float, Picture], Prediction]]
    if predictor.spacing_s is None:
        predictions = predictor.predict_each((frame, frame[2]) for frame in visible())
    else:
        # Clips reach seconds ahead. Decoding twice spares holding that many full-size pictures.
        later = (prediction for _, prediction in predictor.predict_sequence(visible(), sliding))
        predictions = zip(visible(), later, strict=True)
    done, times = 0, footage.times
    for (number, time_s, picture), prediction in predictions:
        yield from ((held, times[held], None) for held in range(done, number))
        yield number, time_s, (picture, prediction)
        done = number + 1
    yield from ((held, times[held], None) for held in range(done, len(times)))
