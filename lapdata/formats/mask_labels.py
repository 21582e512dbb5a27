"""Somebody else's mask as class ids, be it values, a palette or colours."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.domain.errors import InputError, naming
from lapdata.domain.label_map import LabelMap
from lapdata.formats.images import open_image, picture_size, read_picture
from lapdata.formats.masks import ColourError, read_mask
from lapdata.geometry.rasterise import class_areas, runs

_BLACK = "#000000"
_LISTED = 5


def read_labelled_mask(
    source: Path, labels: LabelMap, names: Mapping[int, str] | None = None
) -> Mask:
    """`names` are the labels of the values, where these are not class ids."""
    try:
        values = read_mask(source)
    except ColourError:
        return _from_colours(read_picture(source), labels)
    used = list(class_areas(values))
    if used[-1] == 1 and not names and len(labels.foreground) > 1 and _has_one_bit(source):
        # It is black and white, and cannot say which of several classes white is.
        values = values * np.uint8(IGNORE)
        used[-1] = IGNORE
    colours = None if names else _telling_palette(source, used, labels)
    if colours:
        ids = _classes_of_colours(colours, labels)
    else:
        ids = _classes_of_values(used, lambda value: labels.of_value(value, names), labels)
    if ids == used:
        return values
    table = np.zeros(256, np.uint8)
    table[used] = ids
    return np.asarray(cv2.LUT(values, table), np.uint8)


def _has_one_bit(source: Path) -> bool:
    with open_image(source) as image:
        return image.mode == "1"


def _telling_palette(source: Path, used: list[int], labels: LabelMap) -> list[str] | None:
    """The colours of the used indices, if those and not the indices say what the classes are."""
    with open_image(source) as image:
        if image.mode != "P":
            return None
        palette = bytes(image.getpalette() or ()).ljust(3 * 256, b"\0")
    colour_at = ["#" + palette[start : start + 3].hex() for start in range(0, len(palette), 3)]
    colours = [colour_at[index] for index in used]
    own = {item.colour.lower() for item in labels}
    are_classes = len(set(colours)) == len(colours) and {_BLACK} != set(colours) <= own
    # A picture editor numbers the colours as it pleases, which shows where black is not first.
    renumbered = colour_at[0] != _BLACK and any(
        colour_at[index] == _BLACK for index in used if index != IGNORE
    )
    return colours if labels.lists_colours or are_classes or renumbered else None


def _from_colours(picture: Picture, labels: LabelMap) -> Mask:
    packed = np.asarray(cv2.cvtColor(picture, cv2.COLOR_RGB2BGRA)).view("<u4")
    starts, of_run = runs(packed)
    used, index = np.unique(of_run & 0xFFFFFF, return_inverse=True)
    if len(used) > 2**16:
        raise InputError(f"is a colour picture, not a mask: it has {len(used):,} colours")
    ids = np.array(_classes_of_colours([f"#{colour:06x}" for colour in used], labels), np.uint8)
    return np.repeat(ids[index], np.diff(starts, append=packed.size)).reshape(picture.shape[:2])


def _classes_of_colours(colours: list[str], labels: LabelMap) -> list[int]:
    ids = {colour: labels.of_colour(colour) for colour in colours}
    if unknown := [colour for colour in ids if ids[colour] is None and colour != _BLACK]:
        blended = "; were its edges blended by resizing?" if len(unknown) > IGNORE else ""
        raise InputError(
            f"holds the colour {_listed(unknown)}, which is no class's; "
            f'say what each means with --map "{unknown[0]}=CLASS"{blended}'
        )
    return [ids[colour] or BACKGROUND for colour in colours]


def _classes_of_values(
    values: list[int], class_of: Callable[[int], int | None], labels: LabelMap
) -> list[int]:
    ids = {value: class_of(value) for value in values}
    if unknown := [value for value in values if ids[value] is None]:
        last = labels[len(labels) - 1]
        raise InputError(
            f"holds the value {_listed(unknown)}, which is no class; the last class is "
            f'{last.id} "{last.name}", {IGNORE} is ignore, and --map {unknown[0]}=CLASS says '
            "what it means"
        )
    return [ids[value] or BACKGROUND for value in values]


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:_LISTED])) + (", ..." if len(items) > _LISTED else "")


def size_with_image(mask: Mask, image: Path) -> tuple[int, int]:
    """The width and height that a mask shares with its image."""
    with naming(f"its image {image.name}"):
        width, height = picture_size(image)
    if mask.shape != (height, width):
        raise InputError(
            f"is {mask.shape[1]}×{mask.shape[0]}, but its image {image.name} is {width}×{height}"
        )
    return width, height
