"""Annotation files to mask PNGs, with no workspace."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from lapdata.domain.errors import InputError, Problem, UsageError, as_text
from lapdata.domain.label_map import LabelMap
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.annotated import Reading
from lapdata.formats.class_list import classes_from_names, read_class_list
from lapdata.formats.label_table import Mappings, read_label_map
from lapdata.formats.masks import encode_mask_quickly, may_be_own_mask
from lapdata.formats.readers import (
    FORMATS,
    find_sources,
    finish_reading,
    folder_of,
    list_readings,
    recognise,
)
from lapdata.geometry.rasterise import rasterise
from lapdata.system.durable import remove_tree, writing_to
from lapdata.system.parallel import in_processes, in_threads

_CHUNK = 25
_WORTH_PROCESSES = 400  # Fewer files are done before the workers have started.


@dataclass(frozen=True, slots=True)
class ConvertResult:
    """`masks` are the files written; `in_subfolders` counts those whose names repeat.

    In `partly_known` masks, 0 may hide a class that their source did not look for.
    """

    format: str
    out: Path
    masks: tuple[Path, ...]
    in_subfolders: int
    partly_known: int
    notes: tuple[str, ...]
    problems: tuple[Problem, ...]


@dataclass(frozen=True, slots=True)
class _Drawn:
    """`path` names the mask."""

    source: Path
    picture: Path | None
    path: Path
    staged: Path
    partly_known: bool
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Job:
    format: str
    labels: LabelMap
    root: Path
    encoding: str | None
    staging: Path

    def readings(self, source: Path) -> list[Reading | Problem]:
        return list_readings(source, self.format, self.labels, self.root, self.encoding)

    def draw(self, sources: tuple[Path, ...]) -> list[_Drawn | Problem]:
        return [self.stage(reading) for source in sources for reading in self.readings(source)]

    def stage(self, reading: Reading | Problem) -> _Drawn | Problem:
        item = finish_reading(reading)
        if isinstance(item, Problem):
            return item
        assert isinstance(reading, Reading)
        if item.rejected or item.unusable:
            mark = "rejected" if item.rejected else "unusable"
            return Problem(item.title, f"is marked as {mark}, so it gets no mask")
        staged = self.staging / uuid4().hex
        staged.write_bytes(encode_mask_quickly(rasterise(item.shapes, item.width, item.height)))
        picture = item.image if isinstance(item.image, Path) else None
        path = reading.path.with_name(item.name) if reading.path != item.source else item.source
        partly = item.looked_for not in (None, self.labels.foreground_ids)
        notes = tuple(as_text(f"{item.title}: {warning}") for warning in item.warnings)
        return _Drawn(item.source, picture, path, staged, partly, notes)


def convert(
    source: Path | str,
    out: Path | str,
    classes: Path | str | Sequence[str],
    *,
    format: str | None = None,
    mapping: Mappings = (),
    encoding: str | None = None,
    progress: Progress = no_progress,
) -> ConvertResult:
    """Write `out/NAME.png`, a mask of class ids, for each annotated picture in `source`.

    `classes` is a class list file or the names themselves, background first, and `mapping` puts
    other labels onto them. Inputs that share a NAME keep their sub-folders. A file that cannot
    be converted is one of the `problems`.
    """
    source, out = Path(source), Path(out)
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file; the masks need a folder")
    if isinstance(classes, Path | str):
        class_set = read_class_list(Path(classes), encoding)
    else:
        class_set = classes_from_names(classes)
    labels = read_label_map(mapping, class_set, encoding)
    format = format or recognise(source)
    sources = find_sources(source, format)
    root = folder_of(source)
    out.mkdir(parents=True, exist_ok=True)
    # Masks get their names last, when every input that they must not replace is known.
    with _staging(out) as staging:
        job = _Job(format, labels, root, encoding, staging)
        items = list(_draw_all(job, sources, progress))
        drawn = [item for item in items if isinstance(item, _Drawn)]
        problems = [item for item in items if isinstance(item, Problem)]
        inputs = {_identity(file) for file in [*sources, *(item.picture for item in drawn)] if file}
        written: dict[str, tuple[Path, Path]] = {}
        for item, target in zip(drawn, _targets(drawn, sources, root, out), strict=True):
            try:
                if earlier := written.get(str(target).casefold()):
                    raise InputError(f"{target} is already the mask of {earlier[0]}")
                _publish(item.staged, target, inputs)
                written[str(target).casefold()] = item.source, target
            except (InputError, OSError) as error:
                problems.append(Problem(str(item.source), str(error)))
    masks = tuple(target for _, target in written.values())
    nested = sum(mask.parent != out for mask in masks)
    partly = sum(item.partly_known for item in drawn)
    notes = tuple(note for item in drawn for note in item.notes)
    return ConvertResult(format, out, masks, nested, partly, notes, tuple(problems))


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """A folder of its own. One whose lock nobody holds is a killed command's, and goes."""
    folder = out / f".converting-{uuid4().hex[:8]}"
    try:
        with FileLock(f"{folder}.lock"), writing_to(out):
            folder.mkdir()
            yield folder
    finally:
        for lock in out.glob(".converting-*.lock"):
            with suppress(Timeout):
                with FileLock(lock, timeout=0):
                    remove_tree(lock.with_suffix(""))
                lock.unlink(missing_ok=True)


def _draw_all(job: _Job, sources: list[Path], progress: Progress) -> Iterator[_Drawn | Problem]:
    if FORMATS[job.format].many_pictures and len(sources) < _WORTH_PROCESSES:
        readings = [reading for source in sources for reading in job.readings(source)]
        for done, item in enumerate(in_threads(job.stage, readings), 1):
            yield item
            progress("Converting", done, len(readings))
        return
    chunks = list(batched(sources, _CHUNK))
    run = in_processes if len(sources) >= _WORTH_PROCESSES else map
    for done, items in enumerate(run(job.draw, chunks), 1):
        yield from items
        progress("Converting", done, len(chunks))


def _targets(drawn: list[_Drawn], sources: list[Path], root: Path, out: Path) -> Iterator[Path]:
    # Names are compared without case, as macOS and Windows do. Sources that failed count too,
    # so that mending one does not move another's mask.
    failed = set(sources) - {item.source for item in drawn}
    paths = {item.path for item in drawn} | failed
    uses = Counter(path.stem.casefold() for path in paths)
    tops = (root, root.resolve(), root.resolve().parent)
    for path in (item.path for item in drawn):
        folder = Path()
        if uses[path.stem.casefold()] > 1:
            below = (path.parent.relative_to(top) for top in tops if path.is_relative_to(top))
            folder = next(below, folder)
        yield out / folder / f"{path.stem}.png"


def _publish(file: Path, target: Path, inputs: set[tuple[int, int] | None]) -> None:
    if (present := _identity(target)) and (present in inputs or not may_be_own_mask(target)):
        raise InputError(f"its mask would replace {target}; choose another output folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    file.replace(target)


def _identity(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
