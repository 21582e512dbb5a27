"""The definition of the scan, a step at a time: the oracle for every fast implementation."""

import torch
from torch import Tensor


def scan_by_loop(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    state = u.new_zeros(len(u), *a.shape)
    outputs = []
    steps = (tensor.unbind(1) for tensor in (u[..., None], delta[..., None], b, c))
    for u_t, delta_t, b_t, c_t in zip(*steps, strict=True):
        state = torch.exp(delta_t * a) * state + delta_t * u_t * b_t[:, None]
        outputs.append((state * c_t[:, None]).sum(-1))
    return torch.stack(outputs, 1) + d * u
