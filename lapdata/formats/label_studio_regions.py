"""The regions of a Label Studio result, as shapes.

Where regions overlap, the one that is later in the result wins, whatever its tool: that is the
order in which they were drawn. `image_rotation` only records how the view was turned.
"""

import base64
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, naming
from lapdata.domain.limits import check_outlines, check_painted, check_shape_count
from lapdata.domain.shapes import Point, Shape
from lapdata.formats.images import open_image
from lapdata.formats.json_file import whole_number
from lapdata.formats.label_studio_brush import OPAQUE, decode_region
from lapdata.geometry.bitmaps import Region, mask_shape
from lapdata.geometry.rasterise import check_points

Entry = dict[str, Any]
"""One item of a result: a region, a region's label, a choice or a text."""

_OVERHANG = 5  # percent beyond the picture. More is no slip of the mouse but a wrong unit.
_DECIMALS = 6  # so that 10 pixels, in percent and back, is not 9.9999
_GEOMETRY_KEYS = ("rle", "imageDataURL", "points", "vertices", "x", "sequence")
_PIXEL_KEYS = {"rle", "imageDataURL", "radiusX"}  # Reading these may take the whole picture.
_TOOLS = ("polygon", "brush", "magicwand", "bitmask", "rectangle", "ellipse", "keypoint", "vector")


@dataclass(frozen=True, slots=True)
class ReadRegion:
    id: str
    shape: Shape


def entries_of(result: object) -> list[Entry]:
    """The entries that have a value; a relation between regions has none."""
    if not isinstance(result, list) or not all(isinstance(entry, dict) for entry in result):
        raise InputError("its result is not a list of regions")
    entries = [entry for entry in result if entry.get("type") != "relation"]
    for entry in entries:
        if not isinstance(entry.get("value"), dict):
            raise InputError(f"region {entry.get('id', '')}: has no value")
    return entries


def is_region(entry: Entry) -> bool:
    """True also of a label, choice or text that belongs to one region: it repeats the geometry."""
    drawn = str(entry.get("type")).endswith(("labels", *_TOOLS))
    return drawn or any(key in entry["value"] for key in _GEOMETRY_KEYS)


def read_regions(result: object, classes: ClassSet, width: int, height: int) -> list[ReadRegion]:
    """In the result's order. A region with no pixel, such as an erased brush, is left out."""
    grouped = list(_by_region(entries_of(result)))
    check_shape_count(len(grouped))
    whole = sum(not _PIXEL_KEYS.isdisjoint(entries[0]["value"]) for _, entries in grouped)
    check_painted(whole * width * height)
    regions = []
    for region_id, entries in grouped:
        with naming(f"region {region_id}"):
            drawn = next((e for e in entries if str(e.get("type")).startswith(_TOOLS)), entries[0])
            for entry in entries:
                _check_entry(entry, drawn["value"], width, height)
            if shape := _shape(drawn, _class_of(entries, classes), width, height):
                regions.append(ReadRegion(region_id, shape))
    check_outlines([region.shape.points for region in regions])
    return regions


def _by_region(entries: list[Entry]) -> Iterator[tuple[str, list[Entry]]]:
    """A tool and a separate label list each write an entry, under one id."""
    groups: dict[str, list[Entry]] = {}
    for number, entry in enumerate(entries, 1):
        if is_region(entry):
            groups.setdefault(str(entry.get("id") or f"#{number}"), []).append(entry)
    yield from groups.items()


def _check_entry(entry: Entry, drawn: Mapping[str, Any], width: int, height: int) -> None:
    wide, high = entry.get("original_width") or width, entry.get("original_height") or height
    if (whole_number(wide), whole_number(high)) != (width, height):
        raise InputError(f"was drawn on {wide!r}×{high!r}, and the picture is {width}×{height}")
    value = entry["value"]
    if value is not drawn and any(value[k] != drawn.get(k) for k in _GEOMETRY_KEYS if k in value):
        raise InputError("two different regions have this id")


def _class_of(entries: list[Entry], classes: ClassSet) -> int:
    labels = []
    for entry in entries:
        for key, names in entry["value"].items():
            if key.endswith("labels"):
                labels += names if isinstance(names, list) else [names]
    class_ids = {classes.resolve(str(label)) for label in labels}
    if len(class_ids) != 1:
        raise InputError(f"has several labels: {labels}" if labels else "has no label")
    return class_ids.pop()


