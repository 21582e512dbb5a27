"""Checking training patients' frames against a model that never saw their patient."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby

from sqlalchemy import Connection, select

from lapdata.domain.classes import ClassSet
from lapdata.domain.errors import InputError, Problem, SplitError
from lapdata.domain.patients import Side
from lapdata.domain.progress import Progress
from lapdata.qc.evidence import Judge
from lapdata.qc.signs import Sign
from lapdata.qc.thresholds import Thresholds
from lapdata.store.findings import IN_TRAINING, Checked, last_checks, replace_findings
from lapdata.store.gate import PASSES_GATE
from lapdata.store.recorded import read_sound
from lapdata.store.split_plan import read_plan
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, patients
from lapdata.workflows.privacy.screening import admit_where
from lapdata.workflows.quality.qc_rules import CHECKABLE, Block, Pass, basis_of
from lapdata.workflows.splits.links import linked_groups
from lapdata.workflows.splits.splitting import fix_split

_BLOCK = 24
_MOST_FITTED = 600
_GROWTH = 1.5
"""Frames are checked again when there are this many times as many to learn from."""


class TooFewPatientsError(SplitError):
    """No frame could be judged by a model that has seen enough other patients."""


def check_by_model(
    store: Store, limits: Thresholds, device: str | None, progress: Progress
) -> Pass:
    """Check what has changed. An InputError says if the encoder's weights cannot be had."""
    _fix_split_if_of_use(store, limits, progress)
    admit_where(store, frames.c.revision_id.is_not(None), IN_TRAINING, progress=progress)
    classes = store.classes()
    with store.reading() as connection:
        blocks = training_blocks(connection)
        known = last_checks(connection, by_model=True)
    _require_patients(len({block.group for block in blocks}), limits)
    bases = bases_of(blocks, classes, limits)
    stale = [(b, row) for b in blocks for row in b.rows if known.get(row.id) != bases[b.group]]
    if (damaged := _if_all_damaged(store, [row for _, row in stale])) is not None:
        return Pass(_size(blocks), damaged)
    due = list(dict.fromkeys(block for block, _ in stale))

    from lapdata.workflows.quality.qc_looking import Looking

    looking, sample = Looking(store, device), _sample(blocks)
    looking.fit(sample, progress)
    learnt: dict[Block, dict[str, list[Sign]]] = {}
    for block in sample:
        learnt[block] = looking.signs(block, plant=True)
        progress("Learning", len(learnt), len(sample))
    judge = Judge({key: own for signs in learnt.values() for key, own in signs.items()}, limits.off)
    for number, block in enumerate(due, 1):
        doubts = judge.doubts(learnt.get(block) or looking.signs(block, plant=False), classes)
        done = [
            Checked(row.id, row.revision_id, bases[block.group], doubts[row.id])
            for row in block.rows
            if row.id in doubts
        ]
        with store.writing() as connection:
            replace_findings(connection, done, by_model=True)
        progress("Checking by model", number, len(due))
    return Pass(_size(blocks), list(looking.problems.values()))


def _if_all_damaged(store: Store, rows: Sequence[AnyRow]) -> list[Problem] | None:
    """A frame with a damaged picture stays due, and no model is learnt for such frames alone."""
    problems = []
    for row in rows:
        try:
            read_sound(store.root / row.image, row.sha256)
        except InputError as error:
            problems.append(Problem(str(store.root / row.image), str(error)))
        else:
            return None
    return problems


def _fix_split_if_of_use(store: Store, limits: Thresholds, progress: Progress) -> None:
    """A split is for good, so it is not fixed for a check that would then have too few patients.

    Patients with no side are never shown to the model, and so remain free to be held out.
    """
    annotated = CHECKABLE.with_only_columns(frames.c.patient_id).order_by(None)
    query = select(patients.c.side).where(patients.c.id.in_(annotated))
    with store.reading() as connection:
        sides, ratios = list(connection.scalars(query)), read_plan(connection).ratios
    expected = sides.count(Side.TRAIN) + sides.count(None) * ratios[0] / sum(ratios)
    _require_patients(int(expected), limits)
    with suppress(SplitError):
        fix_split(store, progress)


def _require_patients(count: int, limits: Thresholds) -> None:
    if count < limits.fewest_patients:
        raise TooFewPatientsError(
            f"it takes {limits.fewest_patients} annotated training patients who share no footage, "
            f"and this workspace gives {count}"
        )


def bases_of(
    blocks: Sequence[Block], classes: ClassSet, limits: Thresholds
) -> dict[tuple[int, ...], str]:
    """By group: a digest of what its findings depend on, besides its own revisions."""
    generation = int(math.log(min(_size(blocks), _MOST_FITTED), _GROWTH))
    setting = basis_of(classes.names, limits.off, generation)
    return {block.group: basis_of(setting, block.group) for block in blocks}


def training_blocks(connection: Connection) -> list[Block]:
    """Each block takes every n-th frame of its patient. Frames that follow closely on one another
    would teach little, and one may have been copied from the other, errors and all."""
    groups = {one: tuple(sorted(group)) for group in linked_groups(connection) for one in group}
    found = connection.execute(CHECKABLE.where(IN_TRAINING, PASSES_GATE))
    blocks = []
    for patient, theirs in groupby(found, lambda row: row.patient_id):
        rows = list(theirs)
        step = math.ceil(len(rows) / _BLOCK)
        blocks += [Block(rows[i::step], groups.get(patient, (patient,))) for i in range(step)]
    return blocks


def _sample(blocks: Sequence[Block]) -> list[Block]:
    """One block of each patient in turn, until there are enough to learn from.

    Patients are drawn by lot, since the first that came in may all be of one centre.
    """
    turns: Counter[tuple[int, ...]] = Counter()
    turn_of = {}
    for block in blocks:
        turns[block.group] += 1
        turn_of[block] = turns[block.group]
    sample: list[Block] = []
    for block in sorted(blocks, key=lambda block: (turn_of[block], basis_of(block.group))):
        if _size(sample) >= _MOST_FITTED:
            break
        sample.append(block)
    return sorted(sample, key=lambda block: (turn_of[block], block.rows[0].patient_id))


def _size(blocks: Sequence[Block]) -> int:
    return sum(len(block.rows) for block in blocks)
