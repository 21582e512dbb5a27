"""LabelMe's JSON, versions 3 to 7, and X-AnyLabeling's dialect of it."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, naming
from lapdata.domain.shapes import Shape
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.folders import with_stem
from lapdata.formats.images import IMAGE_SUFFIXES, check_size, picture_size, unturned
from lapdata.formats.json_file import has_key, read_json
from lapdata.formats.labelme_shapes import decode_base64, decode_shape, encode_shape, whole_number

MAX_SHAPES = 10_000

_WRITTEN_VERSION = "6.3.1"
_OWN_KEYS = {"version", "flags", "shapes", "imagePath", "imageData", "imageHeight", "imageWidth"}
_OLD_KEYS = {"lineColor", "fillColor"}

_StatedSize = tuple[int | None, int | None]


def is_labelme(file: Path) -> bool:
    return has_key(file, "shapes")


def read_labelme(
    source: Path, classes: ClassSet, root: Path, encoding: str | None = None
) -> list[AnnotatedImage]:
    """The file's one picture. It is looked for only in `root`'s parent and below."""
    document = read_json(source, encoding)
    if not isinstance(document, dict) or "shapes" not in document:
        raise InputError('is not a LabelMe file: it has no "shapes"')
    records = document["shapes"] or []
    shapes = _shapes(document, records, classes)
    written = PureWindowsPath(str(document.get("imagePath") or ""))
    stated = (_length(document.get("imageWidth")), _length(document.get("imageHeight")))
    image: Path | bytes | None
    if document.get("imageData"):
        with naming("its imageData"):
            image = _embedded_picture(document["imageData"], stated)
    else:
        image = _find_picture(source, written, root)
    name = image.name if isinstance(image, Path) else written.name or source.stem
    width, height = _size(image, name, stated)
    flags = document["flags"] if isinstance(document.get("flags"), dict) else {}
    notes = (str(record.get("description") or "").strip() for record in records)
    annotated = AnnotatedImage(
        source,
        name,
        image,
        width,
        height,
        shapes,
        flags=frozenset(flag for flag, ticked in flags.items() if ticked is True),
        notes=tuple(filter(None, notes)),
        extra={key: document[key] for key in document if key not in _OWN_KEYS | _OLD_KEYS},
    )
    return [annotated]


def encode_labelme(
    image_name: str,
    width: int,
    height: int,
    shapes: Iterable[Shape],
    classes: ClassSet,
    flags: Mapping[str, bool],
    extra: Mapping[str, Any],
) -> bytes:
    """A file for the picture `image_name` beside it. LabelMe keeps `extra` when it saves."""
    document = {
        **extra,
        "version": _WRITTEN_VERSION,
        "flags": dict(flags),
        "shapes": [encode_shape(shape, classes) for shape in shapes],
        "imagePath": image_name,
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
    }
    return json.dumps(document).encode("ascii")


def _shapes(document: dict[str, Any], records: Any, classes: ClassSet) -> tuple[Shape, ...]:
    if not isinstance(records, list):
        raise InputError('its "shapes" is not a list')
    if len(records) > MAX_SHAPES:
        raise InputError(f"has {len(records):,} shapes: the limit is {MAX_SHAPES:,}")
    # Before version 4 there were no groups, and instances were numbered in the label.
    old = "lineColor" in document or str(document.get("version", "3.")).startswith("3.")
    shapes: list[Shape] = []
    for number, record in enumerate(records, 1):
        with naming(f"shape {number}"):
            shapes += decode_shape(record, classes, numbered_labels=old)
    return tuple(shapes)


def _length(value: Any) -> int | None:
    """X-AnyLabeling writes -1 for a size that it does not know."""
    length = whole_number(value)
    return length if length and length > 0 else None


def _size(image: Path | bytes | None, name: str, stated: _StatedSize) -> tuple[int, int]:
    if image is None:
        width, height = stated
        if width is None or height is None:
            raise InputError(
                f'states no image size, and its picture "{name}" was not found in the folder '
                "being read or its parent"
            )
        check_size(width, height)
        return width, height
    with naming(f"its picture {name}" if isinstance(image, Path) else "its imageData"):
        size = picture_size(image)
    if any(said not in (None, real) for said, real in zip(stated, size, strict=True)):
        cause = "turned" if stated == size[::-1] else "resized or replaced"
        raise InputError(
            f"was drawn on a picture of {stated[0] or '?'}×{stated[1] or '?'}, but {name} is "
            f"{size[0]}×{size[1]}; was it {cause} afterwards?"
        )
    return size


def _embedded_picture(text: Any, stated: _StatedSize) -> bytes:
    """LabelMe shows embedded pixels as they are stored; only a stated size can overrule that."""
    content = decode_base64(text)
    stored = unturned(content)
    if stored is not content and picture_size(stored) != stated == picture_size(content):
        return content
    return stored


def _find_picture(source: Path, written: PureWindowsPath, root: Path) -> Path | None:
    for candidate in _candidates(source, written, root):
        # The spelling is checked first, so that a path to elsewhere is not even looked up.
        picture = Path(os.path.normpath(candidate))
        with suppress(OSError, ValueError):
            if _within_reach(picture, root, os.path.abspath) and picture.is_file():
                return picture if _within_reach(picture, root, os.path.realpath) else None
    return None


def _within_reach(file: Path, root: Path, locate: Callable[[Path], str]) -> bool:
    return Path(locate(file)).is_relative_to(Path(locate(root)).parent)


def _candidates(source: Path, written: PureWindowsPath, root: Path) -> Iterator[Path]:
    """Where LabelMe would look, then where the picture ends up when files are moved or renamed."""
    folder, suffixes = source.parent, IMAGE_SUFFIXES & {written.suffix.lower()}
    if suffixes:
        yield folder / written.as_posix()
        if written.anchor:
            yield folder / ".." / written.parent.name / written.name
        elif len(written.parts) > 1 and ".." not in written.parts:
            yield from (base / written.as_posix() for base in (folder / "..", root))
    for stem in (written.stem, source.stem):
        if len(beside := with_stem(folder, stem, suffixes or IMAGE_SUFFIXES)) == 1:
            yield beside[0]
