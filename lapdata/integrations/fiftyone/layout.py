"""What a dataset looks like, in words that need no FiftyOne import."""

from dataclasses import dataclass, field
from typing import Any, Literal

DATASET = "lapdata"
KEY = "frame"
"""The field that identifies a sample."""

Kind = Literal["text", "words", "integer", "number", "mask", "heatmap"]

Legend = dict[int, tuple[str, str]]
"""A name and a colour for each value of a mask."""

Sample = dict[str, Any]
"""`filepath`, `width`, `height` and the fields that have a value. A map's value is its path."""


@dataclass(frozen=True, slots=True)
class Field:
    """Maps are greyscale PNGs. A heatmap holds per cent; a mask's values are in its `legend`."""

    name: str
    kind: Kind
    group: str
    description: str
    ticked: bool = False
    legend: Legend = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class View:
    """The samples that `match`, a MongoDB filter, in the order of one field."""

    name: str
    description: str
    match: dict[str, Any]
    order: str
    descending: bool = True


@dataclass(frozen=True, slots=True)
class Layout:
    """The first map in `fields` is drawn on top."""

    fields: list[Field]
    views: list[View]
