"""Vivim's Mamba layer. Clips are (batch, frames, rows, columns, channels) throughout."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lapdata.models.scan import selective_scan

Scan = Literal["Tf", "Tb", "S"]
"""Frame after frame; the reverse of that; and position after position, all frames at each."""

_STATES = 16
_CAUSAL_WIDTH = 4
_FIRST_STEPS = 0.001, 0.1


def _linear(inputs: int, outputs: int, bias: bool = False) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias)
    nn.init.trunc_normal_(layer.weight, std=0.02)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Branch(nn.Module):
    """One scan, along (batch, length, channels) tokens."""

    def __init__(self, channels: int, rank: int) -> None:
        super().__init__()
        # As a picture one pixel high, tokens are channels last already, which is far quicker
        # than Conv1d.
        self.causal = nn.Conv2d(channels, channels, (1, _CAUSAL_WIDTH), groups=channels)
        self.select = _linear(channels, rank + 2 * _STATES)
        self.step = nn.Linear(rank, channels)
        self.log_decay = nn.Parameter(torch.arange(1.0, _STATES + 1).log().repeat(channels, 1))
        self.skip = nn.Parameter(torch.ones(channels))
        # With no bias, the steps would be so long that the state fades within a few tokens.
        steps = torch.empty(channels).uniform_(*map(math.log, _FIRST_STEPS)).exp()
        self.step.bias = nn.Parameter(steps.expm1().log())

    def forward(self, tokens: Tensor) -> Tensor:
        row = F.pad(tokens, (0, 0, _CAUSAL_WIDTH - 1, 0))[:, None].permute(0, 3, 1, 2)
        u = F.silu(self.causal(row)).permute(0, 2, 3, 1).flatten(1, 2)
        low_rank, b, c = self.select(u).split([self.step.in_features, _STATES, _STATES], -1)
        delta = F.softplus(self.step(low_rank))
        return selective_scan(u, delta, -self.log_decay.exp(), b, c, self.skip)


class Mixer(nn.Module):
    def __init__(self, channels: int, scans: Sequence[Scan]) -> None:
        super().__init__()
        inner, rank = 2 * channels, math.ceil(channels / 16)
        self.values, self.gate = _linear(channels, inner), _linear(channels, inner)
        self.branches = nn.ModuleDict({scan: Branch(inner, rank) for scan in scans})
        self.out = _linear(inner, channels)

    def _scanned(self, scan: str, values: Tensor) -> Tensor:
        """Of (batch, frames, positions, channels), in that order again."""
        branch: Callable[[Tensor], Tensor] = self.branches[scan]
        if scan == "S":
            by_position = values.transpose(1, 2)
            return branch(by_position.flatten(1, 2)).view(by_position.shape).transpose(1, 2)
        tokens = values.flatten(1, 2)
        result = branch(tokens) if scan == "Tf" else branch(tokens.flip(1)).flip(1)
        return result.view(values.shape)

    def forward(self, clips: Tensor) -> Tensor:
        tokens = clips.flatten(2, 3)
        values = self.values(tokens)
        first, *others = (self._scanned(scan, values) for scan in self.branches)
        gated = F.silu(self.gate(tokens)) * sum(others, first)
        # The branches' mean, divided where it is cheap.
        return F.linear(gated, self.out.weight / len(self.branches)).view(clips.shape)


class ClipConvolution(nn.Module):
    """A depthwise 3×3×3 convolution, as one of 3×3 for each of three times.

    On a CPU, Conv3d's depthwise backward pass is many times slower.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.before, self.now, self.after = (
            nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=bias)
            for bias in (False, True, False)
        )

    def forward(self, clips: Tensor) -> Tensor:
        pictures = clips.flatten(0, 1).permute(0, 3, 1, 2)
        before, now, after = (
            part(pictures).permute(0, 2, 3, 1).view(clips.shape)
            for part in (self.before, self.now, self.after)
        )
        # A negative pad cuts, so each of these shifts by a frame.
        later, earlier = (0,) * 6 + (1, -1), (0,) * 6 + (-1, 1)
        joined: Tensor = F.pad(before, later).add_(now).add_(F.pad(after, earlier))
        return joined


class MambaLayer(nn.Module):
    def __init__(self, channels: int, scans: Sequence[Scan]) -> None:
        super().__init__()
        self.mixer_norm, self.mixer = nn.LayerNorm(channels), Mixer(channels, scans)
        self.feed = nn.Sequential(
            nn.LayerNorm(channels),
            _linear(channels, 4 * channels, bias=True),
            ClipConvolution(4 * channels),
            nn.GELU(),
        )
        self.feed_out = _linear(4 * channels, channels, bias=True)

    def forward(self, clips: Tensor) -> Tensor:
        mixed = clips + self.mixer(self.mixer_norm(clips))
        fed: Tensor = mixed + self.feed_out(self.feed(mixed))
        return fed

    def start_as_identity(self) -> None:
        """So that pretrained layers after this one first get what they were trained on."""
        nn.init.zeros_(self.mixer.out.weight)
        nn.init.zeros_(self.feed_out.weight)
