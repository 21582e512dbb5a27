"""A run's masks for any pictures."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError, Problem, UsageError, naming
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.folders import visible_files
from lapdata.formats.images import IMAGE_SUFFIXES, read_picture
from lapdata.formats.masks import encode_mask, may_be_own_mask
from lapdata.store.store import Store
from lapdata.system.durable import write_whole
from lapdata.system.parallel import in_threads
from lapdata.workflows.runs import find_run

if TYPE_CHECKING:
    from lapdata.models.predictor import Prediction


@dataclass(frozen=True, slots=True)
class PredictResult:
    """`masks` are the files written, and `classes` says what their values mean."""

    run: str
    out: Path
    masks: tuple[Path, ...]
    classes: dict[int, str]
    problems: tuple[Problem, ...]


def predict(
    store: Store,
    path: Path | str,
    out: Path | str,
    *,
    run: str | None = None,
    device: str | None = None,
    progress: Progress = no_progress,
) -> PredictResult:
    """Write `out/NAME.png`, class ids at the picture's size, for each picture at or below `path`.

    `run` is the latest finished one by default. A picture that gets no mask is in `problems`.
    """
    path, out = Path(path), Path(out)
    chosen = find_run(store, run)
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file; the masks need a folder")
    sources, problems = _with_free_targets(_find_pictures(path, out), out)
    from lapdata.models.predictor import Predictor

    predictor = Predictor.load(chosen.folder, device, len(sources))

    def read(source: Path) -> tuple[Path, Picture] | None:
        try:
            return source, read_picture(source)
        except InputError as error:
            problems.append(Problem(str(source), str(error)))
            return None

    def write(predicted: tuple[Path, "Prediction"]) -> Path:
        source, prediction = predicted
        write_whole(_target(source, out), encode_mask(prediction.mask()), sync=False)
        return _target(source, out)

    predictions = predictor.predict_each(filter(None, in_threads(read, sources)))
    masks = []
    for mask in in_threads(write, predictions):
        masks.append(mask)
        progress("Predicting", len(masks), len(sources))
    classes = {item.id: item.name for item in predictor.merge.classes}
    return PredictResult(chosen.name, out, tuple(masks), classes, tuple(sorted(problems, key=str)))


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
