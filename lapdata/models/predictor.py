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
from lapdata.models.onnx_runtime import Converted, check_against_torch, lanes, open_session
from lapdata.models.run_files import WEIGHTS, read_card, read_tensors
from lapdata.models.segmenter import Segmenter, Size, network_input, shrunk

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
        self._converted: Converted | None = None
        self._expected = self._seen = 0

    @classmethod
    def load(cls, folder: Path, device: str | None = None, frames: int = 0) -> "Predictor":
        """From a finished run's folder, which needs neither its workspace nor a download.

        `frames` is how many pictures will come, if that is known. On a CPU, a job that is large
        enough converts the network for ONNX Runtime, which every later job then uses too.
        """
        chosen = choose_device(device)
        card = read_card(folder)
        if card.outcome is None:
            raise InputError(f"{folder}: this run is not finished")
        network = build_network(card.recipe.network, len(card.classes))
        try:
            network.load_state_dict(read_tensors(folder / WEIGHTS))
        except RuntimeError as error:
            raise InputError(f"{folder / WEIGHTS}: holds another run's weights") from error
        predictor = cls(on_device(network, chosen), card.outcome.size, card.merge, chosen)
        if chosen.type == "cpu":
            predictor._converted = Converted(folder, network, predictor.size, predictor._in_torch)
            predictor._expected = frames
        return predictor

    @property
    def runtime(self) -> str:
        return "ONNX Runtime" if self._converted and self._converted.forward else "torch"

    def predict(self, picture: Picture) -> Prediction:
        return next(self.predict_each([(None, picture)]))[1]

    def predict_each(
        self, pictures: Iterable[tuple[Key, Picture]]
    ) -> Iterator[tuple[Key, Prediction]]:
        """In order and in batches, of any sizes. Each key comes back beside its prediction."""
        small = ((key, shrunk(p, self.size), (p.shape[1], p.shape[0])) for key, p in pictures)
        batch_size = max(_CPU_BATCH, lanes()) if self.device.type == "cpu" else _GPU_BATCH
        while batch := list(islice(small, batch_size)):
            keys, inputs, sizes = zip(*batch, strict=True)
            predictions = map(Prediction, self._forward(np.stack(inputs)), sizes)
            yield from zip(keys, predictions, strict=True)

    def as_onnx(self) -> bytes:
        """This predictor, if it is on the CPU, as a file for other programs, checked against it."""
        from lapdata.models.onnx_export import portable_model

        model = portable_model(self.network, self.size, self.merge)
        blots = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
        picture = np.asarray(cv2.resize(blots, (3 * self.size[0], 3 * self.size[1])), np.uint8)
        theirs = open_session(model, lanes()).run(None, {"picture": picture})[0]
        plain = Predictor(self.network, self.size, self.merge, self.device)
        check_against_torch(theirs[None], plain.predict(picture).probabilities()[None])
        return model

    @torch.no_grad()
    def _in_torch(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        with mixed_precision(self.device):
            log_probabilities = self.network.eval()(network_input(pictures, self.device))
        probabilities: NDArray[np.float32] = log_probabilities.exp().cpu().numpy()
        return probabilities

    def _forward(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        self._seen += len(pictures)
        forward = None
        # Torch spreads even one picture over all cores.
        if self._converted and 2 * len(pictures) >= lanes():
            job_pixels = max(self._expected, self._seen) * self.size[0] * self.size[1]
            self._converted.prepare(pictures, job_pixels)
            forward = self._converted.forward
        return merged((forward or self._in_torch)(pictures), self.merge)


def merged(probabilities: NDArray[np.float32], merge: Merge) -> NDArray[np.float32]:
    """(..., classes, height, width), changed in place: a group's first class gets all of it."""
    for first, *others in merge.groups:
        probabilities[..., first, :, :] += probabilities[..., others, :, :].sum(-3)
        probabilities[..., others, :, :] = 0
    return probabilities
