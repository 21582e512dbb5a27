"""LabelMe's JSON, versions 3 to 7, and X-AnyLabeling's dialect of it."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, naming
from lapdata.domain.limits import check_outlines, check_shape_count
from lapdata.domain.shapes import Shape
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.folders import with_stem
from lapdata.formats.images import IMAGE_SUFFIXES, picture_size, unturned
from lapdata.formats.json_file import keys_in, read_json, stated_length
from lapdata.formats.labelme_shapes import decode_base64, decode_shape, encode_shape, points_of
from lapdata.formats.picture_files import StatedSize, checked_size, is_within_reach

_WRITTEN_VERSION = "6.3.1"
_OWN_KEYS = {"version", "flags", "shapes", "imagePath", "imageData", "imageHeight", "imageWidth"}
_OLD_KEYS = {"lineColor", "fillColor"}


def is_labelme(file: Path) -> bool:
    return bool(keys_in(file, "shapes"))


def read_labelme(
    source: Path, classes: ClassSet, root: Path, encoding: str | None = None
) -> AnnotatedImage:
    """The file's one picture. It is looked for only in `root`'s parent and below."""
    document = read_json(source, encoding)
    if not isinstance(document, dict) or "shapes" not in document:
        raise InputError('is not a LabelMe file: it has no "shapes"')
    records = document["shapes"] or []
    shapes = _shapes(document, records, classes)
    written = PureWindowsPath(str(document.get("imagePath") or ""))
    stated = stated_length(document.get("imageWidth")), stated_length(document.get("imageHeight"))
    image: Path | bytes | None
    if document.get("imageData"):
        with naming("its imageData"):
            image = _embedded_picture(document["imageData"], stated)
    else:
        image = _find_picture(source, written, root)
    name = image.name if isinstance(image, Path) else written.name or source.stem
    width, height = checked_size(image, name, stated)
    flags = document["flags"] if isinstance(document.get("flags"), dict) else {}
    notes = (str(record.get("description") or "").strip() for record in records)
    return AnnotatedImage(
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
    check_shape_count(len(records))
    outlines = []
    for number, record in enumerate(records, 1):
        with naming(f"shape {number}"):
            outlines.append(points_of(record))
    check_outlines(outlines)
    # Before version 4 there were no groups, and instances were numbered in the label.
    old = "lineColor" in document or str(document.get("version", "3.")).startswith("3.")
    shapes: list[Shape] = []
    for number, (record, points) in enumerate(zip(records, outlines, strict=True), 1):
        with naming(f"shape {number}"):
            shapes += decode_shape(record, points, classes, numbered_labels=old)
        check_shape_count(len(shapes))
    return tuple(shapes)


def _embedded_picture(text: Any, stated: StatedSize) -> bytes:
    """LabelMe shows embedded pixels as they are stored; only a stated size can overrule that."""
    content = decode_base64(text)
    stored = unturned(content)
    if stored is not content and picture_size(stored) != stated == picture_size(content):
        return content
    return stored


def _find_picture(source: Path, written: PureWindowsPath, root: Path) -> Path | None:
    pictures = (Path(os.path.normpath(path)) for path in _candidates(source, written, root))
    return next((picture for picture in pictures if is_within_reach(picture, root)), None)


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
