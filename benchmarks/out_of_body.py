"""Fit the out-of-body screen, and measure it on each source with that source left out.

    python -m benchmarks.out_of_body DATA [--write]

`--write` replaces the shipped reference with the fit to all sources.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import screen_pictures as pictures
from lapdata.domain.arrays import Picture
from lapdata.domain.privacy import HELD_BECAUSE
from lapdata.models.encoder import ENCODER, Encoder
from lapdata.models.screen import REFERENCE, Screen, embeddings, probe, sight_of
from lapdata.video.quality import picture_flags

_RIDGE = 0.03
_CHANGED_EVERY = {"endoscapes": 16, "endovis-ex-vivo": 5, "autolaparo": 5}
_CREDIT = [
    f"A linear function of the class token of {ENCODER} (Oquab et al.; Apache-2.0).",
    "Fitted by benchmarks/out_of_body.py. It holds no picture. Its pictures came from:",
    "Endoscapes2023 (Murali et al.), CholecT50 (Nwoye et al.), CholecSeg8k (Hong et al.) and "
    "AutoLaparo (Wang et al.), all CC BY-NC-SA 4.0;",
    "CholecInstanceSeg (Alabi et al.), the MICCAI EndoVis challenges and PASCAL VOC;",
    "Intel's sample videos (CC BY 4.0); samples of scikit-image, scikit-learn and Matplotlib.",
]


@dataclass(frozen=True, slots=True)
class Sample:
    source: str
    inside: bool
    change: str
    miniature: Picture


def samples(data: Path) -> Iterator[Sample]:
    def sample(source: str, inside: bool, picture: Picture, *changes: pictures.Change) -> Sample:
        miniature = Screen.miniature(pictures.changed(picture, changes) if changes else picture)
        return Sample(source, inside, " ".join(one.__name__ for one in changes), miniature)

    for source, found in pictures.inside(data).items():
        lit = (picture for picture in found if not {"dark", "blank"} & set(picture_flags(picture)))
        for number, picture in enumerate(lit):
            yield sample(source, True, picture)
            if number % _CHANGED_EVERY.get(source, 2) == 0:
                yield from (sample(source, True, picture, one) for one in pictures.INSIDE_CHANGES)
    for source, found in pictures.outside(data).items():
        for picture in found:
            yield from (sample(source, False, picture, *some) for some in pictures.OUTSIDE_CHANGES)


def fit(tokens: NDArray[np.float32], fitted: list[Sample]) -> NDArray[np.float64]:
    """Ridge regression in which both sides, and within a side all sources, weigh the same."""
    sizes = Counter((one.inside, one.source) for one in fitted)
    sources = Counter(inside for inside, _ in sizes)
    weights = np.array([1 / sizes[one.inside, one.source] / sources[one.inside] for one in fitted])
    weighted = tokens.T * weights
    truth = np.array([one.inside for one in fitted], float)
    return np.linalg.solve(weighted @ tokens + _RIDGE * np.eye(tokens.shape[1]), weighted @ truth)


def report(tokens: NDArray[np.float32], every: list[Sample]) -> None:
    groups: dict[str, list[tuple[bool, float]]] = {}
    for source in dict.fromkeys(one.source for one in every):
        out = np.array([one.source == source for one in every])
        scores = tokens[out] @ fit(tokens[~out], [one for one in every if one.source != source])
        for one, score in zip((one for one in every if one.source == source), scores, strict=True):
            name = f"inside: {one.change or source}" if one.inside else f"outside: {source}"
            held = sight_of(one.miniature, score) in HELD_BECAUSE
            groups.setdefault(name, []).append((held, score))
    print(f"{'':28}pictures  held  lowest  median  highest")
    for name, results in groups.items():
        held_count = sum(held for held, _ in results)
        spread = np.percentile([score for _, score in results], (0, 50, 100))
        print(f"{name:28}{len(results):8}{held_count:6}", *(f"{score:7.2f}" for score in spread))


def write_reference(encoder: Encoder, direction: NDArray[np.float64]) -> None:
    numbers = {"probe": probe(encoder).astype(float), "direction": direction}
    reference = {"credit": _CREDIT} | {key: row.round(4).tolist() for key, row in numbers.items()}
    REFERENCE.write_text(json.dumps(reference, indent=0) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    encoder, every = Encoder.load(None, "cpu"), list(samples(options.data))
    tokens = embeddings(encoder, (one.miniature for one in every))
    report(tokens, every)
    if options.write:
        write_reference(encoder, fit(tokens, every))


if __name__ == "__main__":
    main()
