"""`qc agreement`: how far annotators differ from each other, and from approved frames."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, groupby

from sqlalchemy import Connection, func, select

from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import Purpose
from lapdata.domain.shapes import Annotation
from lapdata.geometry.rasterise import rasterise
from lapdata.metrics.agreement import Agreement, compare_masks, summarise_agreement
from lapdata.metrics.frames import Conventions, FrameScore
from lapdata.store.reviews import read_annotations
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, assignments, frames, patients, people, readings, revisions
from lapdata.system.parallel import in_threads
from lapdata.workflows.review.readings import Awaited, awaited_readings, read_readings

_BATCH = 200


@dataclass(frozen=True, slots=True)
class RaterAgreement:
    """`people` are two annotators, or one who is compared with approved frames.

    A frame that one side or both called unusable is counted here, and is in no score.
    """

    people: tuple[str, ...]
    unusable_by_one: int
    unusable_by_both: int
    agreement: Agreement


@dataclass(frozen=True, slots=True)
class AgreementReport:
    """`all_pairs` pools every pair's frames, and is None with fewer than two pairs."""

    tolerance: float
    pairs: list[RaterAgreement]
    all_pairs: Agreement | None
    calibration: list[RaterAgreement]
    awaited: list[Awaited]


@dataclass(frozen=True, slots=True)
class _Comparison:
    """With no `other` reading, it is with the revision that was approved at the time."""

    reading: AnyRow
    other: AnyRow | None = None

    @property
    def people(self) -> tuple[str, ...]:
        return tuple(row.name for row in (self.reading, self.other) if row)

    @property
    def looked_for(self) -> frozenset[int]:
        theirs = _searched(self.other) if self.other else frozenset(self.reading.truth_looked_for)
        return _searched(self.reading) & theirs


def agreement(
    store: Store, *, tolerance: float = 5.0, progress: Progress = no_progress
) -> AgreementReport:
    """Dice, surface Dice and Cohen's kappa of the blind readings, for each class and pair.

    `tolerance` is in pixels, for surface Dice.
    """
    conventions, protocol = Conventions(tolerance), store.protocol()
    names = {item.id: item.name for item in store.classes().foreground}
    with store.reading() as connection:
        comparisons = list(_comparisons(connection))
        awaited = awaited_readings(connection, protocol)
    scored: dict[tuple[str, ...], list[tuple[FrameScore, str]]] = defaultdict(list)
    unusable: Counter[tuple[tuple[str, ...], int]] = Counter()
    for start in range(0, len(comparisons), _BATCH):
        batch = comparisons[start : start + _BATCH]
        loaded = _with_shapes(store, batch)
        scores = in_threads(partial(_score, conventions), loaded)
        for (one, *sides), score in zip(loaded, scores, strict=True):
            unusable[one.people, sum(side.unusable for side in sides)] += 1
            scored[one.people] += [(score, one.reading.pseudonym)] if score else []
        progress("Comparing", start + len(batch), len(comparisons))

    def summary(found: Sequence[tuple[FrameScore, str]]) -> Agreement:
        return summarise_agreement([one[0] for one in found], names, [one[1] for one in found])

    raters = [
        RaterAgreement(who, unusable[who, 1], unusable[who, 2], summary(scored[who]))
        for who in sorted(scored)
    ]
    pairs = [one for one in raters if len(one.people) == 2]
    together = [found for pair in pairs for found in scored[pair.people]]
    calibration = [one for one in raters if len(one.people) == 1]
    all_pairs = summary(together) if len(pairs) > 1 else None
    return AgreementReport(tolerance, pairs, all_pairs, calibration, awaited)


def _comparisons(connection: Connection) -> Iterator[_Comparison]:
    """Of each person's latest reading of each frame."""
    asked = readings.join(assignments, assignments.c.id == readings.c.assignment_id)
    latest = select(func.max(readings.c.id)).select_from(asked)
    latest = latest.group_by(readings.c.frame_id, assignments.c.person_id).correlate(None)
    sources = (
        asked.join(people)
        .join(frames, frames.c.id == readings.c.frame_id)
        .join(patients)
        .outerjoin(revisions, revisions.c.id == readings.c.truth_id)
    )
    query = select(
        *readings.c["id", "frame_id", "truth_id", "areas"],
        *assignments.c["purpose", "looked_for"],
        *frames.c["width", "height"],
        people.c.name,
        patients.c.pseudonym,
        revisions.c.looked_for.label("truth_looked_for"),
    ).select_from(sources)
    query = query.where(readings.c.id.in_(latest)).order_by(readings.c.frame_id, people.c.name)
    for _, group in groupby(connection.execute(query), lambda row: row.frame_id):
        rows = list(group)
        yield from (_Comparison(row) for row in rows if row.truth_id)
        # On a mixed-in frame click to segment is offered, as on any other.
        unaided = (row for row in rows if row.purpose != Purpose.MIXED_IN)
        yield from (_Comparison(*pair) for pair in combinations(unaided, 2))


def _searched(reading: AnyRow) -> frozenset[int]:
    """As in a revision, a class that was drawn was looked for."""
    return frozenset({*reading.looked_for, *map(int, reading.areas)})


def _with_shapes(
    store: Store, batch: Sequence[_Comparison]
) -> list[tuple[_Comparison, Annotation, Annotation]]:
    rows = [row for one in batch for row in (one.reading, one.other) if row]
    with store.reading() as connection:
        drawn = read_readings(connection, (row.id for row in rows))
        truths = read_annotations(connection, filter(None, (row.truth_id for row in rows)))
    others = (drawn[one.other.id] if one.other else truths[one.reading.truth_id] for one in batch)
    return [(one, drawn[one.reading.id], other) for one, other in zip(batch, others, strict=True)]


def _score(
    conventions: Conventions, loaded: tuple[_Comparison, Annotation, Annotation]
) -> FrameScore | None:
    one, *sides = loaded
    if any(side.unusable for side in sides):
        return None
    first, second = (rasterise(s.shapes, one.reading.width, one.reading.height) for s in sides)
    return compare_masks(first, second, one.looked_for, conventions)
