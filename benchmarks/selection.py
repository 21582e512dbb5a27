"""Choosing from 200,000 synthetic scored frames, beside k-means medoids of the same vectors."""

import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import Ratio

FRAMES, PATIENTS, CLASSES, LABELLED, CHOSEN = 200_000, 200, 13, 5000, 200


def _vectors(random: np.random.Generator) -> np.ndarray:
    """Each patient's frames drift, as a video's do."""
    vectors = random.standard_normal((PATIENTS, FRAMES // PATIENTS, 384), np.float32)
    for step in range(1, vectors.shape[1]):
        vectors[:, step] = 0.97 * vectors[:, step - 1] + 0.243 * vectors[:, step]
    return vectors.reshape(FRAMES, -1)


def _lapdata(vectors: np.ndarray, random: np.random.Generator) -> int:
    from lapdata.selection.spacing import Lineup
    from lapdata.selection.strategies import Evidence, Strategy, choose

    summaries = random.random((FRAMES, 3, CLASSES), np.float32) ** 4
    places = np.arange(FRAMES)
    taken = places % (FRAMES // LABELLED) == 0
    lineup = Lineup(places // (FRAMES // PATIENTS), ~taken, taken)
    following, names = np.minimum(places + 1, FRAMES - 1), [str(n) for n in range(CLASSES)]
    evidence = Evidence(vectors.__getitem__, 0.95, summaries.__getitem__, following, names)
    return len(choose(Strategy.BALANCED, lineup, CHOSEN, evidence, random, pool=FRAMES))


def _k_means(vectors: np.ndarray, random: np.random.Generator) -> int:
    from sklearn.cluster import MiniBatchKMeans
    from sklearn.metrics import pairwise_distances_argmin

    centres = MiniBatchKMeans(CHOSEN, random_state=0).fit(vectors).cluster_centers_
    return len(pairwise_distances_argmin(centres, vectors))


def _run(name: str) -> tuple[float, float]:
    """Seconds, and the peak memory in GB, of a process that does nothing else."""
    command = [sys.executable, "-m", "benchmarks.selection", name]
    seconds, peak = subprocess.run(command, check=True, capture_output=True).stdout.split()
    return float(seconds), float(peak)


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    (ours, peak), (theirs, _) = _run("lapdata"), _run("k-means")
    job = f"choose {CHOSEN} of {FRAMES:,} scored frames, in {peak:.2f} GB"
    yield Ratio(job, "scikit-learn mini-batch k-means medoids", theirs, ours)


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    drifting = _vectors(generator)
    started = time.perf_counter()
    assert {"lapdata": _lapdata, "k-means": _k_means}[sys.argv[1]](drifting, generator) == CHOSEN
    unit = 1e9 if sys.platform == "darwin" else 1e9 / 1024
    print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit)
