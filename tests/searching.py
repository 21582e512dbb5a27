"""Looking for words in files, however they are encoded or packed there."""

import base64
import io
import re
import zipfile
import zlib
from contextlib import suppress

_BASE64 = re.compile(rb"[A-Za-z0-9+/]{12,}")
_PACKED = re.compile(rb"\x1f\x8b\x08|\x78[\x01\x5e\x9c\xda]")
_DEEPEST = 2


def _layers(content, depth=0):
    yield content
    if depth < _DEEPEST:
        for inner in _unpacked(content):
            yield from _layers(inner, depth + 1)


def _unpacked(content):
    runs = _BASE64.findall(content)
    for shift in range(4 if runs else 0):
        padded = (run[shift:] + b"A" * ((shift - len(run)) % 4) for run in runs)
        yield base64.b64decode(b"".join(padded))
    for start in _PACKED.finditer(content):
        with suppress(zlib.error):
            yield zlib.decompressobj(47).decompress(memoryview(content)[start.start() :])
    if content.startswith(b"PK"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:
            yield from map(archive.read, archive.namelist())


def words_in(content, words):
    """In any case; as UTF-8 or UTF-16; under base64, zlib, gzip or zip, up to two deep."""
    found = set()
    for layer in _layers(content):
        plain = layer.lower().replace(b"\0", b"")
        found |= {word for word in words if word.lower().encode() in plain}
    return found


def sightings(place, words):
    """The words that each file, or the name of each file or folder, at or below a place holds."""
    assert place.exists()
    found = {}
    for path in (place, *place.rglob("*")):
        name = str(path.relative_to(place.parent))
        seen = words_in(path.name.encode(), words)
        if seen := seen | (words_in(path.read_bytes(), words) if path.is_file() else set()):
            found[name] = seen
    return found
