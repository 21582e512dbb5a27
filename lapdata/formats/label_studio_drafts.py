"""A draft's result as a submit would have sent it.

The editor paints brush strokes into their region's `rle` only on submit. A draft lists them.
"""

from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from lapdata.domain.errors import InputError
from lapdata.domain.limits import MAX_COORDINATE, MAX_POINTS, check_painted
from lapdata.formats.label_studio_brush import decode_region, encode_region
from lapdata.formats.label_studio_regions import Entry, entries_of
from lapdata.geometry.bitmaps import Region

_Percent = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]


class _Stroke(BaseModel):
    """In percent: x and y in turn, and the thickness as a share of the picture's width."""

    type: Literal["add", "eraser"]
    places: list[_Percent] = Field(alias="relativePoints", max_length=2 * MAX_POINTS)
    thickness: float = Field(alias="relativeStrokeWidth", ge=0, le=MAX_COORDINATE)


_STROKES = TypeAdapter(list[_Stroke])


def finished(result: object, width: int, height: int) -> list[Entry]:
    """With its strokes painted, and without the polygon that was being drawn."""
    entries = [entry for entry in entries_of(result) if entry["value"].get("closed", True)]
    return [
        entry | {"value": _painted(entry["value"], width, height)}
        if entry["value"].get("format") == "rle"
        else entry
        for entry in entries
    ]


def _painted(value: Entry, width: int, height: int) -> Entry:
    try:
        strokes = _STROKES.validate_python(value.get("touches", []))
    except ValidationError as error:
        raise InputError("its brush strokes are damaged") from error
    region = np.zeros((height, width), np.bool_)
    if value.get("rle"):
        region = decode_region(value["rle"], width, height)
    _paint(region, strokes)
    return value | {"rle": encode_region(region)}


def _paint(region: Region, strokes: list[_Stroke]) -> None:
    """A stroke covers the pixels whose centres are within half its thickness of its line."""
    height, width = region.shape
    size, spanned = np.array([width, height]), 0
    for stroke in strokes:
        radius = stroke.thickness * width / 200
        line = np.column_stack((stroke.places[:-1:2], stroke.places[1::2])) * size / 100
        for start, end in pairwise(line):
            corners = np.minimum(start, end) - radius, np.maximum(start, end) + radius + 1
            (left, top), (right, bottom) = np.clip(corners, 0, size).astype(int)
            check_painted(spanned := spanned + (right - left) * (bottom - top))
            x = np.arange(left, right) + 0.5 - start[0]
            y = np.arange(top, bottom)[:, None] + 0.5 - start[1]
            dx, dy = end - start
            along = np.clip((x * dx + y * dy) / (dx * dx + dy * dy or 1), 0, 1)
            covered = np.hypot(x - along * dx, y - along * dy) <= radius
            region[top:bottom, left:right][covered] = stroke.type == "add"
