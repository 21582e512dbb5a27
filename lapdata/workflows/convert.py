"""Annotation files to mask PNGs, with no workspace."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, Problem, UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.class_list import classes_from_names, read_class_list
from lapdata.formats.masks import encode_mask_quickly, may_be_own_mask
from lapdata.formats.readers import FORMATS, find_sources, read_source, recognise
from lapdata.geometry.rasterise import rasterise
from lapdata.system.parallel import in_processes

_CHUNK = 25
_WORTH_PROCESSES = 400  # Fewer files are done before the workers have started.


@dataclass(frozen=True, slots=True)
class ConvertResult:
    """`masks` are the files written; `in_subfolders` counts those whose names repeat."""

    format: str
    out: Path
    masks: tuple[Path, ...]
    in_subfolders: int
    problems: tuple[Problem, ...]


@dataclass(frozen=True, slots=True)
class _Drawn:
    source: Path
    picture: Path | None
    name: str
    staged: Path


@dataclass(frozen=True, slots=True)
class _Job:
    format: str
    classes: ClassSet
    root: Path
    encoding: str | None
    staging: Path

    def draw(self, sources: list[Path]) -> list[_Drawn | Problem]:
        return [
            item if isinstance(item, Problem) else self._stage(item)
            for source in sources
            for item in read_source(source, self.format, self.classes, self.root, self.encoding)
        ]

    def _stage(self, item: AnnotatedImage) -> _Drawn | Problem:
        if item.rejected or item.unusable:
            mark = "rejected" if item.rejected else "unusable"
            return Problem(item.title, f"is marked as {mark}, so it gets no mask")
        staged = self.staging / uuid4().hex
        staged.write_bytes(encode_mask_quickly(rasterise(item.shapes, item.width, item.height)))
        picture = item.image if isinstance(item.image, Path) else None
        name = Path(item.name) if FORMATS[self.format].many_pictures else item.source
        return _Drawn(item.source, picture, name.stem, staged)


def convert(
    source: Path | str,
    out: Path | str,
    classes: Path | str | Sequence[str],
    *,
    format: str | None = None,
    encoding: str | None = None,
    progress: Progress = no_progress,
) -> ConvertResult:
    """Write `out/NAME.png`, a mask of class ids, for each annotated picture in `source`.

    `classes` is a class list file or the names themselves, background first. Inputs that share
    a NAME keep their sub-folders. A file that cannot be converted is one of the `problems`.
    """
    source, out = Path(source), Path(out)
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file; the masks need a folder")
    if isinstance(classes, Path | str):
        class_set = read_class_list(Path(classes), encoding)
    else:
        class_set = classes_from_names(classes)
    format = format or recognise(source)
    sources = find_sources(source, format)
    root = source if source.is_dir() else source.parent
    out.mkdir(parents=True, exist_ok=True)
    # Masks get their names last, when every input that they must not replace is known.
    with TemporaryDirectory(prefix=".converting-", dir=out) as staging:
        job = _Job(format, class_set, root, encoding, Path(staging))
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
    return ConvertResult(format, out, masks, nested, tuple(problems))


def _draw_all(job: _Job, sources: list[Path], progress: Progress) -> Iterator[_Drawn | Problem]:
    chunks = [sources[start : start + _CHUNK] for start in range(0, len(sources), _CHUNK)]
    run = in_processes if len(sources) >= _WORTH_PROCESSES else map
    for done, items in enumerate(run(job.draw, chunks), 1):
        yield from items
        progress("Converting", done, len(chunks))


def _targets(drawn: list[_Drawn], sources: list[Path], root: Path, out: Path) -> Iterator[Path]:
    # Names are compared without case, as macOS and Windows do. Sources that failed count too,
    # so that mending one does not move another's mask.
    failed = set(sources) - {item.source for item in drawn}
    names = [item.name for item in drawn] + [source.stem for source in failed]
    uses = Counter(name.casefold() for name in names)
    for item in drawn:
        folder = item.source.parent.relative_to(root) if uses[item.name.casefold()] > 1 else ""
        yield out / folder / f"{item.name}.png"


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
