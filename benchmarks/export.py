"""Exporting again after a few changes, beside the first export, as whole commands."""

import sys
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection, insert, select, update

from benchmarks.timing import Ratio, wall_seconds
from lapdata import Workspace
from lapdata.store.tables import frames, revisions
from lapdata.workflows.splits.splitting import fix_split

COPIES = 36
CHANGED = 10


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    workspace = large_workspace(scratch / "workspace", data / "endoscapes", COPIES)
    ids = [frame.id for frame in workspace.frames()]
    late, later = ids[:: len(ids) // CHANGED][:CHANGED], ids[1 :: len(ids) // CHANGED][:CHANGED]
    command = (sys.executable, "-m", "lapdata", "export", "-w", workspace.root, "--out")

    workspace.hold(late + later)
    first_s = wall_seconds(*command, scratch / "dataset")
    job = f"export {len(ids):,} Endoscapes frames again, {CHANGED} of them new"
    for place, out, new in (("same", "dataset", late), ("new", "second", later)):
        workspace.release(new)
        again_s = wall_seconds(*command, scratch / out)
        yield Ratio(f"{job}, {place} folder", "its first export", first_s, again_s, 5)


def large_workspace(folder: Path, source: Path, copies: int) -> Workspace:
    """Each real frame many times under its own patient, with the split fixed."""
    workspace = Workspace.init(folder, preset="endoscapes")
    workspace.import_annotations(source, patients=source / "patients.csv", approved=True)
    with workspace.writing() as connection:
        repeat_frames(connection, copies)
    fix_split(workspace)
    return workspace


def repeat_frames(connection: Connection, copies: int) -> None:
    """Copies share a picture's file. That keeps it in memory, and so favours the first export."""
    originals = connection.execute(select(frames)).mappings().all()
    drawn = {row.id: row for row in connection.execute(select(revisions)).mappings()}
    for copy in range(1, copies):
        ids = {row.id: f"{copy:02x}{row.id[2:]}"[::-1] for row in originals}
        new_frames = [{**row, "id": ids[row.id], "revision_id": None} for row in originals]
        new_revisions = [
            {**drawn[row.revision_id], "id": None, "frame_id": ids[row.id]} for row in originals
        ]
        connection.execute(insert(frames), new_frames)
        connection.execute(insert(revisions), new_revisions)
    its = select(revisions.c.id).where(revisions.c.frame_id == frames.c.id).scalar_subquery()
    copied = (frames.c.revision_id.is_(None), frames.c.state == "approved")
    connection.execute(update(frames).where(*copied).values(revision_id=its))
