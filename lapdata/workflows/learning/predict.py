"""A run's masks for any pictures or video."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lapdata.domain.clips import clip_around
from lapdata.domain.errors import Problem, UsageError, naming
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.folders import visible_files
from lapdata.formats.images import IMAGE_SUFFIXES
from lapdata.formats.masks import encode_mask, may_be_own_mask
from lapdata.store.store import Store
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads
from lapdata.workflows.executors import open_executor
from lapdata.workflows.learning.predict_frames import RunModel
from lapdata.workflows.learning.predict_video import VideoResult, predict_video
from lapdata.workflows.learning.runs import find_run

if TYPE_CHECKING:
    from lapdata.models.predictor import Prediction

_NUMBERED = re.compile(r"(.*?)([0-9]{1,12})([^0-9]*)")


@dataclass(frozen=True, slots=True)
class PredictResult:
    """`masks` are the files written, and `classes` says what their values mean."""

    run: str
    out: Path
    masks: tuple[Path, ...]
    classes: dict[int, str]
    problems: tuple[Problem, ...]
    notes: tuple[str, ...] = ()


def predict(
    store: Store,
    path: Path | str,
    out: Path | str,
    *,
    run: str | None = None,
    fps: float | None = None,
    sliding: bool = False,
    device: str | None = None,
    ray: str | None = None,
    progress: Progress = no_progress,
) -> PredictResult | VideoResult:
    """Write `out/NAME.png`, class ids at the picture's size, for each picture at or below `path`.

    `run` is the latest finished one by default. A picture that gets no mask is in `problems`.
    With `fps`, the last number in a picture's name counts frames at that rate, which gives a run
    that sees clips their neighbours. A video file goes to `predict_video`, with `sliding`.
    `ray` is the address of a cluster to predict pictures on.
    """
    from lapdata.video.probe import VIDEO_SUFFIXES

    path, out = Path(path), Path(out)
    if path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir():
        if fps is not None:
            raise UsageError("--fps is for a folder of numbered stills")
        if ray is not None:
            raise UsageError("--ray is for pictures; a video's overlay is made on one machine")
        return predict_video(
            store, path, out, run=run, sliding=sliding, device=device, progress=progress
        )
    if sliding:
        raise UsageError("--sliding is for a video file")
    if fps is not None and not 0 < fps <= 1000:
        raise UsageError("--fps must be above 0 and at most 1000")
    chosen = find_run(store, run)
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file; the masks need a folder")
    sources, problems = _with_free_targets(_find_pictures(path, out), out)
    model = RunModel(chosen.folder, device, len(sources))

    def write(encoded: tuple[Path, bytes]) -> Path:
        write_whole(target := _target(encoded[0], out), encoded[1], sync=False)
        return target

    clips = {source: [source] for source in sources} | dict(_clips(sources, fps, model))
    masks, needed = [], [*model.files, *sources]
    with open_executor(ray, files=needed, networks=True, device=device) as executor:
        for mask in in_threads(write, model.predict(executor, _png, clips.items(), problems)):
            masks.append(mask)
            progress("Predicting", len(masks), len(sources))
    classes = {item.id: item.name for item in model.merge.classes}
    notes = []
    if model.spacing_s and (alone := sum(len(set(clip)) == 1 for clip in clips.values())):
        notes.append(
            f"This run sees clips of frames {model.spacing_s:g} s apart. Pictures that had no "
            f"such neighbour: {alone}. For numbered frames of a video, --fps gives their rate."
        )
    problems.sort(key=str)
    return PredictResult(chosen.name, out, tuple(masks), classes, tuple(problems), tuple(notes))


def _png(source: Path, prediction: Prediction) -> tuple[Path, bytes]:
    return source, encode_mask(prediction.mask())


def _clips(
    sources: list[Path], fps: float | None, model: RunModel
) -> Iterator[tuple[Path, list[Path]]]:
    """Pictures of one folder whose names differ only in their last number are one video."""
    if fps is None or model.spacing_s is None:
        return
    videos = defaultdict(list)
    for source in sources:
        if name := _NUMBERED.fullmatch(source.stem):
            videos[source.parent, name[1], name[3]].append((int(name[2]) / fps, source))
    for video in videos.values():
        times, files = zip(*sorted(video), strict=True)
        for centre, file in enumerate(files):
            places = clip_around(times, centre, model.spacing_s, model.clip_frames)
            yield file, [files[place] for place in places]


def _target(source: Path, out: Path) -> Path:
    return out / f"{source.stem}.png"


def _find_pictures(path: Path, out: Path) -> list[Path]:
    with naming(path):
        files = visible_files(path)
    if not path.is_dir():
        return files
    # With `predict . --out masks`, an earlier call's masks lie among the pictures.
    earlier = out.resolve() if out.resolve() != path.resolve() else None
    pictures = [
        file
        for file in files
        if file.suffix.lower() in IMAGE_SUFFIXES
        and not (file.parent.resolve() == earlier and may_be_own_mask(file))
    ]
    if not pictures:
        raise UsageError(f"{path} holds no pictures ({', '.join(sorted(IMAGE_SUFFIXES))})")
    return pictures


def _with_free_targets(sources: list[Path], out: Path) -> tuple[list[Path], list[Problem]]:
    # Compared without case, as macOS and Windows do.
    uses = Counter(source.stem.casefold() for source in sources)
    inputs = {str(source.resolve()).casefold() for source in sources}
    free, problems = [], []
    for source in sources:
        target = _target(source, out)
        if uses[source.stem.casefold()] > 1:
            cause = f"another picture's mask would be {target} too; rename one, or predict apart"
        elif target.exists() and (
            str(target.resolve()).casefold() in inputs or not may_be_own_mask(target)
        ):
            cause = f"its mask would replace {target}; choose another --out"
        else:
            free.append(source)
            continue
        problems.append(Problem(str(source), cause))
    return free, problems
