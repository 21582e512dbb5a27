"""The scan in Numba, for one sequence and a range of groups of 32 channels.

Arrays are float32, with the channels split as (groups, LANES): u, delta, out and their gradients
are (length, groups, LANES); rates, which is `a` transposed, and each chunk of starts are
(states, groups, LANES); d is (groups, LANES). b and c are (length, states).
"""

import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from lapdata.models.scan.chunks import CHUNK
from lapdata.models.scan.lanes import (
    LANES,
    at_least,
    flushed,
    load,
    low_bits_as_exponent,
    spread,
    store,
    total,
)

type Floats = NDArray[np.float32]

LOG2_E = math.log2(math.e)

# Adding this rounds a float32 to a whole number k, and leaves the exponent bits of 2^k lowest.
ROUNDER = 1.5 * 2**23 + 127

# 2^x - 1 within 2e-7 for |x| ≤ ½: its Taylor series, shortened with Chebyshev polynomials.
C1, C2, C3, C4, C5 = 0.693147188, 0.2402234985, 0.0555035724, 0.0096662651, 0.0013390756


def _compiled(function: Callable[..., None]) -> Any:
    # Numba would miss a change in what this file imports, but it files its cache by name.
    lanes = Path(__file__).with_name("lanes.py").read_bytes()
    function.__qualname__ += f"_{CHUNK}_{zlib.crc32(lanes):x}"
    kernel = njit(nogil=True)(function)
    # Raised if neither the package's folder nor the user's cache can be written.
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel


@njit(inline="always")
def _unsigned(row: int, column: int) -> Any:
    """An index that Numba need not test for counting from the end."""
    return np.uint64(row), np.uint64(column)


@njit(inline="always")
def _decay(exponent: Any) -> Any:
    """2^exponent as scale × (1 + rest), for exponents up to 127. At -127 and below, scale is 0.

    The two stay apart because a decay near 1, once rounded, errs the same way at every step.
    """
    exponent = at_least(exponent, -127.0)
    rounded = exponent + ROUNDER
    x = exponent - (rounded - ROUNDER)
    return low_bits_as_exponent(rounded), x * (C1 + x * (C2 + x * (C3 + x * (C4 + x * C5))))


@_compiled
def forward(
    first_group: int,
    end_group: int,
    u: Floats,
    delta: Floats,
    rates: Floats,
    b: Floats,
    c: Floats,
    d: Floats,
    out: Floats,
    starts: Floats,
) -> None:
    length, states = b.shape
    state = np.zeros((end_group - first_group, states, LANES), np.float32)
    own_rates = np.empty((states, LANES), np.float32)
    for chunk in range(len(starts)):
        for group in range(first_group, end_group):
            own = group - first_group
            for n in range(states):
                start = flushed(load(state, (own, n)))
                store(state, (own, n), start)
                store(starts, (chunk, n, group), start)
                store(own_rates, n, load(rates, (n, group)) * LOG2_E)
            for t in range(chunk * CHUNK, min(length, (chunk + 1) * CHUNK)):
                step, u_t = load(delta, (t, group)), load(u, (t, group))
                drive, output = step * u_t, load(d, group) * u_t
                for n in range(states):
                    scale, rest = _decay(step * load(own_rates, n))
                    h = load(state, (own, n))
                    h = scale * (h + rest * h) + drive * b[_unsigned(t, n)]
                    store(state, (own, n), h)
                    output = output + h * c[_unsigned(t, n)]
                store(out, (t, group), output)


@_compiled
def backward(
    first_group: int,
    end_group: int,
    grad: Floats,
    starts: Floats,
    u: Floats,
    delta: Floats,
    rates: Floats,
    b: Floats,
    c: Floats,
    d: Floats,
    d_u: Floats,
    d_delta: Floats,
    d_rates: Floats,
    d_b: Floats,
    d_c: Floats,
    d_d: Floats,
) -> None:
    """Writes d_u and d_delta, and adds to the other gradients."""
    length, states = b.shape
    adjoints = np.zeros((end_group - first_group, states, LANES), np.float32)
    # One chunk of one group, for one state at a time, about fills the first cache. The spare rows
    # keep these from lying exactly 4 KiB apart, where loads wait for unrelated stores.
    steps, drives, grads, scales, rests, kept, d_drives, d_steps = np.empty(
        (8, CHUNK + 4, LANES), np.float32
    )
    for chunk in range(len(starts) - 1, -1, -1):
        first = chunk * CHUNK
        count = min(CHUNK, length - first)
        for group in range(first_group, end_group):
            d_skip = spread(0.0)
            for t in range(count):
                at = first + t, group
                store(steps, t, load(delta, at))
                store(drives, t, load(delta, at) * load(u, at))
                store(grads, t, load(grad, at))
                store(d_drives, t, spread(0.0))
                store(d_steps, t, spread(0.0))
                d_skip = d_skip + load(grad, at) * load(u, at)
            store(d_d, group, load(d_d, group) + d_skip)

            for n in range(states):
                rate = load(rates, (n, group))
                binary_rate = rate * LOG2_E
                for t in range(count):
                    scale, rest = _decay(load(steps, t) * binary_rate)
                    store(scales, t, scale)
                    store(rests, t, rest)

                h = load(starts, (chunk, n, group))
                for t in range(count):
                    h = load(scales, t) * (h + load(rests, t) * h)
                    store(kept, t, h)
                    h = h + load(drives, t) * b[_unsigned(first + t, n)]
                    d_c[_unsigned(first + t, n)] += total(h * load(grads, t))

                adjoint, d_rate = load(adjoints, (group - first_group, n)), spread(0.0)
                for t in range(count - 1, -1, -1):
                    adjoint = adjoint + load(grads, t) * c[_unsigned(first + t, n)]
                    d_b[_unsigned(first + t, n)] += total(adjoint * load(drives, t))
                    store(d_drives, t, load(d_drives, t) + adjoint * b[_unsigned(first + t, n)])
                    d_exponent = adjoint * load(kept, t)
                    store(d_steps, t, load(d_steps, t) + d_exponent * rate)
                    d_rate = d_rate + d_exponent * load(steps, t)
                    adjoint = load(scales, t) * (adjoint + load(rests, t) * adjoint)
                store(adjoints, (group - first_group, n), flushed(adjoint))
                store(d_rates, (n, group), load(d_rates, (n, group)) + d_rate)

            for t in range(count):
                at, d_drive = (first + t, group), load(d_drives, t)
                store(d_u, at, d_drive * load(steps, t) + load(grads, t) * load(d, group))
                store(d_delta, at, d_drive * load(u, at) + load(d_steps, t))
