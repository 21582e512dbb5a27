"""The team's pace: how fast each person works, and how much each tier sends back or corrects."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from sqlalchemy import Connection, func, select

from lapdata.domain.review import STATE_OF_TIER, Decision, State, Tier
from lapdata.store.tables import AnyRow, answers, assignments, proposals, revisions, runs, verdicts
from lapdata.workflows.review.desk import FOR_REVIEW

_RECENT = 3000
"""Figures come from the latest this many answers and verdicts: the pace of now."""


@dataclass(frozen=True, slots=True)
class Pace:
    """A figure is None while nothing has been measured for it. Only Label Studio gives seconds.

    `per_day` counts the days on which any work was done. `rejected` is the share of an
    annotator's reviewed frames that came back, or of a reviewer's verdicts. `corrected` is the
    share of a reviewer's approvals that came with a correction, and `changed` the mean share of
    labelled pixels that such a correction changed.
    """

    done: int = 0
    per_day: float | None = None
    median_seconds: float | None = None
    rejected: float | None = None
    corrected: float | None = None
    changed: float | None = None


@dataclass(frozen=True, slots=True)
class ProposalUse:
    """What annotators did with one source's proposals: a run's name, or "propagation".

    `changed` is the mean share of labelled pixels that they changed.
    """

    source: str
    frames: int
    untouched: int
    changed: float


def proposal_use(connection: Connection, latest: int | None = _RECENT) -> list[ProposalUse]:
    shown = select(revisions.c.proposal_id, revisions.c.changed).where(
        revisions.c.proposal_id.is_not(None)
    )
    recent = shown.order_by(revisions.c.id.desc()).limit(latest).subquery()
    changed, source = recent.c.changed, func.coalesce(runs.c.name, "propagation")
    query = (
        select(source, func.count(), func.count().filter(changed == 0), func.avg(changed))
        .join_from(recent, proposals, proposals.c.id == recent.c.proposal_id)
        .outerjoin(runs, runs.c.id == proposals.c.run_id)
        .group_by(proposals.c.run_id)
    )
    return [ProposalUse(*row) for row in connection.execute(query)]


class RecentWork:
    def __init__(self, connection: Connection) -> None:
        asked = assignments.c["person_id", "tier"]
        given = select(*asked, *answers.c["assignment_id", "created_at", "seconds"])
        given = given.join_from(answers, assignments).where(answers.c.doubt.is_(None), FOR_REVIEW)
        latest_first = connection.execute(given.order_by(answers.c.id.desc()).limit(_RECENT)).all()
        # Each assignment's first answer, since an update has no seconds.
        self._answers = list({row.assignment_id: row for row in latest_first}.values())
        parent = revisions.alias()
        is_correction = (revisions.c.assignment_id == verdicts.c.assignment_id).is_(True)
        judged = (
            select(
                *verdicts.c["person_id", "tier", "decision", "created_at"],
                func.iif(is_correction, parent.c.person_id, revisions.c.person_id).label("author"),
                is_correction.label("corrected"),
                revisions.c.changed,
            )
            .join_from(verdicts, revisions)
            .outerjoin(parent, parent.c.id == revisions.c.parent_id)
        )
        self._verdicts = connection.execute(
            judged.order_by(verdicts.c.id.desc()).limit(_RECENT)
        ).all()

    def pace(self, tier: Tier, person_id: int | None = None) -> Pace:
        """One person's pace in a tier, or the whole tier's."""

        def theirs(rows: Sequence[AnyRow]) -> list[AnyRow]:
            return [r for r in rows if r.tier == tier and person_id in (None, r.person_id)]

        done = theirs(self._answers if tier is Tier.ANNOTATOR else self._verdicts)
        seconds = [row.seconds for row in theirs(self._answers) if row.seconds]
        if tier is Tier.ANNOTATOR:
            # Later tiers judge the first reviewer as much as the annotator.
            tiers = {row.tier for row in self._verdicts}
            first = next((one for one in Tier if one in tiers), None)
            judged = [
                r for r in self._verdicts if r.tier == first and person_id in (None, r.author)
            ]
            approvals = []
        else:
            judged, approvals = done, [row for row in done if row.decision == Decision.APPROVE]
        return Pace(
            done=len(done),
            per_day=len(done) / len({row.created_at[:10] for row in done}) if done else None,
            median_seconds=median(seconds) if seconds else None,
            rejected=_mean(row.decision == Decision.REJECT for row in judged),
            corrected=_mean(row.corrected for row in approvals),
            changed=_mean(row.changed for row in approvals if row.corrected),
        )


def hours_left(
    waiting: Mapping[State, int], readings: float, paces: Mapping[Tier, Pace]
) -> float | None:
    """People's hours to take these frames through the remaining tiers, with the usual rework,
    and to draw this many blind readings on top."""
    rounds = 1 + sum(pace.rejected or 0 for t, pace in paces.items() if t is not Tier.ANNOTATOR)
    seconds, frames = 0.0, 0
    for tier, pace in paces.items():
        frames += waiting[STATE_OF_TIER[tier]]
        turns = frames * rounds + readings * (tier is Tier.ANNOTATOR)
        if turns and pace.median_seconds is None:
            return None
        seconds += turns * (pace.median_seconds or 0)
    return seconds / 3600


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None
