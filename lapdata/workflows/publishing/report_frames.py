"""The report's counts of patients and frames. One tally gives them all, so they add up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import Connection, case, func, select

from lapdata.domain.patients import Side, name_key
from lapdata.domain.releases import side_label
from lapdata.domain.review import State
from lapdata.store.gate import IN_SEGMENT, IS_CLEARED, IS_IMPORTED, NOT_HELD
from lapdata.store.patients import Patients
from lapdata.store.reviews import NOT_EXCLUDED
from lapdata.store.selections import IS_SELECTED
from lapdata.store.tables import AnyRow, frames, revisions
from lapdata.workflows.learning.examples import IS_USABLE, REVISED_FRAMES

SIDES = (*Side, side_label(None))


class Fate(StrEnum):
    """Where a frame ends in the flow. The first that fits counts."""

    EXCLUDED = "excluded"
    HELD = "held"
    OUTSIDE_SEGMENTS = "outside_segments"
    NOT_ANNOTATED = "not_annotated"
    ANNOTATING = "annotating"
    IN_REVIEW = "in_review"
    IN_AUDIT = "in_audit"
    UNUSABLE = "unusable"
    APPROVED = "approved"


_UNTOUCHED = (frames.c.state == State.UNLABELLED) & frames.c.revision_id.is_(None)
_FATE = case(
    (~NOT_EXCLUDED, Fate.EXCLUDED),
    (~NOT_HELD, Fate.HELD),
    (_UNTOUCHED & ~IN_SEGMENT, Fate.OUTSIDE_SEGMENTS),
    (_UNTOUCHED, Fate.NOT_ANNOTATED),
    (frames.c.state == State.UNLABELLED, Fate.ANNOTATING),
    (IS_USABLE, Fate.APPROVED),
    (frames.c.state == State.APPROVED, Fate.UNUSABLE),
    else_=frames.c.state,
)
_CHOICE = case(
    (frames.c.chosen_by == "model", "model"),
    (IS_SELECTED, "selected"),
    (IS_IMPORTED, "import"),
    else_="sampling",
)
_SOURCE = case((frames.c.video_id.is_not(None), "video"), (IS_IMPORTED, "import"), else_="still")


@dataclass(frozen=True, slots=True)
class Count:
    patients: int
    frames: int
    approved: int


@dataclass(frozen=True, slots=True)
class Group:
    """A centre, a procedure or everybody. An empty `name` is for those who have none."""

    name: str
    total: Count
    sides: dict[str, Count]


@dataclass(frozen=True, slots=True)
class Cohort:
    """Only patients with frames count. The side "none" has those who are not split yet."""

    everybody: Group
    centres: list[Group]
    procedures: list[Group]


@dataclass(frozen=True, slots=True)
class Flow:
    """`sources` and `fates` each add up to `frames`. All the rest is of the approved frames.

    `basis` is what their approval rests on. `chosen` and `from_proposal` are by side.
    `to_screen` have yet to meet the out-of-body screen, which may hold them.
    """

    frames: int
    sources: dict[str, int]
    fates: dict[Fate, int]
    basis: dict[str, int]
    chosen: dict[str, dict[str, int]]
    from_proposal: dict[str, int]
    sizes: dict[str, int]
    screened: int
    to_screen: int


def tally_frames(connection: Connection) -> Sequence[AnyRow]:
    """How many `frames` each patient has of each kind."""
    kind = (
        frames.c.patient_id,
        _FATE.label("fate"),
        _SOURCE.label("origin"),
        _CHOICE.label("choice"),
        func.json_extract(frames.c.review, "$.basis").label("basis"),
        REVISED_FRAMES.selected_columns.from_proposal,
        *frames.c["width", "height"],
        frames.c.sight.is_not(None).label("screened"),
        (~IS_CLEARED).label("to_screen"),
    )
    latest = frames.outerjoin(revisions, revisions.c.id == frames.c.revision_id)
    query = select(*kind, func.count().label("frames")).select_from(latest)
    return connection.execute(query.group_by(*kind)).all()


def count_cohort(tally: Iterable[AnyRow], patients: Patients, centres: Mapping[str, str]) -> Cohort:
    """`centres` has the label for each centre's key."""
    owned, approved = Counter[int](), Counter[int]()
    for row in tally:
        owned[row.patient_id] += row.frames
        approved[row.patient_id] += row.frames * (row.fate == Fate.APPROVED)

    def count(ids: Sequence[int]) -> Count:
        return Count(len(ids), sum(owned[i] for i in ids), sum(approved[i] for i in ids))

    def group(name: str, ids: Sequence[int]) -> Group:
        on = {side: [i for i in ids if side_label(patients[i].side) == side] for side in SIDES}
        return Group(name, count(ids), {side: count(on[side]) for side in SIDES if on[side]})

    def groups(name_of: Callable[[AnyRow], str]) -> list[Group]:
        members = defaultdict(list)
        for patient in sorted(owned):
            members[name_key(name_of(patients[patient]))].append(patient)
        named = (group(name_of(patients[ids[0]]), ids) for ids in members.values())
        return sorted(named, key=lambda one: not one.name) if any(members) else []

    return Cohort(
        everybody=group("all", sorted(owned)),
        centres=groups(lambda row: centres.get(row.centre_key, "")),
        procedures=groups(lambda row: row.procedure),
    )


def count_flow(tally: Sequence[AnyRow], patients: Patients) -> Flow:
    def by(rows: Iterable[AnyRow], key: Callable[[AnyRow], str]) -> dict[str, int]:
        counts = Counter[str]()
        for row in rows:
            counts[key(row)] += row.frames
        return dict(counts.most_common())

    def side(row: AnyRow) -> str:
        return side_label(patients[row.patient_id].side)

    fates = by(tally, lambda row: row.fate)
    approved = [row for row in tally if row.fate == Fate.APPROVED]
    return Flow(
        frames=sum(fates.values()),
        sources=by(tally, lambda row: row.origin),
        fates={fate: fates.get(fate, 0) for fate in Fate},
        basis=by(approved, lambda row: row.basis),
        chosen={
            choice: by((row for row in approved if row.choice == choice), side)
            for choice in by(approved, lambda row: row.choice)
        },
        from_proposal=by((row for row in approved if row.from_proposal), side),
        sizes=by(approved, lambda row: f"{row.width}×{row.height}"),
        screened=sum(row.frames for row in approved if row.screened),
        to_screen=sum(row.frames for row in approved if row.to_screen),
    )
