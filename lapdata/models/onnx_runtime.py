"""Running a network in ONNX Runtime, where that gives torch's masks and is faster."""

import hashlib
import os
import platform
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lapdata.domain.errors import LapdataError
from lapdata.models.run_files import WEIGHTS, RunCard
from lapdata.models.segmenter import Segmenter, Size
from lapdata.system.durable import write_whole

Pictures = NDArray[np.uint8]
Forward = Callable[[Pictures], NDArray[np.float32]]
"""From (batch, height, width, 3) RGB to (batch, classes, height, width) probabilities."""

CONVERTED = "onnx"
"""The folder within a run's. It can be deleted at any time."""
WORTH_CONVERTING = 20_000_000
"""Input pixels in a job. From about here, the time saved repays the export."""

_MOST_LANES = 16
_LEAST_EQUAL_PIXELS = 0.999
_MOST_PROBABILITY_ERROR = 0.01
_TIMINGS = 3
_TIMING_NOISE = 1.1
_ONLY_FATAL_MESSAGES = 4


def open_session(model: Path | bytes, threads: int) -> Any:
    """The one place that loads ONNX Runtime, which by default reports its use to its makers."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, _ONLY_FATAL_MESSAGES
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no base.
        raise LapdataError(f"ONNX Runtime cannot load the model: {error}") from error


def lanes() -> int:
    """How many pictures run side by side. A core to each beats all cores on one."""
    return min(torch.get_num_threads(), _MOST_LANES)


def _side_by_side(session: Any, pictures: Pictures) -> NDArray[np.float32]:
    with ThreadPoolExecutor(lanes()) as pool:
        return np.stack(list(pool.map(lambda p: session.run(None, {"picture": p})[0], pictures)))


def check_against_torch(theirs: NDArray[np.float32], torchs: NDArray[np.float32]) -> None:
    """Both are (batch, classes, height, width) probabilities."""
    equal = np.mean(theirs.argmax(1) == torchs.argmax(1))
    error = np.abs(theirs - torchs).max()
    if not (equal >= _LEAST_EQUAL_PIXELS and error <= _MOST_PROBABILITY_ERROR):
        raise LapdataError(
            f"the ONNX model disagrees with torch: {equal:.2%} of pixels are equal, "
            f"and probabilities differ by up to {error:.2g}"
        )


def _seconds(forward: Forward, pictures: Pictures) -> float:
    began = time.perf_counter()
    forward(pictures)
    return time.perf_counter() - began


def _check_is_faster(in_onnx: Forward, in_torch: Forward, pictures: Pictures) -> None:
    turns = [(_seconds(in_onnx, pictures), _seconds(in_torch, pictures)) for _ in range(_TIMINGS)]
    theirs, torchs = np.min(turns, axis=0)
    if theirs > torchs * _TIMING_NOISE:
        raise LapdataError(f"ONNX Runtime is slower here: {theirs:.3f} s against {torchs:.3f} s")


class Converted:
    """A run's network in ONNX Runtime: converted and checked once, then kept in the run's folder.

    So is the reason for a refusal, which spares the next command the same export.
    """

    def __init__(
        self,
        folder: Path,
        card: RunCard,
        size: Size,
        network: Callable[[], Segmenter],
        in_torch: Forward,
    ) -> None:
        self._network, self._size, self._in_torch = network, size, in_torch
        with (folder / WEIGHTS).open("rb") as weights:
            key = hashlib.file_digest(weights, "sha256")
        key.update(card.model_dump_json(include={"recipe", "classes"}).encode())
        key.update(f"{size} {platform.machine()} {version('onnxruntime')}".encode())
        self._model = folder / CONVERTED / f"{key.hexdigest()[:16]}.onnx"
        self._refusal = self._model.with_suffix(".txt")
        self._settled = self._refusal.exists()
        self.forward: Forward | None = None

    @property
    def is_kept(self) -> bool:
        """Whether an earlier command has converted these very weights."""
        return self._model.exists()

    def prepare(self, pictures: Pictures, job_pixels: int) -> None:
        """Set `forward` if there is a model, or if the job repays one, checked on `pictures`."""
        if not self._settled and self.is_kept:
            with suppress(LapdataError):  # A damaged file is made again.
                self.forward = partial(_side_by_side, open_session(self._model, 1))
                self._settled = True
        if not self._settled and job_pixels >= WORTH_CONVERTING:
            self._settled = True
            try:
                file, content = self._model, self._convert(pictures)
            except LapdataError as error:
                file, content = self._refusal, f"{error}\n".encode()
            with suppress(OSError):  # A run on a read-only disk still predicts.
                write_whole(file, content)

    def _convert(self, pictures: Pictures) -> bytes:
        from lapdata.models.onnx_export import cpu_model

        model = cpu_model(self._network(), self._size)
        forward = partial(_side_by_side, open_session(model, 1))
        check_against_torch(forward(pictures), self._in_torch(pictures))
        _check_is_faster(
            forward, self._in_torch, np.resize(pictures, (lanes(), *pictures.shape[1:]))
        )
        self.forward = forward
        return model
