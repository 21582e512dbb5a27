"""One entry of a LabelMe file's `shapes`, read and written."""

import re
from typing import Any

import pybase64

from lapdata.domain.classes import IGNORE, ClassSet
from lapdata.domain.errors import InputError, did_you_mean, naming
from lapdata.domain.shapes import Point, Shape, ShapeKind
from lapdata.formats.images import picture_size
from lapdata.formats.json_file import whole_number
from lapdata.formats.masks import read_mask
from lapdata.geometry.bitmaps import mask_shape
from lapdata.geometry.png import decode_grey
from lapdata.geometry.rasterise import check_points

_KINDS: dict[str, ShapeKind] = {
    "polygon": "polygon",
    "rectangle": "rectangle",
    "oriented_rectangle": "polygon",
    "circle": "circle",
    "line": "line",
    "linestrip": "linestrip",
    "point": "point",
    "points": "point",
    "mask": "mask",
    # X-AnyLabeling's
    "rotation": "polygon",
    "quadrilateral": "polygon",
}
_INSTANCE_NAME = re.compile(r"(.+)-(\d{1,9})")


def points_of(record: Any) -> tuple[Point, ...]:
    if not isinstance(record, dict):
        raise InputError("is not an object with a label and points")
    try:
        # Multiplying refuses text, where float() would read "12" as the point (1, 2).
        return tuple([(x * 1.0, y * 1.0) for x, y in record["points"]])
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError("its points are not a list of [x, y] numbers") from error


def decode_shape(
    record: dict[str, Any], points: tuple[Point, ...], classes: ClassSet, *, numbered_labels: bool
) -> list[Shape]:
    """Nearly always one shape. With `numbered_labels`, `person-1` may be a person in group 1."""
    class_id, group = _class_and_group(record, classes, numbered_labels)
    shape_type = str(record.get("shape_type") or "polygon")[:100]
    if shape_type not in _KINDS:
        raise InputError(f'unknown shape_type "{shape_type}"{did_you_mean(shape_type, _KINDS)}')
    kind = _KINDS[shape_type]
    if kind == "mask":
        return _mask(class_id, points, record.get("mask"), group)
    if kind == "rectangle" and len(points) == 4:
        (left, top), second, (right, bottom), fourth = points
        upright = {second, fourth} == {(right, top), (left, bottom)}
        kind, points = ("rectangle", points[::2]) if upright else ("polygon", points)
    outlines = [(point,) for point in points] if shape_type == "points" and points else [points]
    for outline in outlines:
        check_points(kind, outline)
    return [Shape(class_id, kind, outline, group=group) for outline in outlines]


def encode_shape(shape: Shape, classes: ClassSet) -> dict[str, Any]:
    points = [[float(x), float(y)] for x, y in shape.points]
    if shape.png is not None:
        height, width = decode_grey(shape.png).shape
        points.append([points[0][0] + width - 1, points[0][1] + height - 1])
    return {
        "label": "__ignore__" if shape.class_id == IGNORE else classes.name_of(shape.class_id),
        "points": points,
        "group_id": shape.group,
        "description": "",
        "shape_type": shape.kind,
        "flags": {},
        "mask": None if shape.png is None else pybase64.b64encode(shape.png).decode("ascii"),
    }


def decode_base64(text: Any) -> bytes:
    try:
        # Web tools put "data:image/png;base64," in front.
        return pybase64.b64decode(text[text.find(",", 0, 64) + 1 :])
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError("is not a picture in base64") from error


def _class_and_group(
    record: dict[str, Any], classes: ClassSet, numbered_labels: bool
) -> tuple[int, int | None]:
    label, group = record.get("label"), whole_number(record.get("group_id"))
    if not isinstance(label, str | int) or not str(label).strip():
        raise InputError("has no label")
    label = str(label)
    if numbered_labels and classes.find(label) is None:
        instance = _INSTANCE_NAME.fullmatch(label)
        if instance and (class_id := classes.find(instance[1])) is not None:
            return class_id, int(instance[2]) if group is None else group
    return classes.resolve(label), group


def _mask(class_id: int, box: tuple[Point, ...], text: Any, group: int | None) -> list[Shape]:
    """Cropped and encoded anew, so that equal pixels are equal shapes whoever saved them."""
    with naming("its box"):
        check_points("rectangle", box)
    (left, top), (right, bottom) = ((int(x), int(y)) for x, y in box)
    width, height = right - left + 1, bottom - top + 1
    with naming("its mask"):
        png = decode_base64(text)
        wide, high = picture_size(png)
        # The corners of a dragged mask are fractions, and may truncate differently.
        if abs(width - wide) > 1 or abs(height - high) > 1:
            raise InputError(f"is {wide}×{high}, but its box is {width}×{height}")
        region = read_mask(png) != 0
    shape = mask_shape(class_id, region, (left, top))
    return [Shape(class_id, "mask", shape.points, shape.png, group)] if shape else []
