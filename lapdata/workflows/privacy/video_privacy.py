"""What the gate asks of every picture of a video, for copies that show more than its frames."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import naming
from lapdata.domain.privacy import MARGIN_S, Region, black_out, parse_regions
from lapdata.domain.progress import Progress, no_progress
from lapdata.store.gate import IS_CLEARED, REGIONS
from lapdata.store.recorded import checksum_of
from lapdata.store.store import Store
from lapdata.store.tables import frames
from lapdata.store.withdrawn import Withdrawn
from lapdata.workflows.privacy.screening import Gate


@dataclass(frozen=True, slots=True)
class VideoPrivacy:
    """`times` are those of the video's frames, in order, and `holds` says which are held."""

    regions: list[Region]
    times: list[float]
    holds: list[bool]
    screened: bool

    def blacked_out(self, picture: Picture) -> Picture:
        return black_out(picture, self.regions) if self.regions else picture

    def held(self, time_s: float) -> bool:
        """Whether the frame before or after this moment is held, or the screen saw none near it."""
        before = max(bisect_right(self.times, time_s) - 1, 0)
        after = min(bisect_left(self.times, time_s), len(self.times) - 1)
        nearest = min(abs(self.times[place] - time_s) for place in (before, after))
        return self.holds[before] or self.holds[after] or (self.screened and nearest > MARGIN_S)


def video_privacy(
    store: Store, path: Path, progress: Progress = no_progress
) -> VideoPrivacy | None:
    """Screens the video's frames first. None if the workspace has no video with this content."""
    key = checksum_of(path)
    with naming(path):
        Withdrawn(store).refuse_footage(key)
    theirs = frames.c.video_id == key
    in_order = select(*frames.c["id", "time_s", "held"]).where(theirs).order_by(frames.c.time_s)
    with store.reading() as connection:
        unscreened = connection.scalars(in_order.where(~IS_CLEARED)).all()
    Gate(store, progress).screen(unscreened)
    with store.reading() as connection:
        rows = connection.execute(in_order).all()
        regions = connection.scalar(select(REGIONS).select_from(frames).where(theirs).limit(1))
    if regions is None:
        return None
    times, holds = [row.time_s for row in rows], [row.held for row in rows]
    return VideoPrivacy(parse_regions(regions), times, holds, store.settings.screen)
