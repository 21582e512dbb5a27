"""The report's class frequencies and areas, over the approved frames of patients in use."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection, Text, func, select, true, type_coerce

from lapdata.domain.classes import IGNORE
from lapdata.domain.releases import side_label
from lapdata.store.patients import Patients
from lapdata.store.reviews import NOT_EXCLUDED
from lapdata.store.store import read_classes
from lapdata.store.tables import frames, revisions
from lapdata.workflows.learning.examples import IS_USABLE

_APPROVED = (
    select(func.count())
    .join_from(frames, revisions, revisions.c.id == frames.c.revision_id)
    .where(IS_USABLE, NOT_EXCLUDED)
)
_PIXELS = frames.c.width * frames.c.height
_IGNORED = func.coalesce(func.json_extract(revisions.c.areas, f'$."{IGNORE}"'), 0)


@dataclass(frozen=True, slots=True)
class ClassUse:
    """Of the frames in which it was `looked_for`, it is in `frames`; in the rest it is `unknown`.

    `pixel_share` is of the frames in which it was looked for, and `mean_area` the mean share of
    a frame that shows it. Ignored pixels are in neither.
    """

    id: int
    name: str
    colour: str
    frames: int
    looked_for: int
    unknown: int
    patients: int
    sides: dict[str, int]
    pixels: int
    pixel_share: float | None
    mean_area: float | None


@dataclass(frozen=True, slots=True)
class Labels:
    """`ignoring` frames have ignored pixels, which are `ignored_share` of all pixels."""

    classes: list[ClassUse]
    ignoring: int
    ignored_share: float | None
    tags: dict[str, int]


def count_labels(connection: Connection, patients: Patients) -> Labels:
    search = type_coerce(revisions.c.looked_for, Text)
    searches = _APPROVED.add_columns(search, func.sum(_PIXELS), func.sum(_IGNORED)).group_by(search)
    searched, searched_pixels, approved, all_pixels = Counter[int](), Counter[int](), 0, 0
    for count, looked_for, pixels, ignored in connection.execute(searches):
        approved, all_pixels = approved + count, all_pixels + pixels
        for class_id in json.loads(looked_for):
            searched[class_id] += count
            searched_pixels[class_id] += pixels - ignored

    area = func.json_each(revisions.c.areas).table_valued("key", "value")
    sums = (func.sum(area.c.value), func.total(1.0 * area.c.value / (_PIXELS - _IGNORED)))
    shown = _APPROVED.join(area, true()).add_columns(area.c.key, frames.c.patient_id, *sums)
    sides: dict[int, Counter[str]] = defaultdict(Counter)
    showing, covered, shares = Counter[int](), Counter[int](), defaultdict[int, float](float)
    for count, key, patient, pixels, share in connection.execute(
        shown.group_by(frames.c.patient_id, area.c.key)
    ):
        sides[value := int(key)][side_label(patients[patient].side)] += count
        showing[value] += 1
        covered[value] += pixels
        shares[value] += share

    tag = func.json_each(revisions.c.tags).table_valued("value")
    tags = _APPROVED.join(tag, true()).add_columns(tag.c.value).group_by(tag.c.value)
    classes = [
        ClassUse(
            item.id,
            item.name,
            item.colour,
            frames=sides[item.id].total(),
            looked_for=searched[item.id],
            unknown=approved - searched[item.id],
            patients=showing[item.id],
            sides=dict(sides[item.id]),
            pixels=covered[item.id],
            pixel_share=_share(covered[item.id], searched_pixels[item.id]),
            mean_area=_share(shares[item.id], sides[item.id].total()),
        )
        for item in read_classes(connection).foreground
    ]
    tagged = {name: count for count, name in connection.execute(tags)}
    return Labels(classes, sides[IGNORE].total(), _share(covered[IGNORE], all_pixels), tagged)


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None
