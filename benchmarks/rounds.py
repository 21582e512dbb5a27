"""The commands of a round that run a network, on studies unlike those they were made on.

A scene is an Endoscapes picture in a new size. Every other scene is labelled, with its classes cut
into strips to make more of them. An API row is a whole script that makes the one call.
"""

import csv
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from benchmarks import inference, score
from benchmarks.timing import LAPDATA, Ratio, wall_seconds
from lapdata import Workspace
from lapdata.integrations.fiftyone.app import find_mongod
from lapdata.integrations.fiftyone.database import run_database

PEERS = (sys.executable, Path(__file__).with_name("rounds_peers.py"))
PATIENTS, SELECTED, EPOCHS = 10, 10, 3
RECIPE = """
extends = "amay-net"
[training]
width = 320
fit_width = false
first_scale = 1
"""


@dataclass(frozen=True)
class Study:
    scenes: int
    size: tuple[int, int]
    strips: int

    @property
    def classes(self) -> int:
        return 1 + (score.CLASS_COUNT - 1) * self.strips

    def __str__(self) -> str:
        return f"{self.scenes} frames at {self.size[0]}x{self.size[1]}, {self.classes} classes"


STUDIES = Study(60, (3840, 2160), strips=7), Study(400, (720, 576), strips=1)


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    for number, study in enumerate(STUDIES):
        yield from _round(scratch.resolve() / str(number), data / "endoscapes", study)


def build(folder: Path, endoscapes: Path, study: Study) -> Workspace:
    labelled, loose, rows = folder / "labelled", folder / "loose", [("file", "patient")]
    for made in labelled / "images", labelled / "masks", loose:
        made.mkdir(parents=True)
    strip = (np.arange(study.size[0]) * study.strips // study.size[0]).astype(np.uint8)
    for number, file in enumerate(sorted((endoscapes / "images").iterdir())[: study.scenes]):
        picture, mask = score.read_resized(endoscapes, file.name, study.size)
        cv2.imwrite(str((loose if number % 2 else labelled / "images") / file.name), picture)
        if not number % 2:
            cut = np.where(mask > 0, mask + (score.CLASS_COUNT - 1) * strip, 0).astype(np.uint8)
            cv2.imwrite(str(labelled / "masks" / f"{file.stem}.png"), cut)
        rows.append((file.name, f"case{number * PATIENTS // study.scenes}"))
    names = ["background", *(f"class {number}" for number in range(1, study.classes))]
    (folder / "classes.txt").write_text("\n".join(names))
    workspace = Workspace.init(folder / "built", classes=folder / "classes.txt")
    for name, own in ("labelled.csv", rows[1::2]), ("loose.csv", rows[2::2]):
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *own])
    workspace.import_annotations(labelled, patients=folder / "labelled.csv", approved=True)
    workspace.ingest(loose, patients=folder / "loose.csv")
    workspace.screen()
    workspace.export(folder / "export")
    (workspace.root / "models").mkdir(exist_ok=True)
    (workspace.root / "models" / "fixed.toml").write_text(RECIPE)
    return workspace


def _round(folder: Path, endoscapes: Path, study: Study) -> Iterator[Ratio]:
    built = build(folder, endoscapes, study)
    roots = {way: shutil.copytree(built.root, folder / way) for way in ("CLI", "API")}

    def ours(job: str, peer: str, peer_s: float, command: str | None, call: str) -> Iterator[Ratio]:
        script = f"import lapdata\nworkspace = lapdata.Workspace.open()\n{call}"
        lines = {
            "CLI": command and (*LAPDATA, *command.split()),
            "API": (sys.executable, "-c", script),
        }
        for way, line in lines.items():
            if line:
                seconds = wall_seconds(*line, cwd=roots[way])
                yield Ratio(f"{job}, {study}, {way}", peer, peer_s, seconds)

    pool = built.frames(state="unlabelled", split="train")
    (folder / "pool.txt").write_text("\n".join(str(frame.image) for frame in pool))
    peer_s = wall_seconds(*PEERS, "select", folder / "pool.txt", SELECTED)
    command, call = f"select {SELECTED}", f"workspace.select({SELECTED})"
    yield from ours("select", "DINOv2 and k-means", peer_s, command, call)

    export, size = folder / "export", (320, round(10 * study.size[1] / study.size[0]) * 32)
    peer_s = wall_seconds(*PEERS, "train", export / "train", study.classes, EPOCHS, *size)
    command = f"train --model fixed --epochs {EPOCHS}"
    yield from ours(
        "train", "a U-Net loop", peer_s, command, f"workspace.train('fixed', epochs={EPOCHS})"
    )

    # The peers score our run's masks, since their own network is untrained.
    def predicting_s(side: str) -> float:
        Workspace.open(roots["CLI"]).predict(export / side / "images", folder / side)
        loop = (sys.executable, "-c", inference.PEER_LOOP, export / side / "images")
        return wall_seconds(*loop, folder / f"peer-{side}", *size)

    val_s = predicting_s("val")
    scoring_s = min(score.peer_seconds(folder, folder / "val", export / "val" / "masks").values())
    peer = "a U-Net loop and surface-distance"
    yield from ours("evaluate", peer, val_s + scoring_s, "evaluate", "workspace.evaluate()")

    for kind in "images", "masks":
        for side in "train", "val", "test":
            shutil.copytree(export / side / kind, export / "all" / kind, dirs_exist_ok=True)
    peer_s = predicting_s("all")
    with run_database(find_mongod(), folder) as uri:
        peer_s += wall_seconds(*PEERS, "browse", export / "all", folder / "all", uri)
    call = "with workspace.browse(unlabelled=0) as app:\n while app.waiting: app.refresh()"
    yield from ours("browse", "a U-Net loop and FiftyOne's evaluation", peer_s, None, call)
