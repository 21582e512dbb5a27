"""The scan on an NVIDIA GPU: summarise every chunk, scan the summaries, then run every chunk."""

import torch
import triton
from torch import Tensor

from lapdata.models.scan import cuda_kernels
from lapdata.models.scan.chunks import CHUNK, Gradients, starts_shape

# Channels in a program. With one warp, the kernels that go step by step never wait at a barrier.
BLOCK = 32

# Chunks that the scan over summaries takes at once.
ROWS = 64

# Steps whose loads are under way together, and steps whose states the backward pass holds at once.
UNROLL, HELD = 4, 8


def forward(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor
) -> tuple[Tensor, Tensor]:
    u, delta, rates, b, c, d = _laid_out(u, delta, a, b, c, d)
    out, states = torch.empty_like(u), len(rates)
    with torch.cuda.device(u.get_device()):
        starts = _entering(u, delta, rates, b, backward=False)
        cuda_kernels.forward[_grid(starts)](
            *(u, delta, rates, b, c, d, starts, out, *u.shape[1:], states),
            CHUNK=CHUNK,
            BLOCK=BLOCK,
            STATES=triton.next_power_of_2(states),
            UNROLL=UNROLL,
            num_warps=1,
        )
    return out, starts


def backward(grad: Tensor, starts: Tensor, *inputs: Tensor) -> Gradients:
    grad, (u, delta, rates, b, c, d) = grad.contiguous(), _laid_out(*inputs)
    (chunks, blocks), (batch, length, channels) = _grid(starts), u.shape
    d_u, d_delta, d_rates = map(torch.empty_like, (u, delta, starts))
    d_b, d_c = (starts.new_empty(blocks, batch, length, len(rates)) for _ in range(2))
    d_d = starts.new_empty(chunks, channels)
    with torch.cuda.device(u.get_device()):
        ends = _entering(grad, delta, rates, c, backward=True)
        cuda_kernels.backward[chunks, blocks](
            *(grad, starts, ends, u, delta, rates, b, c, d),
            *(d_u, d_delta, d_rates, d_b, d_c, d_d, length, channels, len(rates)),
            tokens=batch * length,
            CHUNK=CHUNK,
            BLOCK=BLOCK,
            STATES=triton.next_power_of_2(len(rates)),
            UNROLL=UNROLL,
            HELD=HELD,
            num_warps=1,
        )
    return d_u, d_delta, d_rates.sum((0, 1)).T, d_b.sum(0), d_c.sum(0), d_d.sum(0)


def _laid_out(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
    """Every channel reads all of `b` and `c`, so they are widened once, here."""
    return [x.contiguous() for x in (u, delta, a.T, b.float(), c.float(), d)]


def _entering(
    values: Tensor, delta: Tensor, rates: Tensor, weights: Tensor, *, backward: bool
) -> Tensor:
    """The state at the start of each chunk, or, going backward, its gradient at the end."""
    batch, chunks, states, channels = shape = starts_shape(values, rates.T)
    summaries, entering = (values.new_empty(shape, dtype=torch.float32) for _ in range(2))
    spans, grid = summaries.new_empty(batch, chunks, channels), _grid(summaries)
    cuda_kernels.summarise[grid](
        *(values, delta, rates, weights, summaries, spans, values.shape[1], channels, states),
        BACKWARD=backward,
        CHUNK=CHUNK,
        BLOCK=BLOCK,
        STATES=triton.next_power_of_2(states),
        UNROLL=UNROLL,
        num_warps=1,
    )
    cuda_kernels.carry[batch * states, grid[1]](
        *(summaries, spans, rates, entering, chunks, channels, states),
        BACKWARD=backward,
        ROWS=ROWS,
        BLOCK=BLOCK,
    )
    return entering


def _grid(starts: Tensor) -> tuple[int, int]:
    """Chunks go on the first axis, since the others end at 65,535."""
    batch, chunks, _, channels = starts.shape
    return batch * chunks, triton.cdiv(channels, BLOCK)
