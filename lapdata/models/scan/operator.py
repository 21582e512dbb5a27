"""The torch operator: its checks, its shapes and its gradient."""

from typing import Any

import torch
from torch import Tensor

from lapdata.models.scan.choice import implementation
from lapdata.models.scan.chunks import Gradients, starts_shape


def selective_scan(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """From h = 0: h[t] = exp(delta[t]·a)·h[t-1] + delta[t]·u[t]·b[t]; out[t] = h[t]·c[t] + d·u[t].

    `u` and `delta` (positive) are (batch, length, channels), `a` (negative) is (channels, states),
    `b` and `c` are (batch, length, states) and `d` is (channels,). The result has the shape and
    type of `u`. Half precision is computed in float32.
    """
    output: Tensor = _scan(u, delta, a, b, c, d)[0]
    return output


def _check(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> None:
    """The kernels trust these sizes, and would read past the end of a smaller tensor."""
    if u.ndim != 3 or a.ndim != 2:
        raise ValueError("u must be (batch, length, channels), and a (channels, states)")
    (batch, length, channels), states = u.shape, a.shape[1]
    for name, tensor, shape in (
        ("u", u, (batch, length, channels)),
        ("delta", delta, (batch, length, channels)),
        ("a", a, (channels, states)),
        ("b", b, (batch, length, states)),
        ("c", c, (batch, length, states)),
        ("d", d, (channels,)),
    ):
        if tensor.shape != shape or tensor.device != u.device or not tensor.is_floating_point():
            raise ValueError(
                f"{name} must be {shape} floats on {u.device}, "
                f"not {tuple(tensor.shape)} {tensor.dtype} on {tensor.device}"
            )


@torch.library.custom_op("lapdata::selective_scan", mutates_args=())
def _scan(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor
) -> tuple[Tensor, Tensor]:
    """The output, and for the backward pass the state at the start of each chunk."""
    _check(u, delta, a, b, c, d)
    if not (u.numel() and a.numel()):
        return _like(u, d * u), _empty_results(u, delta, a, b, c, d)[1]
    output, starts = implementation(u).forward(u, delta, a, b, c, d)
    return _like(u, output), starts.contiguous()


@torch.library.custom_op("lapdata::selective_scan_backward", mutates_args=())
def _scan_backward(
    grad: Tensor,
    starts: Tensor,
    u: Tensor,
    delta: Tensor,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    d: Tensor,
) -> Gradients:
    inputs = u, delta, a, b, c, d
    if starts.numel():
        gradients = implementation(u).backward(grad, starts, *inputs)
    else:
        gradients = grad * d, *map(torch.zeros_like, (delta, a, b, c)), (grad * u).sum((0, 1))
    d_u, d_delta, d_a, d_b, d_c, d_d = map(_like, inputs, gradients, strict=True)
    return d_u, d_delta, d_a, d_b, d_c, d_d


def _like(model: Tensor, result: Tensor) -> Tensor:
    return result.to(model.dtype).contiguous()


@_scan.register_fake
def _empty_results(
    u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor
) -> tuple[Tensor, Tensor]:
    _check(u, delta, a, b, c, d)
    precision = torch.promote_types(u.dtype, torch.float32)
    return u.new_empty(u.shape), u.new_empty(starts_shape(u, a), dtype=precision)


@_scan_backward.register_fake
def _empty_gradients(grad: Tensor, starts: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in inputs)


def _remember(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], *inputs)


def _differentiate(ctx: Any, grad: Tensor | None, _: None) -> Any:
    return (None,) * 6 if grad is None else _scan_backward(grad, *ctx.saved_tensors)


_scan.register_autograd(_differentiate, setup_context=_remember)
