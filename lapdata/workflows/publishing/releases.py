"""`releases`: listing what was exported, comparing two releases, and writing one again."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import Connection, func, select

from lapdata.domain.errors import LapdataError
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.releases import Member, Rendering, side_label
from lapdata.store.releases import find_release, read_members
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, patients, release_revisions, releases, revisions
from lapdata.workflows.privacy.screening import admit
from lapdata.workflows.publishing.export_files import (
    Seal,
    free_folder,
    require_may_leave,
    write_release,
)
from lapdata.workflows.publishing.export_folder import release_in, replaceable_export
from lapdata.workflows.publishing.export_layout import Layout
from lapdata.workflows.splits.links import linked_groups


@dataclass(frozen=True, slots=True)
class Release:
    """`frames` are by side. `spoiled` says what has turned up since that speaks against its use.
    `folder` is where it was last written, if it is still there."""

    id: str
    created_at: str
    split: str
    formats: list[str]
    classes: list[str]
    frames: dict[str, int]
    patients: int
    folder: Path | None
    spoiled: list[str]


@dataclass(frozen=True, slots=True)
class Changes:
    """Frames' ids. `changed` ones have another revision or picture, and `moved` ones another
    patient or side, given as before and after. `classes` has the names, before and after, of each
    id that differs; None is a release without it."""

    first: str
    second: str
    added: list[str]
    removed: list[str]
    changed: list[str]
    moved: dict[str, tuple[str, str]]
    unchanged: int
    classes: dict[int, tuple[str | None, str | None]]
    formats: tuple[list[str], list[str]]


def list_releases(store: Store) -> list[Release]:
    """Every release, the oldest first."""
    with store.reading() as connection:
        rows = connection.execute(select(releases).order_by(releases.c.created_at)).all()
        groups = _groups(connection) if rows else {}
    return [_describe(store, row, groups) for row in rows]


def compare_releases(store: Store, first: str, second: str) -> Changes:
    """What differs in the second. Each is an id, its start, or an export's folder."""
    pair = [_find(store, first), _find(store, second)]
    before, after = ({member.frame: member for member in _members(store, one)} for one in pair)
    both = [(before[frame], member) for frame, member in after.items() if frame in before]
    changed = [a.frame for a, b in both if (a.revision, a.picture) != (b.revision, b.picture)]
    moved = {a.frame: (_place(a), _place(b)) for a, b in both if _place(a) != _place(b)}
    old, new = ({c["id"]: c["name"] for c in one.options["classes"]} for one in pair)
    return Changes(
        pair[0].id,
        pair[1].id,
        [frame for frame in after if frame not in before],
        [frame for frame in before if frame not in after],
        changed,
        moved,
        len(both) - len({*changed, *moved}),
        {i: (old.get(i), new.get(i)) for i in sorted(old | new) if old.get(i) != new.get(i)},
        (pair[0].options["formats"], pair[1].options["formats"]),
    )


def rebuild_release(
    store: Store, release: str, out: Path | str | None = None, progress: Progress = no_progress
) -> Release:
    """Write a release again, byte for byte, to `out` (default: `exports/N`).

    It is refused if one of its pictures has since been held, blacked out or withdrawn.
    """
    with store.lock("export"):
        row = _find(store, release)
        if row.withdrawn_at:
            raise LapdataError(
                f"a patient of release {row.id} has since been withdrawn, so it cannot be written; "
                "`lapdata export` makes a new one"
            )
        folder = free_folder(store) if out is None else Path(out)
        old = replaceable_export(store, folder)
        members = _members(store, row)
        admit(store, {one.frame for member in members for one in member.pictures}, progress)
        with store.reading() as connection:
            require_may_leave(connection, members)

        def sealer(_: Mapping[int, Rendering], checksums: Mapping[str, str]) -> Seal:
            if checksums != row.checksums:
                raise LapdataError(
                    f"release {row.id} does not come out with the same bytes; rebuild it with what "
                    f"exported it: {row.options['made_with']}"
                )
            return Seal(row.id, row.documents)

        layout = Layout(row.options, store.classes())
        write_release(store, layout, members, folder, old, sealer, progress)
    with store.reading() as connection:
        row, groups = find_release(connection, row.id), _groups(connection)
    return _describe(store, row, groups)


def _find(store: Store, typed: str) -> AnyRow:
    if in_folder := release_in(store, Path(typed)):
        return in_folder
    with store.reading() as connection:
        return find_release(connection, str(typed))


def _members(store: Store, release: AnyRow) -> list[Member]:
    with store.reading() as connection:
        return read_members(connection, release.id)


def _place(member: Member) -> str:
    return f"{member.pseudonym} ({side_label(member.side)})"


def _groups(connection: Connection) -> dict[int, int]:
    """For each patient who shares footage, one who stands for them all."""
    firsts = ((min(group), group) for group in linked_groups(connection))
    return {patient: first for first, group in firsts for patient in group}


def _describe(store: Store, release: AnyRow, groups: Mapping[int, int]) -> Release:
    held = release_revisions.c
    query = (
        select(
            *patients.c["id", "side"],
            held.side.label("then"),
            held.pseudonym,
            func.count().label("frames"),
            func.count().filter(frames.c.held).label("held"),
        )
        .join_from(release_revisions, revisions)
        .join(frames, frames.c.id == revisions.c.frame_id)
        .join(patients, patients.c.id == frames.c.patient_id)
        .where(held.release_id == release.id)
        .group_by(patients.c.id, held.side, held.pseudonym)
    )
    with store.reading() as connection:
        rows = connection.execute(query).all()
    counts, sides = Counter[str](), defaultdict(set)
    for row in rows:
        counts[side_label(row.then)] += row.frames
        sides[groups.get(row.id, row.id)].add(row.then)
    moved = {row.id for row in rows if row.then and row.then != row.side}
    hidden = sum(row.held for row in rows)
    causes = {
        "a patient was withdrawn": release.withdrawn_at,
        "leak: the same footage is on two sides": any(len(one) > 1 for one in sides.values()),
        f"made under an earlier split (patients on another side now: {len(moved):,})": moved,
        f"frames held since: {hidden:,}": hidden,
    }
    folder = release.folder and store.root / release.folder
    there = folder and (found := release_in(store, folder)) and found.id == release.id
    return Release(
        release.id,
        release.created_at,
        release.options["split"],
        release.options["formats"],
        [item["name"] for item in release.options["classes"][1:]],
        dict(counts),
        len({row.pseudonym for row in rows}),
        folder if there else None,
        [cause for cause, holds in causes.items() if holds],
    )
