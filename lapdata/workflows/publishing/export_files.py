"""Writing a release to a folder, whole or not at all, with the least work that will do."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select, update

from lapdata.domain.errors import LapdataError, UsageError
from lapdata.domain.progress import Progress
from lapdata.domain.releases import Member, Rendering
from lapdata.store.gate import PASSES_GATE
from lapdata.store.releases import record_release
from lapdata.store.reviews import among
from lapdata.store.store import Store, place_in
from lapdata.store.tables import frames, releases
from lapdata.store.unfinished import Unfinished
from lapdata.system.durable import staged_folder, sync_files
from lapdata.workflows.publishing.export_copies import copy_from_latest, unchanged
from lapdata.workflows.publishing.export_folder import (
    OldExport,
    list_folder,
    replaceable_export,
    require_untouched,
)
from lapdata.workflows.publishing.export_frames import Staging, render_frames
from lapdata.workflows.publishing.export_layout import Layout, side_folder
from lapdata.workflows.publishing.export_lists import list_files

SUMS_FILE = "SHA256SUMS"


@dataclass(frozen=True, slots=True)
class Seal:
    """A release's id, and the text of the files that name it."""

    id: str
    documents: Mapping[str, str]


Sealer = Callable[[Mapping[int, Rendering], Mapping[str, str]], Seal]
"""Is given each revision's rendering, and the checksums of the files that list the frames."""


def free_folder(store: Store) -> Path:
    """The next `exports/N`, or that of an export which was cut short and is still untouched."""
    if re.fullmatch(r"exports/\d+", begun := Unfinished(store, "export").read() or ""):
        with suppress(UsageError):
            replaceable_export(store, store.root / begun)
            return store.root / begun
    return next(f for n in count(1) if not (f := store.root / "exports" / str(n)).exists())


def write_release(
    store: Store,
    layout: Layout,
    members: Sequence[Member],
    folder: Path,
    old: OldExport | None,
    sealer: Sealer,
    progress: Progress,
) -> str:
    """Returns its id. `old` is what `replaceable_export` found, under the lock "export"."""
    renderings: dict[int, Rendering] = {}
    if old and layout.renders_like(Layout(old.release.options, store.classes())):
        same = unchanged(members, old.renderings).items()
        renderings = {r: one for r, one in same if old.listing.names.issuperset(one.files)}
    keep = {name for rendering in renderings.values() for name in rendering.files}
    place = place_in(store.root, folder.resolve())
    unfinished = Unfinished(store, "export")
    with staged_folder(folder, keep) as path:
        staging = Staging(path)
        if not keep:
            renderings = copy_from_latest(store, layout, members, staging, progress)
        missing = [member for member in members if member.revision not in renderings]
        renderings |= render_frames(store, layout, missing, staging, progress)
        lists = list_files(store, layout, members, renderings)
        checksums = {name: _write(staging, name, pieces) for name, pieces in lists}
        every = (checksums, *(renderings[member.revision].files for member in members))
        lines = (f"{sum_}  {name}\n".encode() for some in every for name, sum_ in some.items())
        checksums[SUMS_FILE] = _write(staging, SUMS_FILE, lines)
        seal = sealer(renderings, checksums)
        for name, text in seal.documents.items():
            staging.write(name, text.encode())
        for side in layout.usual_sides:
            for kind in ("images", "masks") if layout.has_masks else ("images",):
                (path / side_folder(side) / kind).mkdir(parents=True, exist_ok=True)
        sync_files(staging.written)
        finished_ns = Path(staging.written[-1]).stat().st_mtime_ns
        record: dict[str, Any] = {**asdict(seal), "options": layout.options, "checksums": checksums}
        unfinished.begin(place)
        # Recorded first: a release that is out must be known when a leak turns up.
        with store.writing() as connection:
            require_may_leave(connection, members)
            record_release(connection, record, ((m, renderings[m.revision]) for m in members))
        require_untouched(folder, old)
    listing = list_folder(folder)
    # The stamp must not vouch for a file that somebody has edited since the folder appeared.
    stamp = listing.stamp if listing.newest_ns <= finished_ns else None
    written = {"folder": place, "stamp": stamp}
    with store.writing() as connection:
        connection.execute(update(releases).where(releases.c.id == seal.id), written)
    unfinished.end()
    return seal.id


def require_may_leave(connection: Connection, members: Sequence[Member]) -> None:
    """Privacy outranks a release: each of its pictures must pass the gate now, as it is."""
    shown = {one.frame: one.sha256 for member in members for one in member.pictures}
    query = select(frames.c.id, frames.c.sha256, frames.c.held, PASSES_GATE)
    query = query.where(among(frames.c.id, shown))
    causes = dict.fromkeys(shown, "erased")
    for frame, checksum, held, passes in connection.execute(query).all():
        if passes and checksum == shown[frame]:
            del causes[frame]
        else:
            causes[frame] = "held" if held else "blacked out differently"
    if causes:
        frame, cause = next(iter(causes.items()))
        more = f" ({len(causes) - 1:,} more frames may not leave either)" if len(causes) > 1 else ""
        raise LapdataError(
            f"frame {frame} has since been {cause}{more}, so this release cannot be written; "
            "`lapdata export` makes a new one"
        )


def _write(staging: Staging, name: str, pieces: Iterable[bytes]) -> str:
    checksum = sha256()
    with Path(staging.path(name)).open("wb") as file:
        for piece in pieces:
            checksum.update(piece)
            file.write(piece)
    return checksum.hexdigest()
