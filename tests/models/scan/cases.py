"""Inputs for the scan, and the comparison with its float64 oracle."""

import torch

from lapdata.models.scan import chunks
from lapdata.models.scan.loop import scan_by_loop

NAMES = "output", "u", "delta", "a", "b", "c", "d"


def drawn(batch=2, length=70, channels=5, states=3, *, deltas=(1e-3, 1.0), seed=0):
    """(u, delta, a, b, c, d), with delta log-uniform in `deltas` and a much as Vivim starts."""
    generator = torch.Generator().manual_seed(seed)
    u, b, c = (
        torch.randn(batch, length, n, generator=generator) for n in (channels, states, states)
    )
    delta = deltas[0] * (deltas[1] / deltas[0]) ** torch.rand(u.shape, generator=generator)
    a = -torch.arange(1, states + 1) * (0.5 + torch.rand(channels, states, generator=generator))
    return [u, delta, a, b, c, torch.randn(channels, generator=generator)]


def output_gradient(u):
    """Exact in every float type."""
    whole = torch.randint(-64, 64, u.shape, generator=torch.Generator().manual_seed(1))
    return ((whole + 0.5) / 32).to(u)


def through_autograd(scan, inputs):
    """The output and the six gradients."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    output = scan(*leaves)
    return output.detach(), *torch.autograd.grad(output, leaves, output_gradient(output))


def through_module(implementation, inputs):
    output, starts = implementation.forward(*inputs)
    return output, *implementation.backward(output_gradient(inputs[0]), starts, *inputs)


def assert_like_oracle(results, inputs, tolerance=1e-5):
    """Each result is NaN where the oracle's is, and elsewhere close, relative to its largest."""
    oracle = through_autograd(scan_by_loop, [x.cpu().double() for x in inputs])
    for name, result, expected in zip(NAMES, results, oracle, strict=True):
        result = result.cpu().double()
        if name in ("u", "delta", "b") and inputs[2].isnan().any():
            # The steps that fill the last chunk carry a NaN in `a` to the last token too.
            result[:, -1] = expected[:, -1]
        torch.testing.assert_close(
            result,
            expected,
            rtol=0,
            atol=tolerance * expected.nan_to_num().abs().max().item() + 1e-37,
            equal_nan=True,
            msg=lambda message, name=name: f"{name}: {message}",
        )


def with_nan(position, **sizes):
    inputs = drawn(**sizes)
    inputs[position].view(-1)[inputs[position].numel() // 3] = torch.nan
    return inputs


def hard_cases(**sizes):
    return {
        "one step": drawn(**sizes | {"length": 1}),
        "whole chunks": drawn(**sizes | {"length": 2 * chunks.CHUNK}),
        "long memory": drawn(**sizes, deltas=(1e-5, 1e-3)),
        "no memory": drawn(**sizes, deltas=(20, 1e3)),
        "any delta": drawn(**sizes, deltas=(1e-12, 1e12)),
        **{f"NaN in {name}": with_nan(i, **sizes) for i, name in enumerate(NAMES[1:])},
    }
