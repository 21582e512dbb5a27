"""Files that are whole and on the disk, or not there at all."""

import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Lock, Thread

from lapdata.domain.errors import UsageError

_MOST_SYNCED_SINGLY = 500
_PARTIAL = re.compile(r"\.[0-9a-f]{12}\.partial")

_syncing_early = Lock()


def partial_beside(path: Path) -> Path:
    """Where a file is written until it is whole."""
    return path.with_name(f".{secrets.token_hex(6)}.partial")


def is_partial(name: str) -> bool:
    return bool(_PARTIAL.fullmatch(name))


def write_whole(path: Path, content: bytes, *, sync: bool = True, mode: int = 0o666) -> None:
    """Replace `path` in one step, making its folder.

    With `sync` the content is on the disk first. Call `sync_folder` before a row names the file;
    one call serves a whole batch. Derived files, which can be made again, need neither.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_beside(path)
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException as error:
        partial.unlink(missing_ok=True)
        if isinstance(error, OSError):
            error.filename = str(path)
        raise


@contextmanager
def writing_to(path: Path | str) -> Iterator[None]:
    """A write or a sync that fails does not say of which file."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(Path(path).absolute())
        raise


def sync_folder(folder: Path) -> None:
    """Make the names in a folder durable. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            with writing_to(folder):
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_names(root: Path, names: Iterable[str]) -> None:
    """Make these paths from `root` durable, with the folders above them, before rows name them."""
    for folder in {parent for name in names for parent in Path(name).parents}:
        sync_folder(root / folder)


def sync_files(paths: Collection[Path | str]) -> None:
    """Put written files on the disk: many of them in one go, where the system can."""
    if len(paths) > _MOST_SYNCED_SINGLY and hasattr(os, "sync"):
        return os.sync()
    for path in paths:
        with writing_to(path), Path(path).open("r+b") as file:
            os.fsync(file.fileno())
    return None


def sync_early(written: int) -> None:
    """Call it with the count of files so far. The disk then catches up while more are written,
    instead of in `sync_files`, which is still what makes them durable."""

    def sync() -> None:
        os.sync()
        _syncing_early.release()

    is_due = written % (2 * _MOST_SYNCED_SINGLY) == 0 and hasattr(os, "sync")
    if is_due and _syncing_early.acquire(blocking=False):
        Thread(target=sync, daemon=True).start()


@contextmanager
def staged_folder(folder: Path, keep: Set[str] = frozenset()) -> Iterator[Path]:
    """A folder to fill, which takes the place of `folder`, and all in it, if the block succeeds.

    The files of `folder` that `keep` names by then, by their paths from it, are carried over at
    no cost. At any moment `folder` is the old one, the new one, or not there.
    """
    folder = folder.resolve()
    if Path.cwd().is_relative_to(folder):
        raise UsageError(f"{folder} is the current folder or holds it; name a new folder")
    folder.parent.mkdir(parents=True, exist_ok=True)
    # The name is fixed, so that a rerun clears away what a killed run left. Callers that can run
    # side by side hold a lock.
    scratch = folder.with_name(f".{folder.name}.lapdata-partial")
    remove_tree(scratch)
    staging, old = scratch / "new", scratch / "old"
    staging.mkdir(parents=True)
    try:
        with writing_to(folder):
            yield staging
        for inner, _, _ in os.walk(staging):
            sync_folder(Path(inner))
        moves = [(folder, old)] if folder.exists() else []
        stale, fresh = _differences(folder, staging, keep)
        moves += [(old / name, scratch / str(number)) for number, name in enumerate(stale)]
        moves += [(staging / name, old / name) for name in fresh]
        _rename_all([*moves, (old if keep else staging, folder)])
        for changed in {folder.parent} | {(folder / name).parent for name in (*stale, *fresh)}:
            sync_folder(changed)
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    remove_tree(scratch)  # The old files may show what must no longer leave.


def remove_tree(folder: Path) -> None:
    """If it is there."""
    if folder.exists():
        try:
            shutil.rmtree(folder)
        except OSError as error:
            error.filename = str(folder)  # It has only the last part of a file's path.
            raise


def _differences(folder: Path, staging: Path, keep: Set[str]) -> tuple[list[str], list[str]]:
    """What must leave `folder`, and what must come in, around the files that stay."""
    holding: set[str] = set()
    for name in keep:
        while name and (name := name.rpartition("/")[0]) not in holding:
            holding.add(name)

    def beside(root: Path) -> list[str]:
        inner = (name for name in holding if (root / name).is_dir())
        names = (f"{at}/{name}".lstrip("/") for at in inner for name in os.listdir(root / at))  # noqa: PTH208
        return [name for name in names if name not in keep and name not in holding]

    return beside(folder), beside(staging)


def _rename_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """All of them, or after an error none."""

    def move_back(source: Path, target: Path) -> None:
        if not os.path.lexists(source):
            target.rename(source)

    with ExitStack() as undo:
        for source, target in moves:
            undo.callback(move_back, source, target)  # First: Ctrl-C strikes as a call returns.
            source.rename(target)
        undo.pop_all()
