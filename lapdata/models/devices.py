"""Choosing and naming the device, and the precision that pays on it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import nn

from lapdata.domain.errors import UsageError


def choose_device(name: str | None) -> torch.device:
    """The named device, or the fastest one that this machine has."""
    gpus = torch.cuda.device_count()
    present = [
        *(["cuda", *(f"cuda:{index}" for index in range(gpus))] if gpus else []),
        *(["mps"] if torch.backends.mps.is_available() else []),
        "cpu",
    ]
    if name is not None and name not in present:
        raise UsageError(f'--device "{name}" is not here; this machine has: {", ".join(present)}')
    return torch.device(name or present[0])


def on_device[Network: nn.Module](network: Network, device: torch.device) -> Network:
    # On MPS, backward passes with channels last fail in some releases of torch.
    layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
    # The layout is for 2D convolutions. Torch refuses it for a 3D one's weights.
    for module in network.to(device).modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=layout)
    return network


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 on GPUs that have units for it. It needs no loss scaling."""
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8:
        return torch.autocast("cuda", torch.bfloat16)
    return nullcontext()


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Draws on the CPU and on a CUDA device follow from `seed`. The caller's go on as they were."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        return (
            f"CPU ({torch.backends.cpu.get_cpu_capability()}), threads: {torch.get_num_threads()}"
        )
    return str(device)
