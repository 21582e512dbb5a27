"""The layout `PATH/images/NAME.*` with `PATH/masks/NAME.png`, at any depth."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.domain.errors import InputError
from lapdata.domain.label_map import LabelMap
from lapdata.formats.annotated import AnnotatedImage
from lapdata.formats.folders import visible_files, with_stem
from lapdata.formats.images import IMAGE_SUFFIXES
from lapdata.formats.mask_labels import read_labelled_mask, size_with_image
from lapdata.formats.masks import read_mask
from lapdata.formats.own_export import own_export
from lapdata.geometry.bitmaps import shapes_from_mask
from lapdata.geometry.rasterise import class_areas

_PARTNER = {"images": "masks", "masks": "images"}
_NO_CLASS = {BACKGROUND, IGNORE}


def mask_sources(path: Path, files: list[Path]) -> list[Path]:
    """Every mask, and every image that lacks one, so that it gets named."""
    inside = [
        file
        for file in files
        if file.suffix.lower() in IMAGE_SUFFIXES
        and (side := _side(file))
        and (file == path or side.is_relative_to(path))
    ]
    return [file for file in inside if _is_mask(file) or file == path or not _partners(file)]


def is_paired_mask(file: Path) -> bool:
    return _is_mask(file) and bool(_partners(file))


def read_mask_pair(
    source: Path, labels: LabelMap, root: Path, encoding: str | None
) -> AnnotatedImage:
    partners = _partners(source)
    if not _is_mask(source):
        expected = f"masks/{source.stem}.png"
        raise InputError("is an image; name its mask" if partners else f"has no mask ({expected})")
    if not partners:
        raise InputError(f"has no image (images/{source.stem}.*)")
    if len(partners) > 1:
        raise InputError(f"fits several images: {', '.join(file.name for file in partners)}")
    image = partners[0]
    if len(masks := _partners(image)) > 1:
        raise InputError(f"is one of {len(masks)} masks for {image.name}")
    export = own_export(root)
    mask = read_labelled_mask(source, labels, export.names if export else None)
    width, height = size_with_image(mask, image)
    shapes = shapes_from_mask(mask)
    if [shape.class_id for shape in shapes] == [IGNORE] and not export:
        _refuse_plain_white(source, labels)
    looked_for = labels.looked_for_in_masks()
    if looked_for is not None and {shape.class_id for shape in shapes} - looked_for - _NO_CLASS:
        looked_for = None  # It has class ids after all.
    return AnnotatedImage(source, image.name, image, width, height, shapes, looked_for=looked_for)


def _refuse_plain_white(source: Path, labels: LabelMap) -> None:
    folder = (_side(source) or source.parent).absolute()
    if not (labels.maps_to_ignore or _uses_ignore(folder, folder.stat().st_mtime_ns, len(labels))):
        raise InputError(
            f"looks black-and-white: it holds no class, only {IGNORE}, which means ignore. "
            f"Say what white is with --map {IGNORE}=CLASS"
        )


@lru_cache(maxsize=16)
def _uses_ignore(folder: Path, changed_ns: int, class_count: int) -> bool:
    """Whether some mask has 255 beside a class. Nothing else tells ignore from plain white."""
    for file in visible_files(folder):
        with suppress(InputError):
            values = class_areas(read_mask(file)).keys()
            if IGNORE in values and 0 < max(values - _NO_CLASS, default=0) < class_count:
                return True
    return False


def _is_mask(file: Path) -> bool:
    return (side := _side(file)) is not None and side.name.lower() == "masks"


def _side(file: Path) -> Path | None:
    """The nearest `images` or `masks` folder above the file."""
    return next((folder for folder in file.parents if folder.name.lower() in _PARTNER), None)


def _partners(file: Path) -> list[Path]:
    """The images of a mask, or the masks of an image."""
    side = _side(file)
    if side is None:
        return []
    below = file.parent.relative_to(side)
    return [
        partner
        for other in with_stem(side.parent, _PARTNER[side.name.lower()], {""})
        for partner in with_stem(other / below, file.stem, IMAGE_SUFFIXES)
    ]
