"""Masks and probabilities from a trained network."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from threading import Lock

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from lapdata.domain.arrays import Mask, Picture
from lapdata.domain.errors import InputError, Problem, UsageError, naming
from lapdata.domain.merging import Merge
from lapdata.models.architectures import build_network
from lapdata.models.clip_files import ClipReader
from lapdata.models.devices import choose_device, mixed_precision, on_device
from lapdata.models.onnx_runtime import Converted, check_against_torch, lanes, open_session
from lapdata.models.run_files import WEIGHTS, RunCard, read_card, read_tensors
from lapdata.models.segmenter import Segmenter, Size, network_input, shrunk
from lapdata.models.sequences import Pass, Window, passes
from lapdata.system.parallel import in_threads

Probabilities = NDArray[np.float32]
"""(classes, height, width). Channel k is class k; a class merged into another has 0."""


_CPU_BATCH, _GPU_BATCH = 2, 16
_CPU_CLIPS, _GPU_CLIPS = 1, 2
_NEARLY_A_QUARTER = 0.24  # Rounding has the rest.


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
        plane, mask = np.empty_like(best), np.zeros(best.shape, np.uint8)
        wins = np.empty(best.shape, bool)
        # A pixel's winner has at least the mean of all classes. It also has a quarter of the top
        # probability in the nearest coarse pixel, which weighs that much or more.
        nearby = cv2.erode(self.coarse.max(0), np.ones((3, 3), np.uint8))
        least = np.maximum(_NEARLY_A_QUARTER * nearby, self.coarse.mean(0).min())
        contending = (self.coarse >= least).any((1, 2))
        for class_id in (np.flatnonzero(contending[1:]) + 1).tolist():
            cv2.resize(self.coarse[class_id], self.size, dst=plane)
            marks = np.greater(plane, best, out=wins).view(np.uint8)
            # Ids rise, so the larger is the later winner. Indexing by `wins` is far slower.
            np.maximum(mask, np.multiply(marks, class_id, out=marks), out=mask)
            np.maximum(best, plane, out=best)
        return mask


class _Stored:
    """A run's network, built on first use. A job in ONNX Runtime is spared that second or two."""

    def __init__(self, folder: Path, card: RunCard, device: torch.device) -> None:
        self._file, self._card, self._device = folder / WEIGHTS, card, device
        self._weights = read_tensors(self._file)
        self._network: Segmenter | None = None
        self._building = Lock()
        self.clip_frames = card.recipe.network.clip_frames

    def built(self) -> Segmenter:
        with self._building:
            if self._network is None:
                network = build_network(self._card.recipe.network, len(self._card.classes))
                try:
                    network.load_state_dict(self._weights)
                except RuntimeError as error:
                    raise InputError(f"{self._file}: holds another run's weights") from error
                self._network, self._weights = on_device(network, self._device), {}
            return self._network


