"""The folder that predicting a video leaves: whole, or not there at all."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.errors import UsageError
from lapdata.formats.masks import encode_mask_quickly
from lapdata.formats.spreadsheet import encode_csv
from lapdata.store.store import Store
from lapdata.system.durable import staged_folder
from lapdata.video.writing import write_timed_video

OVERLAY, MASKS, FRAMES = "overlay.mp4", "masks", "frames.csv"

_COLUMNS = ("frame", "time_s", "mask")


class Recording:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rows: list[tuple[int, float, str | None]] = []
        (folder / MASKS).mkdir()

    def add(self, number: int, time_s: float, mask: Mask | None) -> None:
        """From any thread. A held frame has no mask."""
        name = f"{MASKS}/{number:06}.png"
        if mask is not None:
            (self._folder / name).write_bytes(encode_mask_quickly(mask))
        self._rows.append((number, round(time_s, 6), None if mask is None else name))

    def encode(self, shown: Iterable[tuple[float, Picture]], frame_rate: float) -> None:
        """Write the overlay, and then the list of the frames that were added meanwhile."""
        even = ((time_s, _with_even_sides(picture)) for time_s, picture in shown)
        write_timed_video(self._folder / OVERLAY, even, frame_rate, quick=True)
        (self._folder / FRAMES).write_bytes(encode_csv(_COLUMNS, sorted(self._rows)))


def _with_even_sides(picture: Picture) -> Picture:
    """Ordinary players need 4:2:0, which has no odd sizes."""
    down, across = (side % 2 for side in picture.shape[:2])
    return np.pad(picture, ((0, down), (0, across), (0, 0))) if down or across else picture


def check_out(out: Path, source: Path) -> None:
    """Only an empty folder or an earlier recording may be replaced."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file; the overlay and its masks need a folder")
    if source.resolve().is_relative_to(out.resolve()):
        raise UsageError(f"{out} holds the video, and would be replaced; name a new folder")
    if out.exists() and (names := {entry.name for entry in out.iterdir()} - {".DS_Store"}):
        if names == {OVERLAY, MASKS, FRAMES}:
            with (out / FRAMES).open("rb") as listing:
                if listing.readline() == encode_csv(_COLUMNS, []):
                    return
        raise UsageError(f"{out} holds other files, and would be replaced; name a new folder")


@contextmanager
def recording(store: Store, out: Path, source: Path) -> Iterator[Recording]:
    key = hashlib.sha256(os.fsencode(out.resolve())).hexdigest()[:16]
    try:
        with FileLock(store.root / "runs" / ".locks" / key, timeout=0), staged_folder(out) as new:
            yield Recording(new)
            check_out(out, source)  # Hours may have passed.
    except Timeout as error:
        raise UsageError(f"another command is writing {out}; name a new folder") from error
