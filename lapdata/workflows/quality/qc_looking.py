"""The model's side of `qc check`: fitting it, and the signs that it sees in frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.errors import InputError, Problem
from lapdata.domain.progress import Progress
from lapdata.formats.images import read_picture
from lapdata.geometry.rasterise import rasterise
from lapdata.models.encoder import Encoder, FeatureCache
from lapdata.models.out_of_fold import OutOfFold
from lapdata.models.patch_head import LabelledPatches
from lapdata.models.segmenter import shrunk
from lapdata.models.witnesses import Witness, second_opinion
from lapdata.qc.sight import CELLS, SIZE, Floats, Sight, stretched
from lapdata.qc.signs import Sign, planted_signs, signs_of
from lapdata.store.cache import Source
from lapdata.store.recorded import read_sound
from lapdata.store.store import Store
from lapdata.store.tables import AnyRow
from lapdata.system.parallel import in_threads
from lapdata.workflows.quality.qc_rules import Block, shapes_of

_WITNESSES = 6


@dataclass(frozen=True, slots=True)
class _Opened:
    """`picture` and `mask` are at SIZE."""

    row: AnyRow
    picture: Picture
    mask: Mask
    patches: LabelledPatches


class Looking:
    """A frame whose picture cannot be read is left out, and named in `problems`."""

    def __init__(self, store: Store, device: str | None) -> None:
        self.problems: dict[str, Problem] = {}
        self._store, self._class_count = store, len(store.classes())
        self._features = FeatureCache(store.root, store.settings.weights, device=device)
        self._encoder = cache(lambda: Encoder.load(store.settings.weights, device))

    def fit(self, sample: Sequence[Block], progress: Progress) -> None:
        fitted = [
            (self._source(frame.row), frame.patches, block.group[0])
            for block in sample
            for frame in self._opened(block)
        ]
        if len({group for _, _, group in fitted}) < 2:
            raise InputError("too few patients have pictures that can be read")
        sources, patches, groups = zip(*fitted, strict=True)
        self._features.fill(sources, progress)
        self._folds = OutOfFold(patches, groups)

    def signs(self, block: Block, *, plant: bool) -> dict[str, list[Sign]]:
        """By frame. With `plant`, also the signs of errors that are planted in copies of masks."""
        opened, head = self._opened(block), self._folds.head_for(block.group[0])
        witnesses = [Witness.of(frame.patches, head) for frame in opened]
        shown = np.array([frame.patches.shares.any(0) for frame in opened], np.float32)

        def look(index: int) -> list[Sign]:
            frame = opened[index]
            others = sorted(range(len(opened)), key=lambda i: abs(i - index))[1 : _WITNESSES + 1]
            predicted = second_opinion(witnesses[index], [witnesses[i] for i in others], CELLS)
            nearby = np.full((2, self._class_count), 0.5, np.float32)
            if others:
                nearby[:] = shown[others[:2]].mean(0), shown[others].mean(0)
            sight = Sight(frame.picture, predicted, frozenset(frame.row.looked_for), nearby)
            signs = signs_of(sight, frame.mask)
            random = np.random.default_rng(int(frame.row.sha256[:8], 16))
            return signs + planted_signs(sight, frame.mask, random) if plant else signs

        return {frame.row.id: look(index) for index, frame in enumerate(opened)}

    def _opened(self, block: Block) -> list[_Opened]:
        with self._store.reading() as connection:
            shapes = shapes_of(connection, block.rows)

        def opened(row: AnyRow) -> _Opened | None:
            source = self._source(row)
            try:
                picture = shrunk(read_picture(read_sound(source.image, source.checksum)), SIZE)
            except InputError as error:
                self.problems[row.id] = Problem(str(source.image), str(error))
                return None
            mask = stretched(rasterise(shapes[row.id], row.width, row.height))
            read, looked_for = partial(self._patches, source), frozenset(row.looked_for)
            patches = LabelledPatches.of(read, mask, looked_for, self._class_count)
            return _Opened(row, picture, mask, patches)

        return list(filter(None, in_threads(opened, block.rows)))

    def _patches(self, source: Source) -> Floats:
        if self._features.has(source):
            return self._features.get(source).patches
        # The features of every frame of a large workspace would fill the disk.
        return next(self._encoder().encode_each([source.picture()])).patches

    def _source(self, row: AnyRow) -> Source:
        return Source(self._store.root / row.image, row.sha256)
