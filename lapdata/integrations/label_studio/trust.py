"""What a submitted annotation says, and whether it can be believed. No network, no database.

Only `updated_by` and geometry tell the truth: `completed_by` is a claim, and `origin` is wrong
after a drag.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError
from lapdata.domain.review import Decision
from lapdata.domain.shapes import Annotation, Shape
from lapdata.formats.label_studio_drafts import finished
from lapdata.formats.label_studio_editing import from_regions, to_regions
from lapdata.formats.label_studio_regions import Entry, entries_of
from lapdata.integrations.label_studio import screen

TICKED_BEFOREHAND = "the answer was ticked beforehand"
_BARE = "the earlier work was not on the screen"
_CONTRADICTION = f'it has shapes, but "{screen.NOTHING}" is ticked'
_TWO_MINDS = f'version A was changed, but "{screen.APPROVE_SECOND}" is ticked'
_SILENT = f'it has no shapes, and "{screen.NOTHING}" is not ticked'

_SENT_REGION = re.compile(r"([0-9a-f]{16})_\d+_\d+")
_DECISIONS = {screen.APPROVE: Decision.APPROVE, screen.REJECT: Decision.REJECT}
_SAME_PERCENT = 1e-4


@dataclass(frozen=True, slots=True)
class Sent:
    """What one assignment put on the screen."""

    assignment: str
    reviewing: bool
    shown: Annotation
    width: int
    height: int
    classes: ClassSet
    second: Annotation | None = None


@dataclass(frozen=True, slots=True)
class Reading:
    """`annotation` is None if the result cannot be read. With a `doubt` it must not count."""

    annotation: Annotation | None
    decision: Decision | None = None
    comment: str = ""
    doubt: str | None = None


def doubt_of_source(
    task: Mapping[str, Any], annotation: Mapping[str, Any], user_id: int, data_digest: str
) -> str | None:
    """Why this may not be the assigned person's own answer to the task as it was sent."""
    claimed, writer = annotation.get("completed_by"), annotation.get("updated_by")
    if claimed != user_id:
        return "somebody else submitted it"
    if writer != user_id:
        return "somebody else changed it, or wrote it in their name"
    if screen.digest(task["data"]) != data_digest:
        return "the task was altered in Label Studio"
    if sum(not other["was_cancelled"] for other in task["annotations"]) > 1:
        return "the task has more than one answer"
    offered = (prediction.get("result") for prediction in task.get("predictions", ()))
    if any(entry.get("from_name") == screen.VERDICT for r in offered for entry in _entries(r)):
        return TICKED_BEFOREHAND
    return None


def assignments_in(result: object) -> set[str]:
    """The assignments whose ticket or regions a result holds.

    Label Studio reuses task ids, so a tab that was left open can submit to another frame's task.
    """
    entries = _entries(result)
    regions = (_SENT_REGION.fullmatch(str(entry.get("id"))) for entry in entries)
    return {*_values(entries, screen.TICKET), *(found[1] for found in regions if found)}


def read_result(result: object, sent: Sent) -> Reading:
    try:
        entries = [_with_original_labels(entry) for entry in entries_of(result)]
        entries = [entry for entry in entries if not _is_key_point(entry)]
        size = sent.width, sent.height
        shapes = from_regions(entries, sent.shown.shapes, sent.classes, *size, sent.assignment)
    except InputError as error:
        return Reading(None, doubt=str(error))
    verdicts = _values(entries, screen.VERDICT)
    ticked = {*verdicts, *_values(entries, screen.FINDING)}
    tags = frozenset(map(screen.original, _values(entries, screen.TAGS)))
    annotation = Annotation(shapes, tags, screen.UNUSABLE in ticked)
    texts = (*_values(entries, screen.REASON), *_values(entries, screen.NOTE))
    reading = Reading(annotation, comment="\n".join(filter(None, map(str.strip, texts))))
    if not sent.reviewing:
        if screen.NOTHING in ticked and shapes == sent.shown.shapes:
            annotation = replace(annotation, shapes=())  # They dismiss what was offered.
        return replace(reading, annotation=annotation, doubt=_doubt_of_drawing(annotation, ticked))
    if sent.second and verdicts == [screen.APPROVE_SECOND]:
        if sent.assignment not in assignments_in(entries):
            return replace(reading, doubt=_BARE)
        if annotation != sent.shown:
            return replace(reading, doubt=_TWO_MINDS)
        return replace(reading, annotation=sent.second, decision=Decision.APPROVE)
    if len(verdicts) != 1 or verdicts[0] not in _DECISIONS:
        return replace(reading, doubt="it has no verdict, or more than one")
    if _DECISIONS[verdicts[0]] is Decision.APPROVE:
        doubt = _doubt_of_approval(entries, annotation, ticked, sent)
        return replace(reading, decision=Decision.APPROVE, doubt=doubt)
    if sent.assignment not in assignments_in(entries):
        return replace(reading, decision=Decision.REJECT, doubt=_BARE)
    return replace(reading, decision=Decision.REJECT)


