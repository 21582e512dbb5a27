"""Croissant 1.0: MLCommons' description of a data set, from which a loader can read it."""

import json
from collections.abc import Sequence
from typing import Any

from lapdata.domain.classes import LabelClass
from lapdata.domain.releases import MANIFEST_FILE
from lapdata.formats.manifest import MANIFEST_COLUMNS

CROISSANT_FILE = "croissant.json"

_TERMS = (
    "citeAs column equivalentProperty extract field fileProperty fileObject fileSet format "
    "includes isLiveDataset jsonPath key md5 parentField path recordSet references regex repeated "
    "replace samplingRate separator source subField transform"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: f"cr:{term}" for term in _TERMS.split()},
}
_NUMBERS = {"time_s": "sc:Float", "revision": "sc:Integer", "fold": "sc:Integer"}

_Node = dict[str, Any]


def encode_croissant(
    release: str,
    description: str,
    classes: Sequence[LabelClass],
    manifest_sha256: str,
    *,
    has_masks: bool,
) -> str:
    """The record sets are `frames`, which is the manifest, `classes`, `images` and `masks`."""
    manifest = {"contentUrl": MANIFEST_FILE, "encodingFormat": "text/csv"}
    columns = ["image", "mask"] if has_masks else ["image"]
    document = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": f"lapdata-{release}",
        "description": description,
        "version": "1.0.0",
        "distribution": [
            _node("FileObject", MANIFEST_FILE, **manifest, sha256=manifest_sha256),
            *map(_files, columns),
        ],
        "recordSet": [_frames(), _classes(classes), *map(_pictures, columns)],
    }
    return json.dumps(document, indent=1) + "\n"


def _node(kind: str, identifier: str, **rest: object) -> _Node:
    return {"@type": f"cr:{kind}", "@id": identifier, "name": identifier.split("/")[-1], **rest}


def _files(column: str) -> _Node:
    kinds = {"image/png": "png"} | ({"image/jpeg": "jpg"} if column == "image" else {})
    patterns = [f"{side}{column}s/*.{suffix}" for side in ("", "*/") for suffix in kinds.values()]
    return _node("FileSet", f"{column}-files", encodingFormat=list(kinds), includes=patterns)


def _classes(classes: Sequence[LabelClass]) -> _Node:
    return _node(
        "RecordSet",
        "classes",
        key={"@id": "classes/id"},
        field=[
            _node("Field", "classes/id", dataType="sc:Integer"),
            _node("Field", "classes/name", dataType="sc:Text"),
        ],
        data=[{"classes/id": item.id, "classes/name": item.name} for item in classes],
    )


def _frames() -> _Node:
    fields = [
        _node(
            "Field",
            f"frames/{name}",
            description=meaning,
            dataType=_NUMBERS.get(name, "sc:Text"),
            source={"fileObject": {"@id": MANIFEST_FILE}, "extract": {"column": name}},
        )
        for name, meaning in MANIFEST_COLUMNS.items()
    ]
    return _node("RecordSet", "frames", key={"@id": "frames/frame"}, field=fields)


def _pictures(column: str) -> _Node:
    """The files that one column of the manifest names, each with its patient and side."""
    records = f"{column}s"

    def field(name: str, source: _Node, kind: str = "sc:Text", **rest: object) -> _Node:
        return _node("Field", f"{records}/{name}", dataType=kind, source=source, **rest)

    def of_file(part: str) -> _Node:
        return {"fileSet": {"@id": f"{column}-files"}, "extract": {"fileProperty": part}}

    stem = of_file("filename") | {"transform": {"regex": "^([^.]+)"}}
    fields = [
        field("frame", stem, references={"field": {"@id": "frames/frame"}}),
        *(field(name, {"field": {"@id": f"frames/{name}"}}) for name in ("patient", "split")),
        field("content", of_file("content"), "sc:ImageObject"),
    ]
    return _node("RecordSet", records, key={"@id": f"{records}/frame"}, field=fields)
