"""An idle sync beside the first push, with 5,000 open tasks on a real Label Studio."""

import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from sqlalchemy import update

from benchmarks.timing import Ratio, wall_seconds
from lapdata import Workspace
from lapdata.domain.progress import no_progress
from lapdata.domain.shapes import Shape
from lapdata.integrations.label_studio.network import Network
from lapdata.store.tables import patients
from lapdata.workflows.review.proposals import Proposal, attach
from lapdata.workflows.serving.review_server import start
from lapdata.workflows.serving.sync_pass import sync_pass

TASKS = 5000
WIDTH, HEIGHT = 160, 90  # Small pictures make the first push cheap, and so the ratio harder.
TEAM = {"annotator1": "annotator", "reviewer1": "intermediate", "auditor1": "auditor"}


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    workspace = _workspace(scratch)
    with start(workspace, Network(port=0), no_progress) as server:

        def timed_pass(sent: int) -> float:
            started = time.perf_counter()
            result = sync_pass(workspace, server)
            assert (result.sent, result.problems) == (sent, [])
            return time.perf_counter() - started

        timed_pass(0)  # Making the accounts is no part of the push.
        workspace.assign(count=TASKS)
        push_s, idle_s = timed_pass(TASKS), timed_pass(0)
        lapdata = (sys.executable, "-m", "lapdata")
        command_s = wall_seconds(*lapdata, "review", "sync", cwd=workspace.root)
    peer = f"the first push of {TASKS:,} tasks"
    yield Ratio("an idle sync, as `serve` runs it", peer, push_s, idle_s, 20)
    yield Ratio("an idle `review sync`, with Python's and the SDK's start", peer, push_s, command_s)


def _workspace(scratch: Path) -> Workspace:
    """Each frame has a proposal of five polygons with 40 corners."""
    (scratch / "stills").mkdir()
    random, rows = np.random.default_rng(0), ["file,patient,video,time"]
    for number in range(TASKS):
        coarse = random.integers(40, 220, (9, 16, 3), np.uint8)
        cv2.imwrite(str(scratch / "stills" / f"{number}.jpg"), cv2.resize(coarse, (WIDTH, HEIGHT)))
        rows.append(f"{number}.jpg,patient{number // 250},video,{number % 250}")
    (scratch / "patients.csv").write_text("\n".join(rows))
    root = Workspace.init(scratch / "workspace").root
    (root / "lapdata.toml").write_text("screen = false")  # The pictures are drawn.
    workspace = Workspace.open(root)
    workspace.ingest(scratch / "stills", patients=scratch / "patients.csv")
    for name, role in TEAM.items():
        workspace.add_person(name, role)
    with workspace.writing() as database:
        database.execute(update(patients), {"side": "train"})
    turns = [2 * math.pi * corner / 40 for corner in range(40)]
    shapes = tuple(
        Shape(1, "polygon", tuple((x + 12 * math.cos(t), 45 + 30 * math.sin(t)) for t in turns))
        for x in range(20, WIDTH, 30)
    )
    attach(workspace, [Proposal(frame.id, shapes) for frame in workspace.frames()])
    return workspace
