"""The scan in Triton. A program takes one chunk of one sequence, and a block of channels.

Tensors are contiguous, of any float type; the arithmetic is float32. `rates` is `a` transposed.
Summaries, starts and ends are (batch, chunks, states, channels), and spans (batch, chunks,
channels). Steps past the end load as zeros, which leave the state as it is.
"""

import triton
import triton.language as tl


@triton.jit
def _floats(pointers, mask):
    return tl.load(pointers, mask, other=0).to(tl.float32)


@triton.jit
def _then(decay, added, next_decay, next_added):
    """Two steps of h → decay·h + added as one."""
    return decay * next_decay, added * next_decay + next_added


@triton.jit
def _place(length, CHUNK: tl.constexpr, BLOCK: tl.constexpr):
    """This program's chunk and first token in the whole batch, its steps, and its channels."""
    chunk, chunks = tl.program_id(0).to(tl.int64), tl.cdiv(length, CHUNK)
    first = chunk % chunks * CHUNK
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    return chunk, chunk // chunks * length + first, tl.minimum(length - first, CHUNK), channel


@triton.jit
def summarise(
    values,
    delta,
    rates,
    weights,
    summaries,
    spans,
    length,
    channels,
    states,
    BACKWARD: tl.constexpr,
    CHUNK: tl.constexpr,
    BLOCK: tl.constexpr,
    STATES: tl.constexpr,
):
    """What a chunk adds to the state (from u and b) or to its gradient (from grad and c)."""
    chunk, first, count, channel = _place(length, CHUNK, BLOCK)
    n = tl.arange(0, STATES)
    cell = n[:, None] * channels + channel[None, :]
    real = (n < states)[:, None] & (channel < channels)[None, :]
    rate = _floats(rates + cell, real)
    h, span = tl.zeros((STATES, BLOCK), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for turn in range(CHUNK):
        t = CHUNK - 1 - turn if BACKWARD else turn
        at, inside = (first + t) * channels + channel, (t < count) & (channel < channels)
        step, value = _floats(delta + at, inside), _floats(values + at, inside)
        weight = _floats(weights + (first + t) * states + n, (t < count) & (n < states))
        decay = tl.exp(step[None, :] * rate)
        if BACKWARD:
            h = decay * (h + weight[:, None] * value[None, :])
        else:
            h = decay * h + weight[:, None] * (step * value)[None, :]
        span += step
    tl.store(summaries + chunk * states * channels + cell, h, real)
    tl.store(spans + chunk * channels + channel, span, channel < channels)


@triton.jit
def carry(
    summaries,
    spans,
    rates,
    entering,
    chunks,
    channels,
    states,
    BACKWARD: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """The scan over one sequence's chunks, for one state: what enters each from those before."""
    sequence, n = tl.program_id(0).to(tl.int64) // states, tl.program_id(0) % states
    channel = (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]
    row = tl.arange(0, ROWS)[:, None]
    rate = _floats(rates + n * channels + channel, channel < channels)
    h = tl.zeros((1, BLOCK), tl.float32)
    for done in range(0, chunks, ROWS):
        turn = done + row
        chunk = sequence * chunks + (chunks - 1 - turn if BACKWARD else turn)
        previous = chunk + 1 if BACKWARD else chunk - 1
        inside = (turn < chunks) & (channel < channels)
        follows = inside & (turn > 0)
        decay = tl.exp(_floats(spans + previous * channels + channel, follows) * rate)
        added = _floats(summaries + (previous * states + n) * channels + channel, follows)
        decay, added = tl.associative_scan((decay, added), 0, _then)
        entered = decay * h + added
        tl.store(entering + (chunk * states + n) * channels + channel, entered, inside)
        h = tl.sum(tl.where(row == ROWS - 1, entered, 0.0), 0)[None, :]


@triton.jit
def forward(
    u,
    delta,
    rates,
    b,
    c,
    d,
    starts,
    out,
    length,
    channels,
    states,
    CHUNK: tl.constexpr,
    BLOCK: tl.constexpr,
    STATES: tl.constexpr,
):
    chunk, first, count, channel = _place(length, CHUNK, BLOCK)
    n = tl.arange(0, STATES)
    cell = n[:, None] * channels + channel[None, :]
    real = (n < states)[:, None] & (channel < channels)[None, :]
    rate, skip = _floats(rates + cell, real), _floats(d + channel, channel < channels)
    h = _floats(starts + chunk * states * channels + cell, real)
    for t in range(CHUNK):
        at, inside = (first + t) * channels + channel, (t < count) & (channel < channels)
        step, u_t = _floats(delta + at, inside), _floats(u + at, inside)
        state_at, state_inside = (first + t) * states + n, (t < count) & (n < states)
        b_t, c_t = _floats(b + state_at, state_inside), _floats(c + state_at, state_inside)
        h = tl.exp(step[None, :] * rate) * h + b_t[:, None] * (step * u_t)[None, :]
        tl.store(out + at, tl.sum(h * c_t[:, None], 0) + skip * u_t, inside)


@triton.jit
def backward(
    grad,
    starts,
    ends,
    u,
    delta,
    rates,
    b,
    c,
    d,
    d_u,
    d_delta,
    d_rates,
    d_b,
    d_c,
    d_d,
    length,
    channels,
    states,
    CHUNK: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """The whole chunk at once, a state at a time. The caller adds up the partial gradients:
    d_rates and d_d have one for each chunk, and d_b and d_c one for each block of channels."""
    chunk, first, count, channel = _place(length, CHUNK, BLOCK)
    t, real = tl.arange(0, CHUNK), channel < channels
    at = (first + t)[:, None] * channels + channel[None, :]
    inside = (t < count)[:, None] & real[None, :]
    is_first, is_last = (t == 0)[:, None], (t == CHUNK - 1)[:, None]
    steps, us = _floats(delta + at, inside), _floats(u + at, inside)
    grads, drives = _floats(grad + at, inside), steps * us
    follows, precedes = inside & ~is_first, (t + 1 < count)[:, None] & real[None, :]
    previous_drives = _floats(delta + at - channels, follows) * _floats(u + at - channels, follows)
    next_steps = _floats(delta + at + channels, precedes)
    partial = ((first + t) * tl.num_programs(1) + tl.program_id(1)) * states

    d_drives, d_steps = tl.zeros_like(steps), tl.zeros_like(steps)
    for n in range(states):
        cell, state_at = (chunk * states + n) * channels + channel, (first + t) * states + n
        rate = _floats(rates + n * channels + channel, real)[None, :]
        bs, cs = _floats(b + state_at, t < count), _floats(c + state_at, t < count)
        previous_bs = _floats(b + state_at - states, (t > 0) & (t < count))

        # What each step keeps of the state before it. Taking the step's own input from the state
        # after it would leave only rounding error where delta is large.
        start, decays = _floats(starts + cell, real)[None, :], tl.exp(steps * rate)
        added = tl.where(is_first, start, previous_drives * previous_bs[:, None])
        _, kept = tl.associative_scan((decays, decays * added), 0, _then)

        end = _floats(ends + cell, real)[None, :]
        added = grads * cs[:, None] + tl.where(is_last, end, 0.0)
        _, adjoint = tl.associative_scan((tl.exp(next_steps * rate), added), 0, _then, reverse=True)

        tl.store(d_c + partial + n, tl.sum((kept + drives * bs[:, None]) * grads, 1), t < count)
        tl.store(d_b + partial + n, tl.sum(adjoint * drives, 1), t < count)
        tl.store(d_rates + cell, tl.sum(adjoint * kept * steps, 0), real)
        d_drives += adjoint * bs[:, None]
        d_steps += adjoint * kept * rate

    tl.store(d_u + at, d_drives * steps + grads * _floats(d + channel, real)[None, :], inside)
    tl.store(d_delta + at, d_drives * us + d_steps, inside)
    tl.store(d_d + chunk * channels + channel, tl.sum(grads * us, 0), real)
