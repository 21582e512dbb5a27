"""The report's account of who did what, over the workspace's whole history."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from sqlalchemy import Connection, func, literal, select

from lapdata.domain.review import Decision, Person, Tier
from lapdata.store.tables import answers, assignments, readings, revisions, verdicts
from lapdata.workflows.quality.agreement import AgreementReport, RaterAgreement
from lapdata.workflows.review.pace import RecentWork


@dataclass(frozen=True, slots=True)
class Work:
    """One person in one tier. `frames` counts a frame once, however many rounds it took.

    `rejections` are those that a reviewer gave, or that an annotator's revisions got. A
    reviewer's `revisions` are corrections. Only Label Studio gives seconds.
    """

    tier: Tier
    person: str
    frames: int = 0
    revisions: int = 0
    approvals: int = 0
    rejections: int = 0
    blind_readings: int = 0
    hours: float | None = None
    median_seconds: float | None = None


def role_labels(team: Mapping[int, Person]) -> dict[int, str]:
    """Each person's first role and a number, in the order in which they joined."""
    taken, labels = Counter[str](), {}
    for key, person in team.items():
        role = next((tier.value for tier in Tier if tier in person.roles), "member")
        taken[role] += 1
        labels[key] = f"{role} {taken[role]}"
    return labels


def count_work(connection: Connection, labels: Mapping[int, str]) -> list[Work]:
    rejected = verdicts.c.decision == Decision.REJECT
    annotator, different = literal(Tier.ANNOTATOR.value), revisions.c.frame_id.distinct()
    author = (func.coalesce(assignments.c.tier, annotator), revisions.c.person_id)
    judge, asked = verdicts.c["tier", "person_id"], assignments.c["tier", "person_id"]
    drawn = revisions.outerjoin(assignments, assignments.c.id == revisions.c.assignment_id)
    judged = verdicts.join(revisions)
    queries = (
        select(*author, func.count(different).label("frames"), func.count().label("revisions"))
        .select_from(drawn)
        .group_by(*author),
        select(*author, func.count().label("rejections"))
        .select_from(drawn.join(verdicts, verdicts.c.revision_id == revisions.c.id))
        .where(rejected, author[0] == annotator)
        .group_by(*author),
        # After the revisions, so that a reviewer's frames are those judged, not those corrected.
        select(*judge, func.count(different).label("frames"))
        .add_columns(func.count().filter(~rejected).label("approvals"))
        .add_columns(func.count().filter(rejected).label("rejections"))
        .select_from(judged)
        .group_by(*judge),
        select(*asked, func.count().label("blind_readings"))
        .join_from(readings, assignments, assignments.c.id == readings.c.assignment_id)
        .group_by(*asked),
        select(*asked, (func.sum(answers.c.seconds) / 3600).label("hours"))
        .join_from(answers, assignments)
        .where(answers.c.doubt.is_(None), answers.c.seconds > 0)
        .group_by(*asked),
    )
    done: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)
    for query in queries:
        for row in connection.execute(query):
            done[row[0], row[1]].update(zip(row._fields[2:], row[2:], strict=True))
    recent = RecentWork(connection)
    return [
        Work(tier, label, **done[tier, key], median_seconds=recent.pace(tier, key).median_seconds)
        for tier in Tier
        for key, label in labels.items()
        if (tier, key) in done
    ]


def with_labels(found: AgreementReport, labels: Mapping[str, str]) -> AgreementReport:
    """The same scores, with each name in `labels` replaced."""

    def labelled(raters: list[RaterAgreement]) -> list[RaterAgreement]:
        renamed = (replace(r, people=tuple(sorted(labels[n] for n in r.people))) for r in raters)
        return sorted(renamed, key=lambda one: one.people)

    pairs, calibration = labelled(found.pairs), labelled(found.calibration)
    return AgreementReport(found.tolerance, pairs, found.all_pairs, calibration, awaited=[])
