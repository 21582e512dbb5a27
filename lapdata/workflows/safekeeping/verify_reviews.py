"""Whether the revisions and verdicts on record bear out each frame's state."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, exists, func, select

from lapdata.domain.faults import Check, Fault
from lapdata.domain.review import Channel, Decision, Review, State, Tier
from lapdata.store.reviews import review_of
from lapdata.store.tables import (
    AnyRow,
    assignments,
    frames,
    release_revisions,
    revisions,
    run_revisions,
    verdicts,
)

_AGAIN = "`lapdata review reopen` sends it through review again"


def review_faults(connection: Connection) -> Iterator[Fault]:
    # A reviewer's correction does not make them an author.
    by_author = (revisions.c.assignment_id.is_(None) & (revisions.c.channel == Channel.IMPORT)) | (
        assignments.c.tier == Tier.ANNOTATOR
    )
    drawn = select(*revisions.c["id", "frame_id", "person_id", "channel"])
    drawn = drawn.add_columns(by_author.label("by_author")).outerjoin_from(
        revisions, assignments, assignments.c.id == revisions.c.assignment_id
    )
    judged = select(*verdicts.c["revision_id", "person_id", "tier", "decision"])
    judged = judged.add_columns(revisions.c.frame_id).join_from(verdicts, revisions)
    work: dict[str, list[AnyRow]] = defaultdict(list)
    given: dict[str, list[AnyRow]] = defaultdict(list)
    for revision in connection.execute(drawn.order_by(revisions.c.id)):
        work[revision.frame_id].append(revision)
    for verdict in connection.execute(judged.order_by(verdicts.c.id)):
        given[verdict.frame_id].append(verdict)

    begun = (frames.c.state != State.UNLABELLED) | frames.c.id.in_(select(revisions.c.frame_id))
    readable = func.json_valid(frames.c.review) == 1
    for frame_id in connection.scalars(select(frames.c.id).where(~readable)):
        yield Fault(Check.REVIEW, f"frame {frame_id}", "the record of its review is damaged")
    states = select(*frames.c["id", "state", "round", "revision_id", "review"])
    for frame in connection.execute(states.where(begun, readable)):
        try:
            cause = _flaw(review_of(frame), work[frame.id], given[frame.id])
        except ValueError as error:
            cause = f"the record of its review is damaged: {error}"
        if cause:
            yield Fault(Check.REVIEW, f"frame {frame.id}", cause)
    yield from _used_without_approval(connection)


def _flaw(review: Review, work: Sequence[AnyRow], given: Sequence[AnyRow]) -> str | None:
    """`work` are the frame's revisions and `given` its verdicts, the oldest first."""
    latest = work[-1].id if work else None
    if review.revision != latest:
        return f"stands at revision {review.revision}, but its latest is {latest}"
    if review.tier is Tier.ANNOTATOR:
        return None
    if not work:
        return f"is {review.state}, but has no revision; {_AGAIN}"
    if review.state is State.APPROVED and review.basis == "imported":
        if work[-1].channel != Channel.IMPORT or given or review.worked_on:
            return f"is approved as imported, but the team has worked on it; {_AGAIN}"
        return None
    standing = given[-len(review.judges) :] if review.judges else []
    cause = _flaw_in_verdicts(review, work, standing)
    if cause is None and review.state is State.APPROVED:
        cause = _flaw_in_approval(review, standing)
    return cause and f"is {review.state}, but {cause}; {_AGAIN}"


def _flaw_in_verdicts(
    review: Review, work: Sequence[AnyRow], standing: Sequence[AnyRow]
) -> str | None:
    if tuple((verdict.tier, verdict.person_id) for verdict in standing) != review.judges:
        return "its latest verdicts are not those that this rests on"
    judges = {person for _, person in review.judges}
    if len(judges) < len(set(review.judges)):
        return "one person judged it in two tiers"
    if judges & {*review.authors, *(one.person_id for one in work if one.by_author)}:
        return "somebody who annotated it also judged it"
    since = (one for one in work if standing and one.id > standing[0].revision_id)
    if any(one.person_id not in judges for one in since):
        return "it was changed after a verdict, by somebody other than its reviewers"
    return None


def _flaw_in_approval(review: Review, standing: Sequence[AnyRow]) -> str | None:
    if not standing:
        return "it has no verdict"
    last = standing[-1]
    if (last.decision, last.revision_id) != (Decision.APPROVE, review.revision):
        return "its last verdict is no approval of its revision"
    rejected = any(verdict.decision == Decision.REJECT for verdict in standing)
    if review.basis == "settled by auditor":
        fits = rejected and last.tier == Tier.AUDITOR
    else:
        fits = not rejected and review.basis == "+".join(verdict.tier for verdict in standing)
    return None if fits else f'its verdicts do not amount to "{review.basis}"'


def _used_without_approval(connection: Connection) -> Iterator[Fault]:
    approved = exists().where(
        verdicts.c.revision_id == revisions.c.id, verdicts.c.decision == Decision.APPROVE
    )
    for user, table in (("a run", run_revisions), ("a release", release_revisions)):
        unapproved = select(*revisions.c["id", "frame_id"]).where(
            revisions.c.id.in_(select(table.c.revision_id)),
            revisions.c.channel != Channel.IMPORT,
            ~approved,
        )
        for revision, frame in connection.execute(unapproved):
            cause = f"{user} holds its revision {revision}, which nobody approved"
            yield Fault(Check.REVIEW, f"frame {frame}", cause)
