"""The frozen DINOv2 encoder, and its features of a workspace's frames, computed once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from lapdata.domain.arrays import Picture
from lapdata.domain.errors import InputError
from lapdata.domain.progress import Progress, no_progress
from lapdata.models.backbones import pretrained_file
from lapdata.models.devices import choose_device
from lapdata.models.segmenter import Size, network_input, shrunk
from lapdata.store.cache import Entry, FrameCache, Source
from lapdata.store.recorded import checksum_of
from lapdata.system.executor import LOCAL, Executor, Once

ENCODER = "facebook/dinov2-small"
_PUBLISHED_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
PATCH = 14
"""Pixels on a side. Both sides of an input size are multiples of it."""
CHANNELS = 384
FEATURE_SIZE: Size = (448, 252)
"""Selection and the quick recipe share this size, and so their cached features."""

_CPU_PATCHES, _GPU_PATCHES = 1200, 20_000
"""In a batch."""

_BLOCK_NAMES = {
    "norm1": "norm1",
    "attn.proj": "attention.output.dense",
    "norm2": "norm2",
    "mlp.fc1": "mlp.fc1",
    "mlp.fc2": "mlp.fc2",
}
"""timm's name for a block's layer, and the published file's."""


@dataclass(frozen=True, slots=True)
class Features:
    """`patches` is (rows, columns, CHANNELS). `embedding` is the class token, (CHANNELS,).

    Neither is scaled to unit length.
    """

    patches: NDArray[np.float32]
    embedding: NDArray[np.float32]


class Encoder(nn.Module):
    """Get one from `Encoder.load`. A bare `Encoder()` is random, for a run's weights to fill.

    timm shrinks the position embeddings with antialiasing and transformers without, so their
    features differ a little. Whatever is fitted to these features must be fitted through this.
    """

    def __init__(self, blocks: int = 12) -> None:
        from timm import create_model
        from timm.models.vision_transformer import VisionTransformer

        super().__init__()
        vit = create_model(
            "vit_small_patch14_dinov2", depth=blocks, dynamic_img_size=True, weight_init="skip"
        )
        assert isinstance(vit, VisionTransformer)
        self.vit = vit

    @classmethod
    def load(cls, weights: Path | None, device: str | None = None) -> Encoder:
        """From the hub or the folder `weights`. An InputError says if they cannot be had."""
        encoder = cls()
        encoder.load_pretrained(weights)
        return encoder.to(choose_device(device)).eval().requires_grad_(False)

    def load_pretrained(self, weights: Path | None) -> None:
        file = pretrained_file(ENCODER, weights)
        try:
            self.vit.load_state_dict(_in_timm_names(load_file(file), len(self.vit.blocks)))
        except (KeyError, RuntimeError, SafetensorError) as error:
            raise InputError(f"{file}: does not hold the weights of {ENCODER}") from error

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Patches (batch, rows, columns, CHANNELS) and class tokens, from `network_input`."""
        tokens = self.vit.forward_features(pictures)
        return torch.unflatten(tokens[:, 1:], 1, (pictures.shape[2] // PATCH, -1)), tokens[:, 0]

    def encode_each(
        self, pictures: Iterable[Picture], size: Size = FEATURE_SIZE
    ) -> Iterator[Features]:
        """In order and in batches. Each picture is stretched to `size`."""
        device = next(self.parameters()).device
        room = _CPU_PATCHES if device.type == "cpu" else _GPU_PATCHES
        batch_size = max(1, room * PATCH**2 // (size[0] * size[1]))
        small = (shrunk(picture, size) for picture in pictures)
        for batch in batched(small, batch_size):
            with torch.inference_mode():
                patches, embeddings = self(network_input(np.stack(batch), device))
            yield from map(Features, patches.cpu().numpy(), embeddings.cpu().numpy(), strict=True)


def _in_timm_names(published: dict[str, Tensor], depth: int) -> dict[str, Tensor]:
    """The published file is laid out for transformers, which takes seconds longer to import."""
    state = {
        "cls_token": published["embeddings.cls_token"],
        "pos_embed": published["embeddings.position_embeddings"],
    }
    for part in ("weight", "bias"):
        state[f"patch_embed.proj.{part}"] = published[
            f"embeddings.patch_embeddings.projection.{part}"
        ]
        state[f"norm.{part}"] = published[f"layernorm.{part}"]
    for block in range(depth):
        ours, theirs = f"blocks.{block}", f"encoder.layer.{block}"
        for number in (1, 2):
            state[f"{ours}.ls{number}.gamma"] = published[f"{theirs}.layer_scale{number}.lambda1"]
        for part in ("weight", "bias"):
            for our_name, their_name in _BLOCK_NAMES.items():
                state[f"{ours}.{our_name}.{part}"] = published[f"{theirs}.{their_name}.{part}"]
            state[f"{ours}.attn.qkv.{part}"] = torch.cat(
                [
                    published[f"{theirs}.attention.attention.{name}.{part}"]
                    for name in ("query", "key", "value")
                ]
            )
    return state


class FeatureCache:
    """The encoder's features of a workspace's frames at one size. It loads the encoder only if
    some are missing. Patches are kept in 8 bits, which is 220 kB a frame at FEATURE_SIZE."""

    def __init__(
        self,
        root: Path,
        weights: Path | None,
        size: Size = FEATURE_SIZE,
        device: str | None = None,
        executor: Executor = LOCAL,
    ) -> None:
        encoder = Once(Encoder.load, weights, device)
        name = f"{ENCODER.partition('/')[2]}-{_checksum(weights)[:8]}-{size[0]}x{size[1]}"
        self._whole, self._embeddings = (
            FrameCache(root, kind, partial(_entries, encoder, size, kept), executor=executor)
            for kind, kept in ((name, _packed), (f"{name}-embedding", _embedding_alone))
        )

    def has(self, source: Source) -> bool:
        return self._whole.has(source)

    def fill(self, sources: Sequence[Source], progress: Progress = no_progress) -> None:
        self._whole.fill(sources, "Encoding frames", progress)

    def get(self, source: Source) -> Features:
        """`fill` first where there are many: it works in batches."""
        entry = self._whole.get(source)
        return Features(entry["patches"] * entry["scales"], entry["embedding"].astype(np.float32))

    def embeddings(
        self, sources: Sequence[Source], progress: Progress = no_progress
    ) -> NDArray[np.float32]:
        """(sources, CHANNELS), for callers that want no patches: under 1 kB a frame is kept."""
        self._embeddings.fill(sources, "Encoding frames", progress)
        rows = [self._embeddings.get(source)["embedding"] for source in sources]
        return np.array(rows, np.float32).reshape(-1, CHANNELS)


def _checksum(weights: Path | None) -> str:
    """Of the weights in use. The hub is not asked, so that cached features serve offline."""
    if weights is None:
        return _PUBLISHED_SHA256
    return checksum_of(pretrained_file(ENCODER, weights))


def _entries(
    encoder: Once[Encoder],
    size: Size,
    kept: Callable[[Features], Entry],
    pictures: Iterable[Picture],
) -> Iterator[Entry]:
    return map(kept, encoder().encode_each(pictures, size))


def _embedding_alone(features: Features) -> Entry:
    return {"embedding": features.embedding.astype(np.float16)}


def _packed(features: Features) -> Entry:
    scales = np.abs(features.patches).max(-1, keepdims=True) / 127
    return {
        "patches": np.rint(features.patches / scales).astype(np.int8),
        "scales": scales,
        "embedding": features.embedding.astype(np.float16),
    }
