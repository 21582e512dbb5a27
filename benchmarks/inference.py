"""AMAY-Net beside segmentation-models-pytorch's ResNet-18 U-Net, at one size and thread count."""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch

from benchmarks.timing import Ratio, wall_seconds
from lapdata import Workspace
from lapdata.formats.images import read_picture
from lapdata.models.predictor import Predictor
from lapdata.models.segmenter import network_input, shrunk

PEER = "smp U-Net (ResNet-18), eager"
FRAMES, TURNS = 16, 3
BATCHES = 1, 4
RECIPE = """
extends = "amay-net"
[training]
width = 448
fit_width = false
"""

# The U-Net is untrained. Its bias makes every mask empty, which is the cheapest kind to write.
PEER_LOOP = """
import sys
from pathlib import Path
import cv2, numpy as np, segmentation_models_pytorch as smp, torch

source, out, size = Path(sys.argv[1]), Path(sys.argv[2]), tuple(map(int, sys.argv[3:]))
out.mkdir()
network = smp.Unet("resnet18", encoder_weights=None, classes=7).eval()
network.to(memory_format=torch.channels_last).segmentation_head[0].bias.data[0] = 1000
mean, deviation = np.float32([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]])
for path in sorted(source.iterdir()):
    picture = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    small = (cv2.resize(picture, size, interpolation=cv2.INTER_AREA) - mean) / deviation
    with torch.inference_mode():
        logits = network(torch.from_numpy(small)[None].permute(0, 3, 1, 2))
        logits = torch.nn.functional.interpolate(logits, picture.shape[:2], mode="bilinear")
        mask = logits.max(1).indices[0].byte().numpy()
    cv2.imwrite(str(out / f"{path.stem}.png"), mask)
"""


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    source = data / "endoscapes"
    workspace = Workspace.init(scratch / "workspace", preset="endoscapes")
    workspace.import_annotations(source, patients=source / "patients.csv", approved=True)
    (workspace.root / "models").mkdir(exist_ok=True)
    (workspace.root / "models" / "wide.toml").write_text(RECIPE)
    run = workspace.train("wide", minutes=1, device="cpu")
    files, (width, height) = sorted((source / "images").iterdir()), run.outcome.size

    peer_s = wall_seconds(
        sys.executable, "-c", PEER_LOOP, source / "images", scratch / "peer", width, height
    )
    for call in ("the first call, which converts", "a later call"):
        lapdata_s = wall_seconds(
            *(sys.executable, "-m", "lapdata", "predict", source / "images"),
            *("--out", scratch / call, "--device", "cpu", "--workspace", workspace.root),
        )
        yield Ratio(f"predict {len(files)} files, {call}", f"{PEER}, in a loop", peer_s, lapdata_s)
    predictor = Predictor.load(run.folder, "cpu", frames=1_000_000)
    yield from network_alone(predictor, files[:: len(files) // FRAMES][:FRAMES])


def network_alone(predictor: Predictor, files: list[Path]) -> Iterator[Ratio]:
    """Ours goes from bytes to probabilities; the peer only from normalised input to logits."""
    pictures = [shrunk(read_picture(file), predictor.size) for file in files]
    inputs = network_input(np.stack(pictures), torch.device("cpu"))

    @torch.inference_mode()
    def run_peer(network: torch.nn.Module, batches: list[torch.Tensor]) -> None:
        for batch in batches:
            network(batch)

    contenders = [lambda: list(predictor.predict_each(enumerate(pictures)))]
    for layout in (torch.channels_last, torch.contiguous_format):
        network = smp.Unet("resnet18", encoder_weights=None, classes=7).eval()
        network.to(memory_format=layout)
        for batch_size in BATCHES:
            batches = [part.contiguous(memory_format=layout) for part in inputs.split(batch_size)]
            contenders.append(partial(run_peer, network, batches))
    ours, *peers = np.min([list(map(seconds, contenders)) for _ in range(TURNS)], axis=0)
    width, height = predictor.size
    job = f"the network alone in {predictor.runtime}, {len(files)} frames at {width}×{height}"
    for batch_size, peer_s in zip(BATCHES, np.reshape(peers, (2, -1)).min(0), strict=True):
        yield Ratio(job, f"{PEER}, better layout, batch {batch_size}", peer_s, ours, 2.5)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
