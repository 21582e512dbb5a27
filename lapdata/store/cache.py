"""What was computed from a frame's picture. Any of it can be deleted: it is computed again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import naming
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.images import read_picture
from lapdata.store.recorded import read_sound
from lapdata.system.durable import write_whole
from lapdata.system.executor import LOCAL, Executor
from lapdata.system.parallel import in_threads

CACHE_FOLDER = "cache"
_FRAMES_AT_ONCE = 16

Entry = dict[str, NDArray[Any]]
Compute = Callable[[Iterable[Any]], Iterable[Entry]]
"""Gives one entry for each picture, or whatever else is read from a source, in order."""


@dataclass(frozen=True, slots=True)
class Source:
    """A frame's picture, and the SHA-256 of that file."""

    image: Path
    checksum: str

    def picture(self) -> Picture:
        with naming(self.image):
            return read_picture(read_sound(self.image, self.checksum))


class FrameCache:
    """One file for each picture, in `cache/KIND/`. `kind` names all else that an entry depends on.

    `compute` is called only if an entry is missing, so it can load its network lazily. It runs
    on the `executor`, and the entries are written here.
    """

    def __init__(
        self,
        root: Path,
        kind: str,
        compute: Compute,
        read: Callable[[Source], Any] = Source.picture,
        executor: Executor = LOCAL,
    ) -> None:
        self._folder, self._executor = root / CACHE_FOLDER / kind, executor
        self._work = partial(_entries, compute, read)

    def _path(self, source: Source) -> Path:
        return self._folder / _file_name(source.checksum)

    def has(self, source: Source) -> bool:
        return self._path(source).exists()

    def fill(
        self, sources: Sequence[Source], activity: str, progress: Progress = no_progress
    ) -> None:
        missing = list({s.checksum: s for s in sources if not self.has(s)}.values())
        if missing:
            progress(activity, 0, len(missing))
            for done, _ in enumerate(self._computed(missing), 1):
                progress(activity, done, len(missing))

    def get(self, source: Source) -> Entry:
        """`fill` first where there are many: it works in batches."""
        try:
            return load(self._path(source).read_bytes())
        except FileNotFoundError, SafetensorError:  # A power cut can leave a file empty.
            return next(self._computed([source]))

    def keep_only(self, sources: Iterable[Source]) -> None:
        for file in set(self._folder.glob("*/*.safetensors")) - set(map(self._path, sources)):
            file.unlink(missing_ok=True)

    def _computed(self, sources: Sequence[Source]) -> Iterator[Entry]:
        entries = self._executor.run(self._work, sources, _FRAMES_AT_ONCE)
        for source, entry in zip(sources, entries, strict=True):
            write_whole(self._path(source), save(entry), sync=False)
            yield entry


def _entries(
    compute: Compute, read: Callable[[Source], Any], sources: Iterable[Source]
) -> Iterable[Entry]:
    return compute(in_threads(read, sources))


def erase_cached(root: Path, checksums: Iterable[str]) -> None:
    """Delete every kind of entry for these pictures."""
    names = [_file_name(checksum) for checksum in checksums]
    for kind in (root / CACHE_FOLDER).glob("*/"):
        for name in names:
            (kind / name).unlink(missing_ok=True)


def _file_name(checksum: str) -> str:
    return f"{checksum[:2]}/{checksum}.safetensors"
