"""JSON files that other programs wrote."""

import re
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from lapdata.domain.errors import InputError
from lapdata.domain.limits import MAX_JSON_BYTES, MAX_JSON_VALUES
from lapdata.formats.text import read_text


def read_json(path: Path, encoding: str | None = None) -> Any:
    text = read_text(path, encoding, MAX_JSON_BYTES)
    # Three characters can become a hundred bytes in memory.
    if len(text) > MAX_JSON_VALUES and sum(map(text.count, ",[{:")) > MAX_JSON_VALUES:
        raise InputError(f"has too many values: the limit is {MAX_JSON_VALUES:,}")
    try:
        return from_json(text)  # Refuses nesting past 200 levels.
    except ValueError as error:
        raise InputError(f"is not valid JSON: {error}" if text.strip() else "is empty") from error


def keys_in(path: Path, *keys: str) -> set[str]:
    """The keys that occur near the start of the file, be it damaged or in any code page."""
    try:
        with path.open("rb") as file:
            start = file.read(32 * 2**20).replace(b"\0", b"")  # An embedded picture may come first.
    except OSError:
        return set()
    return {key for key in keys if re.search(rb'"%s"\s*:' % key.encode(), start)}


def whole_number(value: Any) -> int | None:
    """The value of 3, 3.0 or "3", as scripts write them. None for anything else."""
    found = re.fullmatch(r"(-?\d{1,18})(\.0)?", str(value))
    return int(found[1]) if found else None


def stated_length(value: Any) -> int | None:
    """A picture's side. Some tools write 0 or -1 for one that they do not know."""
    length = whole_number(value)
    return length if length and length > 0 else None
