"""Which picture a Label Studio task shows."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote

from lapdata.formats.images import IMAGE_SUFFIXES
from lapdata.formats.picture_files import Address, path_parts

_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-(?=.)")


def address_of(task: Mapping[str, Any]) -> Address | None:
    """From the task's `image`, or else the first of its values that names a picture."""
    data, upload = task["data"], task.get("file_upload")
    for value in (data.get("image"), *data.values(), upload):
        if not isinstance(value, str) or value.startswith("data:") or "<" in value:
            continue
        path, _, query = value.partition("?")
        named = parse_qs(query)
        path = next(iter(named.get("d") or named.get("filepath") or [unquote(path)]))
        parts = path_parts(path)
        if parts and PurePosixPath(parts[-1]).suffix.lower() in IMAGE_SUFFIXES:
            uploaded = parts[-1] == upload or parts[-3:-2] == ("upload",)
            prefix = _UPLOAD_PREFIX.match(parts[-1]) if uploaded else None
            return Address(parts, parts[-1][prefix.end() if prefix else 0 :])
    return None