class Predictor:
    """A network with the input size, merged classes and clip spacing that it was trained with."""

    def __init__(
        self,
        network: Segmenter | _Stored,
        size: Size,
        merge: Merge,
        device: torch.device,
        spacing_s: float | None = None,
    ) -> None:
        self._network, self.size, self.merge, self.device = network, size, merge, device
        self.spacing_s, self.clip_frames = spacing_s, network.clip_frames
        self._converted: Converted | None = None
        self._expected = self._seen = 0

    @classmethod
    def load(
        cls, folder: Path, device: str | None = None, frames: int = 0, *, onnx: bool = True
    ) -> Predictor:
        """From a finished run's folder, which needs neither its workspace nor a download.

        `frames` is how many pictures will come, if that is known. On a CPU, a job that is large
        enough converts the network for ONNX Runtime, which every later job then uses too.
        A network that sees clips stays in torch, as any does without `onnx`.
        """
        chosen = choose_device(device)
        card = read_card(folder)
        if card.outcome is None:
            raise InputError(f"{folder}: this run is not finished")
        stored, size = _Stored(folder, card, chosen), card.outcome.size
        predictor = cls(stored, size, card.merge, chosen, card.spacing_s)
        if onnx and chosen.type == "cpu" and stored.clip_frames == 1:
            predictor._converted = Converted(folder, card, size, stored.built, predictor._in_torch)
        if not (predictor._converted and predictor._converted.is_kept):
            stored.built()  # Weights that do not fit are refused now.
        predictor.expect(frames)
        return predictor

    @property
    def network(self) -> Segmenter:
        return self._network.built() if isinstance(self._network, _Stored) else self._network

    def expect(self, frames: int) -> None:
        """As `load`'s `frames`, where the job's size is known only later."""
        self._expected = frames

    @property
    def runtime(self) -> str:
        return "ONNX Runtime" if self._converted and self._converted.forward else "torch"

    def predict(self, picture: Picture) -> Prediction:
        return next(self.predict_each([(None, picture)]))[1]

    def predict_each[Key](
        self, pictures: Iterable[tuple[Key, Picture]]
    ) -> Iterator[tuple[Key, Prediction]]:
        """Stills of any sizes, in order and in batches. Each key comes back with its prediction."""
        return self._centres((key, [shrunk(p, self.size)], _size_of(p)) for key, p in pictures)

    def predict_files[Key](
        self, clips: Iterable[tuple[Key, Sequence[Path]]], problems: list[Problem] | None = None
    ) -> Iterator[tuple[Key, Prediction]]:
        """The centre of each clip of `clip_frames` files, or of one. A centre that cannot be read
        is added to `problems`, and without that list it is an error."""
        reader = ClipReader(self.size, self.clip_frames)

        def read(clip: tuple[Key, Sequence[Path]]) -> tuple[Key, list[Picture], Size] | None:
            key, files = clip
            with naming(centre := files[len(files) // 2]):
                try:
                    return key, *reader.read(files)
                except InputError as error:
                    if problems is None:
                        raise
                    problems.append(Problem(str(centre), str(error)))
                    return None

        return self._centres(filter(None, in_threads(read, clips)))

    def predict_sequence[Key](
        self, frames: Iterable[tuple[Key, float, Picture]], sliding: bool = False
    ) -> Iterator[tuple[Key, Prediction]]:
        """Every frame of a video, given with its seconds, in order and in constant memory.

        Clips keep the run's spacing whatever the frames' rate. Disjoint clips keep all their
        outputs. `sliding` ones keep only the centre, at `clip_frames` times the cost. Keys wait
        for up to `clip_frames` spacings of video.
        """
        if self.spacing_s is None:
            yield from self.predict_each((key, picture) for key, _, picture in frames)
            return
        waiting: deque[tuple[int, Key, Size]] = deque()
        done: dict[int, Probabilities] = {}

        def small() -> Iterator[tuple[float, Picture]]:
            for number, (key, time_s, picture) in enumerate(frames):
                waiting.append((number, key, _size_of(picture)))
                yield time_s, shrunk(picture, self.size)

        planned = passes(small(), self.spacing_s, self.clip_frames, sliding)
        for batch in batched(planned, self._batch_size):
            numbers = (number for one in batch for number in one.outputs)
            done.update(zip(numbers, self._outputs(batch), strict=True))
            while waiting and waiting[0][0] in done:
                number, key, size = waiting.popleft()
                yield key, Prediction(done.pop(number), size)

    def live(self) -> Live:
        return Live(self)

    @property
    def _batch_size(self) -> int:
        if self.clip_frames > 1:
            return _CPU_CLIPS if self.device.type == "cpu" else _GPU_CLIPS
        return max(_CPU_BATCH, lanes()) if self.device.type == "cpu" else _GPU_BATCH

    def _centres[Key](
        self, clips: Iterator[tuple[Key, list[Picture], Size]]
    ) -> Iterator[tuple[Key, Prediction]]:
        frames = self.clip_frames
        for batch in batched(clips, self._batch_size):
            keys, inputs, sizes = zip(*batch, strict=True)
            whole = [Pass(clip * (frames // len(clip)), {0: frames // 2}) for clip in inputs]
            for key, coarse, size in zip(keys, self._outputs(whole), sizes, strict=True):
                yield key, Prediction(coarse, size)

    def _outputs(self, batch: Sequence[Pass]) -> NDArray[np.float32]:
        pictures = np.stack([picture for one in batch for picture in one.pictures])
        if (frames := self.clip_frames) == 1:
            return self._forward(pictures)
        wanted = [i * frames + at for i, one in enumerate(batch) for at in one.outputs.values()]
        clips = torch.unflatten(network_input(pictures, self.device), 0, (-1, frames))
        return merged(self._run(clips, torch.tensor(wanted, device=self.device)), self.merge)

    def as_onnx(self) -> bytes:
        """This predictor, if it is on the CPU, as a file for other programs, checked against it."""
        if self.clip_frames > 1:
            raise UsageError(
                f"this run sees clips of {self.clip_frames} frames and runs only in torch: an "
                "exported model takes one picture, and ONNX has no operator for Vivim's scan. "
                "Export a one-frame run, or use `lapdata predict`"
            )
        from lapdata.models.onnx_export import portable_model

        model = portable_model(self.network, self.size, self.merge)
        blots = np.random.default_rng(0).integers(0, 256, (9, 16, 3), np.uint8)
        picture = np.asarray(cv2.resize(blots, (3 * self.size[0], 3 * self.size[1])), np.uint8)
        theirs = open_session(model, lanes()).run(None, {"picture": picture})[0]
        plain = Predictor(self.network, self.size, self.merge, self.device)
        check_against_torch(theirs[None], plain.predict(picture).probabilities()[None])
        return model

    def _in_torch(self, pictures: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self._run(network_input(pictures, self.device))

    @torch.no_grad()
    def _run(self, *inputs: torch.Tensor) -> NDArray[np.float32]:
        with mixed_precision(self.device):
            log_probabilities = self.network.eval()(*inputs)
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


class Live:
    """Predicts the newest frame of a stream from that frame and earlier ones alone.

    It is the centre of a clip whose future repeats it, as at the end of a video in training.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._window = Window(predictor.spacing_s or 0, predictor.clip_frames)

    def remember(self, time_s: float, picture: Picture) -> None:
        """Keep a frame that gets no prediction, since it may be a later one's neighbour."""
        window = self._window
        if window.times and time_s <= window.times[-1]:
            del window.times[:], window.pictures[:]
        window.add(time_s, shrunk(picture, self._predictor.size))
        window.forget_before(-1)

    def predict(self, time_s: float, picture: Picture) -> Prediction:
        self.remember(time_s, picture)
        clip = self._window.clip_around(len(self._window.times) - 1)
        return next(self._predictor._centres(iter([(None, clip, _size_of(picture))])))[1]


def _size_of(picture: Picture) -> Size:
    return picture.shape[1], picture.shape[0]


def merged(probabilities: NDArray[np.float32], merge: Merge) -> NDArray[np.float32]:
    """(..., classes, height, width), changed in place: a group's first class gets all of it."""
    for first, *others in merge.groups:
        probabilities[..., first, :, :] += probabilities[..., others, :, :].sum(-3)
        probabilities[..., others, :, :] = 0
    return probabilities
