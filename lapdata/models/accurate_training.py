"""Training the accurate network on a CPU, which can afford to encode each frame only once."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lapdata.domain.arrays import Picture
from lapdata.domain.progress import Progress
from lapdata.models.accurate import AccurateNet, Encoded
from lapdata.models.quick_training import source_of
from lapdata.models.samples import Sample, view_of
from lapdata.models.segmenter import Segmenter, Size, Truth, network_input, shrunk
from lapdata.models.training import Trainer
from lapdata.store.cache import Entry, FrameCache

_ENCODING_SHARE = 0.4
"""Of the time that is left. Beyond it, more steps pay better than more frames."""
_FRAMES_AT_ONCE = 8


def _feature_cache(root: Path, network: AccurateNet, size: Size) -> FrameCache:
    def encode(pictures: Iterable[Picture]) -> Iterator[Entry]:
        for picture in pictures:
            inputs = network_input(shrunk(picture, size)[None], torch.device("cpu"))
            features = network.encode(inputs)[0].permute(1, 2, 0).numpy()
            scales = np.abs(features).max((0, 1)) / 127 + 1e-12
            yield {"features": np.rint(features / scales).astype(np.int8), "scales": scales}

    digest = hashlib.sha256()
    for layer in network.encoder.state_dict().values():
        digest.update(layer.contiguous().numpy().data)
    weights = digest.hexdigest()[:8]
    blocks = "-".join(map(str, network.taps))
    return FrameCache(root, f"accurate-{weights}-{blocks}-{size[0]}x{size[1]}", encode)


class EncodeOnceTrainer(Trainer):
    """A view's zoom, turn and shift are applied to the cached features of its whole frame."""

    _features: FrameCache | None = None

    def encode(self, root: Path, progress: Progress) -> None:
        """Fill the workspace's cache as far as the budget allows, and fit on those frames."""
        assert isinstance(self._network, AccurateNet)
        features = self._features = _feature_cache(root, self._network, self._position.size)
        missing = [example for example in self._fitted if not features.has(source_of(example))]
        order = np.random.default_rng(self._card.seed).permutation(len(missing))
        began = self._seconds()
        allowed = _ENCODING_SHARE * (self._budget - began)
        for start in range(0, len(missing), _FRAMES_AT_ONCE):
            progress("Encoding frames", start, len(missing))
            chunk = order[start : start + _FRAMES_AT_ONCE]
            features.fill([source_of(missing[index]) for index in chunk], "")
            if self._seconds() - began > allowed:
                break
        encoded = [example for example in self._fitted if features.has(source_of(example))]
        self._fitted, self._left_out = encoded, len(self._fitted) - len(encoded)

    def _loss(
        self, network: Segmenter, samples: Sequence[Sample], pictures: Tensor, truth: Truth
    ) -> tuple[Tensor, Tensor]:
        assert isinstance(network, AccurateNet)
        return network.loss(pictures, truth, self._encoded(samples))

    def _encoded(self, samples: Sequence[Sample]) -> Encoded | None:
        if self._features is None:  # Steps are being timed, to choose the input size.
            return None
        entries = [self._features.get(source_of(example)) for _, _, example in samples]
        features = np.stack([entry["features"] * entry["scales"] for entry in entries])
        height, width = samples[0][0].shape[:2]
        first = self._position.step * self._training.batch
        views = np.stack(
            [
                view_of(number, (width, height), self._card.recipe, self._card.seed)
                for number in range(first, first + len(samples))
            ]
        )
        # A view is of a square of side 1, and a grid of one of side 2.
        views = views[:, :2] * [1, 1, 2]
        return Encoded(
            torch.from_numpy(features).permute(0, 3, 1, 2), torch.from_numpy(views).float()
        )
