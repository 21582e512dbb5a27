"""Patients who share footage: who they are, and keeping them on one side."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePath

from sqlalchemy import ColumnElement, Connection, and_, delete, func, select, update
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
    unlinkings,
    videos,
)
from lapdata.video.continuity import Recording, find_continuations

UNINFORMATIVE_FLAGS = ("dark", "blank")
"""Black frames are the same in every patient, so they never link anybody."""

IS_INFORMATIVE = and_(*(~frames.c.flags.contains(flag) for flag in UNINFORMATIVE_FLAGS))


SAME_FILE = "they share a file"
SAME_PICTURE = "they share a picture"
THROUGH_WITHDRAWN = "both were linked to a withdrawn patient"
BEYOND_DOUBT = (SAME_FILE, SAME_PICTURE, THROUGH_WITHDRAWN)
"""Nobody can dismiss these: the files are identical, or nobody can look at the evidence."""

LINKED_TO_EXCLUDED = "linked to an excluded patient"

_SIDE_OF_USE = {"fitted": Side.TRAIN, "tuned": Side.VAL}


@dataclass(frozen=True, slots=True)
class Evidence:
    """`footage` has the ids of the two videos or frames that it rests on, where they are known."""

    patients: tuple[int, int]
    reason: str
    footage: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        named = (sorted(self.footage or map(str, self.patients)), self.reason)
        return hashlib.sha256(repr(named).encode()).hexdigest()[:32]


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


def read_evidence(connection: Connection) -> Iterator[Evidence]:
    """All that links two different patients, less what has been dismissed."""
    for first_id, second_id, reason in connection.execute(select(patient_links)):
        yield Evidence((first_id, second_id), reason)
    dismissed = set(connection.scalars(select(unlinkings.c.evidence)))
    yield from (one for one in _found_in_footage(connection) if one.digest not in dismissed)


def _found_in_footage(connection: Connection) -> Iterator[Evidence]:
    for first, second, reason in continuing_videos(connection):
        if first.patient_id != second.patient_id:
            yield Evidence((first.patient_id, second.patient_id), reason, (first.id, second.id))
    same = frames.alias()
    owners = (frames.c.patient_id, same.c.patient_id)
    apart = select(func.min(*owners), func.max(*owners)).where(owners[0] != owners[1])
    sharing = apart.join_from(frames, same, same.c.original_sha256 == frames.c.original_sha256)
    sharing = sharing.where(frames.c.video_id.is_(None), IS_INFORMATIVE).distinct()
    for low, high in sorted(map(tuple, connection.execute(sharing))):
        yield Evidence((low, high), SAME_PICTURE)
    matching = (
        apart.add_columns(frame_matches.c.first_id, frame_matches.c.second_id)
        .join_from(frame_matches, frames, frames.c.id == frame_matches.c.first_id)
        .join(same, same.c.id == frame_matches.c.second_id)
    )
    for low, high, *pair in sorted(map(tuple, connection.execute(matching))):
        yield Evidence((low, high), "they share footage", tuple(pair))


def read_links(connection: Connection) -> list[tuple[int, int, str]]:
    """Pairs of different patients, once for each reason why they stay together."""
    return list(dict.fromkeys((*one.patients, one.reason) for one in read_evidence(connection)))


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
    before = read_links(connection)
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
    links = read_links(connection)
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
            exclude(connection, loser.id, f"was {loser.side}, but is {reason}", loser.side)
        names = [loser.pseudonym for loser in losers]
        leaks.append(leak_of(connection, group, names, f"{', '.join(names)} is {reason}"))
    return leaks


def exclude(connection: Connection, patient_id: int, reason: str, way_back: str | None) -> None:
    """`way_back` is the side that they get again if the link turns out to be false."""
    excluded = {"side": Side.EXCLUDED, "side_reason": reason, "side_before": way_back}
    connection.execute(update(patients).where(patients.c.id == patient_id), excluded)


def sides_used(
    connection: Connection, patient_ids: Collection[int], footage: ColumnElement[bool]
) -> set[str]:
    """The sides on which runs have used these patients, and releases hold these frames."""
    uses = select(run_patients.c.use).where(among(run_patients.c.patient_id, patient_ids))
    released = (
        select(release_revisions.c.side)
        .join_from(release_revisions, revisions)
        .join_from(revisions, frames, frames.c.id == revisions.c.frame_id)
        .where(footage, release_revisions.c.side.is_not(None))
    )
    by_runs = (_SIDE_OF_USE[use] for use in connection.scalars(uses))
    return {*by_runs, *connection.scalars(released.distinct())}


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
