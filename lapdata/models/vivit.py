"""ViViT, whose attention spans all the patches of a clip, with a light decoder."""

from pathlib import Path

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from lapdata.models.backbones import STRIDES
from lapdata.models.clip_segmenter import ClipOptions, ClipSegmenter
from lapdata.models.encoder import CHANNELS, PATCH, Encoder
from lapdata.models.layers import convolution

_HEADS = 6
_TUBELETS = "embeddings.patch_embeddings.projection"


class VivitOptions(ClipOptions):
    blocks: int = Field(default=12, ge=1, le=12)
    patches: int = Field(default=16, ge=2, le=37)
    channels: int = Field(default=64, ge=16, le=512)


def _enlarging(inputs: int, outputs: int) -> nn.Sequential:
    doubling = nn.Upsample(scale_factor=2, mode="bilinear")
    return nn.Sequential(doubling, *convolution(inputs, outputs, 3))


class Vivit(ClipSegmenter):
    """It stretches any input to `patches` a side. A tubelet is one frame long, so that each frame
    has tokens of its own to decode."""

    Options = VivitOptions

    def __init__(self, options: VivitOptions, class_count: int) -> None:
        from transformers import VivitConfig, VivitModel  # Takes seconds.

        super().__init__(options)
        self._patches, channels = options.patches, options.channels
        config = VivitConfig(
            image_size=PATCH * options.patches,
            num_frames=options.frames,
            tubelet_size=(1, PATCH, PATCH),
            hidden_size=CHANNELS,
            num_hidden_layers=options.blocks,
            num_attention_heads=_HEADS,
            intermediate_size=4 * CHANNELS,
            hidden_act="gelu",
        )
        self.backbone = VivitModel(config, add_pooling_layer=False)
        self.decoder = nn.Sequential(
            nn.Conv2d(CHANNELS, channels, 1),
            _enlarging(channels, channels),
            _enlarging(channels, channels),
            nn.Conv2d(channels, class_count, 1),
        )

    def maps(self, pictures: Tensor, frames: int, wanted: Tensor) -> Tensor:
        square = F.interpolate(pictures, PATCH * self._patches, mode="bilinear", antialias=True)
        tokens = self.backbone(torch.unflatten(square, 0, (-1, frames))).last_hidden_state[:, 1:]
        patches = tokens.reshape(-1, self._patches, self._patches, CHANNELS)[wanted]
        logits = self.decoder(patches.permute(0, 3, 1, 2))
        return F.interpolate(
            logits, [side // STRIDES[0] for side in pictures.shape[-2:]], mode="bilinear"
        )

    def load_pretrained(self, weights: Path | None) -> None:
        """As ViViT's authors do, start from a transformer for pictures: here DINOv2."""
        encoder = Encoder(len(self.backbone.layers))
        encoder.load_pretrained(weights)
        theirs = encoder.vit.state_dict()
        first, grid = theirs["pos_embed"][:, :1], theirs["pos_embed"][:, 1:].mT
        grid = torch.unflatten(grid, 2, (round(grid.shape[2] ** 0.5), -1))
        grid = F.interpolate(grid, self._patches, mode="bicubic", antialias=True).flatten(2).mT
        ours = {
            "embeddings.cls_token": theirs["cls_token"],
            "embeddings.position_embeddings": torch.cat([first, *[grid] * self.clip_frames], 1),
            f"{_TUBELETS}.weight": theirs["patch_embed.proj.weight"][:, :, None],
            f"{_TUBELETS}.bias": theirs["patch_embed.proj.bias"],
        }
        for part in ("weight", "bias"):
            ours[f"layernorm.{part}"] = theirs[f"norm.{part}"]
            for number in range(len(self.backbone.layers)):
                layer = _as_vivit_layer(theirs, f"blocks.{number}", part)
                ours |= {f"layers.{number}.{name}.{part}": value for name, value in layer.items()}
        self.backbone.load_state_dict(ours)

    def freeze_first_stage(self) -> None:
        self.backbone.get_submodule(_TUBELETS).requires_grad_(False)


def _as_vivit_layer(dinov2: dict[str, Tensor], block: str, part: str) -> dict[str, Tensor]:
    def of(layer: str) -> Tensor:
        return dinov2[f"{block}.{layer}.{part}"]

    def scaled(layer: str, scale: str) -> Tensor:
        """ViViT has no layer scales, so they go into the layer before."""
        return torch.einsum("o...,o->o...", of(layer), dinov2[f"{block}.{scale}.gamma"])

    projections = (f"attention.{name}_proj" for name in "qkv")
    return dict(zip(projections, of("attn.qkv").chunk(3), strict=True)) | {
        "layernorm_before": of("norm1"),
        "attention.o_proj": scaled("attn.proj", "ls1"),
        "layernorm_after": of("norm2"),
        "mlp.fc1": of("mlp.fc1"),
        "mlp.fc2": scaled("mlp.fc2", "ls2"),
    }
