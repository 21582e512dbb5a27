"""Which frames are so near to each other in time that a hit in one holds the other."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, exists, func, select, true

from lapdata.domain.privacy import LONGEST_MARGIN_S, MARGIN_S, Sight
from lapdata.store.reviews import among
from lapdata.store.tables import AnyRow, frames
from lapdata.workflows.splits.links import continuing_videos

_OTHER, _BESIDE = frames.alias("other"), frames.alias("beside")
_TIME = frames.c.time_s


def _beside(time_s: ColumnElement[float], *span: ColumnElement[bool]) -> ColumnElement[float]:
    """The time of the frame before or after, or else the frame's own."""
    same = _BESIDE.c.patient_id == frames.c.patient_id, _BESIDE.c.sequence == frames.c.sequence
    found = select(time_s).where(*same, *span).correlate(frames).scalar_subquery()
    return func.coalesce(found, _TIME)


_THEN = _BESIDE.c.time_s
_BEFORE = _beside(func.max(_THEN), _THEN < _TIME, _THEN >= _TIME - LONGEST_MARGIN_S)
_AFTER = _beside(func.min(_THEN), _THEN > _TIME, _THEN <= _TIME + LONGEST_MARGIN_S)
_IS_NEAR = (
    (_OTHER.c.patient_id == frames.c.patient_id)
    & (_OTHER.c.sequence == frames.c.sequence)
    & _OTHER.c.time_s.between(
        func.min(_TIME - MARGIN_S, _BEFORE), func.max(_TIME + MARGIN_S, _AFTER)
    )
)
# A hit that was released was a false one.
_IS_HIT = (_OTHER.c.held == true()) & (_OTHER.c.sight == Sight.OUTSIDE)
_HELD_BY_HAND = exists().where(_IS_NEAR, _OTHER.c.held == true(), _OTHER.c.by_hand == true())
# A stretch held by hand covers frames sampled later.
_IN_A_MARGIN = exists().where(_IS_NEAR, _IS_HIT) | (
    _HELD_BY_HAND.where(_OTHER.c.time_s < _TIME) & _HELD_BY_HAND.where(_OTHER.c.time_s > _TIME)
)


class Margins:
    """Where a recorder began a new file, the frames on either side are near each other too."""

    def __init__(self, connection: Connection) -> None:
        def frames_of(video: AnyRow, when: ColumnElement[bool]) -> set[str]:
            theirs = frames.c.patient_id == video.patient_id, frames.c.sequence == video.id[:16]
            return set(connection.scalars(select(frames.c.id).where(*theirs, when)))

        self._across: dict[str, set[str]] = defaultdict(set)
        for earlier, later, _ in continuing_videos(connection):
            closing = frames_of(earlier, frames.c.time_s >= earlier.duration_s - MARGIN_S)
            opening = frames_of(later, frames.c.time_s <= MARGIN_S)
            for side, opposite in ((closing, opening), (opening, closing)):
                for frame in side:
                    self._across[frame] |= opposite

    def with_neighbours(self, connection: Connection, frame_ids: Collection[str]) -> set[str]:
        near = select(_OTHER.c.id).join_from(frames, _OTHER, _IS_NEAR)
        in_video = connection.scalars(near.where(among(frames.c.id, frame_ids)))
        return {*frame_ids, *in_video, *self._in_other_files(frame_ids)}

    def covering(self, connection: Connection, frame_ids: Collection[str]) -> ColumnElement[bool]:
        """True of those of these frames that a margin holds. Hold the hits first."""
        opposite = among(_OTHER.c.id, self._in_other_files(frame_ids))
        hits = connection.scalars(select(_OTHER.c.id).where(opposite, _IS_HIT)).all()
        return _IN_A_MARGIN | among(frames.c.id, self._in_other_files(hits))

    def _in_other_files(self, frame_ids: Collection[str]) -> set[str]:
        return {other for frame in frame_ids for other in self._across.get(frame, ())}
