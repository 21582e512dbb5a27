"""The scan in plain PyTorch, for any device: all chunks take each of their steps together.

Decays are only multiplied, never divided out, so nothing overflows. There is no matrix product,
which autocast would run in half precision.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from lapdata.models.scan.chunks import CHUNK, Gradients, starts_shape

# The backward pass recomputes at most about this many values of the state at a time.
RECOMPUTED = 2**24


def forward(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor
) -> tuple[Tensor, Tensor]:
    precision = torch.promote_types(u.dtype, torch.float32)
    shape, rates = starts_shape(u, a), a.T.to(precision).contiguous()
    deltas, bs, cs = (_by_step(x.to(precision)) for x in (delta, b, c))
    drives = deltas * _by_step(u)

    state = rates.new_zeros(deltas.shape[1], *rates.shape)
    for delta_t, drive, b_t in zip(deltas, drives, bs, strict=True):
        state.mul_((delta_t * rates).exp_()).addcmul_(b_t.mT, drive)
    starts = _carried((deltas.sum(0) * rates).exp_().view(shape), state.view(shape))

    state, outputs = starts.flatten(0, 1).clone(), torch.empty_like(drives)
    for delta_t, drive, b_t, c_t, output in zip(deltas, drives, bs, cs, outputs, strict=True):
        state.mul_((delta_t * rates).exp_()).addcmul_(b_t.mT, drive)
        output.copy_((state * c_t.mT).sum(1, keepdim=True))
    return _by_token(outputs, u) + d.to(precision) * u, starts


def backward(grad: Tensor, starts: Tensor, *inputs: Tensor) -> Gradients:
    u, delta, a, b, c, d = inputs
    grad, rates = grad.to(starts.dtype), a.T.to(starts.dtype).contiguous()
    grads, deltas, bs, cs = (_by_step(x.to(starts.dtype)) for x in (grad, delta, b, c))
    drives = deltas * _by_step(u)

    # The gradient of the state obeys the same recurrence, from the last step to the first.
    adjoint = rates.new_zeros(deltas.shape[1], *rates.shape)
    for step in reversed(range(CHUNK)):
        adjoint.addcmul_(cs[step].mT, grads[step]).mul_((deltas[step] * rates).exp_())
    decays = (deltas.sum(0) * rates).exp_().view_as(starts)
    ends = _carried(decays.flip(1), adjoint.view_as(starts).flip(1)).flip(1).flatten(0, 1)

    d_drives, d_deltas, d_bs, d_cs = map(torch.empty_like, (drives, deltas, bs, cs))
    d_rates = torch.zeros_like(rates)
    together = max(1, RECOMPUTED // (CHUNK * rates.numel()))
    for first in range(0, len(ends), together):
        some = slice(first, first + together)
        state, adjoint, kept = starts.flatten(0, 1)[some], ends[some], []
        for step in range(CHUNK):
            at = step, some
            kept.append(state * (deltas[at] * rates).exp_())
            state = kept[-1].addcmul(bs[at].mT, drives[at])
            d_cs[at] = (state * grads[at]).sum(2)[:, None]
        for step in reversed(range(CHUNK)):
            at = step, some
            adjoint.addcmul_(cs[at].mT, grads[at])
            d_bs[at] = (adjoint * drives[at]).sum(2)[:, None]
            d_drives[at] = (adjoint * bs[at].mT).sum(1, keepdim=True)
            d_exponent = kept.pop().mul_(adjoint)
            d_deltas[at] = (d_exponent * rates).sum(1, keepdim=True)
            d_rates += (d_exponent * deltas[at]).sum(0)
            adjoint.mul_((deltas[at] * rates).exp_())

    d_drive, d_delta, d_b, d_c = (_by_token(x, u) for x in (d_drives, d_deltas, d_bs, d_cs))
    d_u = d_drive * delta + grad * d
    return d_u, d_delta + d_drive * u, d_rates.T, d_b, d_c, (grad * u).sum((0, 1))


def _by_step(tokens: Tensor) -> Tensor:
    """(batch, length, width) as (CHUNK, batch × chunks, 1, width). Steps of zeros do nothing."""
    padded = F.pad(tokens, (0, 0, 0, -tokens.shape[1] % CHUNK))
    return padded.reshape(-1, CHUNK, 1, tokens.shape[2]).transpose(0, 1)


def _by_token(steps: Tensor, u: Tensor) -> Tensor:
    return steps.transpose(0, 1).reshape(len(u), -1, steps.shape[3])[:, : u.shape[1]]


def _carried(decays: Tensor, summaries: Tensor) -> Tensor:
    """The state that enters each chunk, from what each keeps and adds. Overwrites both."""
    reach = 1
    while reach < decays.shape[1]:
        summaries[:, reach:] += decays[:, reach:] * summaries[:, :-reach]
        decays[:, reach:] = decays[:, reach:] * decays[:, :-reach]
        reach *= 2
    return torch.cat([torch.zeros_like(summaries[:, :1]), summaries[:, :-1]], 1)
