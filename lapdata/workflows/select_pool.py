"""A workspace's frames as selection sees them, and what networks make of them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from hashlib import sha256
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from sqlalchemy import Connection, select

from lapdata.domain.arrays import Picture
from lapdata.domain.merging import Merge
from lapdata.domain.progress import Progress
from lapdata.domain.review import State
from lapdata.selection.colours import colour_layout
from lapdata.selection.scores import Values, summarised
from lapdata.selection.spacing import Lineup, Places
from lapdata.selection.strategies import Evidence
from lapdata.store.cache import Entry, FrameCache, Source
from lapdata.store.gate import IN_SEGMENT, NOT_HELD
from lapdata.store.reviews import NOT_EXCLUDED, TIME_ORDER
from lapdata.store.selections import IS_SELECTED
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow, frames, patients
from lapdata.system.executor import LOCAL, Executor
from lapdata.workflows.assigning import IS_NEW
from lapdata.workflows.clips import find_clips
from lapdata.workflows.predict_frames import RunModel, clip_files
from lapdata.workflows.runs import Run

if TYPE_CHECKING:
    from lapdata.models.encoder import FeatureCache
    from lapdata.models.patch_head import PatchHead
    from lapdata.models.predictor import Prediction

IS_FREE = IS_NEW & NOT_HELD & ~IS_SELECTED
"""A frame that `select` may choose, if its patient is not excluded."""

SAME_ABOVE = {"dinov2": 0.95, "colours": 0.98}
"""For each descriptor, the cosine from which two frames are near-duplicates."""

_IS_TAKEN = (frames.c.state != State.UNLABELLED) | frames.c.revision_id.is_not(None) | IS_SELECTED
_NEIGHBOUR_SECONDS = 2.5
_MOST_WITH_PATCHES = 4000
"""Of a larger pool only embeddings are kept, since its patches would take gigabytes."""
_SCORED_STRIDE = 4


def read_rows(connection: Connection) -> Sequence[AnyRow]:
    """Every frame in a segment that is not held, but for those of excluded patients."""
    own = frames.c["id", "patient_id", "sequence", "time_s", "image", "sha256"]
    query = select(*own, patients.c.side, IS_FREE.label("free"), _IS_TAKEN.label("taken"))
    query = query.join_from(frames, patients).where(NOT_HELD, IN_SEGMENT | _IS_TAKEN, NOT_EXCLUDED)
    return connection.execute(query.order_by(*TIME_ORDER)).all()


def lineup_of(rows: Sequence[AnyRow]) -> Lineup:
    return Lineup(
        np.array([row.patient_id for row in rows], np.intp),
        np.array([row.free for row in rows], bool),
        np.array([row.taken for row in rows], bool),
    )


def next_frames(rows: Sequence[AnyRow]) -> Places:
    """For each frame, the one that follows it closely in the same video, or else itself."""
    follows = [
        bool(row.sequence)
        and (row.patient_id, row.sequence) == (after.patient_id, after.sequence)
        and None not in (row.time_s, after.time_s)
        and after.time_s - row.time_s <= _NEIGHBOUR_SECONDS
        for row, after in pairwise(rows)
    ]
    return np.arange(len(rows)) + np.array([*follows, False][: len(rows)], np.intp)


class Looking:
    """Describes and scores frames, each once. It loads a network only when one is needed."""

    def __init__(
        self,
        store: Store,
        rows: Sequence[AnyRow],
        run: Run | None,
        pool: int,
        device: str | None,
        progress: Progress,
        executor: Executor = LOCAL,
    ) -> None:
        self._store, self._rows, self._run = store, rows, run
        self._device, self._progress, self._executor = device, progress, executor
        self._descriptor = store.settings.descriptor
        self._keeps_patches = self._descriptor == "dinov2" and pool <= _MOST_WITH_PATCHES
        self.used_network = False

    def evidence(self) -> Evidence:
        return Evidence(
            self._describe,
            SAME_ABOVE[self._descriptor],
            None if self._run is None else self._summarise,
            next_frames(self._rows),
            self._store.classes().names,
        )

    def _sources(self, places: Places) -> list[Source]:
        rows = (self._rows[place] for place in places)
        return [Source(self._store.root / row.image, row.sha256) for row in rows]

    @cached_property
    def features(self) -> "FeatureCache":
        from lapdata.models.encoder import FeatureCache

        root, weights = self._store.root, self._store.settings.weights
        return FeatureCache(root, weights, device=self._device, executor=self._executor)

    def _describe(self, places: Places) -> Values:
        sources = self._sources(places)
        if self._descriptor == "colours":
            cache = FrameCache(
                self._store.root, "colours", _colour_entries, executor=self._executor
            )
            cache.fill(sources, "Reading frames", self._progress)
            return np.array([cache.get(source)["layout"] for source in sources], np.float32)
        self.used_network = True
        if not self._keeps_patches:
            return self.features.embeddings(sources, self._progress)
        self.features.fill(sources, self._progress)
        return np.array([self.features.get(source).embedding for source in sources])

    def summarise_with(self, head: "PatchHead", merge: Merge, places: Places) -> Values:
        """From cached patches, which is too quick to need a cache of its own."""
        from lapdata.models.predictor import merged

        sources = self._sources(places)
        self.features.fill(sources, self._progress)
        each = (head.probabilities(self.features.get(source).patches) for source in sources)
        return np.array([summarised(merged(probabilities, merge)) for probabilities in each])

    def _summarise(self, places: Places) -> Values:
        from lapdata.models.predictor import Predictor
        from lapdata.models.quick import QuickNet, QuickOptions
        from lapdata.models.run_files import CARD

        assert self._run is not None
        self.used_network = True
        model = RunModel(self._run.folder, self._device, len(places))
        if isinstance(model.card.recipe.network, QuickOptions) and self._keeps_patches:
            network = Predictor.load(self._run.folder, "cpu", onnx=False).network
            assert isinstance(network, QuickNet)
            return self.summarise_with(network.head, model.merge, places)
        sources, ids = self._sources(places), [self._rows[place].id for place in places]
        if model.spacing_s:
            # A clip's score changes with any of its pictures.
            clips = find_clips(self._store, ids, model.spacing_s, model.clip_frames)
            for at, (source, frame) in enumerate(zip(sources, ids, strict=True)):
                seen = "".join(one.checksum for one in clips.get(frame, ())) or source.checksum
                sources[at] = Source(source.image, sha256(seen.encode()).hexdigest())
        identity = sha256((self._run.folder / CARD).read_bytes()).hexdigest()[:8]
        kind = f"scores-{self._run.name}-{identity}"
        score = partial(self._score_entries, model, dict(zip(sources, ids, strict=True)))
        cache = FrameCache(self._store.root, kind, score, read=lambda source: source)
        cache.fill(sources, "Scoring frames", self._progress)
        return np.array([cache.get(source)["summary"] for source in sources])

    def _score_entries(
        self, model: RunModel, ids: dict[Source, str], sources: Iterable[Source]
    ) -> Iterator[Entry]:
        scored = ((None, ids[source], source.image) for source in sources)
        return model.predict(self._executor, _score_entry, clip_files(self._store, model, scored))


def _score_entry(_: None, prediction: "Prediction") -> Entry:
    return {"summary": summarised(prediction.coarse[:, ::_SCORED_STRIDE, ::_SCORED_STRIDE])}


def _colour_entries(pictures: Iterable[Picture]) -> Iterator[Entry]:
    return ({"layout": colour_layout(picture).astype(np.float16)} for picture in pictures)
