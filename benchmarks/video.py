"""`predict VIDEO` beside a plain OpenCV loop that reads, predicts and writes with the same run."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Ratio, wall_seconds
from lapdata import Workspace

RECIPE = """
extends = "amay-net"
[training]
width = 448
fit_width = false
"""

# OpenCV's wheels have no H.264 encoder. MPEG-4 Part 2 is far cheaper, and browsers do not play it.
PEER_LOOP = """
import sys
from pathlib import Path
import cv2, numpy as np, torch
from lapdata.models.predictor import Predictor
from lapdata.models.segmenter import network_input

video, run, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
out.mkdir()
loaded = Predictor.load(run, "cpu", onnx=False)
network, capture = loaded.network.eval(), cv2.VideoCapture(video)
size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
codec, rate = cv2.VideoWriter_fourcc(*"mp4v"), capture.get(cv2.CAP_PROP_FPS)
writer, number = cv2.VideoWriter(str(out / "overlay.mp4"), codec, rate, size), 0
colours = np.random.default_rng(0).integers(0, 256, (256, 1, 3), np.uint8)
while (read := capture.read())[0]:
    small = cv2.resize(read[1], loaded.size, interpolation=cv2.INTER_AREA)
    with torch.inference_mode():
        logits = network(network_input(cv2.cvtColor(small, cv2.COLOR_BGR2RGB)[None], loaded.device))
        logits = torch.nn.functional.interpolate(logits, size[::-1], mode="bilinear")
        mask = logits.max(1).indices[0].byte().numpy()
    cv2.imwrite(str(out / f"{number:06}.png"), mask)
    writer.write(cv2.addWeighted(read[1], 0.65, cv2.applyColorMap(mask, colours), 0.35, 0))
    number += 1
writer.release()
"""


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    source, video = data / "endoscapes", data / "videos" / "autolaparo.mp4"
    workspace = Workspace.init(scratch / "workspace", preset="endoscapes")
    workspace.import_annotations(source, patients=source / "patients.csv", approved=True)
    (workspace.root / "models").mkdir(exist_ok=True)
    (workspace.root / "models" / "wide.toml").write_text(RECIPE)
    run = workspace.train("wide", minutes=0.25, device="cpu")

    peer_s = wall_seconds(sys.executable, "-c", PEER_LOOP, video, run.folder, scratch / "peer")
    for job, goal in (
        ("overlay and masks of 10 s at 1080p, the call that converts to ONNX", None),
        ("the same, a later call", 2),
    ):
        lapdata_s = wall_seconds(
            *(sys.executable, "-m", "lapdata", "predict", video),
            *("--out", scratch / "ours", "--device", "cpu", "--workspace", workspace.root),
        )
        yield Ratio(job, "an OpenCV loop, writing MPEG-4 Part 2", peer_s, lapdata_s, goal)
