"""Describing a split: who is where, how even it is, and what it spoils."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from lapdata.domain.classes import LabelClass
from lapdata.domain.patients import HELD_OUT_SIDES, Side
from lapdata.splits.plan import INTERNAL_SIDES, Plan
from lapdata.splits.strata import APPROVED, FRAMES, Amounts
from lapdata.store.patients import read_patients
from lapdata.store.reviews import FROM_PROPOSAL
from lapdata.store.split_plan import read_plan
from lapdata.store.store import read_classes
from lapdata.store.tables import AnyRow, frames, patients, releases, unlinkings
from lapdata.workflows.splits.links import linked_groups, read_links, runs_using
from lapdata.workflows.splits.split_amounts import known_amounts, total_of
from lapdata.workflows.splits.splitting import HAS_FRAMES, patient_folds


@dataclass(frozen=True, slots=True)
class SideSummary:
    """`patients` are pseudonyms. `classes` count frames; `centres` and `procedures`, patients."""

    patients: list[str]
    frames: int
    approved: int
    classes: dict[str, int]
    centres: dict[str, int]
    procedures: dict[str, int]


@dataclass(frozen=True, slots=True)
class Spoiled:
    """What a new split costs.

    `runs` used patients who are now more held out, and cannot be scored on them. `biased` frames
    are now held out though a model chose or pre-annotated them, and `exposed` ones were held-out
    truth and are now less so. `releases` keep the old split.
    """

    moved: int
    runs: list[str]
    biased: list[str]
    exposed: list[str]
    releases: list[str]


@dataclass(frozen=True, slots=True)
class SplitSummary:
    """`folds` and `excluded` are by pseudonym. `links` are two pseudonyms and the reason, and so
    are the `unlinked`, whose link was dismissed. `code` confirms a new split."""

    fixed: bool
    plan: Plan
    sides: dict[Side, SideSummary]
    folds: dict[str, int]
    excluded: dict[str, str]
    links: list[tuple[str, str, str]]
    unlinked: list[tuple[str, str, str]]
    notes: list[str]
    spoiled: Spoiled | None = None
    code: str | None = None


def summarise(connection: Connection, *, fixed: bool, notes: Sequence[str] = ()) -> SplitSummary:
    plan, amounts = read_plan(connection), known_amounts(connection)
    classes = list(read_classes(connection))[1:]
    by_id = read_patients(connection)
    members: dict[str | None, list[AnyRow]] = defaultdict(list)
    for patient_id in sorted(amounts):
        members[by_id[patient_id].side].append(by_id[patient_id])
    sides = {side: _side(members[side], amounts, classes) for side in Side if members[side]}
    links = {tuple(sorted(link[:2])): link[2] for link in reversed(read_links(connection))}
    dismissed = connection.execute(select(*unlinkings.c["first_id", "second_id", "reason"]))
    return SplitSummary(
        fixed=fixed and bool(sides),
        plan=plan,
        sides=sides,
        folds=patient_folds(connection),
        excluded={r.pseudonym: r.side_reason or "by the CSV" for r in members[Side.EXCLUDED]},
        links=[
            (by_id[a].pseudonym, by_id[b].pseudonym, why) for (a, b), why in sorted(links.items())
        ],
        unlinked=[
            (by_id[a].pseudonym, by_id[b].pseudonym, why)
            for a, b, why in sorted(set(map(tuple, dismissed)))
        ],
        notes=[
            *notes,
            *_missing_classes(connection, sides, members, amounts, classes),
            *_against_plan(plan, [by_id[patient_id] for patient_id in amounts]),
        ],
    )


def _side(
    rows: list[AnyRow], amounts: dict[int, Amounts], classes: list[LabelClass]
) -> SideSummary:
    total = total_of((row.id for row in rows), amounts)
    return SideSummary(
        patients=[row.pseudonym for row in rows],
        frames=total[FRAMES],
        approved=total[APPROVED],
        classes={item.name: total["class", item.id] for item in classes},
        centres=dict(Counter(row.centre for row in rows if row.centre)),
        procedures=dict(Counter(row.procedure for row in rows if row.procedure)),
    )


def _missing_classes(
    connection: Connection,
    sides: dict[Side, SideSummary],
    members: Mapping[str | None, list[AnyRow]],
    amounts: dict[int, Amounts],
    classes: list[LabelClass],
) -> Iterator[str]:
    group_of = {member: min(group) for group in linked_groups(connection) for member in group}
    internal = [side for side in INTERNAL_SIDES if side in sides]
    in_use = [side for side in sides if side is not Side.EXCLUDED]
    for item in classes:
        lacking = [side for side in in_use if not sides[side].classes[item.name]]
        if not lacking or lacking == in_use:
            continue
        rows = (row for side in internal for row in members[side])
        having = {group_of.get(r.id, r.id) for r in rows if amounts[r.id]["class", item.id]}
        note = f'"{item.name}" is in no frame of {" or ".join(lacking)}'
        if len(having) < len(internal):
            count = f"{len(having)} unlinked patient{'s show' if len(having) != 1 else ' shows'}"
            note += f": {count} it, so it cannot be on every side"
        yield f"{note}."


def _against_plan(plan: Plan, rows: list[AnyRow]) -> Iterator[str]:
    placed = [(row, plan.side_of(row.name, row.centre)) for row in rows if row.side]
    if astray := [
        r.pseudonym for r, side in placed if side and r.side not in (side, Side.EXCLUDED)
    ]:
        yield f"Fixed on another side than the plan gives them: {', '.join(astray)}."
    if plan.published and (unlisted := sum(side is None for _, side in placed)):
        yield f"Patients who are not in the published split, and go by the ratios: {unlisted}."


def spoiled_by(connection: Connection, before: Mapping[int, str]) -> Spoiled:
    """Compare the split in the database with the fixed sides that patients had before."""
    now = {row.id: row.side for row in connection.execute(select(patients).where(HAS_FRAMES))}
    moved = {key for key, side in now.items() if before.get(key, side) != side}
    held_out = {key for key, side in now.items() if side in HELD_OUT_SIDES}
    tested = {key for key in held_out if now[key] != Side.VAL}
    runs = {*runs_using(connection, held_out, "fitted"), *runs_using(connection, tested, "tuned")}
    order = [side.value for side in Side]
    opened = [key for key in moved if order.index(now[key]) < order.index(before[key])]
    theirs = select(frames.c.id).order_by(frames.c.id)
    biased = (frames.c.patient_id.in_(held_out), (frames.c.chosen_by == "model") | FROM_PROPOSAL)
    exposed = (frames.c.patient_id.in_(opened), frames.c.revision_id.is_not(None))
    by_side = func.json_extract(releases.c.options, "$.split") != "none"
    return Spoiled(
        moved=len(moved),
        runs=sorted(runs),
        biased=list(connection.scalars(theirs.where(*biased))),
        exposed=list(connection.scalars(theirs.where(*exposed))),
        releases=list(connection.scalars(select(releases.c.id).where(by_side))) if moved else [],
    )
