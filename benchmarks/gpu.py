"""On a CUDA device: the scan and `vivim-paper` beside mamba-ssm, which must be installed first.

Rows hold milliseconds in place of seconds.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch
from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

from benchmarks import scan
from benchmarks.timing import Ratio
from lapdata.models import mamba
from lapdata.models.devices import describe_hardware, mixed_precision
from lapdata.models.scan import selective_scan
from lapdata.models.segmenter import Truth

GPU, PEER = torch.device("cuda"), "mamba-ssm's kernel"
SIDE, CLIPS = 512, 2  # As in the paper.


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    print(describe_hardware(GPU))
    for stride, channels in zip(scan.STRIDES, scan.SIZES[-1][2], strict=True):
        yield from stage(scan.FRAMES * (SIDE // stride) ** 2, channels)
    yield from whole_model()


def stage(length: int, channels: int) -> Iterator[Ratio]:
    """Each gets bfloat16 in the layout that suits it."""
    grad, u, delta, a, b, c, d = (x.detach().to(GPU) for x in scan.drawn(length, channels, CLIPS))
    sequences = [x.bfloat16() for x in (grad, u, delta, b, c)]
    alone, with_gradients = [], []
    for function, (grad, u, delta, b, c) in (
        (selective_scan_fn, [x.mT.contiguous() for x in sequences]),
        (selective_scan, sequences),
    ):
        inputs = [x.detach().requires_grad_() for x in (u, delta, a, b, c, d)]
        alone.append(milliseconds(partial(function, u, delta, a, b, c, d)))
        with_gradients.append(
            milliseconds(partial(scan.forward_and_backward, function, [grad, *inputs]))
        )
    shape = f"{CLIPS} × {length:,} tokens × {channels} channels, ms"
    yield Ratio(f"scan, {shape}", PEER, *alone)
    yield Ratio(f"scan and its gradients, {shape}", PEER, *with_gradients)


def whole_model() -> Iterator[Ratio]:
    network, frames = scan.vivim("vivim-paper", GPU), CLIPS * scan.FRAMES
    clips = torch.randn(CLIPS, scan.FRAMES, SIDE, SIDE, 3, device=GPU).movedim(-1, 2)
    masks = torch.randint(scan.CLASSES, (CLIPS, SIDE, SIDE), device=GPU)
    truth = Truth(masks, torch.zeros(CLIPS, scan.CLASSES, dtype=torch.bool, device=GPU))

    @torch.no_grad()
    def predict() -> None:
        with mixed_precision(GPU):
            network(clips, torch.arange(frames, device=GPU))

    def train() -> None:
        with mixed_precision(GPU):
            loss = network.loss(clips, truth)[0]
        loss.backward()

    for job, work in ("predicting", predict), ("training", train):
        network.train(work is train)
        ours = milliseconds(work, calls=2)
        with patch.object(mamba, "selective_scan", their_scan):
            theirs = milliseconds(work, calls=2)
        rate = f"{1000 * frames / ours:.0f} frames/s"
        yield Ratio(f"vivim-paper at {SIDE}×{SIDE}, {job}, {rate}, ms", PEER, theirs, ours)


def their_scan(u, delta, a, b, c, d) -> torch.Tensor:
    return selective_scan_fn(u.mT, delta.to(u.dtype).mT, a, b.mT, c.mT, d).mT.contiguous()


def milliseconds(work: Callable[[], object], calls: int = 20, turns: int = 5) -> float:
    """For one call, launches included: the median of some turns after a first."""
    times = []
    for _ in range(1 + turns):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return 1000 * median(times[1:]) / calls
