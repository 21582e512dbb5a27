"""`propagate`: annotated frames' shapes become proposals for their unlabelled neighbours."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from sqlalchemy import ColumnElement, Connection, exists, select

from lapdata.domain.arguments import one_or_many
from lapdata.domain.classes import BACKGROUND, IGNORE
from lapdata.domain.errors import Problem, UsageError
from lapdata.domain.patients import Side
from lapdata.domain.progress import Progress, no_progress
from lapdata.domain.propagation import Stop
from lapdata.domain.review import Decision, State
from lapdata.domain.segments import spans
from lapdata.store.gate import NOT_HELD, PASSES_GATE
from lapdata.store.reviews import TIME_ORDER, among, find_frame
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, patients, proposals, revisions, verdicts, videos
from lapdata.workflows.learning.propagate_walks import Carrier, UnreadableFrameError, Walk
from lapdata.workflows.privacy.screening import admit
from lapdata.workflows.review.proposals import LATEST_PROPOSAL, MAY_GET_PROPOSAL, Proposal, attach
from lapdata.workflows.review.readings import AWAITS_SECOND
from lapdata.workflows.splits.splitting import fix_split

REACH_S = 10.0
LONGEST_GAP_S = 5.0
_SNAP = 1.25  # Ingest may take a frame a quarter of a period from its time.

_REJECTED = frames.c.state.in_((State.UNLABELLED, State.ANNOTATING)) | exists().where(
    verdicts.c.revision_id == frames.c.revision_id, verdicts.c.decision == Decision.REJECT
)
_PICTURE = frames.c["id", "image", "sha256", "width", "height", "time_s", "revision_id"]


@dataclass(frozen=True, slots=True)
class Carried:
    """`offset_s` is negative for a frame before its source."""

    frame: str
    source: str
    offset_s: float


@dataclass(frozen=True, slots=True)
class PropagateResult:
    """`carried` holds the new proposals. `stops` counts why a direction went no further."""

    sources: int
    carried: list[Carried] = field(default_factory=list)
    stops: Counter[Stop] = field(default_factory=Counter)
    problems: list[Problem] = field(default_factory=list)


def propagate(
    store: Store,
    frame_ids: Sequence[str] = (),
    *,
    seconds: float = REACH_S,
    device: str | None = None,
    progress: Progress = no_progress,
) -> PropagateResult:
    """Carry these frames' shapes up to `seconds` each way. Default: every frame that has some.

    Only training patients' frames get proposals, each from the nearest source that reaches it.
    """
    if not seconds > 0:
        raise UsageError("--seconds must be more than 0")
    with store.reading() as connection:
        named = [find_frame(connection, typed) for typed in one_or_many(frame_ids)]
        if not connection.scalar(select(exists().where(frames.c.revision_id.is_not(None)))):
            raise UsageError("no frame is annotated yet; start with `lapdata review assign`")
    fix_split(store)
    with store.lock("propagate"):
        with store.reading() as connection:
            annotated = _annotated(connection, NOT_HELD)
        wanted = [annotated[key] for key in named or annotated if key in annotated]
        _admit_around(store, [row for row in wanted if not _obstacle(row)], seconds, progress)
        with store.reading() as connection:
            annotated = _annotated(connection, PASSES_GATE)
        sound = {key: row for key, row in annotated.items() if not _obstacle(row)}
        chosen = {key: sound[key] for key in named or sound if key in sound}
        result = PropagateResult(len(chosen))
        for key in dict.fromkeys(named):
            if key not in sound:
                result.problems.append(Problem(key, _obstacle(annotated.get(key))))
        carrier = Carrier(store, device)
        times = {row.revision_id: row.time_s for row in sound.values()}
        reached: set[str] = set()
        for patient, sequence in dict.fromkeys((r.patient_id, r.sequence) for r in chosen.values()):
            with store.reading() as connection:
                rows, segments = _sequence(connection, patient, sequence)
            for left, between, right in _stretches(rows):
                walks = [
                    _plan(chosen[source.id], ahead, segments, seconds)
                    for source, ahead in ((left, between), (right, between[::-1]))
                    if source and source.id in chosen
                ]
                _share_out(store, carrier, walks, times, result)
                reached.update(walk.source.id for walk in walks)
                progress("Propagating", len(reached), len(chosen))
    return result


def _admit_around(store: Store, sources: list[AnyRow], seconds: float, progress: Progress) -> None:
    """The sources, and the frames that they may reach."""
    source = frames.alias()
    reach = (
        among(source.c.id, (row.id for row in sources))
        & (source.c.patient_id == frames.c.patient_id)
        & (source.c.sequence == frames.c.sequence)
        & frames.c.time_s.between(source.c.time_s - seconds, source.c.time_s + seconds)
    )
    with store.reading() as connection:
        near = set(connection.scalars(select(frames.c.id).join_from(source, frames, reach)))
    admit(store, near, progress)


def _annotated(connection: Connection, passes: ColumnElement[bool]) -> dict[str, AnyRow]:
    query = select(
        *_PICTURE,
        *frames.c["patient_id", "sequence"],
        *revisions.c["unusable", "areas", "digest"],
        patients.c.side,
        passes.label("passes"),
        _REJECTED.label("rejected"),
        AWAITS_SECOND.label("awaits_second"),
    ).join_from(frames, patients)
    query = query.join(revisions, revisions.c.id == frames.c.revision_id).order_by(*TIME_ORDER)
    return {row.id: row for row in connection.execute(query)}


def _obstacle(frame: AnyRow | None) -> str:
    """Why a frame cannot be a source. Empty if it can."""
    if frame is None:
        return "is not annotated"
    obstacles = (
        (not frame.passes, "is held at the privacy gate"),
        (frame.side != Side.TRAIN, f"its patient is {frame.side}, and gets no proposals"),
        (frame.rejected, "was sent back to its annotator"),
        (frame.awaits_second, "waits for its blind second reading"),
        (frame.unusable, "was marked unusable"),
        (set(map(int, frame.areas)) <= {BACKGROUND, IGNORE}, "has no shapes"),
        (not frame.sequence or frame.time_s is None, "has no video and time, so no neighbours"),
    )
    return next((cause for applies, cause in obstacles if applies), "")


def _sequence(
    connection: Connection, patient: int, sequence: str
) -> tuple[list[AnyRow], list[tuple[float, float]]]:
    """Its frames in time order, each with the source of its latest proposal, and its segments."""
    theirs = frames.c.patient_id == patient, frames.c.sequence == sequence
    latest = select(proposals.c.source_revision_id).where(proposals.c.id == LATEST_PROPOSAL)
    query = select(
        *_PICTURE,
        (MAY_GET_PROPOSAL & PASSES_GATE).label("open"),
        latest.scalar_subquery().label("carried_from"),
    )
    rows = connection.execute(
        query.where(*theirs, frames.c.time_s.is_not(None)).order_by(*TIME_ORDER)
    )
    segments = select(videos.c.segments).join_from(frames, videos).where(*theirs).limit(1)
    return list(rows), spans(connection.scalar(segments) or ())


def _stretches(rows: list[AnyRow]) -> Iterator[tuple[AnyRow | None, list[AnyRow], AnyRow | None]]:
    """Each run of frames that nobody has annotated, with the frames on either side of it."""
    for bare, group in groupby(range(len(rows)), lambda index: rows[index].revision_id is None):
        if bare:
            inside = list(group)
            start, end = inside[0], inside[-1] + 1
            after = rows[end] if end < len(rows) else None
            yield rows[start - 1] if start else None, rows[start:end], after


def _plan(
    source: AnyRow, ahead: list[AnyRow], segments: list[tuple[float, float]], seconds: float
) -> Walk:
    """How far a source may go, before any picture is looked at."""
    around = [(start, end) for start, end in segments if start <= source.time_s <= end]
    for index, frame in enumerate(ahead):
        step = abs(frame.time_s - (ahead[index - 1] if index else source).time_s)
        limits = (
            (not any(start <= frame.time_s <= end for start, end in around), Stop.SEGMENT),
            (step > _SNAP * LONGEST_GAP_S, Stop.GAP),
            (abs(frame.time_s - source.time_s) > seconds, Stop.REACH),
            (not frame.open, Stop.HELD),
        )
        if stop := next((stop for applies, stop in limits if applies), None):
            return Walk(source, ahead[:index], stop)
    return Walk(source, ahead, None)


def _share_out(
    store: Store,
    carrier: Carrier,
    walks: list[Walk],
    times: dict[int, float],
    result: PropagateResult,
) -> None:
    """Nearest first, so each walk goes on until it stops or meets a nearer source's proposal.

    A proposal counts only while its revision is among the sound ones in `times`.
    """
    holders = {frame.id: frame.carried_from for walk in walks for frame in walk.path}
    steps = [(walk, index) for walk in walks for index in range(len(walk.path))]
    going, new = list(walks), []
    for walk, index in sorted(steps, key=lambda step: abs(step[0].offset_s(step[1]))):
        frame, revision = walk.path[index], walk.source.revision_id
        holder, offset_s = holders[frame.id], walk.offset_s(index)
        if walk not in going or holder == revision:
            continue
        if holder in times and abs(frame.time_s - times[holder]) <= abs(offset_s):
            going.remove(walk)
            continue
        try:
            outcome = carrier.shapes(walk, index)
        except UnreadableFrameError as error:
            result.problems.append(error.problem)
            going.remove(walk)
            continue
        if isinstance(outcome, Stop):
            result.stops[outcome] += 1
            going.remove(walk)
        else:
            holders[frame.id] = revision
            proposal = Proposal(frame.id, outcome, source_revision_id=revision)
            new.append((proposal, Carried(frame.id, walk.source.id, offset_s)))
    result.stops.update(walk.limit for walk in going if walk.limit)
    attached = set(attach(store, [proposal for proposal, _ in new]) if new else ())
    result.carried.extend(carried for _, carried in new if carried.frame in attached)
