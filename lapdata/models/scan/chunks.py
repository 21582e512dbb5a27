"""What the implementations agree on: the state is kept only where a chunk of steps starts."""

from torch import Tensor

CHUNK = 32

# Of u, delta, a, b, c and d.
Gradients = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]


def starts_shape(u: Tensor, a: Tensor) -> tuple[int, int, int, int]:
    """(batch, chunks, states, channels)"""
    batch, length, channels = u.shape
    return batch, (length + CHUNK - 1) // CHUNK, a.shape[1], channels
