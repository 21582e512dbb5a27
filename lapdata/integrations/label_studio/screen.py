"""What a surgeon sees: the labelling config, and the task that fills it.

The config is the same for every tier. Classes, tags and the possible answers travel in the task,
so one link serves a person with two roles, and an open tab is never out of date.
"""

import hashlib
import html
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import chain, repeat
from typing import Any
from xml.sax.saxutils import quoteattr

from lapdata.domain.classes import BACKGROUND, IGNORE, ClassSet
from lapdata.domain.review import Tier
from lapdata.domain.shapes import Annotation
from lapdata.formats.label_studio_editing import IMAGE, to_regions
from lapdata.formats.label_studio_regions import Entry
from lapdata.integrations.label_studio.versions import IGNORE_COLOUR, version_figure

MODEL_VERSION = "lapdata"

# The names of the controls in screen.xml.
LABELS, VERDICT, FINDING, TAGS = "labels", "verdict", "finding", "tags"
REASON, NOTE, TICKET = "comment", "note", "ticket"

APPROVE, REJECT, APPROVE_SECOND = "Approve", "Reject", "Approve B"
DONE, NOTHING, UNUSABLE = "Done", "Nothing to label", "Unusable frame"
_ANSWER_KEYS = {APPROVE: "a", REJECT: "x", APPROVE_SECOND: "shift+a"}
_ANSWER_KEYS |= {DONE: "a", NOTHING: "n", UNUSABLE: "z"}

# Not the keys above, nor Label Studio's own: B, E, H, K, M, O, P, R, U, V, W, Shift+1, Shift+2.
_LETTERS = "qtydfgjlsc"
_CLASS_KEYS = (*"123456789", *_LETTERS, *(f"shift+{letter}" for letter in _LETTERS))
# Whatever has no key gets the next free one from Label Studio, even one of a tool.
_NO_KEY = "f19"

_HEADINGS = {Tier.ANNOTATOR: "Annotate", Tier.INTERMEDIATE: "Review", Tier.AUDITOR: "Audit"}
_NO_GUIDELINES = "The team has not written any yet."
_TWO_VERSIONS = (
    "Two people drew this frame. A is in the editor: approve it, corrected if need be, or approve "
    "B as it is. Point at a version below to enlarge it."
)
_WORD_JOINER = "\u2060"
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True, slots=True)
class Neighbour:
    url: str
    offset_s: float


@dataclass(frozen=True, slots=True)
class Screen:
    """`shown` is None for a frame that nobody has drawn on. `second` is another version of it."""

    key: str
    assignment: str
    tier: Tier
    frame: str
    url: str
    width: int
    height: int
    shown: Annotation | None
    remarks: Sequence[str]
    neighbours: Sequence[Neighbour]
    second: Annotation | None = None


def literal(text: str) -> str:
    """Label Studio would replace `$word` by the task's field. An invisible mark stops that."""
    return _NOT_IN_XML.sub("", text).replace("$", "$" + _WORD_JOINER)


def original(text: str) -> str:
    return text.replace("$" + _WORD_JOINER, "$")


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def label_config(guidelines: str) -> str:
    config = files(__package__).joinpath("screen.xml").read_text("utf-8").strip()
    text = "\n".join(guidelines.strip().splitlines()) or _NO_GUIDELINES
    return config.replace('"GUIDELINES"', quoteattr(literal(text), {'"': "&quot;"}))


def build_task(screen: Screen, classes: ClassSet, tags: Sequence[str]) -> dict[str, Any]:
    """What to import. Its prediction never holds a verdict, which would arrive ticked."""
    shown = screen.shown or Annotation()
    reviewing = screen.tier is not Tier.ANNOTATOR
    # The ticket comes back with the result, and so shows which task was on the screen.
    result = [_entry(TICKET, "textarea", {"text": [screen.assignment]})]
    for region in to_regions(shown.shapes, classes, screen.width, screen.height, screen.assignment):
        result += _with_shared_labels(region)
    if shown.tags:
        result.append(_entry(TAGS, "choices", {"choices": [*map(literal, sorted(shown.tags))]}))
    remarks = list(screen.remarks)
    if screen.shown is not None and (finding := finding_of(shown)):
        remarks.append(f'The answer so far is "{finding}".')
        if reviewing:
            result.append(_entry(FINDING, "choices", {"choices": [finding]}))
    offered = dict.fromkeys([*tags, *sorted(shown.tags)])
    verdicts = [APPROVE, REJECT] if reviewing else [DONE, NOTHING, UNUSABLE]
    figures = [*map(_figure, screen.neighbours)]
    if screen.second:
        picture = screen.url, screen.width, screen.height, classes
        figures[:0] = [
            version_figure("A", "It is in the editor.", shown, *picture),
            version_figure("B", "Shift+A approves it.", screen.second, *picture),
        ]
        verdicts.insert(1, APPROVE_SECOND)
        remarks.insert(0, _TWO_VERSIONS)
        offered |= dict.fromkeys(sorted(screen.second.tags))
    data = {
        "key": screen.key,
        "image": screen.url,
        "heading": f"{_HEADINGS[screen.tier]} · {screen.frame[:8]}",
        "history": "\n".join(remarks),
        "context": "".join(figures),
        "classes": _labels(classes),
        "verdicts": _choices(verdicts),
        "findings": _choices([NOTHING, UNUSABLE] if reviewing else []),
        "tags": [{"value": literal(tag), "hotkey": _NO_KEY} for tag in offered],
    }
    return {"data": data, "predictions": [{"model_version": MODEL_VERSION, "result": result}]}


def finding_of(annotation: Annotation) -> str | None:
    return UNUSABLE if annotation.unusable else None if annotation.shapes else NOTHING


def _entry(control: str, kind: str, value: Entry) -> Entry:
    return {"id": control, "from_name": control, "to_name": IMAGE, "type": kind, "value": value}


def _with_shared_labels(region: Entry) -> list[Entry]:
    """One list of classes serves the polygon and the brush, so a label is an entry of its own."""
    geometry = dict(region["value"])
    labels = [literal(label) for label in geometry.pop(region["type"])]
    return [
        region | {"type": region["type"].removesuffix("labels"), "value": geometry},
        region | {"from_name": LABELS, "type": "labels", "value": geometry | {"labels": labels}},
    ]


def _labels(classes: ClassSet) -> list[dict[str, str]]:
    keys = chain(_CLASS_KEYS, repeat(_NO_KEY))
    rows = [(item.id, item.colour, next(keys)) for item in classes.foreground]
    rows += [(IGNORE, IGNORE_COLOUR, "i"), (BACKGROUND, "#37474f", "0")]
    return [
        {"value": literal(classes.name_of(class_id)), "background": colour, "hotkey": key}
        for class_id, colour, key in rows
    ]


def _choices(answers: Sequence[str]) -> list[dict[str, str]]:
    return [{"value": answer, "hotkey": _ANSWER_KEYS[answer]} for answer in answers]


def _figure(neighbour: Neighbour) -> str:
    url, side = html.escape(neighbour.url), "before" if neighbour.offset_s < 0 else "after"
    return (
        f'<figure><img src="{url}" alt=""/>'
        f"<figcaption>{abs(neighbour.offset_s):.2g} s {side}</figcaption></figure>"
    )
