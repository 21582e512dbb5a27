"""Text files: UTF-8, what a byte-order mark says, or the code page that the user names."""

import codecs
from pathlib import Path

from lapdata.domain.errors import InputError, UsageError
from lapdata.domain.limits import MAX_TEXT_BYTES

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def read_text(path: Path, encoding: str | None = None, limit: int = MAX_TEXT_BYTES) -> str:
    """The file's text. As with every reader here, the caller adds the file's name to an error."""
    try:
        raw = _read_within(path, limit)
        codec = next((name for mark, name in _MARKS if raw.startswith(mark)), encoding or "utf-8")
        return raw.decode(codec)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"is not {error.encoding} text; name its code page with --encoding (cp1252, gbk, ...)"
        ) from error
    except (LookupError, ValueError) as error:
        raise UsageError(f'--encoding "{encoding}" is not a known text encoding') from error


def _read_within(path: Path, limit: int) -> bytes:
    size = path.stat().st_size
    if size <= limit:
        with path.open("rb") as file:
            raw = file.read(size or limit + 1)  # A pipe or a device states no size.
        if len(raw) <= limit:
            return raw
    raise InputError(f"is too large: the limit is {limit >> 20} MB")
