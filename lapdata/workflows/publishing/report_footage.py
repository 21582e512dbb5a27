"""The report's account of the footage: how long it is, and whether any is on two sides."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection, func, select

from lapdata.domain.patients import USABLE_SIDES
from lapdata.domain.releases import side_label
from lapdata.domain.segments import spans
from lapdata.splits.groups import connected_groups
from lapdata.store.patients import Patients
from lapdata.store.tables import frames, videos
from lapdata.workflows.splits.links import IS_INFORMATIVE
from lapdata.workflows.splits.split_summary import SplitSummary


@dataclass(frozen=True, slots=True)
class Lengths:
    """In seconds. `quartiles` are five: from the shortest to the longest."""

    count: int
    total: float
    quartiles: list[float]


@dataclass(frozen=True, slots=True)
class Footage:
    """A video that is not `trimmed` is one segment. `rates` counts videos by frames a second."""

    videos: Lengths
    segments: Lengths
    trimmed: int
    rates: dict[str, int]


@dataclass(frozen=True, slots=True)
class LinkedPatients:
    """`sides` is by pseudonym. They are a `leak` while they are on several sides in use."""

    sides: dict[str, str]
    reasons: list[str]
    leak: bool


@dataclass(frozen=True, slots=True)
class LeakCheck:
    """Of the `frames`, `unchecked` ones are not compared yet. `featureless` ones link nobody.

    `unlinked` are two pseudonyms, and the evidence that the researcher dismissed.
    """

    frames: int
    unchecked: int
    featureless: int
    linked: list[LinkedPatients]
    unlinked: list[tuple[str, str, str]]


def measure_footage(connection: Connection) -> Footage | None:
    rows = connection.execute(select(*videos.c["duration_s", "segments", "samplings"])).all()
    if not rows:
        return None
    kept = [
        [min(end, row.duration_s) - start for start, end in spans(row.segments)] for row in rows
    ]
    rates = Counter(fps for row in rows for fps in {sampling[0] for sampling in row.samplings})
    return Footage(
        videos=_lengths([row.duration_s for row in rows]),
        segments=_lengths([length for lengths in kept for length in lengths if length > 0]),
        trimmed=sum(lengths != [row.duration_s] for row, lengths in zip(rows, kept, strict=True)),
        rates={f"{fps:g}": count for fps, count in rates.most_common()},
    )


def _lengths(seconds: Sequence[float]) -> Lengths:
    quartiles = np.percentile(seconds or [0.0], [0, 25, 50, 75, 100]).tolist()
    return Lengths(len(seconds), sum(seconds), quartiles)


def leak_check(connection: Connection, split: SplitSummary, patients: Patients) -> LeakCheck:
    ids = {row.pseudonym: key for key, row in patients.items()}
    groups = connected_groups((ids[first], ids[second]) for first, second, _ in split.links)
    reasons: dict[int, set[str]] = {}
    for first, _, reason in split.links:
        reasons.setdefault(ids[first], set()).add(reason)
    linked = [
        LinkedPatients(
            {patients[key].pseudonym: side_label(patients[key].side) for key in sorted(group)},
            sorted({reason for key in group for reason in reasons.get(key, ())}),
            leak=len({patients[key].side for key in group}.intersection(USABLE_SIDES)) > 1,
        )
        for group in groups
    ]
    counts = select(
        func.count(),
        func.count().filter(frames.c.compared_as.is_distinct_from(frames.c.patient_id)),
        func.count().filter(~IS_INFORMATIVE | frames.c.flags.contains("frozen")),
    )
    total, unchecked, featureless = connection.execute(counts.select_from(frames)).one()
    return LeakCheck(total, unchecked, featureless, linked, split.unlinked)
