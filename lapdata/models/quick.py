"""The quick network: the frozen encoder and a light head. models/quick.md describes it."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lapdata.models import losses
from lapdata.models.encoder import PATCH, Encoder
from lapdata.models.layers import resized_logits
from lapdata.models.patch_head import PatchHead
from lapdata.models.segmenter import NetworkOptions, Segmenter, Truth, resized

MOST_FITTED = 2000
"""Frames. Reading more would take the command past a minute."""


class QuickOptions(NetworkOptions):
    pretrained: Literal[True] = True


class QuickNet(Segmenter):
    Options = QuickOptions
    backbone: Encoder

    def __init__(self, options: QuickOptions, class_count: int) -> None:
        super().__init__()
        self.backbone = Encoder()
        self.head = PatchHead(class_count)
        self.objective = nn.Identity()
        self.freeze_first_stage()

    def forward(self, pictures: Tensor) -> Tensor:
        height, width = pictures.shape[-2:]
        patches, _ = self.backbone(F.pad(pictures, (0, -width % PATCH, 0, -height % PATCH)))
        return resized_logits(self.head(patches), pictures).log_softmax(1)

    def loss(self, pictures: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
        log_probabilities = resized(self(pictures), truth.masks)
        alike = torch.ones(log_probabilities.shape[1], device=pictures.device)
        known = losses.marginal(log_probabilities, truth)
        return losses.focal_loss(known, truth.masks, alike, 0), log_probabilities

    def freeze_first_stage(self) -> None:
        self.backbone.requires_grad_(False)