def _shape(entry: Entry, class_id: int, width: int, height: int) -> Shape | None:
    tool, value = str(entry.get("type")), entry["value"]
    if "rle" in value:
        return mask_shape(class_id, decode_region(value["rle"], width, height))
    if "imageDataURL" in value:
        return mask_shape(class_id, _bitmask(value["imageDataURL"], width, height))
    if "points" in value:
        return _polygon(value, class_id, width, height)
    if "x" not in value:
        raise InputError("is no polygon, brush, bitmask, rectangle, ellipse or key point")
    # A turned box can have its corner, or an ellipse its centre, far outside the picture.
    turn = math.radians(_number(value.get("rotation") or 0, "rotation", -720, 720))
    anchor = _point([value["x"], value.get("y")], width, height, 100 if turn else _OVERHANG)
    if "radiusX" in value:
        radii = _extent(value, "radiusX", width), _extent(value, "radiusY", height)
        return _ellipse(class_id, anchor, radii, turn, width, height)
    if tool.startswith("keypoint"):
        return Shape(class_id, "point", (anchor,))
    sides = _extent(value, "width", width), _extent(value, "height", height)
    return _rectangle(class_id, anchor, sides, turn)


def _polygon(value: Mapping[str, Any], class_id: int, width: int, height: int) -> Shape:
    if not value.get("closed", True):
        raise InputError("the polygon was never closed")
    if not isinstance(value["points"], list):
        raise InputError("its points are not a list")
    points = tuple(_point(pair, width, height, _OVERHANG) for pair in value["points"])
    check_points("polygon", points)
    return Shape(class_id, "polygon", points)


def _rectangle(class_id: int, corner: Point, sides: Point, turn: float) -> Shape | None:
    """The rasteriser paints the far edge too, so the shape ends at the last pixel inside."""
    (x, y), (wide, high) = corner, sides
    if not (wide and high):
        return None
    if not turn:
        left, top, right, bottom = (math.ceil(v - 0.5) for v in (x, y, x + wide, y + high))
        last = (float(max(left, right - 1)), float(max(top, bottom - 1)))
        return Shape(class_id, "rectangle", ((float(left), float(top)), last))
    cos, sin = math.cos(turn), math.sin(turn)
    inset = ((0.5, 0.5), (wide - 0.5, 0.5), (wide - 0.5, high - 0.5), (0.5, high - 0.5))
    turned = ((x + u * cos - v * sin, y + u * sin + v * cos) for u, v in inset)
    points = tuple((round(u, _DECIMALS), round(v, _DECIMALS)) for u, v in turned)
    return Shape(class_id, "polygon", points)


def _ellipse(
    class_id: int, centre: Point, radii: Point, turn: float, width: int, height: int
) -> Shape | None:
    """The pixels whose centres are inside."""
    (x, y), reach = centre, max(radii) + 1
    left, top = max(int(x - reach), 0), max(int(y - reach), 0)
    across = np.arange(left, min(x + reach, width)) + 0.5 - x
    down = np.arange(top, min(y + reach, height))[:, None] + 0.5 - y
    if not (min(radii) and across.size and down.size):
        return None
    cos, sin = math.cos(turn), math.sin(turn)
    u, v = (across * cos + down * sin) / radii[0], (down * cos - across * sin) / radii[1]
    return mask_shape(class_id, u * u + v * v <= 1, (left, top))


def _bitmask(url: object, width: int, height: int) -> Region:
    try:
        png = base64.b64decode(str(url).partition(";base64,")[2])
    except ValueError as error:
        raise InputError("its bitmask is not base64") from error
    with naming("its bitmask"), open_image(png) as image:
        if image.size != (width, height):
            raise InputError(f"is {image.width}×{image.height}, and the picture {width}×{height}")
        if not image.has_transparency_data:
            raise InputError("has no alpha channel")
        return np.asarray(image.convert("RGBA").getchannel("A")) >= OPAQUE


def _point(pair: object, width: int, height: int, overhang: float) -> Point:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        raise InputError(f"{pair!r:.40} is not a point")
    x, y = (_number(percent, "coordinate", -overhang, 100 + overhang) for percent in pair)
    return round(x * width / 100, _DECIMALS), round(y * height / 100, _DECIMALS)


def _extent(value: Mapping[str, Any], key: str, whole: int) -> float:
    # A turned box's height is a share of the picture's, yet may lie along its longer side.
    return round(_number(value.get(key), key, 0, 1000) * whole / 100, _DECIMALS)


def _number(number: object, name: str, least: float, most: float) -> float:
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise InputError(f"the {name} {number!r:.40} is not a number")
    if not least <= number <= most:  # NaN fails this too
        raise InputError(f"the {name} {number!r:.40} is not between {least} and {most}")
    return number
