"""The selective scan beside a PyTorch loop and mambapy's `pscan`: alone, and inside Vivim.

Rows that say ms or MB hold those in place of seconds.
"""

import math
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil
import torch
from mambapy.mamba import MambaBlock

from benchmarks.timing import Ratio
from lapdata.models import mamba
from lapdata.models.architectures import build_network
from lapdata.models.devices import on_device
from lapdata.models.recipes import load_recipe
from lapdata.models.scan import selective_scan
from lapdata.models.scan.loop import scan_by_loop
from lapdata.models.segmenter import Truth

OURS, LOOP, PSCAN = "lapdata", "PyTorch loop", "mambapy's pscan"
SCANS = {OURS: selective_scan, LOOP: scan_by_loop, PSCAN: partial(MambaBlock.selective_scan, None)}
FRAMES, STATES, CLASSES = 5, 16, 3
STRIDES = 4, 8, 16, 32
# The smallest Vivim and the largest: name, side, and the channels that each stage scans.
# At b3's published side of 512, the peers take many minutes and 10 GB.
SIZES = ("b0", 256, (64, 128, 320, 512)), ("b3", 256, (128, 256, 640, 1024))
WHOLE_SIDE = 256


def measure(scratch: Path, data: Path) -> Iterator[Ratio]:
    # Compiled here, so that the compiler's memory is in no figure.
    forward_and_backward(selective_scan, drawn(32, 32))
    for name, side, widths in SIZES:
        yield from stages(f"{name} at {side}×{side}", side, widths)
    yield from whole_model()


def stages(model: str, side: int, widths: tuple[int, ...]) -> Iterator[Ratio]:
    # A process for each figure, since a peak of memory never falls again.
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload([__name__, "lapdata.models.scan.cpu", "torch._dynamo"])
    rows, better_peer = [], "the better peer at each stage"
    with ProcessPoolExecutor(1, server, max_tasks_per_child=1) as pool:
        for stride, channels in zip(STRIDES, widths, strict=True):
            length = FRAMES * (side // stride) ** 2
            seconds, megabytes = {}, {}
            for scan in SCANS:
                seconds[scan], megabytes[scan] = pool.submit(cost, scan, length, channels).result()
            peer = min(LOOP, PSCAN, key=seconds.get)
            least = min(megabytes[LOOP], megabytes[PSCAN])
            rows.append((seconds[peer], seconds[OURS], least, megabytes[OURS]))
            job = f"scan and its gradients, {model}: {length:,} tokens × {channels} channels"
            yield Ratio(f"{job}, ms", peer, 1000 * seconds[peer], 1000 * seconds[OURS], 20)
    peer_s, our_s, peer_mb, our_mb = map(sum, zip(*rows, strict=True))
    yield Ratio(f"all four stages of {model}", better_peer, peer_s, our_s, 20)
    yield Ratio(f"all four stages of {model}, extra MB", better_peer, peer_mb, our_mb, 10)


def cost(name: str, length: int, channels: int) -> tuple[float, float]:
    """Seconds, and the MB by which one pass raises the peak above its inputs."""
    forward_and_backward(SCANS[name], drawn(32, channels))
    work = partial(forward_and_backward, SCANS[name], drawn(length, channels))
    before = psutil.Process().memory_info().rss
    first_s = best_seconds(work, turns=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
    # Three turns of a few milliseconds would time mostly a new process's page faults.
    turns = max(3, int(0.5 / first_s))
    return first_s if first_s > 2 else best_seconds(work, turns), (peak - before) / 1e6


def drawn(length: int, channels: int, batch: int = 1) -> list[torch.Tensor]:
    """The output's gradient and the six inputs, as at the start of training."""
    torch.manual_seed(0)
    grad, u, b, c = (torch.randn(batch, length, n) for n in (channels, channels, STATES, STATES))
    delta = torch.empty_like(u).uniform_(math.log(0.001), math.log(0.1)).exp_()
    a = -torch.arange(1.0, STATES + 1).repeat(channels, 1)
    return [grad, *(x.requires_grad_() for x in (u, delta, a, b, c, torch.ones(channels)))]


def forward_and_backward(scan: Callable[..., torch.Tensor], tensors: list[torch.Tensor]) -> None:
    grad, *inputs = tensors
    torch.autograd.grad(scan(*inputs), inputs, grad)


def whole_model() -> Iterator[Ratio]:
    network = vivim("vivim-b0", torch.device("cpu"))
    clip = torch.randn(1, FRAMES, 3, WHOLE_SIDE, WHOLE_SIDE)
    masks = torch.randint(CLASSES, (1, WHOLE_SIDE, WHOLE_SIDE))
    truth = Truth(masks, torch.zeros(1, CLASSES, dtype=torch.bool))

    @torch.inference_mode()
    def predict() -> None:
        network.eval()(clip, torch.arange(FRAMES))

    def train() -> None:
        network.train().loss(clip, truth)[0].backward()

    # The loop's backward pass through all 24 scans would take most of a minute.
    for job, work, peers in ("prediction", predict, (LOOP, PSCAN)), ("training", train, (PSCAN,)):
        our_s, seconds = best_seconds(work), {}
        for peer in peers:
            with patch.object(mamba, "selective_scan", SCANS[peer]):
                seconds[peer] = best_seconds(work)
        peer, size = min(peers, key=seconds.get), f"{WHOLE_SIDE}×{WHOLE_SIDE}"
        yield Ratio(f"all of Vivim b0, one clip at {size}, {job}", peer, seconds[peer], our_s, 5)


def vivim(recipe: str, device: torch.device) -> torch.nn.Module:
    return on_device(build_network(load_recipe(recipe).network, CLASSES), device)


def best_seconds(work: Callable[[], object], turns: int = 3) -> float:
    """The quickest of some turns, of which none starts after five seconds."""
    seconds: list[float] = []
    while len(seconds) < turns and sum(seconds) < 5:
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return min(seconds)
