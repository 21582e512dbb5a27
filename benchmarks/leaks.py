"""What `leaks` finds of planted copies and neighbours: `python -m benchmarks.leaks`."""

import os
import shutil
import tempfile
from itertools import islice
from pathlib import Path

import av
import cv2

import lapdata
from lapdata.splits.likeness import Likeness, likeness_of, view_of

CLIPS = ("videos/autolaparo.mp4", *(f"endovis-robotic/clip{n}/video.avi" for n in (1, 2, 3)))
COPIES = (((854, 480), 90), ((427, 240), 30), ((224, 224), 60), ((1280, 720), 50), ((160, 90), 75))
"""Sizes and JPEG qualities."""


def plant(data: Path, root: Path, every: int) -> tuple[set[tuple[str, str]], set[str]]:
    """Endoscapes with every other patient in test, and every nth picture or frame leaked.

    Returns the copies' pairs, and the test frames that are 0.2 s after a training frame.
    """
    for side in ("train", "test"):
        (root / side).mkdir(parents=True)
    files = sorted((data / "endoscapes/images").iterdir())
    patients = sorted({file.name.split("_")[0] for file in files})
    copies = set()
    for number, file in enumerate(files):
        in_test = patients.index(file.name.split("_")[0]) % 2
        shutil.copy(file, root / ("test" if in_test else "train"))
        if not in_test and number % every == 0 and (picture := cv2.imread(str(file))).max() > 30:
            size, quality = COPIES[len(copies) % len(COPIES)]
            small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
            name = f"test/copy{number}.jpg"
            cv2.imwrite(str(root / name), small, (cv2.IMWRITE_JPEG_QUALITY, quality))
            copies.add((f"train/{file.name}", name))
    neighbours = set()
    for clip, video in enumerate(CLIPS):
        with av.open(str(data / video)) as container:
            for number, frame in enumerate(islice(container.decode(video=0), 245)):
                # At 25 frames/s, and with the next training frame farther than 0.2 s.
                if side := {0: "train", 5: "test"}.get((number + every) % (10 + every)):
                    name = f"{side}/clip{clip}_{number}.jpg"
                    picture = frame.to_ndarray(format="bgr24", width=854, height=480)
                    cv2.imwrite(str(root / name), picture)
                    if side == "test" and number >= 5:
                        neighbours.add(name)
                    elif side == "test":
                        (root / name).unlink()
    return copies, neighbours


def every_pair(video: Path) -> list[bool]:
    """Whether each frame matches the one 0.2 s later, with no nearer frame to help."""
    with av.open(str(video)) as container:
        views = [view_of(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
    return [likeness_of(*pair) is not Likeness.NONE for pair in zip(views, views[5:], strict=False)]


if __name__ == "__main__":
    matched = every_pair(Path(os.environ["LAPDATA_TEST_DATA"]) / CLIPS[0])
    print(f"all pairs 0.2 s apart in {CLIPS[0]}: {sum(matched)} of {len(matched)}")
    with tempfile.TemporaryDirectory() as scratch:
        copies, neighbours = plant(Path(os.environ["LAPDATA_TEST_DATA"]), Path(scratch), every=1)
        found = {(match.first, match.second) for match in lapdata.leaks(scratch).matches}
    leaking = {second for _, second in found} - {second for _, second in copies}
    print(f"copies: {len(copies & found)} of {len(copies)}")
    for clip, video in enumerate(CLIPS):
        theirs = {name for name in neighbours if name.startswith(f"test/clip{clip}_")}
        print(f"neighbours in {video}: {len(theirs & leaking)} of {len(theirs)}")
    print("false alarms:", sorted(leaking - neighbours))
