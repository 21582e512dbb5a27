"""Which file on this machine a Label Studio task shows. Nothing is ever fetched."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import parse_qs, unquote

from lapdata.formats.images import IMAGE_SUFFIXES

Parts = tuple[str, ...]

_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-(?=.)")
_MOST_PARTS = 8


@dataclass(frozen=True, slots=True)
class Address:
    """The path on the server, and the file's name before an upload put a prefix on it."""

    parts: Parts
    name: str

    def endings(self) -> list[Parts]:
        """What the file's path here may end in, the most telling first."""
        endings = [self.parts[start:] for start in range(len(self.parts))]
        return list(dict.fromkeys([*endings, (self.name,)]))


def address_of(task: Mapping[str, Any]) -> Address | None:
    """From the task's `image`, or else the first of its values that names a picture."""
    data, upload = task["data"], task.get("file_upload")
    for value in (data.get("image"), *data.values(), upload):
        if not isinstance(value, str) or value.startswith("data:") or "<" in value:
            continue
        path, _, query = value.partition("?")
        named = parse_qs(query)
        path = next(iter(named.get("d") or named.get("filepath") or [unquote(path)]))
        parts = tuple(part for part in re.split(r"[/\\]", path) if part not in ("", ".", ".."))
        if parts and PurePosixPath(parts[-1]).suffix.lower() in IMAGE_SUFFIXES:
            uploaded = parts[-1] == upload or parts[-3:-2] == ("upload",)
            prefix = _UPLOAD_PREFIX.match(parts[-1]) if uploaded else None
            return Address(parts[-_MOST_PARTS:], parts[-1][prefix.end() if prefix else 0 :])
    return None


class PictureFinder:
    """Looks in the imported folder and its parent, and never guesses between namesakes."""

    def __init__(self, source: Path, root: Path, addresses: Iterable[Address]) -> None:
        self._root = root.resolve()
        places = dict.fromkeys((source.parent.resolve(), self._root, self._root.parent))
        self._places = [folder for place in places for folder in (place, place / "images")]
        self._uses = Counter(ending for address in set(addresses) for ending in address.endings())

    def find(self, address: Address) -> Path | None:
        for ending in address.endings():
            if self._uses[ending] > 1:  # video01/0.jpg must not get the picture of video02/0.jpg
                continue
            for place in self._places:
                if self._is_within_reach(file := place.joinpath(*ending)):
                    return file
            nearby = _nearby_files(self._root, self._root.stat().st_mtime_ns).get(ending, [])
            if len(nearby) == 1 and self._is_within_reach(nearby[0]):
                return nearby[0]
        return None

    def _is_within_reach(self, file: Path) -> bool:
        # Path.is_file raises on a name that is too long.
        return os.path.isfile(file) and file.resolve().is_relative_to(self._root.parent)  # noqa: PTH113


@lru_cache(maxsize=1)
def _nearby_files(root: Path, changed_ns: int) -> dict[Parts, list[Path]]:
    """Pictures one or two folders down, by their paths' endings. Listed once for all exports."""
    files = defaultdict(list)
    for pattern in ("[!.]*/*", "[!.]*/[!.]*/*"):
        for file in root.glob(pattern):
            if file.suffix.lower() in IMAGE_SUFFIXES:
                files[file.parts[-1:]].append(file)
                files[file.parts[-2:]].append(file)
    return files
