"""Masks and probabilities from a trained network."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.errors import InputError
from lapdata.domain.merging import Merge
from lapdata.models.architectures import build_network
from lapdata.models.devices import choose_device, mixed_precision, on_device
from lapdata.models.run_files import WEIGHTS, read_card, read_tensors
from lapdata.models.samples import shrunk
from lapdata.models.segmenter import Segmenter, Size, network_input

Probabilities = NDArray[np.float32]
"""(classes, height, width). Channel k is class k; a class merged into another has 0."""

Key = TypeVar("Key")

_CPU_BATCH, _GPU_BATCH = 2, 16


@dataclass(frozen=True, slots=True)
class Prediction:
    """`coarse` has the network's input size. The methods enlarge it to the picture's `size`."""

    coarse: Probabilities
    size: Size

    def _enlarged(self, class_id: int) -> NDArray[np.float32]:
        return np.asarray(cv2.resize(self.coarse[class_id], self.size))

    def probabilities(self) -> Probabilities:
        return np.stack([self._enlarged(class_id) for class_id in range(len(self.coarse))])

    def mask(self) -> Mask:
        """The argmax of `probabilities`, one class at a time, so that they are never all held."""
        best = self._enlarged(0)
        mask = np.zeros(best.shape, np.uint8)
        for class_id in range(1, len(self.coarse)):
            plane = self._enlarged(class_id)
            mask[plane > best] = class_id
            np.maximum(best, plane, out=best)
        return mask


class Predictor:
    """A network with the input size and the merged classes that it was trained with."""

    def __init__(self, network: Segmenter, size: Size, merge: Merge, device: torch.device) -> None:
        self.network, self.size, self.merge, self.device = network, size, merge, device

    @classmethod
    def load(cls, folder: Path, device: str | None = None) -> "Predictor":
        """From a finished run's folder, which needs neither its workspace nor a download."""
        chosen = choose_device(device)
        card = read_card(folder)
        if card.outcome is None:
            raise InputError(f"{folder}: this run is not finished")
        network = build_network(card.recipe.network, len(card.classes))
        try:
            network.load_state_dict(read_tensors(folder / WEIGHTS))
        except RuntimeError as error:
            raise InputError(f"{folder / WEIGHTS}: holds another run's weights") from error
        return cls(on_device(network, chosen), card.outcome.size, card.merge, chosen)

    def predict(self, picture: Picture) -> Prediction:
        return next(self.predict_each([(None, picture)]))[1]

    def predict_each(
        self, pictures: Iterable[tuple[Key, Picture]]
    ) -> Iterator[tuple[Key, Prediction]]:
        """In order and in batches, of any sizes. Each key comes back beside its prediction."""
        small = ((key, shrunk(p, self.size), (p.shape[1], p.shape[0])) for key, p in pictures)
        batch_size = _CPU_BATCH if self.device.type == "cpu" else _GPU_BATCH
        while batch := list(islice(small, batch_size)):
            keys, inputs, sizes = zip(*batch, strict=True)
            predictions = map(Prediction, self._forward(np.stack(inputs)), sizes)
            yield from zip(keys, predictions, strict=True)

    @torch.no_grad()
    def _forward(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        with mixed_precision(self.device):
            log_probabilities = self.network.eval()(network_input(pictures, self.device))
        probabilities: NDArray[np.float32] = log_probabilities.exp().cpu().numpy()
        for first, *others in self.merge.groups:
            probabilities[:, first] += probabilities[:, others].sum(1)
            probabilities[:, others] = 0
        return probabilities
