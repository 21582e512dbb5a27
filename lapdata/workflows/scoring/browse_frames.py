"""Which frames `browse` shows, and what a run may do with each of them."""

from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import func, select

from lapdata.domain.findings import Finding
from lapdata.domain.patients import Side
from lapdata.domain.progress import Progress
from lapdata.domain.review import Decision, State
from lapdata.store.findings import IS_NOTABLE, read_findings
from lapdata.store.gate import IN_SEGMENT, NOT_HELD, PASSES_GATE
from lapdata.store.reviews import TIME_ORDER, read_team, review_of
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, revisions, verdicts
from lapdata.workflows.learning.examples import REVISED_FRAMES
from lapdata.workflows.learning.runs import Run, used_patients
from lapdata.workflows.privacy.screening import admit_where


class Exposure(StrEnum):
    """What a run has had to do with a patient."""

    FITTED = "fitted"
    TUNING = "tuning"
    UNSEEN = "unseen"


@dataclass(frozen=True, slots=True)
class ShownFrame:
    """`row` suits `examples_of`. `exposure` is None unless the frame gets a prediction.

    `rejection` is the comment of the frame's last verdict, if that rejected it. `findings` are
    the notable ones, the worst first.
    """

    row: AnyRow
    annotator: str | None
    rejection: str | None
    exposure: Exposure | None
    findings: tuple[Finding, ...]

    @property
    def labelled(self) -> bool:
        return self.row.revision is not None and not self.row.unusable

    @property
    def scored(self) -> bool:
        """A score needs approved truth, and a patient whom the run was not fitted on."""
        honest = self.exposure in (Exposure.TUNING, Exposure.UNSEEN)
        return honest and self.row.state == State.APPROVED


def shown_frames(
    store: Store, run: Run | None, unlabelled: int, progress: Progress
) -> tuple[list[ShownFrame], int]:
    """Every frame with a revision and some others, in time order, and how many are left out."""
    bare = (frames.c.revision_id.is_(None), NOT_HELD, IN_SEGMENT)
    # Ids are hashes, so the lowest ones are an even sample, and the same one next time.
    sample = select(frames.c.id).where(*bare).order_by(frames.c.id).limit(unlabelled)
    wanted = frames.c.revision_id.is_not(None) | frames.c.id.in_(sample)
    admit_where(store, wanted, progress=progress)
    query = (
        REVISED_FRAMES.outerjoin(revisions, revisions.c.id == frames.c.revision_id)
        .add_columns(*frames.c["state", "round", "revision_id", "flags"])
        .add_columns(*revisions.c["unusable", "person_id"])
        .where(PASSES_GATE, wanted)
        .order_by(*TIME_ORDER)
    )
    judged = select(revisions.c.frame_id, *verdicts.c["decision", "comment"])
    with store.reading() as connection:
        rows = connection.execute(query).all()
        left_out = max(0, (connection.scalar(select(func.count()).where(*bare)) or 0) - unlabelled)
        names = {person.id: person.name for person in read_team(connection).values()}
        rejections = {
            verdict.frame_id: verdict.comment if verdict.decision == Decision.REJECT else None
            for verdict in connection.execute(
                judged.join_from(verdicts, revisions).order_by(verdicts.c.id)
            )
        }
        found = defaultdict(list)
        for finding in read_findings(connection, IS_NOTABLE):
            found[finding.frame].append(finding)
    used = {} if run is None else _used(store, run)
    return [
        ShownFrame(
            row,
            names.get(review_of(row).annotator or row.person_id),
            rejections.get(row.id),
            _exposure(row, used) if run else None,
            tuple(found.get(row.id, ())),
        )
        for row in rows
    ], left_out


def _used(store: Store, run: Run) -> dict[str, Exposure]:
    tuning = dict.fromkeys(used_patients(store, run, "tuned"), Exposure.TUNING)
    return tuning | dict.fromkeys(used_patients(store, run, "fitted"), Exposure.FITTED)


def _exposure(row: AnyRow, used: dict[str, Exposure]) -> Exposure | None:
    # No model may shape held-out truth, and a patient with no side yet may end up held out.
    still_open = row.state != State.APPROVED and row.side not in (Side.TRAIN, Side.EXCLUDED)
    if still_open or row.unusable:
        return None
    return used.get(row.pseudonym, Exposure.TUNING if row.side == Side.VAL else Exposure.UNSEEN)
