"""The scan on a CPU: hands arrays to the Numba kernels, in as many threads as torch uses.

The threads are Python's and end with the call. Numba's own pool would load a second OpenMP, spin
beside torch's, and, depending on its kind, abort after a fork or when two threads call at once.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lapdata.models.scan import cpu_kernels
from lapdata.models.scan.chunks import Gradients, starts_shape
from lapdata.models.scan.cpu_kernels import Floats
from lapdata.models.scan.lanes import LANES

# Fewer tokens × channels than this take less time than starting a thread for them.
WORTH_A_THREAD = 2**16


def forward(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor
) -> tuple[Tensor, Tensor]:
    us, deltas, rates, ds = map(_grouped, (u, delta, a.T, d))
    bs, cs = _floats(b), _floats(c)
    out = np.empty_like(us)
    starts = np.empty((*starts_shape(u, a)[:2], *rates.shape), np.float32)

    def scan(i: int, _: int, first: int, end: int) -> None:
        cpu_kernels.forward(
            first, end, us[i], deltas[i], rates, bs[i], cs[i], ds, out[i], starts[i]
        )

    _Shares(us).run(scan)
    return _ungrouped(out, u), _ungrouped(starts, u)


def backward(grad: Tensor, starts: Tensor, *inputs: Tensor) -> Gradients:
    u, delta, a, b, c, d = inputs
    grads, states, us, deltas, rates, ds = map(_grouped, (grad, starts, u, delta, a.T, d))
    bs, cs, shares = _floats(b), _floats(c), _Shares(us)
    d_u, d_delta = np.empty_like(us), np.empty_like(us)
    # Threads never add to the same place, so the result does not depend on their timing.
    d_rates, d_d = (np.zeros((len(us), *x.shape), np.float32) for x in (rates, ds))
    d_b, d_c = np.zeros((2, shares.parts, *bs.shape), np.float32)

    def scan(i: int, part: int, first: int, end: int) -> None:
        read = grads[i], states[i], us[i], deltas[i], rates, bs[i], cs[i], ds
        written = d_u[i], d_delta[i], d_rates[i], d_b[part, i], d_c[part, i], d_d[i]
        cpu_kernels.backward(first, end, *read, *written)

    shares.run(scan)
    return (
        _ungrouped(d_u, u),
        _ungrouped(d_delta, u),
        _ungrouped(d_rates, u).sum(0).T,
        torch.from_numpy(d_b).sum(0),
        torch.from_numpy(d_c).sum(0),
        _ungrouped(d_d, u).sum(0),
    )


class _Shares:
    """Each sequence, with its channels cut into as few parts as keep every thread busy."""

    def __init__(self, us: Floats) -> None:
        self.batch, _, self.groups, _ = us.shape
        self.threads = max(1, min(torch.get_num_threads(), us.size // WORTH_A_THREAD))
        self.parts = min(self.groups, self.threads // math.gcd(self.threads, self.batch))

    def run(self, scan: Callable[[int, int, int, int], None]) -> None:
        """Call `scan(sequence, part, first group, end group)` for every share."""
        shares = list(product(range(self.batch), range(self.parts)))
        edges = [self.groups * part // self.parts for part in range(self.parts + 1)]
        threads = min(self.threads, len(shares))

        def work(thread: int) -> None:
            for sequence, part in shares[thread::threads]:
                scan(sequence, part, edges[part], edges[part + 1])

        with ThreadPoolExecutor(threads) as pool:
            others = pool.map(work, range(1, threads))
            work(0)
            list(others)


def _floats(tensor: Tensor) -> Floats:
    return tensor.detach().float().contiguous().numpy()


def _grouped(tensor: Tensor) -> Floats:
    """(..., channels) as (..., groups, LANES), filled up with zeros."""
    if missing := -tensor.shape[-1] % LANES:
        tensor = F.pad(tensor, (0, missing))
    return _floats(tensor).reshape(*tensor.shape[:-1], -1, LANES)


def _ungrouped(array: Floats, u: Tensor) -> Tensor:
    return torch.from_numpy(array.reshape(*array.shape[:-2], -1)[..., : u.shape[2]])
