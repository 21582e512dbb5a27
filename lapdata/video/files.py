"""A batch of frames' JPEG files, which get their real names only if the whole batch is sound."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

from simplejpeg import decode_jpeg

from lapdata.system.durable import partial_beside, write_whole
from lapdata.video.planes import Planes


class FrameFiles:
    """Leaving the block gives the synced files their names; an error leaves none of them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._partials: dict[Path, Path] = {}
        # Decoding goes on while the disk confirms the previous file.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def add(self, frame_id: str, planes: Planes) -> str:
        """Returns the file's SHA-256."""
        path = self._folder / f"{frame_id}.jpg"
        # A row may hold its checksum, which another encoder would not match.
        if path.exists() and _is_whole(found := path.read_bytes()):
            return hashlib.sha256(found).hexdigest()
        jpeg = planes.jpeg()
        self._wait()
        self._partials[path] = partial_beside(path)
        self._writing = self._writer.submit(write_whole, self._partials[path], jpeg)
        return hashlib.sha256(jpeg).hexdigest()

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            self._writer.shutdown()
            self._wait()
            if error is None:
                for path in list(self._partials):
                    self._partials[path].replace(path)
                    del self._partials[path]
        finally:
            for partial in self._partials.values():
                partial.unlink(missing_ok=True)

    def _wait(self) -> None:
        if self._writing is not None:
            self._writing.result()


def _is_whole(jpeg: bytes) -> bool:
    try:
        decode_jpeg(jpeg, "GRAY", strict=True)
    except ValueError:
        return False
    return True
