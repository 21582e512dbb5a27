"""`propagate` on the EndoVis robotic clips, beside copying, optical flow and SAM 2.1's tracker.

`measure` times it. `python -m benchmarks.propagate` prints the Dice tables of docs/propagation.md.
"""

import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from benchmarks.endovis import CLIPS, FRAME_RATE, instrument_masks, video_of
from benchmarks.propagate_peers import Flow, load_sam, track_with_sam
from benchmarks.timing import Ratio, wall_seconds
from lapdata import Workspace
from lapdata.domain.review import Tier
from lapdata.domain.shapes import Annotation
from lapdata.formats.images import read_picture
from lapdata.geometry.bitmaps import shapes_from_mask
from lapdata.geometry.rasterise import rasterise
from lapdata.workflows.review.proposals import latest_proposals
from tests.workspaces import answer, task_of

STEPS = 5
MIDDLE = 7


class Clip:
    """A clip in a workspace of its own, as `ingest` samples it, with the true masks."""

    def __init__(self, scratch: Path, data: Path, name: str) -> None:
        self.video = video_of(data, name)
        root = Workspace.init(scratch / name).root
        (root / "lapdata.toml").write_text("screen = false")  # The clips are ex vivo.
        self.workspace = Workspace.open(root)
        patients = scratch / f"{name}.csv"
        patients.write_text(f"file,patient,split\nvideo.avi,{name},train\n")
        self.workspace.ingest(self.video, patients=patients)
        self.workspace.add_person("annotator1", Tier.ANNOTATOR)
        self.frames = sorted(self.workspace.frames(), key=lambda frame: frame.time_s)
        self.numbers = [round(frame.time_s * FRAME_RATE) for frame in self.frames]
        self.truth = np.stack(list(instrument_masks(self.video, self.numbers)))
        self._unannotated = (self.workspace.root / "lapdata.db").read_bytes()

    def annotate_only(self, start: int) -> None:
        (self.workspace.root / "lapdata.db").write_bytes(self._unannotated)
        frame, shapes = self.frames[start].id, shapes_from_mask(self.truth[start].astype(np.uint8))
        self.workspace.assign([frame])
        answer(self.workspace, task_of(self.workspace, frame), Annotation(shapes))

    def propagated(self) -> dict[int, np.ndarray]:
        """The proposals' polygons, painted, by the place of their frame."""
        places = {frame.id: place for place, frame in enumerate(self.frames)}
        with self.workspace.reading() as connection:
            found = latest_proposals(connection, places)
        size = self.truth.shape[:0:-1]
        return {places[key]: rasterise(one.shapes, *size) > 0 for key, one in found.items()}


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    clip = Clip(scratch, data, CLIPS[0])
    clip.annotate_only(0)
    cv2.imwrite(str(scratch / "mask.png"), clip.truth[0].astype(np.uint8))
    pictures = [frame.image for frame in clip.frames[: STEPS + 1]]
    peer = (sys.executable, "-m", "benchmarks.propagate_peers", scratch / "mask.png", *pictures)
    ours = (sys.executable, "-m", "lapdata", "propagate", "--seconds", STEPS + 0.5)
    yield Ratio(
        f"propagate a mask to {STEPS} frames",
        "SAM 2.1 tiny's tracker",
        wall_seconds(*peer),
        wall_seconds(*ours, "--workspace", clip.workspace.root),
    )


class Scores:
    """Dice by method, start and number of frames away. A frame with no answer scores 0."""

    def __init__(self) -> None:
        self.dice = defaultdict(dict)
        self.stopped = defaultdict(set)
        self.cpu_s = defaultdict(list)

    def add(
        self, method: str, clip: Clip, start: int, found: dict[int, np.ndarray], places
    ) -> None:
        for place in places:
            mask, truth = found.get(place, np.False_), clip.truth[place]
            overlap = 2 * (mask & truth).sum() / (mask.sum() + truth.sum())
            pair = clip.video.parent.name, start, place - start
            self.dice[method][pair] = overlap
            if place not in found:
                self.stopped[method].add(pair)

    def timed(self, method: str, work, frames: int):
        started = time.process_time()
        result = work()
        self.cpu_s[method].append((time.process_time() - started) / frames)
        return result

    def show(self, title: str, pairs) -> None:
        print(f"\n{title}: {len(pairs)} pairs\n")
        print("| method | 1 s | 3 s | 5 s | worst at 5 s | no answer | CPU s a frame |")
        print("|---|---|---|---|---|---|---|")
        for method, dice in self.dice.items():
            if pairs <= dice.keys():
                at = [[dice[pair] for pair in pairs if abs(pair[2]) == n] for n in (1, 3, 5)]
                cells = [f"{value:.3f}" for value in (*map(np.mean, at), min(at[-1]))]
                cells.append(str(len(self.stopped[method] & pairs)))
                cells.append(f"{np.mean(self.cpu_s[method] or 0):.2f}")
                print(f"| {method} | {' | '.join(cells)} |")


def _score_clip(clip: Clip, scores: Scores, sam) -> None:
    count = len(clip.frames)
    pictures = [read_picture(frame.image) for frame in clip.frames]
    with av.open(str(clip.video)) as container:
        every = [
            Flow.prepared(frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)
        ]
    sampled = list(map(Flow.prepared, pictures))
    flows = {  # Each is computed in both directions, and a carried frame needs one.
        "DIS flow, sampled frames": (sampled, range(count)),
        "DIS flow, all 25 frames/s": (every, clip.numbers),
    }
    flows = {
        name: scores.timed(name, lambda given=given: Flow(*given), 2 * (count - 1))
        for name, given in flows.items()
    }
    for start in range(count):
        places = [p for p in range(count) if 0 < abs(p - start) <= STEPS]
        mask = clip.truth[start]
        scores.add("copying", clip, start, dict.fromkeys(places, mask), places)
        for name, flow in flows.items():
            scores.add(name, clip, start, flow.carry(mask, start, STEPS), places)
        clip.annotate_only(start)
        if start == MIDDLE:  # Timed with nothing cached, so loading the encoder counts too.
            shutil.rmtree(clip.workspace.root / "cache")
            scores.timed(
                "lapdata", lambda: clip.workspace.propagate(seconds=STEPS + 0.5), 2 * STEPS
            )
        clip.workspace.propagate(seconds=STEPS + 0.5)
        scores.add("lapdata", clip, start, clip.propagated(), places)
    places = range(MIDDLE + 1, MIDDLE + STEPS + 1)
    tracked = track_with_sam(sam, clip.truth[MIDDLE], pictures[MIDDLE : places.stop])
    masks = scores.timed("SAM 2.1 tiny", lambda: list(tracked), STEPS)
    scores.add("SAM 2.1 tiny", clip, MIDDLE, dict(zip(places, masks, strict=True)), places)


def main() -> None:
    data, scores, sam = Path(os.environ["LAPDATA_TEST_DATA"]).resolve(), Scores(), load_sam()
    with tempfile.TemporaryDirectory() as scratch:
        for name in CLIPS:
            _score_clip(Clip(Path(scratch), data, name), scores, sam)
    scores.show("From every frame, both ways", scores.dice["lapdata"].keys())
    scores.show("From each clip's middle frame, forward", scores.dice["SAM 2.1 tiny"].keys())


if __name__ == "__main__":
    main()
