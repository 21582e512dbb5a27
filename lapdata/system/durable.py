"""Files that are whole and on the disk, or not there at all."""

import os
import secrets
from pathlib import Path


def write_whole(path: Path, content: bytes, *, sync: bool = True, mode: int = 0o666) -> None:
    """Replace `path` in one step, making its folder.

    With `sync` the content is on the disk first. Call `sync_folder` before a row names the file;
    one call serves a whole batch. Derived files, which can be made again, need neither.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
