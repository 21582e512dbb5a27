"""Shapes in pixel-edge coordinates: pixel i spans [i, i + 1)."""

import base64
import hashlib
import json
from dataclasses import dataclass
from typing import Any, Literal

Point = tuple[float, float]
ShapeKind = Literal["polygon", "rectangle", "circle", "line", "linestrip", "point", "mask"]


@dataclass(frozen=True, slots=True)
class Shape:
    """One drawn thing. Later shapes paint over earlier ones.

    A rectangle has two corners, and a circle its centre and a point on its rim. A mask has one
    point, the whole-pixel top left corner of `png`, whose non-zero pixels are the shape.
    """

    class_id: int
    kind: ShapeKind
    points: tuple[Point, ...]
    png: bytes | None = None
    group: int | None = None

    def to_json(self) -> dict[str, Any]:
        points = [[float(x), float(y)] for x, y in self.points]
        record: dict[str, Any] = {"class": self.class_id, "kind": self.kind, "points": points}
        if self.png is not None:
            record["png"] = base64.b64encode(self.png).decode("ascii")
        if self.group is not None:
            record["group"] = self.group
        return record

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Shape:
        return cls(
            record["class"],
            record["kind"],
            tuple((x, y) for x, y in record["points"]),
            base64.b64decode(record["png"]) if "png" in record else None,
            record.get("group"),
        )


@dataclass(frozen=True, slots=True)
class Annotation:
    """What a revision says of its frame. No shapes means that there is nothing to label."""

    shapes: tuple[Shape, ...] = ()
    tags: frozenset[str] = frozenset()
    unusable: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            "shapes": [shape.to_json() for shape in self.shapes],
            "tags": sorted(self.tags),
            "unusable": self.unusable,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Annotation:
        shapes = tuple(Shape.from_json(shape) for shape in record["shapes"])
        return cls(shapes, frozenset(record["tags"]), record["unusable"])

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()
