"""Patients who share footage: who they are, and keeping them on one side."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath

from sqlalchemy import Connection, and_, delete, func, select, update
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.patients import USABLE_SIDES, Side
from lapdata.splits.groups import connected_groups
from lapdata.store.reviews import among
from lapdata.store.tables import (
    AnyRow,
    frame_matches,
    frames,
    patient_links,
    patients,
    release_revisions,
    revisions,
    run_patients,
    runs,
    videos,
)
from lapdata.video.continuity import Recording, find_continuations

UNINFORMATIVE_FLAGS = ("dark", "blank")
"""Black frames are the same in every patient, so they never link anybody."""

IS_INFORMATIVE = and_(*(~frames.c.flags.contains(flag) for flag in UNINFORMATIVE_FLAGS))


@dataclass(frozen=True, slots=True)
class Leak:
    """Footage that turned out to be on two sides, and what was made from it before."""

    excluded: list[str]
    reason: str
    runs: list[str]
    releases: list[str]

    def __str__(self) -> str:
        parts = [f"Leak found: {self.reason}."]
        if self.excluded:
            parts.append(f"Now excluded: {', '.join(self.excluded)}.")
        parts.append(f"Runs affected: {', '.join(self.runs) or 'none'}.")
        parts.append(f"Releases affected: {', '.join(self.releases) or 'none'}.")
        return " ".join(parts)


def read_links(connection: Connection) -> Iterator[tuple[int, int, str]]:
    """Pairs of different patients, with the reason why they stay together."""
    for first_id, second_id, reason in connection.execute(select(patient_links)):
        yield first_id, second_id, reason
    by_key = {row.id: row for row in connection.execute(select(videos).order_by(videos.c.id))}
    for first, second, reason in find_continuations([_recording(v) for v in by_key.values()]):
        if by_key[first].patient_id != by_key[second].patient_id:
            yield by_key[first].patient_id, by_key[second].patient_id, reason
    same = frames.alias()
    sharing = (
        select(frames.c.patient_id, same.c.patient_id)
        .join(same, same.c.original_sha256 == frames.c.original_sha256)
        .where(frames.c.video_id.is_(None), IS_INFORMATIVE)
    )
    matching = (
        select(frames.c.patient_id, same.c.patient_id)
        .join_from(frame_matches, frames, frames.c.id == frame_matches.c.first_id)
        .join(same, same.c.id == frame_matches.c.second_id)
    )
    for query, reason in ((sharing, "they share a picture"), (matching, "they share footage")):
        apart = query.where(same.c.patient_id != frames.c.patient_id).distinct()
        for pair in sorted({tuple(sorted(row)) for row in connection.execute(apart)}):
            yield pair[0], pair[1], reason


def link_patients(connection: Connection, first_id: int, second_id: int, reason: str) -> None:
    if first_id != second_id:
        link = insert(patient_links).values((*sorted((first_id, second_id)), reason))
        connection.execute(link.on_conflict_do_nothing())


def carry_links(connection: Connection, old_id: int, new_id: int, *, keep: bool) -> None:
    """Give a patient another's recorded links, which do not say on which footage they rest."""
    theirs = (patient_links.c.first_id == old_id) | (patient_links.c.second_id == old_id)
    for first, second, reason in connection.execute(select(patient_links).where(theirs)).all():
        link_patients(connection, new_id, second if first == old_id else first, reason)
    if not keep:
        connection.execute(delete(patient_links).where(theirs))


@contextmanager
def keeping_links(connection: Connection) -> Iterator[None]:
    """Record each link whose evidence the block does away with."""
    before = list(read_links(connection))
    yield
    after = {frozenset(link[:2]) for link in read_links(connection)}
    for link in before:
        if frozenset(link[:2]) not in after:
            link_patients(connection, *link)


def continuing_videos(connection: Connection) -> Iterator[tuple[AnyRow, AnyRow, str]]:
    """Rows of `videos` that are parts of one recording: the earlier, the later, and why."""
    by_key = {row.id: row for row in connection.execute(select(videos).order_by(videos.c.id))}
    for first, second, reason in find_continuations([_recording(v) for v in by_key.values()]):
        yield by_key[first], by_key[second], reason


def _recording(video: AnyRow) -> Recording:
    recorded_at = datetime.fromisoformat(video.recorded_at) if video.recorded_at else None
    path, prints = PurePath(video.path), (video.first_print, video.last_print)
    return Recording(video.id, path, recorded_at, video.duration_s, *prints)


def linked_groups(connection: Connection) -> list[set[int]]:
    return connected_groups((first, second) for first, second, _ in read_links(connection))


def enforce_links(connection: Connection) -> list[Leak]:
    """Where linked patients are on different sides, exclude the more held-out ones."""
    links = list(read_links(connection))
    reasons = defaultdict(set)
    for first, second, reason in links:
        reasons[first].add(reason)
        reasons[second].add(reason)
    placed = select(patients).where(patients.c.side.in_(USABLE_SIDES))
    by_id = {row.id: row for row in connection.execute(placed)}
    leaks = []
    for group in connected_groups((first, second) for first, second, _ in links):
        members = [by_id[member] for member in sorted(group) if member in by_id]
        if len({member.side for member in members}) < 2:
            continue
        kept = min(members, key=lambda member: USABLE_SIDES.index(member.side))
        losers = [member for member in members if member.side != kept.side]
        why = "; ".join(sorted(set().union(*(reasons[loser.id] for loser in losers))))
        reason = f"linked to {kept.pseudonym} in {kept.side} ({why})"
        for loser in losers:
            exclude(connection, loser.id, f"was {loser.side}, but is {reason}")
        names = [loser.pseudonym for loser in losers]
        leaks.append(leak_of(connection, group, names, f"{', '.join(names)} is {reason}"))
    return leaks


def exclude(connection: Connection, patient_id: int, reason: str) -> None:
    """A side that no command has relied on can still be corrected afterwards."""
    excluded = {"side": Side.EXCLUDED, "side_reason": reason}
    connection.execute(update(patients).where(patients.c.id == patient_id), excluded)


def leak_of(connection: Connection, group: set[int], excluded: list[str], reason: str) -> Leak:
    """Name the runs that used these patients, and the releases that hold them on two sides."""
    straddling = (
        select(release_revisions.c.release_id)
        .join_from(release_revisions, revisions)
        .join_from(revisions, frames, frames.c.id == revisions.c.frame_id)
        .where(among(frames.c.patient_id, group))
        .group_by(release_revisions.c.release_id)
        .having(func.count(release_revisions.c.side.distinct()) > 1)
    )
    spoiled = runs_using(connection, group)
    return Leak(excluded, reason, spoiled, list(connection.scalars(straddling)))


def runs_using(connection: Connection, group: set[int], use: str | None = None) -> list[str]:
    """The runs that used any of these patients, and those that started from such a run."""
    using = select(runs.c.name).join(run_patients).where(among(run_patients.c.patient_id, group))
    names = set(connection.scalars(using.where(run_patients.c.use == use) if use else using))
    by_id = {row.id: row for row in connection.execute(select(runs).order_by(runs.c.id))}
    for run in by_id.values():
        if run.parent_id and by_id[run.parent_id].name in names:
            names.add(run.name)
    return sorted(names)
