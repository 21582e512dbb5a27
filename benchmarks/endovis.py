"""The EndoVis robotic clips as stills and masks, for docs/video-models.md.

`python -m benchmarks.endovis OUT` writes what `lapdata import` reads. Each clip is a patient.
"""

import argparse
import csv
import os
from collections.abc import Container, Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from lapdata.formats.masks import encode_mask

CLIPS = ("clip1", "clip2", "clip3")
FRAME_RATE = 25
_MOST_FRAMES = 10**6
_INSTRUMENT_GREY = 35  # The masks are lossy videos of 0, 70 and 160.


def video_of(data: Path, clip: str) -> Path:
    return data / "endovis-robotic" / clip / "video.avi"


def _decoded(file: Path, numbers: Container[int], layout: str) -> Iterator[np.ndarray]:
    with av.open(str(file)) as container:
        for number, frame in enumerate(container.decode(video=0)):
            if number in numbers:
                yield frame.to_ndarray(format=layout)


def instrument_masks(video: Path, numbers: Container[int]) -> Iterator[np.ndarray]:
    """True on any part of any instrument. One clip has a mask video for each of two."""
    each = [_decoded(file, numbers, "gray") for file in video.parent.glob("mask*")]
    return (np.max(greys, axis=0) > _INSTRUMENT_GREY for greys in zip(*each, strict=True))


def write_stills(data: Path, out: Path, sides: dict[str, str], every: int) -> None:
    for folder in ("images", "masks"):
        (out / folder).mkdir(parents=True)
    (out / "classes.txt").write_text("background\ninstrument\n")
    numbers = range(0, _MOST_FRAMES, every)
    with (out / "patients.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", "patient", "split", "video", "time"])
        for clip, side in sides.items():
            video = video_of(data, clip)
            frames = zip(
                _decoded(video, numbers, "bgr24"), instrument_masks(video, numbers), strict=True
            )
            for number, (picture, mask) in zip(numbers, frames, strict=False):
                name = f"{clip}_{number:03}"
                cv2.imwrite(str(out / "images" / f"{name}.jpg"), picture)
                (out / "masks" / f"{name}.png").write_bytes(encode_mask(mask.astype(np.uint8)))
                table.writerow([f"{name}.jpg", clip, side, clip, number / FRAME_RATE])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--every", type=int, default=5, help="keep one frame of so many")
    parser.add_argument(
        "--sides", nargs=len(CLIPS), default=["train", "train", "test"], help="of the three clips"
    )
    given = parser.parse_args()
    data = Path(os.environ["LAPDATA_TEST_DATA"])
    write_stills(data, given.out, dict(zip(CLIPS, given.sides, strict=True)), given.every)


if __name__ == "__main__":
    main()
