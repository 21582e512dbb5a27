"""A workspace's frames as selection sees them, and what networks make of them."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import numpy as np
from sqlalchemy import Connection, select

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import LapdataError
from lapdata.domain.merging import Merge
from lapdata.domain.progress import Progress
from lapdata.domain.review import State
from lapdata.selection.colours import colour_layout
from lapdata.selection.scores import Values, summarised
from lapdata.selection.spacing import Lineup, Places
from lapdata.selection.strategies import Evidence
from lapdata.store.cache import Entry, FrameCache, Source
from lapdata.store.gate import IN_SEGMENT, NOT_HELD
from lapdata.store.reviews import TIME_ORDER, among
from lapdata.store.selections import IS_SELECTED
from lapdata.store.store import Store
from lapdata.store.tables import frames
from lapdata.system.executor import LOCAL, Executor
from lapdata.workflows.learning.clips import find_clips
from lapdata.workflows.learning.predict_frames import RunModel, clip_files
from lapdata.workflows.learning.runs import Run
from lapdata.workflows.review.assigning import IS_NEW

if TYPE_CHECKING:
    from lapdata.models.encoder import FeatureCache
    from lapdata.models.patch_head import PatchHead
    from lapdata.models.predictor import Prediction

IS_FREE = IS_NEW & NOT_HELD & ~IS_SELECTED
"""A frame that `select` may choose, if its patient is not excluded."""

SAME_ABOVE = {"dinov2": 0.95, "colours": 0.98}
"""For each descriptor, the cosine from which two frames are near-duplicates."""

_IS_TAKEN = (frames.c.state != State.UNLABELLED) | frames.c.revision_id.is_not(None) | IS_SELECTED
_NEIGHBOUR_S = 2.5
_MOST_WITH_PATCHES = 4000
"""Of a larger pool only embeddings are kept, since its patches would take gigabytes."""
_SCORED_STRIDE = 4


@dataclass(frozen=True, slots=True)
class Roster:
    """Frames in a lineup's order. It holds little of each, as there may be millions.

    `next_frames` has the one that follows each closely in the same video, or else its own place.
    """

    ids: list[str]
    lineup: Lineup
    next_frames: Places

    @classmethod
    def of(cls, rows: Iterable[Sequence[Any]]) -> Roster:
        """A row has an id, a patient, a sequence, a time, and whether it is free and taken."""
        ids, facts, last_video, last_s = [], array("i"), None, None
        for frame, patient, sequence, time_s, is_free, is_taken in rows:
            timed = sequence and time_s is not None and last_s is not None
            close = timed and (patient, sequence) == last_video and time_s - last_s <= _NEIGHBOUR_S
            ids.append(frame)
            facts.extend((patient, is_free, is_taken, bool(close)))
            last_video, last_s = (patient, sequence), time_s
        owners, free, taken, follows = np.asarray(facts).reshape(-1, 4).T
        lineup = Lineup(owners.astype(np.intp), free > 0, taken > 0)
        return cls(ids, lineup, np.arange(len(ids)) + np.roll(follows, -1))


def read_roster(connection: Connection, patient_ids: Iterable[int]) -> Roster:
    """These patients' frames that are in a segment or taken, and not held."""
    query = select(*frames.c["id", "patient_id", "sequence", "time_s"], IS_FREE, _IS_TAKEN)
    query = query.where(among(frames.c.patient_id, patient_ids), NOT_HELD, IN_SEGMENT | _IS_TAKEN)
    return Roster.of(connection.execute(query.order_by(*TIME_ORDER)))


class Looking:
    """Describes and scores frames, each once. It loads a network only when one is needed."""

    def __init__(
        self,
        store: Store,
        roster: Roster,
        run: Run | None,
        pool: int,
        device: str | None,
        progress: Progress,
        executor: Executor = LOCAL,
    ) -> None:
        self._store, self._roster, self._run = store, roster, run
        self._device, self._progress, self._executor = device, progress, executor
        self._descriptor = store.settings.descriptor
        self._keeps_patches = self._descriptor == "dinov2" and pool <= _MOST_WITH_PATCHES
        self.used_network = False

    def evidence(self) -> Evidence:
        return Evidence(
            self._describe,
            SAME_ABOVE[self._descriptor],
            None if self._run is None else self._summarise,
            self._roster.next_frames,
            self._store.classes().names,
        )

    def _ids(self, places: Places) -> list[str]:
        return [self._roster.ids[place] for place in places]

    def _sources(self, places: Places) -> list[Source]:
        ids, root = self._ids(places), self._store.root
        query = select(*frames.c["id", "image", "sha256"]).where(among(frames.c.id, ids))
        with self._store.reading() as connection:
            found = {r.id: Source(root / r.image, r.sha256) for r in connection.execute(query)}
        if len(found) < len(set(ids)):
            raise LapdataError("a patient was withdrawn meanwhile; run the command again")
        return [found[frame] for frame in ids]

    @cached_property
    def features(self) -> FeatureCache:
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

    def summarise_with(self, head: PatchHead, merge: Merge, places: Places) -> Values:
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
        sources, ids = self._sources(places), self._ids(places)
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


def _score_entry(_: None, prediction: Prediction) -> Entry:
    return {"summary": summarised(prediction.coarse[:, ::_SCORED_STRIDE, ::_SCORED_STRIDE])}


def _colour_entries(pictures: Iterable[Picture]) -> Iterator[Entry]:
    return ({"layout": colour_layout(picture).astype(np.float16)} for picture in pictures)
