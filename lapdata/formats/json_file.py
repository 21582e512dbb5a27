"""JSON files that other programs wrote."""

import re
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from lapdata.domain.errors import InputError
from lapdata.formats.text import read_text

MAX_JSON_BYTES = 512 * 2**20


def read_json(path: Path, encoding: str | None = None) -> Any:
    if path.is_file() and path.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"is too large: the limit for JSON is {MAX_JSON_BYTES >> 20} MB")
    text = read_text(path, encoding)
    try:
        return from_json(text)  # Refuses nesting past 200 levels.
    except ValueError as error:
        raise InputError(f"is not valid JSON: {error}" if text.strip() else "is empty") from error


def has_key(path: Path, key: str) -> bool:
    """Whether the key occurs near the start of the file, be it damaged or in any code page."""
    try:
        with path.open("rb") as file:
            start = file.read(32 * 2**20)  # An embedded picture may come first.
    except OSError:
        return False
    return re.search(rb'"%s"\s*:' % key.encode(), start.replace(b"\0", b"")) is not None
