"""The record of runs: which patients and revisions each one used."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sqlalchemy import insert, literal, select, update

from lapdata.domain.errors import UsageError, did_you_mean
from lapdata.domain.examples import Example
from lapdata.store.gate import PASSES_GATE
from lapdata.store.recorded import checksum_of
from lapdata.store.reviews import TIME_ORDER, among
from lapdata.store.store import Store, now
from lapdata.store.tables import (
    AnyRow,
    frames,
    patients,
    revisions,
    run_patients,
    run_revisions,
    runs,
)
from lapdata.system.durable import sync_names
from lapdata.workflows.learning.examples import REVISED_FRAMES, examples_of
from lapdata.workflows.privacy.screening import admit_where
from lapdata.workflows.splits.links import linked_groups

Use = Literal["fitted", "tuned"]

COMPARED = "compared"
"""An empty file in the folder of a run that `compare` trained."""


@dataclass(frozen=True, slots=True)
class Run:
    id: int
    name: str
    recipe: str
    seed: int
    parent_id: int | None
    finished: bool
    folder: Path
    withdrawn_at: str | None

    def warn_if_withdrawn(self) -> None:
        if self.withdrawn_at:
            logging.getLogger("lapdata").warning(
                'warning: run "%s" has learnt from a patient who was withdrawn on %s; train anew',
                self.name,
                self.withdrawn_at[:10],
            )


def list_runs(store: Store) -> list[Run]:
    """Every run, finished or not, the oldest first."""
    with store.reading() as connection:
        return [_run(store, row) for row in connection.execute(select(runs).order_by(runs.c.id))]


def find_run(store: Store, name: str | None) -> Run:
    """The finished run with this name, or else the latest, passing over a comparison's runs."""
    known = list_runs(store)
    fitting = [run for run in known if run.name == name or (name is None and run.finished)]
    if not fitting and name is not None and known:
        raise UsageError(f'there is no run "{name}"{did_you_mean(name, (r.name for r in known))}')
    if not fitting:
        raise UsageError("there is no finished run yet; make one with `lapdata train`")
    if not fitting[-1].finished:
        raise UsageError(f'run "{name}" is not finished; `lapdata train --name {name}` resumes it')
    if name is None:
        own = [run for run in fitting if not (run.folder / COMPARED).exists()]
        fitting = own or fitting
        if not own:
            logging.getLogger("lapdata").warning(
                'warning: using "%s", the last run of a comparison; choose one with --run',
                fitting[-1].name,
            )
    fitting[-1].warn_if_withdrawn()
    return fitting[-1]


def begin_run(
    store: Store,
    name: str,
    recipe: str,
    seed: int,
    fitted: Sequence[Example],
    tuned: Sequence[Example],
    parent: Run | None = None,
) -> Run:
    """Record a run before any fitting, so that no checkpoint exists without its patients."""
    if not re.fullmatch(r"\w[\w.\-]{0,63}", name):
        raise UsageError("a run's name is up to 64 letters, digits, dots, hyphens and underscores")
    with store.writing() as connection:
        # Some disks do not tell folders apart by their case.
        if name.casefold() in map(str.casefold, connection.scalars(select(runs.c.name))):
            raise UsageError(f'there is already a run "{name}"; give another --name')
        new = {"name": name, "recipe": recipe, "seed": seed, "parent_id": parent and parent.id}
        new["withdrawn_at"] = parent and parent.withdrawn_at
        added = insert(runs).values(new | {"created_at": now()}).returning(runs)
        run = _run(store, connection.execute(added).one())
        for use, examples in (("fitted", fitted), ("tuned", tuned)):
            used = among(revisions.c.id, (example.revision for example in examples))
            theirs = select(literal(run.id), revisions.c.id, literal(use)).where(used)
            connection.execute(insert(run_revisions).from_select(run_revisions.c.keys(), theirs))
            whose = select(literal(run.id), frames.c.patient_id, literal(use)).distinct()
            whose = whose.join(revisions, revisions.c.frame_id == frames.c.id).where(used)
            connection.execute(insert(run_patients).from_select(run_patients.c.keys(), whose))
    return run


def finish_run(store: Store, run: Run) -> None:
    """Call this once the run's files are synced. Its card and weights are then final."""
    from lapdata.models.run_files import CARD, WEIGHTS

    sync_names(store.root, [f"runs/{run.name}/{CARD}"])
    checksums = {name: checksum_of(run.folder / name) for name in (CARD, WEIGHTS)}
    with store.writing() as connection:
        finished = {"finished_at": now(), "checksums": checksums}
        connection.execute(update(runs).where(runs.c.id == run.id), finished)


def run_examples(store: Store, run: Run, use: Use) -> list[Example]:
    """The revisions that a run began with, for resuming it, less any frame held since."""
    used = select(revisions.c.frame_id).join_from(run_revisions, revisions)
    admit_where(store, frames.c.id.in_(used.where(run_revisions.c.run_id == run.id)))
    query = (
        REVISED_FRAMES.join(revisions, revisions.c.frame_id == frames.c.id)
        .join(run_revisions, run_revisions.c.revision_id == revisions.c.id)
        .where(run_revisions.c.run_id == run.id, run_revisions.c.use == use, PASSES_GATE)
    )
    with store.reading() as connection:
        rows = connection.execute(query.order_by(*TIME_ORDER)).all()
    return examples_of(store, rows)


def used_patients(store: Store, run: Run, use: Use) -> set[str]:
    """Pseudonyms that this run, or one it started from, used; and of all linked to those."""
    by_id = {known.id: known for known in list_runs(store)}
    lineage = [run.id]
    while (parent := by_id[lineage[-1]].parent_id) is not None:
        lineage.append(parent)
    theirs = (run_patients.c.run_id.in_(lineage), run_patients.c.use == use)
    with store.reading() as connection:
        used = set(connection.scalars(select(run_patients.c.patient_id).where(*theirs)))
        used = used.union(*(group for group in linked_groups(connection) if group & used))
        return set(
            connection.scalars(select(patients.c.pseudonym).where(among(patients.c.id, used)))
        )


def _run(store: Store, row: AnyRow) -> Run:
    folder = store.root / "runs" / row.name
    finished = row.finished_at is not None
    return Run(
        row.id, row.name, row.recipe, row.seed, row.parent_id, finished, folder, row.withdrawn_at
    )
