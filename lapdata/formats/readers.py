"""The annotation formats that can be read, and telling which one a folder holds."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, Problem, UsageError, did_you_mean, naming
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.folders import visible_files
from lapdata.formats.label_studio import is_label_studio, read_label_studio
from lapdata.formats.labelme import is_labelme, read_labelme
from lapdata.formats.mask_folder import is_paired_mask, mask_sources, read_mask_pair

_FILES_SNIFFED = 20


@dataclass(frozen=True, slots=True)
class Format:
    """`sources` picks what to read among the files at a path, and `fits` says whether one of
    them looks like this format. `read` takes a source, the classes, the imported folder and the
    encoding; it raises InputError for the whole file, or gives a Problem for one picture in it.
    """

    sources: Callable[[Path, list[Path]], list[Path]]
    fits: Callable[[Path], bool]
    read: Callable[[Path, ClassSet, Path, str | None], Iterable[AnnotatedImage | Problem]]
    many_pictures: bool = False


def json_sources(path: Path, files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() == ".json"]


FORMATS = {
    "labelme": Format(json_sources, is_labelme, read_labelme),
    "label-studio": Format(json_sources, is_label_studio, read_label_studio, many_pictures=True),
    "masks": Format(mask_sources, is_paired_mask, read_mask_pair),
}


def recognise(path: Path) -> str:
    """The name of the one format that the file or folder holds."""
    with naming(path):
        files = visible_files(path)
        found = [
            name
            for name, format in FORMATS.items()
            if any(map(format.fits, _sample(format.sources(path, files))))
        ]
        if len(found) > 1:
            raise InputError(f"holds both {' and '.join(found)}; choose one with --format")
        if not found:
            raise InputError(
                f"no annotations in a known format ({', '.join(FORMATS)}); {_seen(files)}"
            )
    return found[0]


def find_sources(path: Path, format: str) -> list[Path]:
    """The files to hand to `read_source`, sorted. Finding none is an error."""
    if format not in FORMATS:
        raise UsageError(f'unknown format "{format}"{did_you_mean(format, FORMATS)}')
    with naming(path):
        files = visible_files(path)
        sources = FORMATS[format].sources(path, files)
        if not sources:
            raise InputError(f"nothing in the {format} format; {_seen(files)}")
    return sources


def read_source(
    source: Path, format: str, classes: ClassSet, root: Path, encoding: str | None = None
) -> list[AnnotatedImage | Problem]:
    """Each picture of one source, or why it cannot be used. `root` is the imported folder."""
    try:
        return list(FORMATS[format].read(source, classes, root, encoding))
    except InputError as error:
        return [Problem(str(source), str(error))]


def _sample(sources: list[Path]) -> list[Path]:
    return sources[:: len(sources) // _FILES_SNIFFED + 1] + sources[-1:]


def _seen(files: list[Path]) -> str:
    suffixes = Counter(file.suffix.lower() or "no suffix" for file in files)
    counts = ", ".join(f"{count:,} {suffix}" for suffix, count in suffixes.most_common(5))
    return (
        f'found {counts or "no files"}. LabelMe files are JSON with "shapes"; '
        "masks need images/NAME.* and masks/NAME.png"
    )
