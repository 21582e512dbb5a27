"""Finding the same footage under two patients, where the files differ."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import delete, exists, func, select, update
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.errors import naming
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.images import read_reduced
from lapdata.splits.groups import connected_groups
from lapdata.splits.likeness import LEAST_SIDE, Likeness, as_vectors, likeness_of, view_of
from lapdata.splits.nearest import nearest_in_other_group
from lapdata.store.reviews import TIME_ORDER, among
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frame_matches, frames, split_settled
from lapdata.system.parallel import in_threads
from lapdata.workflows.splits.links import IS_INFORMATIVE

_ACTIVITY = "Looking for shared footage"
_IS_NEW = frames.c.compared_as.is_distinct_from(frames.c.patient_id)
# A trimmed video is sampled at other moments than its original.
_LEAST_COSINE_OF_STILLS, _LEAST_COSINE_OF_VIDEOS = 0.87, 0.8
_POINTS = {Likeness.NONE: 0, Likeness.MOVED: 1, Likeness.NEIGHBOUR: 2, Likeness.COPY: 2}
# Two videos must match twice, as a card that shows for a moment is not known as frozen.
_POINTS_FOR_STILLS, _POINTS_FOR_VIDEOS = 2, 3
# Shared footage gives the most alike frames of all, so only those are compared closely.
_TRIED_A_PAIR, _TRIED_A_PATIENT = 6, 18
_FRAMES_A_TRANSACTION = 20_000
"""Other commands wait for a transaction, and give up after two minutes."""


@dataclass(frozen=True, slots=True)
class _Looks:
    """Of the frames that can link patients. `new` has every new frame's id, by patient."""

    ids: list[str]
    patients: NDArray[np.int64]
    of_video: NDArray[np.bool_]
    vectors: NDArray[np.int8]
    asked: NDArray[np.int64]
    new: dict[int, list[str]]


def match_footage(store: Store, progress: Progress = no_progress) -> None:
    """Compare frames that are new, or have a new patient, with all other patients' frames."""
    with store.reading() as connection:
        if not connection.scalar(select(exists().where(_IS_NEW))):
            return
    progress(_ACTIVITY, 0, 1)
    looks = _read_looks(store)
    matches = _matches(store, looks, progress)
    for batch in _batches((patient, len(ids)) for patient, ids in looks.new.items()):
        with store.writing() as connection:
            connection.execute(delete(split_settled))
            for pair in matches:
                connection.execute(insert(frame_matches).values(pair).on_conflict_do_nothing())
            for patient in batch:
                theirs = (frames.c.patient_id == patient, among(frames.c.id, looks.new[patient]))
                connection.execute(update(frames).where(*theirs), {"compared_as": patient})
        matches = []


def _batches(sizes: Iterable[Sequence[int]]) -> Iterator[list[int]]:
    """Patients, each given with a number of frames, in as many as one transaction may take."""
    batch, total = [], 0
    for patient, size in sizes:
        batch.append(patient)
        if (total := total + size) >= _FRAMES_A_TRANSACTION:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _matches(store: Store, looks: _Looks, progress: Progress) -> list[tuple[str, str]]:
    """A frame's most alike one hides the next. So those who matched are searched again, as one."""
    by_id, found, matches = dict[str, AnyRow](), dict[tuple[str, str], int](), []

    def points(pair: tuple[str, str]) -> int:
        views = []
        for image in (store.root / by_id[frame].original_image for frame in pair):
            with naming(image):
                views.append(view_of(read_reduced(image, LEAST_SIDE)))
        return _POINTS[likeness_of(views[0], views[1])]

    groups, asked, linked = looks.patients.copy(), looks.asked, list[set[int]]()
    while candidates := [pair for pair in _candidates(looks, groups, asked) if pair not in found]:
        with store.reading() as connection:
            wanted = select(*frames.c["id", "patient_id", "video_id", "original_image"])
            rows = connection.execute(wanted.where(among(frames.c.id, chain(*candidates))))
            by_id |= {row.id: row for row in rows}
        total = len(found) + len(candidates)
        for pair, earned in zip(candidates, in_threads(points, candidates), strict=True):
            found[pair] = earned
            progress(_ACTIVITY, len(found), total)
        matches, before = list(_convincing(found, by_id)), linked
        linked = connected_groups((by_id[a].patient_id, by_id[b].patient_id) for a, b in matches)
        leader = {member: min(group) for group in linked if group not in before for member in group}
        grown = np.isin(looks.patients, list(leader))
        groups[grown] = [leader[patient] for patient in looks.patients[grown].tolist()]
        asked = looks.asked[grown[looks.asked]]
    return matches


def _rows(store: Store) -> Iterator[AnyRow]:
    query = select(
        *frames.c["id", "patient_id", "look"],
        _IS_NEW,
        frames.c.video_id.is_not(None),
        IS_INFORMATIVE,
        frames.c.flags.contains("frozen"),
    ).order_by(*TIME_ORDER)
    with store.reading() as connection:
        counted = select(frames.c.patient_id, func.count()).group_by(frames.c.patient_id)
        sizes = connection.execute(counted).all()
    for batch in _batches(sizes):
        with store.reading() as connection:
            rows = connection.execute(query.where(among(frames.c.patient_id, batch))).all()
        yield from rows


def _read_looks(store: Store) -> _Looks:
    ids, facts, joined, new = [], array("q"), bytearray(), defaultdict(list)
    for row, following in pairwise(chain(_rows(store), [None])):
        assert row is not None
        frame, patient, look, is_new, of_video, informative, frozen = tuple(row)
        if is_new:
            new[patient].append(frame)
        # A recorder's title card stands still, and is the same for every patient.
        if look and informative and not (frozen or (following and following[-1])):
            ids.append(frame)
            facts.extend((patient, of_video, is_new))
            joined += look
    patients, of_videos, are_new = np.asarray(facts).reshape(-1, 3).T
    return _Looks(ids, patients, of_videos > 0, as_vectors(joined), np.flatnonzero(are_new), new)


def _candidates(
    looks: _Looks, groups: NDArray[np.int64], asked: NDArray[np.int64]
) -> Iterator[tuple[str, str]]:
    partners, cosines = nearest_in_other_group(looks.vectors, groups, asked)
    of_videos = looks.of_video[asked] | looks.of_video[partners]
    least = np.where(of_videos, _LEAST_COSINE_OF_VIDEOS, _LEAST_COSINE_OF_STILLS)
    order = np.argsort(-cosines, kind="stable")
    order = order[(cosines >= least)[order]]
    patients, tried, seen = looks.patients.tolist(), Counter[object](), set()
    for place, partner in zip(asked[order].tolist(), partners[order].tolist(), strict=True):
        patient, pair = patients[place], frozenset((patients[place], patients[partner]))
        if tried[patient] < _TRIED_A_PATIENT and tried[pair] < _TRIED_A_PAIR:
            first, second = sorted((looks.ids[place], looks.ids[partner]))
            if (first, second) not in seen:
                seen.add((first, second))
                tried.update((patient, pair))
                yield first, second


def _convincing(
    points: dict[tuple[str, str], int], by_id: dict[str, AnyRow]
) -> Iterator[tuple[str, str]]:
    videos = {pair: frozenset(by_id[frame].video_id for frame in pair) for pair in points}
    totals: Counter[object] = Counter()
    for pair, earned in points.items():
        totals[videos[pair]] += earned
    for pair, earned in points.items():
        if None in videos[pair]:
            if earned >= _POINTS_FOR_STILLS:
                yield pair
        elif earned and totals[videos[pair]] >= _POINTS_FOR_VIDEOS:
            yield pair
