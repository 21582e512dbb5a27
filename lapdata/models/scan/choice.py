"""Which implementation scans a tensor. Numba and Triton load here, when they are first needed."""

import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from lapdata.models.scan import portable
from lapdata.models.scan.chunks import CHUNK


def implementation(u: Tensor) -> ModuleType:
    if u.dtype != torch.float64:
        if u.is_cpu:
            return import_module("lapdata.models.scan.cpu")
        if u.is_cuda and find_spec("triton"):
            return triton_if_sound(u.device)
    return portable


@cache
def triton_if_sound(device: torch.device) -> ModuleType:
    """Triton needs a C compiler and a recent GPU, and compiles anew for each: try it once."""
    sequence, states = (2, 2 * CHUNK + 16, 64), (2, 2 * CHUNK + 16, 16)
    generator = torch.Generator().manual_seed(0)
    grad, u, delta, a, b, c, d = (
        torch.rand(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)
        for shape in (sequence, sequence, sequence, (64, 16), states, states, (64,))
    )

    def results(module: ModuleType) -> tuple[Tensor, ...]:
        inputs = u, delta / CHUNK, -a, b, c, d
        output, starts = module.forward(*inputs)
        return output, *module.backward(grad, starts, *inputs)

    expected = results(portable)
    try:
        cuda = import_module("lapdata.models.scan.cuda")
        torch.testing.assert_close(results(cuda), expected, rtol=1e-3, atol=1e-3)
    except Exception as error:
        message = f"the scan runs in plain PyTorch, more slowly: Triton failed on {device}: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return portable
    return cuda
