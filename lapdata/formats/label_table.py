"""`--map`: LABEL=CLASS, or a CSV of such pairs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from lapdata.domain.arguments import one_or_many
from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, UsageError, naming
from lapdata.domain.label_map import LabelMap
from lapdata.domain.limits import MAX_LIST_BYTES
from lapdata.formats.table import table_rows
from lapdata.formats.text import read_text

Mappings = Mapping[str, str] | Path | str | Sequence[Path | str]
"""A class for each label; or any number of CSV files and "LABEL=CLASS"."""

_COLUMNS = {
    "label": ("from", "source", "old", "value", "colour", "color"),
    "class": ("to", "target", "new"),
}


def read_label_map(mappings: Mappings, classes: ClassSet, encoding: str | None) -> LabelMap:
    try:
        if isinstance(mappings, Mapping):
            return LabelMap(classes, ((str(key), str(to)) for key, to in mappings.items()))
        entries = one_or_many(mappings)
        return LabelMap(classes, (pair for entry in entries for pair in _pairs(entry, encoding)))
    except InputError as error:
        raise UsageError(f"--map: {error}") from error


def _pairs(entry: Path | str, encoding: str | None) -> Iterator[tuple[str, str]]:
    label, _, target = str(entry).rpartition("=")
    if label and not Path(entry).exists():
        yield label, target
        return
    with naming(entry):
        if not Path(entry).exists():
            raise InputError("is neither a file nor LABEL=CLASS")
        text = read_text(Path(entry), encoding, MAX_LIST_BYTES)
        for line, cells in table_rows(text, _COLUMNS, ("label", "class")):
            if not (cells["label"] and cells["class"]):
                raise InputError(f'line {line}: needs a label, and a class or "background"')
            yield cells["label"], cells["class"]
