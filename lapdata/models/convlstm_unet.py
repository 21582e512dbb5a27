"""A U-Net with a convolutional LSTM over the clip at its deepest stage."""

import torch
from pydantic import Field
from torch import Tensor, nn

from lapdata.models.baselines import UNet, UNetOptions
from lapdata.models.clip_segmenter import ClipOptions, ClipSegmenter


class ConvLstmOptions(ClipOptions, UNetOptions):
    memory: int = Field(default=128, ge=8, le=1024)


class ConvLstm(nn.Module):
    """Reads (batch, frames, channels, rows, columns) forward in time, and adds what it recalls."""

    def __init__(self, channels: int, memory: int) -> None:
        super().__init__()
        self.from_frame = nn.Conv2d(channels, 4 * memory, 3, padding=1)
        self.from_past = nn.Conv2d(memory, 4 * memory, 3, padding=1, bias=False)
        self.out = nn.Conv2d(memory, channels, 1)

    def forward(self, clips: Tensor) -> Tensor:
        seen = self.from_frame(clips.flatten(0, 1)).unflatten(0, clips.shape[:2])
        states: list[Tensor] = []
        cell = clips.new_zeros(())
        for frame in seen.unbind(1):
            gates = frame + self.from_past(states[-1]) if states else frame
            take, keep, show, new = gates.chunk(4, 1)
            cell = keep.sigmoid() * cell + take.sigmoid() * new.tanh()
            states.append(show.sigmoid() * cell.tanh())
        recalled: Tensor = self.out(torch.stack(states, 1).flatten(0, 1))
        return clips + recalled.view(clips.shape)


class ConvLstmUNet(ClipSegmenter):
    Options = ConvLstmOptions

    def __init__(self, options: ConvLstmOptions, class_count: int) -> None:
        super().__init__(options)
        self.unet = UNet(options, class_count)
        self.lstm = ConvLstm(self.unet.backbone.channels[-1], options.memory)

    @property
    def backbone(self) -> nn.Module:
        return self.unet.backbone

    def maps(self, pictures: Tensor, frames: int, wanted: Tensor) -> Tensor:
        *skips, deepest = self.unet.backbone(pictures)
        deepest = self.lstm(deepest.unflatten(0, (-1, frames))).flatten(0, 1)
        features = self.unet._decode([maps[wanted] for maps in (*skips, deepest)])
        logits: Tensor = self.unet.classes(features)
        return logits
