"""Shapes as regions that a person can edit, and the edited regions as shapes again.

What Label Studio shows may only approximate a shape. Whatever comes back with the geometry that
was sent keeps its exact pixels. `origin` is never read: it stays `prediction` after a drag.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from lapdata.domain.classes import ClassSet
from lapdata.domain.shapes import Shape
from lapdata.formats.label_studio_brush import encode_region
from lapdata.formats.label_studio_regions import Entry, read_regions
from lapdata.geometry.bitmaps import mask_shape, shape_region
from lapdata.geometry.outlines import MAX_VERTICES, holds, outline_polygons, simplify

IMAGE = "image"
POLYGON_CONTROL = "poly"
BRUSH_CONTROL = "brush"

_SAME_PLACE = 1e-3  # pixels


def to_regions(
    shapes: Sequence[Shape], classes: ClassSet, width: int, height: int, id_prefix: str
) -> list[Entry]:
    """A prediction's result. Both controls need every class, background and `ignore` as labels."""
    return [
        {
            "id": region_id,
            "to_name": IMAGE,
            "original_width": width,
            "original_height": height,
            "image_rotation": 0,
            **_drawing(piece, classes.name_of(piece.class_id), width, height),
        }
        for _, pieces in _shown(shapes, width, height, id_prefix)
        for region_id, piece in pieces.items()
    ]


def from_regions(
    result: object,
    sent: Sequence[Shape],
    classes: ClassSet,
    width: int,
    height: int,
    id_prefix: str,
) -> tuple[Shape, ...]:
    """The shapes after editing: equal to `sent` if nothing changed. Choices and texts are ignored.

    Sent shapes keep their order, and new ones follow as they were drawn.
    """
    returned = {region.id: region.shape for region in read_regions(result, classes, width, height)}
    shown = list(_shown(sent, width, height, id_prefix))
    if not returned and any(pieces for _, pieces in shown):
        return ()  # a shape with no pixel, which nobody could delete, goes with the others
    shapes: list[Shape] = []
    for shape, pieces in shown:
        pairs = [(piece, returned.pop(key, None)) for key, piece in pieces.items()]
        shapes += _after_editing(shape, pairs, width, height) if pairs else [shape]
    return (*shapes, *returned.values())


def _shown(
    shapes: Sequence[Shape], width: int, height: int, id_prefix: str
) -> Iterator[tuple[Shape, dict[str, Shape]]]:
    for index, shape in enumerate(shapes):
        pieces = _pieces(shape, width, height)
        yield shape, {f"{id_prefix}_{index}_{part}": piece for part, piece in enumerate(pieces)}


def _pieces(shape: Shape, width: int, height: int) -> list[Shape]:
    """What stands for a shape on the screen: polygons, one mask, or nothing if it has no pixel."""
    # Label Studio refuses points outside the picture; moving them in is safe only by a little.
    if shape.kind == "polygon" and all(
        -1 <= x <= width + 1 and -1 <= y <= height + 1 for x, y in shape.points
    ):
        points = tuple((min(max(x, 0), width), min(max(y, 0), height)) for x, y in shape.points)
        if len(points) > MAX_VERTICES:
            fewer = simplify(points)
            points = fewer if holds([fewer], shape_region(shape, width, height)) else points
        return [Shape(shape.class_id, "polygon", points)]
    region = shape_region(shape, width, height)
    polygons = outline_polygons(region)
    if polygons is None and (mask := mask_shape(shape.class_id, region)):
        return [mask]
    return [Shape(shape.class_id, "polygon", polygon) for polygon in polygons or ()]


def _drawing(piece: Shape, label: str, width: int, height: int) -> Entry:
    if piece.kind == "polygon":
        points = [[x / width * 100, y / height * 100] for x, y in piece.points]
        value = {"points": points, "closed": True, "polygonlabels": [label]}
        return {"from_name": POLYGON_CONTROL, "type": "polygonlabels", "value": value}
    rle = encode_region(shape_region(piece, width, height))
    value = {"format": "rle", "rle": rle, "brushlabels": [label]}
    return {"from_name": BRUSH_CONTROL, "type": "brushlabels", "value": value}


def _after_editing(
    shape: Shape, pairs: list[tuple[Shape, Shape | None]], width: int, height: int
) -> Iterator[Shape]:
    """`pairs` holds each piece as it was shown and as it came back, None if it was deleted."""
    unmoved: dict[int, list[Shape]] = {}
    moved = []
    for shown, back in pairs:
        if back and _same_geometry(shown, back):
            unmoved.setdefault(back.class_id, []).append(shown)
        elif back:
            moved.append(replace(back, group=shape.group))
    for class_id, pieces in unmoved.items():
        kept = shape if len(pieces) == len(pairs) else _parts_under(pieces, shape, width, height)
        if kept:
            yield replace(kept, class_id=class_id, group=shape.group)
    yield from moved


def _same_geometry(shown: Shape, back: Shape) -> bool:
    return (
        (shown.kind, shown.png, len(shown.points)) == (back.kind, back.png, len(back.points))
    ) and np.allclose(shown.points, back.points, rtol=0, atol=_SAME_PLACE)


def _parts_under(outlines: list[Shape], shape: Shape, width: int, height: int) -> Shape | None:
    """The exact pixels of those parts of a shape that these polygons outline."""
    _, parts = cv2.connectedComponents(shape_region(shape, width, height).view(np.uint8))
    wanted = [parts[int(y), int(x)] for x, y in (outline.points[0] for outline in outlines)]
    return mask_shape(shape.class_id, np.isin(parts, wanted))
