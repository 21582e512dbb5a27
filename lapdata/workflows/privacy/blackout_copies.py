"""Pointing `frames.image` at a copy with the regions black, so that no reader can forget them."""

import hashlib
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import cv2
from sqlalchemy import bindparam, select, update

from lapdata.domain.errors import naming
from lapdata.domain.privacy import black_out, parse_regions
from lapdata.domain.progress import Progress
from lapdata.formats.images import read_picture
from lapdata.store.gate import NOT_HELD, REGIONS
from lapdata.store.recorded import read_sound
from lapdata.store.reviews import among
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames
from lapdata.store.unfinished import Unfinished
from lapdata.system.durable import sync_names, write_whole
from lapdata.system.parallel import in_threads

COPIES_FOLDER = "frames/blacked-out"
"""Holds `XX/FRAME-CHECKSUM.SUFFIX`, where XX is the start of the frame's id."""

_BATCH = 200
# With full colour resolution no colour spreads from one block into the next.
_ENCODING = {
    ".png": [],
    ".jpg": [
        *(cv2.IMWRITE_JPEG_QUALITY, 95),
        *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
    ],
}


def renew_copies(store: Store, frame_ids: Sequence[str], progress: Progress) -> None:
    """Bring the pictures of those that are not held into step with the regions now set."""
    unfinished = Unfinished(store, "blackout")
    if unfinished.read() is not None:
        with store.lock("blackout"):
            _remove_spare_copies(store)
            unfinished.end()
    own = frames.c["id", "image", "original_image", "original_sha256"]
    stale = select(*own, REGIONS.label("regions")).where(NOT_HELD, frames.c.blackout != REGIONS)
    for done, some in enumerate(batched(frame_ids, _BATCH), 1):
        batch = among(frames.c.id, some)
        with store.lock("blackout"):
            with store.reading() as connection:
                rows = connection.execute(stale.where(batch)).all()
            if rows:
                unfinished.begin()
                _renew(store, rows)
                unfinished.end()
                progress("Blacking out", min(done * _BATCH, len(frame_ids)), len(frame_ids))


def _renew(store: Store, rows: Sequence[AnyRow]) -> None:
    changes = list(in_threads(lambda row: _picture_for(store.root, row), rows))
    sync_names(store.root, (change["image"] for change in changes))
    with store.writing() as connection:
        connection.execute(update(frames).where(frames.c.id == bindparam("frame")), changes)
    for row, change in zip(rows, changes, strict=True):
        if row.image not in (row.original_image, change["image"]):
            (store.root / row.image).unlink(missing_ok=True)


def _remove_spare_copies(store: Store) -> None:
    """What a renewal that was cut short left. An old copy may show a region that is new."""
    with store.reading() as connection:
        in_use = set(connection.scalars(select(frames.c.image).where(frames.c.blackout != "")))
    for file in store.root.glob(f"{COPIES_FOLDER}/*/*"):
        if file.relative_to(store.root).as_posix() not in in_use:
            file.unlink()


def blacked_out(original: Path, sha256: str, regions: str) -> bytes:
    """The content of a picture's copy."""
    with naming(original):
        picture = black_out(read_picture(read_sound(original, sha256)), parse_regions(regions))
    colours = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    return cv2.imencode(original.suffix, colours, _ENCODING[original.suffix])[1].tobytes()


def _picture_for(root: Path, row: AnyRow) -> dict[str, Any]:
    image, checksum = row.original_image, row.original_sha256
    if row.regions:
        original = root / image
        content = blacked_out(original, checksum, row.regions)
        checksum = hashlib.sha256(content).hexdigest()
        image = f"{COPIES_FOLDER}/{row.id[:2]}/{row.id}-{checksum[:16]}{original.suffix}"
        write_whole(root / image, content)
    return {"frame": row.id, "image": image, "sha256": checksum, "blackout": row.regions}
