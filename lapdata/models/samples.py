"""Examples as batches, in memory that does not grow with the data set."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.errors import naming
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.formats.images import read_picture
from lapdata.formats.masks import read_mask
from lapdata.models.augmentation import Matrix, augmented, random_view
from lapdata.models.recipes import Recipe
from lapdata.models.segmenter import Size, Truth, network_input, shrunk
from lapdata.system.parallel import in_threads

_CACHE_BYTES = 1 << 30
_ORDER, _VIEW = range(2)
"""Keep the random streams apart."""

Sample = tuple[Picture, Mask, Example]
Batch = tuple[Tensor, Truth]


def read_example(example: Example, merge: Merge) -> tuple[Picture, Mask]:
    with naming(example.image):
        picture = read_picture(example.image)
    with naming(example.mask):
        return picture, merge.apply(read_mask(example.mask))


def read_small(example: Example, merge: Merge, size: Size) -> Sample:
    picture, mask = read_example(example, merge)
    small_mask = cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return shrunk(picture, size), np.asarray(small_mask), example


def as_batch(
    samples: Sequence[Sample], merge: Merge, class_count: int, device: torch.device
) -> Batch:
    pictures, masks, examples = zip(*samples, strict=True)
    foreground = {item.id for item in merge.classes[1:]}
    unknown = np.zeros((len(samples), class_count), bool)
    for row, example in zip(unknown, examples, strict=True):
        row[list(foreground - merge.looked_for(example.looked_for))] = True
    return network_input(np.stack(pictures), device), Truth(
        torch.from_numpy(np.stack(masks)).to(device).long(), torch.from_numpy(unknown).to(device)
    )


def view_of(number: int, size: Size, recipe: Recipe, seed: int) -> Matrix:
    """The view that `Samples` gives its sample of this number: the first draw from its stream."""
    random = np.random.default_rng([seed, _VIEW, number])
    return random_view(recipe.augmentation, size[0] / size[1], random)


class Samples:
    """Shuffled, augmented frames. What a step gets depends only on the seed and its number, so
    a resumed run needs no generator's state."""

    def __init__(
        self, examples: Sequence[Example], merge: Merge, recipe: Recipe, size: Size, seed: int
    ) -> None:
        self._examples, self._merge, self._recipe, self._seed = examples, merge, recipe, seed
        # Kept a little larger than the input, since warping blurs.
        margin = min(recipe.augmentation.zoom, 1.25)
        self._kept_size = round(size[0] * margin), round(size[1] * margin)
        self._room = _CACHE_BYTES // (4 * self._kept_size[0] * self._kept_size[1])
        self._kept: dict[int, Sample] = {}
        self._order = lru_cache(2)(self._shuffled)

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([self._seed, _ORDER, epoch]).permutation(len(self._examples))

    def _sample(self, request: tuple[int, Size]) -> Sample:
        number, size = request
        epoch, place = divmod(number, len(self._examples))
        index = int(self._order(epoch)[place])
        sample = self._kept.get(index) or read_small(
            self._examples[index], self._merge, self._kept_size
        )
        # Every frame comes once an epoch, so evicting one for another would gain nothing.
        if len(self._kept) < self._room:
            self._kept[index] = sample
        picture, mask, example = sample
        random = np.random.default_rng([self._seed, _VIEW, number])
        stride, limits = self._recipe.training.mask_stride, self._recipe.augmentation
        return *augmented(picture, mask, size, stride, limits, random), example

    def for_steps(self, steps: Iterable[tuple[int, Size]]) -> Iterator[list[Sample]]:
        """Each step's samples at its size, prepared ahead on other threads."""
        batch = self._recipe.training.batch
        requests = ((step * batch + i, size) for step, size in steps for i in range(batch))
        samples = in_threads(self._sample, requests)
        while chunk := list(islice(samples, batch)):
            yield chunk
