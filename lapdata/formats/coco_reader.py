"""COCO's instance files. Each annotation becomes a mask with the pixels that pycocotools gives."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.domain.errors import InputError, Problem, naming
from lapdata.domain.label_map import LabelMap
from lapdata.domain.limits import check_outlines, check_painted, check_shape_count
from lapdata.domain.shapes import Shape
from lapdata.formats.annotated import AnnotatedImage, Reading
from lapdata.formats.coco_segmentation import (
    Polygon,
    Runs,
    columns_of,
    joined_shape,
    polygon_runs,
    read_polygons,
    rle_runs,
)
from lapdata.formats.json_file import keys_in, read_json, stated_length, whole_number
from lapdata.formats.picture_files import Address, PictureFinder, checked_size, path_parts

Record = dict[str, Any]

_IGNORE_KEY, _UNKNOWN_KEY = "ignore", "unknown_category_ids"


def is_coco(file: Path) -> bool:
    keys = keys_in(file, "shapes", "from_name", "images", "image_id", "categories", "file_name")
    return len(keys) > 1 and keys.isdisjoint(("shapes", "from_name"))


def read_coco(
    source: Path, labels: LabelMap, root: Path, encoding: str | None
) -> Iterator[Reading | Problem]:
    """A class that is none of the file's categories is unknown in its pictures."""
    images, annotations, categories = _lists(read_json(source, encoding))
    if annotations and not any(map(_is_segmented, annotations)):
        raise InputError("has no segmentation in any annotation; boxes alone give no pixels")
    names = {key: str(item.get("name") or key) for key, item in _by_id(categories).items()}
    pictures = _by_id(images)
    of_image = defaultdict(list)
    for record in annotations:
        of_image[_id(record.get("image_id"))].append(record)
    addresses = {key: _address(image) for key, image in pictures.items()}
    finder = PictureFinder(source, root, filter(None, addresses.values()))
    file = _File(source, labels, names, labels.looked_for(names.values()))
    for key, address in addresses.items():
        if address is None:
            yield Problem(str(source), f'image {key}: has no "file_name"')
            continue
        found = finder.find(address)
        read = partial(file.read, pictures[key], of_image[key], address.name, found)
        yield Reading(source, found or address.beside(source), read)
    for key in (key for key in of_image if key not in pictures):
        yield Problem(str(source), f'has annotations for image {key}, which "images" does not list')


def _lists(document: Any) -> list[list[Record]]:
    keys = ("images", "annotations", "categories")
    if not isinstance(document, dict):
        raise InputError(
            'is no standard COCO file: it is not one object with "images", "annotations" and '
            '"categories", so nothing says which class a region is'
        )
    for key in keys:
        records = document.get(key)
        if not isinstance(records, list) or not all(isinstance(item, dict) for item in records):
            raise InputError(f'is no standard COCO file: it has no list of "{key}"')
    return [document[key] for key in keys]


def _id(value: Any) -> str:
    """1, 1.0 and "1" are one id."""
    number = value if type(value) is int else whole_number(value)
    return f"{value!s:.200}" if number is None else str(number)


def _by_id(records: list[Record]) -> dict[str, Record]:
    by_id: dict[str, Record] = {}
    for record in records:
        if by_id.setdefault(key := _id(record.get("id")), record) != record:
            raise InputError(f"has two images, or two categories, with the id {key}")
    return by_id


def _address(image: Record) -> Address | None:
    parts = path_parts(name) if isinstance(name := image.get("file_name"), str) else ()
    return Address(parts, parts[-1]) if parts else None


@dataclass(frozen=True, slots=True)
class _Region:
    title: str
    class_id: int
    drawn: list[Polygon] | Record

    def runs(self, width: int, height: int) -> list[Runs]:
        if isinstance(self.drawn, list):
            return [polygon_runs(polygon, width, height) for polygon in self.drawn]
        with naming(self.title):
            return [rle_runs(self.drawn, width, height)]


@dataclass(frozen=True, slots=True)
class _File:
    source: Path
    labels: LabelMap
    names: dict[str, str]
    looked_for: frozenset[int]

    def read(
        self, image: Record, records: list[Record], name: str, picture: Path | None
    ) -> AnnotatedImage:
        with naming(name):
            stated = stated_length(image.get("width")), stated_length(image.get("height"))
            width, height = checked_size(picture, name, stated)
            check_shape_count(len(records))
            drawn = [(record, self._region(record)) for record in records]
            regions = [region for _, region in drawn if region]
            # An object with only a box is somewhere in it, so that is not background.
            boxed = (self._box(record) for record, region in drawn if not region)
            boxes = [box for box in boxed if box]
            if isinstance(ignored := image.get(_IGNORE_KEY), dict):
                regions.append(_Region(f'its "{_IGNORE_KEY}"', IGNORE, ignored))
            shapes = _shapes(boxes + regions, width, height)
        looked_for = self.looked_for
        if (unknown := image.get(_UNKNOWN_KEY)) and isinstance(unknown, list):
            looked_for -= self.labels.looked_for(self.names.get(_id(key), "") for key in unknown)
        warnings = tuple(f"{box.title} has no segmentation, so its box is ignored" for box in boxes)
        return AnnotatedImage(
            *(self.source, name, picture, width, height, shapes),
            looked_for=looked_for,
            warnings=warnings,
        )

    def _class_of(self, record: Record) -> int:
        key = _id(record.get("category_id"))
        if key not in self.names:
            raise InputError(f'its category {key} is not among the "categories"')
        return self.labels.resolve(self.names[key])

    def _region(self, record: Record) -> _Region | None:
        if not _is_segmented(record):
            return None
        with naming(title := _title(record)):
            drawn = record["segmentation"]
            if not isinstance(drawn, list | dict):
                raise InputError("its segmentation is neither polygons nor RLE")
            if isinstance(drawn, list):
                check_shape_count(len(drawn) if isinstance(drawn[0], list) else 1)
                drawn = read_polygons(drawn)
            return _Region(title, self._class_of(record), drawn) if drawn else None

    def _box(self, record: Record) -> _Region | None:
        with naming(title := _title(record)):
            match record.get("bbox"):
                case [int() | float() as x, int() | float() as y, wide, high] if isinstance(
                    wide, int | float
                ) and isinstance(high, int | float):
                    if min(wide, high) > 0 and self._class_of(record) != BACKGROUND:
                        corners = [x, y, x + wide, y, x + wide, y + high, x, y + high]
                        return _Region(title, IGNORE, read_polygons(corners))
        return None


def _is_segmented(record: Record) -> bool:
    return bool(drawn := record.get("segmentation")) and drawn != [[]]


def _title(record: Record) -> str:
    return f"annotation {_id(record.get('id'))}"


def _shapes(regions: list[_Region], width: int, height: int) -> tuple[Shape, ...]:
    polygons = [part for one in regions if isinstance(one.drawn, list) for part in one.drawn]
    check_shape_count(len(polygons))
    check_outlines(polygons)
    runs = [region.runs(width, height) for region in regions]
    spans = (max(len(columns_of(parts)), sum(len(p.columns) for p in parts)) for parts in runs)
    check_painted(sum(spans) * height)
    pairs = zip(regions, runs, strict=True)
    shapes = (joined_shape(region.class_id, parts, height) for region, parts in pairs)
    return tuple(shape for shape in shapes if shape)
