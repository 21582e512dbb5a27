"""A list of classes: one name a line, background first."""

import re
from collections.abc import Iterable
from pathlib import Path

from lapdata.domain.classes import IGNORE_NAME, ClassSet, label_key
from lapdata.domain.errors import InputError, naming
from lapdata.domain.limits import MAX_LIST_BYTES
from lapdata.formats.text import read_text

_BACKGROUND_NAME = re.compile(
    ".*background.*|bg|bkg|bkgd|void|none|nothing|others?|unknown|unlabell?ed|unannotated|0"
    "|hintergrund|fond|fondo|fundo|sfondo|arrièreplan|achtergrond|背景|배경|фон"
)


def read_class_list(path: Path, encoding: str | None = None) -> ClassSet:
    """Empty lines and lines that start with # are passed over. Errors name the file."""
    with naming(path):
        lines = map(str.strip, read_text(path, encoding, MAX_LIST_BYTES).splitlines())
        return classes_from_names(line for line in lines if line and not line.startswith("#"))


def classes_from_names(names: Iterable[str]) -> ClassSet:
    """Number the names, refusing a list that would make a structure the background."""
    listed = list(names)
    # LabelMe's lists start with __ignore__, which takes no id.
    if listed and label_key(listed[0]) == IGNORE_NAME:
        del listed[0]
    if len(listed) < 2:
        raise InputError("needs the background and at least one class, one name a line")
    if not _BACKGROUND_NAME.fullmatch(label_key(listed[0])):
        raise InputError(
            f'the first name, "{listed[0]}", would become class 0, the background; '
            'put "background" before it, or in its place if that is what it means'
        )
    return ClassSet.from_names(listed)