def doubt_of_tags(annotation: Annotation, data: Mapping[str, Any]) -> str | None:
    """`data` is the task's, once it is known to be as it was sent."""
    unknown = annotation.tags - {screen.original(tag["value"]) for tag in data["tags"]}
    return f'unknown tag "{min(unknown)}"' if unknown else None


def read_draft(result: object, sent: Sent) -> Reading:
    try:
        return read_result(finished(result, sent.width, sent.height), sent)
    except InputError as error:
        return Reading(None, doubt=str(error))


def _doubt_of_drawing(annotation: Annotation, ticked: set[str]) -> str | None:
    if screen.NOTHING in ticked:
        return _CONTRADICTION if annotation.shapes else None
    return None if annotation.shapes or annotation.unusable else _SILENT


def _doubt_of_approval(
    entries: list[Entry], annotation: Annotation, ticked: set[str], sent: Sent
) -> str | None:
    if sent.assignment not in assignments_in(entries):
        return _BARE
    if moved := _moved_whole(entries, annotation.shapes, sent):
        return (
            f"a polygon of {moved} was moved as a whole, which is usually a slip of the mouse "
            "(to mean it, also drag one of its corners)"
        )
    if screen.finding_of(sent.shown) == screen.NOTHING and annotation.shapes:
        return None  # They found something after all, and left the tick as it arrived.
    return _doubt_of_drawing(annotation, ticked)


def _moved_whole(entries: list[Entry], shapes: tuple[Shape, ...], sent: Sent) -> str | None:
    """The class of a polygon that kept its form and changed its place."""
    if shapes == sent.shown.shapes:
        return None
    regions = to_regions(sent.shown.shapes, sent.classes, sent.width, sent.height, sent.assignment)
    polygons = {region["id"]: region["value"] for region in regions if "points" in region["value"]}
    for entry in entries:
        before, after = polygons.get(str(entry.get("id"))), entry["value"].get("points")
        if before and isinstance(after, list) and len(after) == len(before["points"]):
            shifts = np.subtract(after, before["points"])
            if np.ptp(shifts, axis=0).max() < _SAME_PERCENT < np.abs(shifts).max():
                return str(before["polygonlabels"][0])
    return None


def _entries(result: object) -> list[Entry]:
    try:
        return entries_of(result)
    except InputError:
        return []


def _values(entries: list[Entry], control: str) -> list[str]:
    """What was ticked or typed in a control."""
    found: list[object] = []
    for entry in entries:
        if entry.get("from_name") == control:
            values = entry["value"].get("choices") or entry["value"].get("text") or []
            found += values if isinstance(values, list) else [values]
    return [str(value) for value in found]


def _is_key_point(entry: Entry) -> bool:
    """A prompt for a model, or its label. The screen has no tool that draws a point."""
    return "x" in entry["value"] and not {"height", "radiusX"} & entry["value"].keys()


def _with_original_labels(entry: Entry) -> Entry:
    labels = entry["value"].get("labels")
    if not isinstance(labels, list):
        return entry
    return entry | {"value": entry["value"] | {"labels": [screen.original(str(x)) for x in labels]}}
