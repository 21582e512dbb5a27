"""Reading clips from picture files."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError
from lapdata.formats.images import read_picture
from lapdata.models.segmenter import Size, shrunk

_KEPT_BYTES = 1 << 27


class ClipReader:
    """Shrinks to `size`. Clips overlap, so it keeps the latest pictures if they have neighbours."""

    def __init__(self, size: Size, frames: int) -> None:
        self._size = size
        room = _KEPT_BYTES // (3 * size[0] * size[1]) if frames > 1 else 0
        self._small = lru_cache(room)(self._read)

    def _read(self, file: Path) -> tuple[Picture, Size]:
        picture = read_picture(file)
        return shrunk(picture, self._size), (picture.shape[1], picture.shape[0])

    def read(self, files: Sequence[Path]) -> tuple[list[Picture], Size]:
        """The pictures, and the centre's own size. It stands in for an unreadable neighbour."""
        centre, size = self._small(files[len(files) // 2])

        def neighbour(file: Path) -> Picture:
            try:
                return self._small(file)[0]
            except InputError:
                return centre

        return [centre] if len(files) == 1 else list(map(neighbour, files)), size
