"""The scan in Triton. A program takes one chunk of one sequence, and a block of channels.

Tensors are contiguous, of any float type; the arithmetic is float32. `rates` is `a` transposed.
Summaries, starts and ends are (batch, chunks, states, channels), and spans (batch, chunks,
channels). Steps past the end load as zeros, which leave the state as it is.
"""

import triton
import triton.language as tl

# A power of two is one instruction, and a power of e five.
_LOG2_E = tl.constexpr(1.4426950408889634)


@triton.jit
def _floats(pointers, mask):
    return tl.load(pointers, mask, other=0).to(tl.float32)


@triton.jit
def _channels(BLOCK: tl.constexpr):
    return (tl.program_id(1) * BLOCK + tl.arange(0, BLOCK))[None, :]


@triton.jit
def _place(length, channels, states, channel, CHUNK: tl.constexpr, STATES: tl.constexpr):
    """This program's chunk, its cells of a state and which of those exist, and its rows in a
    tensor of channels (wide) and in one of states (narrow)."""
    chunk, chunks = tl.program_id(0).to(tl.int64), tl.cdiv(length, CHUNK)
    skipped = tl.program_id(0) % chunks * CHUNK
    first, count = chunk // chunks * length + skipped, length - skipped
    n = tl.arange(0, STATES)[:, None]
    wide = first * channels + channel, channels, tl.where(channel < channels, count, 0)
    narrow = first * states + n, states, tl.where(n < states, count, 0)
    return chunk, n * channels + channel, (n < states) & (channel < channels), wide, narrow


@triton.jit
def _read(tensor, rows, t):
    offsets, width, counts = rows
    return _floats(tensor + offsets + t * width, t < counts)


@triton.jit
def _write(tensor, rows, t, values):
    offsets, width, counts = rows
    tl.store(tensor + offsets + t * width, values, t < counts)


@triton.jit
def _then(decay, added, next_decay, next_added):
    """Two steps of h → decay·h + added as one."""
    return decay * next_decay, added * next_decay + next_added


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
    UNROLL: tl.constexpr,
):
    """What a chunk adds to the state (from u and b) or to its gradient (from grad and c)."""
    channel = _channels(BLOCK)
    chunk, cell, real, wide, narrow = _place(length, channels, states, channel, CHUNK, STATES)
    rate = _floats(rates + cell, real) * _LOG2_E
    h, span = tl.zeros((STATES, BLOCK), tl.float32), tl.zeros((1, BLOCK), tl.float32)
    for turn in tl.range(CHUNK, loop_unroll_factor=UNROLL):
        t = CHUNK - 1 - turn if BACKWARD else turn
        step, value = _read(delta, wide, t), _read(values, wide, t)
        decay, weight = tl.exp2(step * rate), _read(weights, narrow, t)
        h = decay * (h + weight * value) if BACKWARD else decay * h + weight * (step * value)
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
    channel, row = _channels(BLOCK), tl.arange(0, ROWS)[:, None]
    rate = _floats(rates + n * channels + channel, channel < channels) * _LOG2_E
    h = tl.zeros((1, BLOCK), tl.float32)
    for done in range(0, chunks, ROWS):
        turn = done + row
        chunk = sequence * chunks + (chunks - 1 - turn if BACKWARD else turn)
        previous = chunk + 1 if BACKWARD else chunk - 1
        inside = (turn < chunks) & (channel < channels)
        follows = inside & (turn > 0)
        decay = tl.exp2(_floats(spans + previous * channels + channel, follows) * rate)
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
    UNROLL: tl.constexpr,
):
    channel = _channels(BLOCK)
    chunk, cell, real, wide, narrow = _place(length, channels, states, channel, CHUNK, STATES)
    rate, skip = _floats(rates + cell, real) * _LOG2_E, _floats(d + channel, channel < channels)
    h = _floats(starts + chunk * states * channels + cell, real)
    for begin in range(0, CHUNK, UNROLL):
        # No load moves ahead of a store, so each step that stored would wait for memory.
        outputs = ()
        for i in tl.static_range(UNROLL):
            step, u_t = _read(delta, wide, begin + i), _read(u, wide, begin + i)
            h = tl.exp2(step * rate) * h + _read(b, narrow, begin + i) * (step * u_t)
            seen = tl.sum(h * _read(c, narrow, begin + i), 0, keep_dims=True)
            outputs += (seen + skip * u_t,)
        for i in tl.static_range(UNROLL):
            _write(out, wide, begin + i, outputs[i])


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
    tokens,
    CHUNK: tl.constexpr,
    BLOCK: tl.constexpr,
    STATES: tl.constexpr,
    UNROLL: tl.constexpr,
    HELD: tl.constexpr,
):
    """Registers hold the states of `HELD` steps, so it goes back through the chunk in such parts,
    and reaches each anew from the start. The caller adds up the partial gradients: d_rates and
    d_d have one for each chunk, and d_b and d_c one for each block of channels."""
    channel = _channels(BLOCK)
    chunk, cell, real, wide, narrow = _place(length, channels, states, channel, CHUNK, STATES)
    rate, skip = _floats(rates + cell, real) * _LOG2_E, _floats(d + channel, channel < channels)
    cell += chunk * states * channels
    partial = tl.program_id(1).to(tl.int64) * tokens * states
    adjoint = _floats(ends + cell, real)
    d_rate, d_skip = tl.zeros_like(rate), tl.zeros_like(skip)
    for begin in range(CHUNK - HELD, -1, -HELD):
        h = _floats(starts + cell, real)
        for t in tl.range(begin, loop_unroll_factor=UNROLL):
            step = _read(delta, wide, t)
            h = tl.exp2(step * rate) * h + _read(b, narrow, t) * (step * _read(u, wide, t))

        # What each step keeps of the state before it. Taking the step's own input from the state
        # after it would leave only rounding error where delta is large.
        kept = ()
        for i in tl.static_range(HELD):
            step = _read(delta, wide, begin + i)
            h *= tl.exp2(step * rate)
            kept += (h,)
            h += _read(b, narrow, begin + i) * (step * _read(u, wide, begin + i))

        for i in tl.static_range(HELD - 1, -1, -1):
            at = begin + i
            step, u_t, grad_t = _read(delta, wide, at), _read(u, wide, at), _read(grad, wide, at)
            b_t, drive = _read(b, narrow, at), step * u_t
            adjoint += _read(c, narrow, at) * grad_t
            d_exponent = adjoint * kept[i]
            d_drive = tl.sum(adjoint * b_t, 0, keep_dims=True)
            d_step = tl.sum(d_exponent * rate, 0, keep_dims=True) * (1 / _LOG2_E)
            seen = (kept[i] + b_t * drive) * grad_t
            _write(d_c + partial, narrow, at, tl.sum(seen, 1, keep_dims=True))
            _write(d_b + partial, narrow, at, tl.sum(adjoint * drive, 1, keep_dims=True))
            _write(d_u, wide, at, d_drive * step + grad_t * skip)
            _write(d_delta, wide, at, d_drive * u_t + d_step)
            d_rate += d_exponent * step
            d_skip += grad_t * u_t
            adjoint *= tl.exp2(step * rate)
    tl.store(d_rates + cell, d_rate, real)
    tl.store(d_d + chunk * channels + channel, d_skip, channel < channels)
