"""`export`: approved frames as a data set, recorded as a release."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.errors import LapdataError, UsageError
from lapdata.domain.merging import Merge
from lapdata.domain.patients import USABLE_SIDES, Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import State
from lapdata.store.gate import PASSES_GATE
from lapdata.store.store import Store, now
from lapdata.store.tables import AnyRow, frames, patients, release_revisions, releases, revisions
from lapdata.system.durable import staged_folder, write_whole
from lapdata.workflows.examples import approved_frames
from lapdata.workflows.export_files import FORMATS, Layout, write_files
from lapdata.workflows.splitting import fix_split

RELEASE_FILE = "release.json"
SPLITS = ("by-patient", "none")


@dataclass(frozen=True, slots=True)
class ExportResult:
    """`frames` and `patients` are by side, `review` by what the approval rests on, and `left_out`
    by cause. `partly_known` frames have 255 for background: a class was not looked for in them."""

    release: str
    folder: Path
    frames: dict[str, int]
    patients: dict[str, int]
    review: dict[str, int]
    left_out: dict[str, int]
    partly_known: int


def export(
    store: Store,
    out: Path | str | None = None,
    *,
    split: str = "by-patient",
    format: str | Sequence[str] = "masks",
    merge: Sequence[str] = (),
    only: Sequence[str] = (),
    progress: Progress = no_progress,
) -> ExportResult:
    """Write the approved frames to `out` (default: `exports/N`), whole or not at all.

    `merge` joins classes ("a,b"), and `only` keeps just the named ones. The only folder that is
    ever replaced is an unchanged export of this workspace.
    """
    formats = sorted({format} if isinstance(format, str) else set(format))
    for option, given, known in (("split", [split], SPLITS), ("format", formats, FORMATS)):
        if not given or not set(given) <= set(known):
            raise UsageError(f"--{option} is one of: {', '.join(known)}")
    with store.lock("export"):
        folder = _free_folder(store) if out is None else Path(out)
        _require_replaceable(store, folder)
        classes = store.classes()
        merged = Merge.parse(merge, classes)
        kept = {int(merged.table[classes.resolve(name)]) for name in only}
        rows, left_out = _choose(store, split)
        layout = Layout.of(rows, merged, kept, formats, by_side=split != "none")
        options = {
            "split": split,
            "formats": formats,
            "merge": list(merge),
            "classes": [{"id": c.id, "name": c.name, "colour": c.colour} for c in layout.classes],
        }
        review = Counter(row.review["basis"] for row in rows)
        with staged_folder(folder) as staging:
            checksums = write_files(store, rows, layout, staging, progress)
            release = sha256(json.dumps([options, checksums]).encode()).hexdigest()[:12]
            summary = {"release": release, **options, "review": review, "left_out": left_out}
            text = json.dumps(summary, indent=1, ensure_ascii=False)
            write_whole(staging / RELEASE_FILE, text.encode())
            _require_replaceable(store, folder)
            # Recorded first: a release that is out must be known when a leak turns up.
            _record(store, release, options, checksums, rows, layout)
    sides = Counter(layout.side(row) for row in rows)
    people = Counter(side for side, _ in {(layout.side(row), row.pseudonym) for row in rows})
    partly = sum(bool(layout.unknown(row)) for row in rows)
    return ExportResult(release, folder, dict(sides), dict(people), dict(review), left_out, partly)


def _choose(store: Store, split: str) -> tuple[Sequence[AnyRow], dict[str, int]]:
    """The frames to export, and how many approved ones are left out for each cause."""
    included: ColumnElement[bool] = patients.c.side.in_(USABLE_SIDES)
    if split == "none":
        included |= patients.c.side.is_(None)
    else:
        # An export that cannot happen must not fix the split.
        with store.reading() as connection:
            if connection.execute(approved_frames().limit(1)).first() is None:
                raise _nothing_approved()
        fix_split(store)
    causes = {
        "held": ~PASSES_GATE,
        "unusable": PASSES_GATE & revisions.c.unusable,
        "excluded": PASSES_GATE & ~revisions.c.unusable & (patients.c.side == Side.EXCLUDED),
    }
    counted = (
        select(*(func.count().filter(cause) for cause in causes.values()))
        .join_from(frames, patients)
        .join(revisions, revisions.c.id == frames.c.revision_id)
        .where(frames.c.state == State.APPROVED)
    )
    with store.reading() as connection:
        rows = connection.execute(approved_frames().where(included)).all()
        left_out = dict(zip(causes, connection.execute(counted).one(), strict=True))
    if not rows:
        raise _nothing_approved()
    return rows, left_out


def _nothing_approved() -> LapdataError:
    return LapdataError("there is no approved, usable frame to export; see `lapdata status`")


def _free_folder(store: Store) -> Path:
    return next(f for n in count(1) if not (f := store.root / "exports" / str(n)).exists())


def is_export(store: Store, folder: Path) -> bool:
    return _recorded_checksums(store, folder) is not None


def _recorded_checksums(store: Store, folder: Path) -> dict[str, str] | None:
    try:
        release = str(json.loads((folder / RELEASE_FILE).read_bytes())["release"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
    with store.reading() as connection:
        recorded = select(releases.c.checksums).where(releases.c.id == release)
        checksums: dict[str, str] | None = connection.scalar(recorded)
    return checksums


def _require_replaceable(store: Store, folder: Path) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    checksums = _recorded_checksums(store, folder)
    if checksums is None:
        raise UsageError(f"{folder} is not an export of this workspace; name a new folder")
    for file in folder.rglob("*"):
        name = file.relative_to(folder).as_posix()
        if file.is_dir() or name == RELEASE_FILE:
            continue
        if name not in checksums or checksums[name] != sha256(file.read_bytes()).hexdigest():
            raise UsageError(f"{file} was added or changed after the export; name a new folder")


def _record(
    store: Store,
    release: str,
    options: dict[str, Any],
    checksums: dict[str, str],
    rows: Sequence[AnyRow],
    layout: Layout,
) -> None:
    new = {"id": release, "created_at": now(), "options": options, "checksums": checksums}
    held = [
        {
            "revision_id": r.revision,
            "pseudonym": r.pseudonym,
            "side": r.side if layout.by_side else None,
        }
        for r in rows
    ]
    with store.writing() as connection:
        if connection.execute(insert(releases).on_conflict_do_nothing(), new).rowcount:
            connection.execute(insert(release_revisions).values(release_id=release), held)
