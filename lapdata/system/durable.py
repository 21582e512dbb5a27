"""Files that are whole and on the disk, or not there at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lapdata.domain.errors import UsageError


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


@contextmanager
def staged_folder(folder: Path) -> Iterator[Path]:
    """A folder to fill, which takes the place of `folder`, and all in it, if the block succeeds."""
    folder = folder.resolve()
    if Path.cwd().is_relative_to(folder):
        raise UsageError(f"{folder} is the current folder or holds it; name a new folder")
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The name is fixed, so that a rerun clears away what a killed run left. Callers that can run
    # side by side hold a lock.
    scratch = folder.with_name(f".{folder.name}.lapdata-partial")
    shutil.rmtree(scratch, ignore_errors=True)
    staging = scratch / "new"
    staging.mkdir(parents=True)
    try:
        yield staging
        for inner, _, _ in os.walk(staging):
            sync_folder(Path(inner))
        if folder.exists():
            folder.rename(scratch / "old")
        staging.rename(folder)
        sync_folder(folder.parent)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
