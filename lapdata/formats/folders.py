"""Finding users' files, whatever the letter case that their system gave them."""

import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from functools import lru_cache
from pathlib import Path

from lapdata.domain.errors import InputError


def visible_files(path: Path) -> list[Path]:
    """The file itself, or all files below the folder, sorted. Hidden ones are passed over."""
    if not path.exists():
        raise InputError("does not exist")
    if not path.is_dir():
        return [path]
    files = (file for _, _, inside in walk(path, _unreadable) for file in inside)
    return sorted(files, key=lambda file: file.parts)


def walk(
    top: Path, on_error: Callable[[OSError], None] | None = None
) -> Iterator[tuple[Path, list[str], list[Path]]]:
    """As `os.walk`, in order and through links, but for hidden names and links that loop."""
    for place, subfolders, names in os.walk(top, onerror=on_error, followlinks=True):
        folder = Path(place)
        subfolders[:] = [name for name in _visible(subfolders) if not _loops(folder / name)]
        yield folder, subfolders, [folder / name for name in _visible(names)]


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def with_stem(folder: Path, stem: str, suffixes: Container[str]) -> list[Path]:
    """What the folder holds under this stem: in its exact letter case, or failing that in any."""
    try:
        names = _by_stem(folder.absolute(), folder.stat().st_mtime_ns).get(stem.casefold(), [])
    except OSError, ValueError:
        return []
    paths = [path for name in names if (path := folder / name).suffix.lower() in suffixes]
    return [path for path in paths if path.stem == stem] or paths


@lru_cache(maxsize=16)
def _by_stem(folder: Path, changed_ns: int) -> dict[str, list[str]]:
    """Listed once for all the files of a folder, and again when the folder has changed."""
    names = defaultdict(list)
    for path in sorted(folder.iterdir()):
        names[path.stem.casefold()].append(path.name)
    return names


def _loops(folder: Path) -> bool:
    """Whether this is a link back to a folder on the way to it."""
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))


def _unreadable(error: OSError) -> None:
    raise InputError(f"the folder {error.filename} cannot be read: {error.strerror}") from error
