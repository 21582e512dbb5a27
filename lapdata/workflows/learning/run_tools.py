"""`runs`: what has been trained, and a run as a file for other programs."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError
from sqlalchemy import Table, func, select

from lapdata.domain.errors import UsageError
from lapdata.models.reports import Outcome
from lapdata.store.store import Store
from lapdata.store.tables import run_patients, run_revisions
from lapdata.system.durable import write_whole
from lapdata.workflows.learning.runs import Run, find_run, list_runs


@dataclass(frozen=True, slots=True)
class RunSummary:
    """`frames` and `patients` count what the run itself was fitted on. `outcome` is None while
    the run is unfinished, and if its folder is gone or damaged."""

    name: str
    recipe: str
    parent: str | None
    finished: bool
    frames: int
    patients: int
    outcome: Outcome | None
    withdrawn_at: str | None


@dataclass(frozen=True, slots=True)
class OnnxResult:
    """`classes` names the output's channels. The model shrinks a picture to `input_size`."""

    run: str
    file: Path
    classes: dict[int, str]
    input_size: tuple[int, int]


class _Ending(BaseModel):
    """The part of a run's card that can be read without loading torch."""

    outcome: Outcome | None = None


def describe_runs(store: Store) -> list[RunSummary]:
    """Every run, the oldest first."""
    known = {run.id: run for run in list_runs(store)}
    frames, patients = (_fitted_counts(store, table) for table in (run_revisions, run_patients))
    return [
        RunSummary(
            run.name,
            run.recipe,
            None if run.parent_id is None else known[run.parent_id].name,
            run.finished,
            frames.get(run.id, 0),
            patients.get(run.id, 0),
            _outcome(run),
            run.withdrawn_at,
        )
        for run in known.values()
    ]


def _fitted_counts(store: Store, table: Table) -> dict[int, int]:
    query = select(table.c.run_id, func.count()).where(table.c.use == "fitted")
    with store.reading() as connection:
        return {row[0]: row[1] for row in connection.execute(query.group_by(table.c.run_id))}


def _outcome(run: Run) -> Outcome | None:
    try:
        return _Ending.model_validate_json((run.folder / "run.json").read_bytes()).outcome
    except OSError, ValidationError:
        return None


def export_onnx(store: Store, run: str | None, out: Path | str) -> OnnxResult:
    """Write a run (None: the latest) as one ONNX file, from RGB picture to class probabilities.

    The file is checked against torch first, and names nothing of the workspace but its classes.
    """
    chosen, out = find_run(store, run), Path(out)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise UsageError(f"--out {out}: name a file that ends in .onnx")
    from lapdata.models.predictor import Predictor

    predictor = Predictor.load(chosen.folder, "cpu")
    write_whole(out, predictor.as_onnx())
    classes = {item.id: item.name for item in predictor.merge.classes}
    return OnnxResult(chosen.name, out, classes, predictor.size)
