"""Finding the same footage under two patients, where the files differ."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, exists, select, update
from sqlalchemy.dialects.sqlite import insert

from lapdata.domain.errors import naming
from lapdata.domain.progress import Progress, no_progress
from lapdata.formats.images import read_reduced
from lapdata.splits.likeness import LEAST_SIDE, as_vectors, kind_of_match, view_of
from lapdata.splits.nearest import nearest_in_other_group
from lapdata.store.reviews import TIME_ORDER, among
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frame_matches, frames
from lapdata.system.parallel import in_threads
from lapdata.workflows.links import IS_INFORMATIVE

_ACTIVITY = "Looking for shared footage"
_IS_NEW = frames.c.compared_as.is_distinct_from(frames.c.patient_id)
_LEAST_COSINE = 0.87
# Shared footage gives the most alike frames of all, so only those are compared closely.
_TRIED_A_PAIR, _TRIED_A_PATIENT = 6, 18


@dataclass(frozen=True, slots=True)
class _Looks:
    """Of the frames that can link patients. `new` has every new frame's id, by patient."""

    ids: list[str]
    patients: NDArray[np.int64]
    vectors: NDArray[np.int8]
    asked: NDArray[np.int64]
    new: dict[int, list[str]]


def match_footage(store: Store, progress: Progress = no_progress) -> None:
    """Compare frames that are new, or have a new patient, with all other patients' frames."""
    with store.reading() as connection:
        if not connection.scalar(select(exists().where(_IS_NEW))):
            return
        progress(_ACTIVITY, 0, 1)
        looks = _read_looks(connection)
    candidates = list(_candidates(looks))
    with store.reading() as connection:
        wanted = select(*frames.c["id", "video_id", "original_image"])
        rows = connection.execute(wanted.where(among(frames.c.id, chain(*candidates))))
        by_id = {row.id: row for row in rows}

    def matches(pair: tuple[str, str]) -> bool:
        views = []
        for image in (store.root / by_id[frame].original_image for frame in pair):
            with naming(image):
                views.append(view_of(read_reduced(image, LEAST_SIDE)))
        return kind_of_match(views[0], views[1], strict=True) is not None

    found = []
    for done, same in enumerate(in_threads(matches, candidates)):
        found += [candidates[done]] if same else []
        progress(_ACTIVITY, done + 1, len(candidates))
    with store.writing() as connection:
        for pair in _convincing(found, by_id):
            connection.execute(insert(frame_matches).values(pair).on_conflict_do_nothing())
        for patient, ids in looks.new.items():
            theirs = (frames.c.patient_id == patient, among(frames.c.id, ids))
            connection.execute(update(frames).where(*theirs), {"compared_as": patient})


def _read_looks(connection: Connection) -> _Looks:
    frozen = frames.c.flags.contains("frozen")
    query = select(*frames.c["id", "patient_id", "look"], _IS_NEW, IS_INFORMATIVE, frozen)
    rows = connection.execute(query.order_by(*TIME_ORDER))
    ids, patients, asked, joined, new = list[str](), [], [], bytearray(), defaultdict(list)
    for row, following in pairwise(chain(rows, [None])):
        assert row is not None
        frame, patient, look, is_new, informative, is_frozen = row
        if is_new:
            new[patient].append(frame)
        # A recorder's title card stands still, and is the same for every patient.
        if look and informative and not (is_frozen or (following and following[-1])):
            if is_new:
                asked.append(len(ids))
            ids.append(frame)
            patients.append(patient)
            joined += look
    return _Looks(ids, np.array(patients), as_vectors(joined), np.array(asked, np.int64), new)


def _candidates(looks: _Looks) -> Iterator[tuple[str, str]]:
    partners, cosines = nearest_in_other_group(looks.vectors, looks.patients, looks.asked)
    order = np.argsort(-cosines, kind="stable")[: np.count_nonzero(cosines >= _LEAST_COSINE)]
    tried: Counter[object] = Counter()
    seen = set()
    for asked, partner in zip(looks.asked[order].tolist(), partners[order].tolist(), strict=True):
        patient, pair = looks.patients[asked], frozenset(looks.patients[[asked, partner]])
        if tried[patient] < _TRIED_A_PATIENT and tried[pair] < _TRIED_A_PAIR:
            first, second = sorted((looks.ids[asked], looks.ids[partner]))
            if (first, second) not in seen:
                seen.add((first, second))
                tried.update((patient, pair))
                yield first, second


def _convincing(found: list[tuple[str, str]], by_id: dict[str, AnyRow]) -> list[tuple[str, str]]:
    """Two videos must match twice, as a card that shows for a moment is not known as frozen."""
    videos = [frozenset(by_id[frame].video_id for frame in pair) for pair in found]
    times = Counter(videos)
    return [
        pair for pair, both in zip(found, videos, strict=True) if None in both or times[both] > 1
    ]
