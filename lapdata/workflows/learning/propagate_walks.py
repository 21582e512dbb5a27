"""Following a source's shapes along its neighbours, and remembering where they were lost."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from lapdata.domain.arrays import Mask
from lapdata.domain.errors import InputError, Problem
from lapdata.domain.propagation import Stop
from lapdata.domain.shapes import Shape
from lapdata.geometry.proposals import proposal_shapes
from lapdata.geometry.rasterise import rasterise
from lapdata.store.cache import CACHE_FOLDER, Source
from lapdata.store.reviews import read_annotations
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow

if TYPE_CHECKING:
    from lapdata.models.encoder import FeatureCache
    from lapdata.models.propagation import View


class UnreadableFrameError(InputError):
    """Ends one walk. Any other fault, such as missing weights, ends them all."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(str(problem))
        self.problem = problem


@dataclass(eq=False, slots=True)
class Walk:
    """One direction from a source. `limit` is what ends its path, unless the frames run out."""

    source: AnyRow
    path: list[AnyRow]
    limit: Stop | None
    masks: Iterator[tuple[int, Mask | Stop]] | None = field(default=None, init=False)

    def offset_s(self, index: int) -> float:
        return float(round(self.path[index].time_s - self.source.time_s, 3))


class Carrier:
    """Loads the encoder only once a frame needs it."""

    def __init__(self, store: Store, device: str | None) -> None:
        self._store, self._device = store, device

    def shapes(self, walk: Walk, index: int) -> tuple[Shape, ...] | Stop:
        """For a frame of the path. Ask in order."""
        for stop in (Stop.SCENE, Stop.CONFIDENCE):
            if self._marker(walk, index, stop).exists():
                return stop
        walk.masks = walk.masks or enumerate(self._follow(walk))
        outcome = next(found for at, found in walk.masks if at == index or isinstance(found, Stop))
        if isinstance(outcome, Stop):
            marker = self._marker(walk, index, outcome)
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
            return outcome
        return proposal_shapes(outcome)

    def _marker(self, walk: Walk, index: int, stop: Stop) -> Path:
        """An empty file. A stop leaves no proposal, so a rerun would have to find it again."""
        # With other frames in between, as after a denser ingest, it may get further.
        way = walk.source.digest + "".join(frame.id for frame in walk.path[:index])
        name = f"{walk.source.id}-{sha256(way.encode()).hexdigest()[:16]}-{walk.path[index].id}"
        return self._store.root / CACHE_FOLDER / "propagation-stops" / f"{name}.{stop.name.lower()}"

    def _follow(self, walk: Walk) -> Iterator[Mask | Stop]:
        from lapdata.models.propagation import carry

        source = walk.source
        with self._store.reading() as connection:
            [annotation] = read_annotations(connection, [source.revision_id]).values()
        mask = rasterise(annotation.shapes, source.width, source.height)
        return carry(self._view(source), mask, map(self._view, walk.path))

    def _view(self, frame: AnyRow) -> View:
        from lapdata.models.propagation import View

        source = Source(self._store.root / frame.image, frame.sha256)
        try:
            picture = source.picture()
        except InputError as error:
            raise UnreadableFrameError(Problem(frame.id, str(error))) from error
        return View(picture, self._features.get(source).patches)

    @cached_property
    def _features(self) -> FeatureCache:
        from lapdata.models.encoder import FeatureCache

        return FeatureCache(self._store.root, self._store.settings.weights, device=self._device)
