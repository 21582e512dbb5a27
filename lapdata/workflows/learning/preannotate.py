"""`predict` with no path: a run's proposals for the frames that wait for an annotator."""

from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING

from sqlalchemy import exists, select

from lapdata.domain.errors import Problem, UsageError
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.review import State
from lapdata.geometry.proposals import proposal_shapes
from lapdata.store.reviews import TIME_ORDER
from lapdata.store.store import Store
from lapdata.store.tables import frames, proposals
from lapdata.workflows.executors import open_executor
from lapdata.workflows.learning.predict_frames import RunModel, clip_files
from lapdata.workflows.learning.runs import find_run
from lapdata.workflows.review.assigning import next_to_annotate
from lapdata.workflows.review.proposals import LATEST_PROPOSAL, MAY_GET_PROPOSAL, Proposal, attach
from lapdata.workflows.splits.splitting import fix_split

if TYPE_CHECKING:
    from lapdata.models.predictor import Prediction

MOST_FRAMES = 500
_BATCH = 50


@dataclass(frozen=True, slots=True)
class PreannotateResult:
    """`frames` got a proposal now. `more` says that the limit left some without."""

    run: str
    frames: list[str]
    more: bool
    problems: list[Problem]


def preannotate(
    store: Store,
    *,
    run: str | None = None,
    limit: int = MOST_FRAMES,
    device: str | None = None,
    ray: str | None = None,
    progress: Progress = no_progress,
) -> PreannotateResult:
    """Attach proposals to training patients' frames: those in a queue, then those next in line.

    A frame keeps a proposal from this run, or one that was carried over from a neighbour.
    `ray` is the address of a cluster to work on.
    """
    if limit < 1:
        raise UsageError("--limit must be 1 or more")
    chosen = find_run(store, run)
    fix_split(store)
    kept = (proposals.c.run_id == chosen.id) | proposals.c.run_id.is_(None)
    has_one = exists().where(proposals.c.id == LATEST_PROPOSAL, kept)
    with store.reading() as connection:
        waiting = (frames.c.state == State.ANNOTATING) | next_to_annotate(connection)
        query = select(frames.c.id, frames.c.image).where(waiting, MAY_GET_PROPOSAL, ~has_one)
        rows = connection.execute(
            query.order_by(frames.c.state, *TIME_ORDER).limit(limit + 1)
        ).all()
    result = PreannotateResult(chosen.name, [], len(rows) > limit, [])
    if not rows:
        return result
    model = RunModel(chosen.folder, device, len(rows))
    if model.merge.groups:
        raise UsageError(
            f'run "{chosen.name}" was trained with --merge and cannot tell those classes apart; '
            "name another with --run"
        )
    clips = clip_files(store, model, ((r.id, r.id, store.root / r.image) for r in rows[:limit]))
    with open_executor(ray, workspace=store.root, networks=True, device=device) as executor:
        made = model.predict(executor, partial(_outlined, chosen.id), clips, result.problems)
        for batch in batched(made, _BATCH):
            result.frames.extend(attach(store, batch))
            progress("Pre-annotating", len(result.frames), min(len(rows), limit))
    return result


def _outlined(run_id: int, frame: str, prediction: Prediction) -> Proposal:
    return Proposal(frame, proposal_shapes(prediction.mask()), run_id)
