"""Taking a picture into the workspace as a frame, once."""

import hashlib
import secrets
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from lapdata.domain.errors import LapdataError
from lapdata.domain.patients import Placement, name_key
from lapdata.formats.images import clean_image
from lapdata.splits.likeness import look_of
from lapdata.store.store import place_in
from lapdata.store.tables import AnyRow, frames
from lapdata.store.withdrawn import Withdrawn, withdrawal_of
from lapdata.system.durable import write_whole
from lapdata.video.quality import miniature, picture_flags
from lapdata.workflows.splits.links import UNINFORMATIVE_FLAGS

_SPARE_BYTES = 200 * 2**20


@dataclass(frozen=True, slots=True)
class Still:
    """A picture that is stored, upright and without metadata. `image` is from the workspace."""

    root: Path
    source: str
    source_path: str
    image: str
    sha256: str
    width: int
    height: int
    flags: tuple[str, ...]
    look: bytes

    @property
    def informative(self) -> bool:
        return set(self.flags).isdisjoint(UNINFORMATIVE_FLAGS)

    def is_copy_of(self, frame: AnyRow) -> bool:
        """Whether the frame came from another file, rather than from this one before a move."""
        if frame.source != self.source or frame.source_path is None:
            return True
        earlier: str = frame.source_path
        return earlier != self.source_path and (self.root / earlier).exists()


def require_room(root: Path, needed: int) -> None:
    free = shutil.disk_usage(root).free
    if needed and needed + _SPARE_BYTES > free:
        raise LapdataError(
            f"the frames need about {(needed + _SPARE_BYTES) / 1e9:.1f} GB, and the disk of {root} "
            f"has {free / 1e9:.1f} GB free; free some, lower --fps or give segments in --patients"
        )


def store_still(
    root: Path, source: Path, name: str, embedded: bytes | None, withdrawn: Withdrawn
) -> Still:
    clean = clean_image(source if embedded is None else embedded)
    sha256 = hashlib.sha256(clean.content).hexdigest()
    withdrawn.refuse_footage(f"{sha256} {name}")
    image = f"frames/stills/{sha256[:2]}/{sha256[:32]}{clean.suffix}"
    if not (root / image).exists():
        write_whole(root / image, clean.content)
    height, width = clean.picture.shape[:2]
    small = miniature(clean.picture)
    flags, look = picture_flags(small), look_of(small)
    place = place_in(root, source.absolute())
    return Still(root, name, place, image, sha256, width, height, flags, look)


def frame_showing(connection: Connection, still: Still, patient_id: int | None) -> AnyRow | None:
    """A frame with exactly this picture: this patient's if there is one."""
    same = select(frames).where(frames.c.original_sha256 == still.sha256).limit(1)
    theirs = connection.execute(same.where(frames.c.patient_id == patient_id)).first()
    return theirs or connection.execute(same).first()


class StillBatch:
    """Matches one command's pictures to frames. Two of its files never share a frame."""

    def __init__(self, chosen_by: str) -> None:
        self._chosen_by = chosen_by
        self._claimed: set[str] = set()
        # By picture, patient and name, and read once: thousands of black frames are one picture.
        self._unclaimed: dict[str, dict[int, dict[str, list[AnyRow]]]] = {}

    def claim_id(self, frame_id: str) -> bool:
        """Whether no other file had this frame."""
        is_free = frame_id not in self._claimed
        self._claimed.add(frame_id)
        return is_free

    def claim(
        self,
        connection: Connection,
        still: Still,
        owners: Collection[int | None] | None,
        *,
        copies: bool = True,
    ) -> AnyRow | None:
        """A frame with this picture, of these patients or of anybody; one of its name first.

        Without `copies`, only a frame that came from this very file.
        """
        if still.sha256 not in self._unclaimed:
            found = self._unclaimed[still.sha256] = {}
            same = select(frames).where(frames.c.original_sha256 == still.sha256)
            for row in connection.execute(same.order_by(frames.c.id.desc())):
                found.setdefault(row.patient_id, {}).setdefault(row.source, []).append(row)
        by_owner = self._unclaimed[still.sha256]
        theirs = [names for owner, names in by_owner.items() if owners is None or owner in owners]
        choices = [(names, still.source) for names in theirs if still.source in names]
        if copies:
            choices += [(names, next(reversed(names))) for names in theirs if names]
        else:
            choices = [one for one in choices if not still.is_copy_of(one[0][still.source][-1])]
        if not choices:
            return None
        names, name = choices[0]
        frame = names[name].pop()
        if not names[name]:
            del names[name]
        if self.claim_id(frame.id):
            return frame
        return self.claim(connection, still, owners, copies=copies)

    def add(
        self, connection: Connection, still: Still, patient_id: int, placement: Placement
    ) -> str:
        twins = connection.scalar(
            select(func.count()).where(frames.c.original_sha256 == still.sha256)
        )
        frame_id = hashlib.sha256(f"{still.sha256}/{twins}".encode()).hexdigest()[:16]
        taken = connection.scalar(select(frames.c.id).where(frames.c.id == frame_id))
        if taken or withdrawal_of(connection, [frame_id]):  # A twin has been erased.
            frame_id = secrets.token_hex(8)
        row = {
            "id": frame_id,
            "patient_id": patient_id,
            "source": still.source,
            "source_path": still.source_path,
            "image": still.image,
            "sha256": still.sha256,
            "width": still.width,
            "height": still.height,
            "chosen_by": self._chosen_by,
            "flags": " ".join(still.flags),
            "look": still.look,
        }
        connection.execute(insert(frames), row | _position(placement))
        self._claimed.add(frame_id)
        return frame_id


def reposition(connection: Connection, frame: AnyRow, placement: Placement) -> None:
    """Follow a CSV that now places a known still in a sequence."""
    if frame.video_id is None and (placement.sequence or placement.time_s is not None):
        connection.execute(update(frames).where(frames.c.id == frame.id), _position(placement))


def _position(placement: Placement) -> dict[str, Any]:
    sequence = ""
    if placement.sequence or placement.time_s is not None:
        # Hashed, since a sequence's name is a source name.
        names = (placement.centre, placement.patient, placement.sequence or "")
        sequence = hashlib.sha256(repr([name_key(n) for n in names]).encode()).hexdigest()[:16]
    # A still that moves has new neighbours, so it goes through the gate again.
    return {"sequence": sequence, "time_s": placement.time_s, "cleared": False}
