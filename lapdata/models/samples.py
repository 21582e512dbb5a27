"""Examples as batches, in memory that does not grow with the data set."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import batched, chain
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.errors import InputError, naming
from lapdata.domain.examples import Example
from lapdata.domain.merging import Merge
from lapdata.formats.images import read_picture
from lapdata.formats.masks import read_mask
from lapdata.models.augmentation import Matrix, augmented, random_view
from lapdata.models.clip_segmenter import ClipOptions
from lapdata.models.ranks import ALONE, Ranks
from lapdata.models.recipes import Recipe
from lapdata.models.segmenter import Size, Truth, network_input, shrunk
from lapdata.system.parallel import in_threads

_CACHE_BYTES = 1 << 30
_ORDER, _VIEW = range(2)
"""Keep the random streams apart."""

Sample = tuple[Picture, Mask | None, Example]
"""A frame. One that is only there as the example's neighbour has no mask."""
Batch = tuple[Tensor, Truth]


def read_truth(example: Example, merge: Merge) -> Mask:
    with naming(example.mask):
        return merge.apply(read_mask(example.mask))


def read_small(example: Example, merge: Merge, size: Size) -> Sample:
    with naming(example.image):
        picture = read_picture(example.image)
    small_mask = cv2.resize(read_truth(example, merge), size, interpolation=cv2.INTER_NEAREST_EXACT)
    return shrunk(picture, size), np.asarray(small_mask), example


def read_clip(
    example: Example, frames: int, centre: Sample, neighbour: Callable[[Path], Sample]
) -> list[Sample]:
    """The example's clip. The centre's picture stands in where there is no other to be read."""

    def read(image: Path) -> Sample:
        with suppress(InputError):
            if image != example.image:
                return neighbour(image)
        return centre[0], None, example

    clip = list(map(read, example.clip or [example.image] * frames))
    clip[frames // 2] = centre
    return clip


def read_small_clip(example: Example, merge: Merge, size: Size, frames: int) -> list[Sample]:
    """Only its centre has a mask."""

    def neighbour(image: Path) -> Sample:
        return shrunk(read_picture(image), size), None, example

    return read_clip(example, frames, read_small(example, merge, size), neighbour)


def as_batch(
    samples: Sequence[Sample], merge: Merge, class_count: int, device: torch.device, frames: int = 1
) -> Batch:
    """With several `frames`, the samples are clips of that many, one after the other."""
    labelled = [(at, mask, its) for at, (_, mask, its) in enumerate(samples) if mask is not None]
    places, masks, examples = zip(*labelled, strict=True)
    foreground = {item.id for item in merge.classes[1:]}
    unknown = np.zeros((len(masks), class_count), bool)
    for row, example in zip(unknown, examples, strict=True):
        row[list(foreground - merge.looked_for(example.looked_for))] = True
    pictures = network_input(np.stack([sample[0] for sample in samples]), device)
    return pictures if frames == 1 else torch.unflatten(pictures, 0, (-1, frames)), Truth(
        torch.from_numpy(np.stack(masks)).to(device).long(),
        torch.from_numpy(unknown).to(device),
        None if frames == 1 else torch.tensor(places, device=device),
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
        self._kept: dict[tuple[Path, Path | None], Sample] = {}
        network = recipe.network
        self._frames = network.clip_frames
        all_teach = isinstance(network, ClipOptions) and network.loss_on == "labelled"
        self._teaching = {example.image: example for example in examples if all_teach}
        self._order = lru_cache(2)(self._shuffled)

    def _shuffled(self, epoch: int) -> NDArray[np.int64]:
        return np.random.default_rng([self._seed, _ORDER, epoch]).permutation(len(self._examples))

    def _kept_or_read(self, image: Path, example: Example, labelled: bool) -> Sample:
        key, size = (image, example.mask if labelled else None), self._kept_size
        sample = self._kept.get(key) or (
            read_small(example, self._merge, size)
            if labelled
            else (shrunk(read_picture(image), size), None, example)
        )
        # Every frame comes each epoch, so evicting one for another would gain nothing.
        if len(self._kept) < self._room:
            self._kept[key] = sample
        return sample

    def _clip(self, request: tuple[int, Size]) -> list[Sample]:
        number, size = request
        epoch, place = divmod(number, len(self._examples))
        example = self._examples[int(self._order(epoch)[place])]

        def neighbour(image: Path) -> Sample:
            teaches = image in self._teaching
            return self._kept_or_read(image, self._teaching.get(image, example), teaches)

        def in_view(sample: Sample) -> Sample:
            # The same stream for each frame, so that all of a clip is seen alike.
            random = np.random.default_rng([self._seed, _VIEW, number])
            picture, mask, its = sample
            stride, limits = self._recipe.training.mask_stride, self._recipe.augmentation
            return *augmented(picture, mask, size, stride, limits, random), its

        centre = self._kept_or_read(example.image, example, labelled=True)
        return list(map(in_view, read_clip(example, self._frames, centre, neighbour)))

    def for_steps(
        self, steps: Iterable[tuple[int, Size]], ranks: Ranks = ALONE
    ) -> Iterator[list[Sample]]:
        """This process's share of each step's frames, at the step's size, clip after clip,
        prepared ahead on other threads."""
        batch = self._recipe.training.batch
        share = range(ranks.rank, batch, ranks.count)
        requests = ((step * batch + i, size) for step, size in steps for i in share)
        clips = in_threads(self._clip, requests)
        for some in batched(clips, len(share)):
            yield list(chain.from_iterable(some))
