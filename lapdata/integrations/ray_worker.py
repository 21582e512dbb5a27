"""What runs on a Ray cluster's nodes."""

import os
import pickle
from pathlib import Path

import cv2

from lapdata.domain.errors import LapdataError
from lapdata.system.parallel import keep_to_cores


class Worker:
    """One process. `folder` is where relative paths start, if the command has any."""

    def __init__(self, cores: int, has_gpu: bool, folder: Path | None) -> None:
        keep_to_cores(cores)
        cv2.setNumThreads(cores)
        # Read when torch loads, which is later or never.
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(cores)
        if not has_gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if folder is not None:
            os.chdir(folder)

    def ready(self) -> None:
        """Answers once Ray has found room for this worker."""

    def run(self, batch: bytes) -> bytes:
        """From pickled work and items to their pickled results, or to the user's error.

        Ray's own pickling would give back read-only arrays, and errors as tracebacks.
        """
        work, items = pickle.loads(batch)
        try:
            return pickle.dumps(list(work(items)))
        except (LapdataError, OSError) as error:
            return pickle.dumps(error)
