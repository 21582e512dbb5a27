"""The annotation formats that can be read, and telling which one a folder holds."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lapdata.domain.errors import InputError, Problem, UsageError, did_you_mean, naming
from lapdata.domain.label_map import LabelMap
from lapdata.formats.annotated import AnnotatedImage, Reading
from lapdata.formats.cholecseg8k import cholecseg8k_sources, is_cholecseg8k, read_cholecseg8k
from lapdata.formats.coco_reader import is_coco, read_coco
from lapdata.formats.dsad import dsad_sources, is_dsad, read_dsad
from lapdata.formats.folders import visible_files
from lapdata.formats.label_studio import is_label_studio, read_label_studio
from lapdata.formats.labelme import is_labelme, read_labelme
from lapdata.formats.mask_folder import is_paired_mask, mask_sources, read_mask_pair
from lapdata.formats.nnunet_reader import is_nnunet, nnunet_sources, read_nnunet
from lapdata.formats.own_export import own_export

_FILES_SNIFFED = 20

_ReadOne = Callable[[Path, LabelMap, Path, str | None], AnnotatedImage]
_ReadMany = Callable[[Path, LabelMap, Path, str | None], Iterable[Reading | Problem]]


@dataclass(frozen=True, slots=True)
class Format:
    """`sources` picks what to read among the files at a path, and `fits` says whether one of
    them looks like this format. `read` takes a source, the labels, the imported folder and the
    encoding; it raises InputError for the whole file, or gives a Problem for one picture in it.

    With `repeats`, sources come a patient at a time, and those of one picture belong together.
    """

    sources: Callable[[Path, list[Path]], list[Path]]
    fits: Callable[[Path], bool]
    read: _ReadMany
    many_pictures: bool = False
    repeats: bool = False


def _json_sources(path: Path, files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() == ".json"]


def _one(read: _ReadOne) -> _ReadMany:
    return lambda source, *rest: [Reading(source, source, partial(read, source, *rest))]


FORMATS = {
    "labelme": Format(_json_sources, is_labelme, _one(read_labelme)),
    "label-studio": Format(_json_sources, is_label_studio, read_label_studio, many_pictures=True),
    "coco": Format(_json_sources, is_coco, read_coco, many_pictures=True),
    "masks": Format(mask_sources, is_paired_mask, _one(read_mask_pair)),
    "nnunet": Format(nnunet_sources, is_nnunet, _one(read_nnunet)),
    "cholecseg8k": Format(cholecseg8k_sources, is_cholecseg8k, _one(read_cholecseg8k)),
    "dsad": Format(dsad_sources, is_dsad, _one(read_dsad), repeats=True),
}


def folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def recognise(path: Path) -> str:
    """The name of the one format that the file or folder holds."""
    with naming(path):
        files = visible_files(path)
        found = [
            name
            for name, format in FORMATS.items()
            if any(map(format.fits, _sample(format.sources(path, files))))
        ]
        # The formats of one export hold the same pixels.
        if len(found) > 1 and not own_export(folder_of(path)):
            raise InputError(f"holds both {' and '.join(found)}; choose one with --format")
        if not found:
            raise InputError(
                f"no annotations in a known format ({', '.join(FORMATS)}); {_seen(files)}"
            )
    return "masks" if "masks" in found else found[0]


def find_sources(path: Path, format: str) -> list[Path]:
    """The files to hand to `list_readings`, in a fixed order. Finding none is an error."""
    if format not in FORMATS:
        raise UsageError(f'unknown format "{format}"{did_you_mean(format, FORMATS)}')
    with naming(path):
        files, reader = visible_files(path), FORMATS[format]
        sources = reader.sources(path, files)
        if path.is_dir() and reader.sources is _json_sources and own_export(path):
            sources = list(filter(reader.fits, sources))  # It also has JSON that describes it.
        if not sources:
            raise InputError(f"nothing in the {format} format; {_seen(files)}")
    return sources


def list_readings(
    source: Path, format: str, labels: LabelMap, root: Path, encoding: str | None
) -> list[Reading | Problem]:
    """Each picture of one source, still to be read. `root` is the imported folder."""
    try:
        return list(FORMATS[format].read(source, labels, root, encoding))
    except InputError as error:
        return [Problem(str(source), str(error))]


def finish_reading(reading: Reading | Problem) -> AnnotatedImage | Problem:
    if isinstance(reading, Problem):
        return reading
    try:
        return reading.read()
    except InputError as error:
        return Problem(str(reading.source), str(error))


def _sample(sources: list[Path]) -> list[Path]:
    return sources[:: len(sources) // _FILES_SNIFFED + 1] + sources[-1:]


def _seen(files: list[Path]) -> str:
    suffixes = Counter(file.suffix.lower() or "no suffix" for file in files)
    counts = ", ".join(f"{count:,} {suffix}" for suffix, count in suffixes.most_common(5))
    return (
        f'found {counts or "no files"}. LabelMe files are JSON with "shapes", and COCO files with '
        '"images" and "categories"; masks need images/NAME.* and masks/NAME.png. '
        "Videos and bare pictures go in with `lapdata ingest`"
    )
