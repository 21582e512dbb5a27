"""Backbones from timm, and the files that hold their pretrained weights.

timm takes over a second to import, so it waits until a network is built, here as elsewhere.
"""

from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)
from safetensors import SafetensorError
from torch import Tensor, nn

from lapdata.domain.errors import InputError, UsageError, WeightsError
from lapdata.store.fetched import WEIGHTS_FILE, damage_in, how_to_fetch

STRIDES = (4, 8, 16, 32)


def pretrained_file(repository: str, weights: Path | None) -> Path:
    """A hub repository's weights: in `weights/REPOSITORY/` if a folder is named, else fetched."""
    if weights is not None:
        file = weights / repository / WEIGHTS_FILE
        if damage := damage_in(file.parent) if file.is_file() else f"{file} is missing":
            raise WeightsError(f"{damage}; {how_to_fetch(repository)}")
        return file
    try:
        if not isinstance(try_to_load_from_cache(repository, WEIGHTS_FILE), str):
            # With no network this fails at once. The download has no option not to retry.
            url = hf_hub_url(repository, WEIGHTS_FILE)
            get_hf_file_metadata(url, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT)
        return Path(hf_hub_download(repository, WEIGHTS_FILE))
    except Exception as error:  # The hub passes on its HTTP client's errors, which share no base.
        raise WeightsError(
            f"the pretrained weights {repository} cannot be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Run `lapdata fetch DIR` where there is internet, copy DIR "
            'here, and name it in LAPDATA_OFFLINE or as `offline = "DIR"` in lapdata.toml'
        ) from error


def timm_repository(backbone: str) -> str:
    import timm

    try:
        source = timm.models.get_pretrained_cfg(backbone)
    except RuntimeError:  # It has no such model, or no such tag.
        source = None
    if source is None or not source.hf_hub_id:
        raise UsageError(f'timm has no weights for "{backbone}"; set `pretrained = false`')
    return str(source.hf_hub_id)


class Backbone(nn.Module):
    """Any timm model's feature maps at `strides`. With `dilated`, the last keeps stride 16."""

    def __init__(
        self, name: str, strides: tuple[int, ...] = STRIDES, dilated: bool = False
    ) -> None:
        import timm

        super().__init__()
        self._name = name
        unusable = f'the backbone "{name}" is not a timm model with maps at strides {strides}'
        if not timm.is_model(name):  # Also keeps timm from fetching a model's description.
            raise UsageError(unusable)
        try:
            stages: Any = timm.create_model(name, features_only=True)
            self._picked = [stages.feature_info.reduction().index(stride) for stride in strides]
            if dilated:
                stages = timm.create_model(name, features_only=True, output_stride=16)
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise UsageError(unusable) from error
        if getattr(stages, "output_fmt", "NCHW") != "NCHW":
            raise UsageError(f'the backbone "{name}" puts channels last in its maps; take another')
        self.stages: nn.Module = stages
        self.channels: list[int] = [stages.feature_info.channels()[i] for i in self._picked]

    def forward(self, pictures: Tensor) -> list[Tensor]:
        maps = self.stages(pictures)
        return [maps[index] for index in self._picked]

    def load_pretrained(self, weights: Path | None) -> None:
        import timm

        try:
            file = pretrained_file(timm_repository(self._name), weights)
        except WeightsError as error:
            raise WeightsError(f"{error}, or use a recipe with `pretrained = false`") from error
        load = partial(
            timm.create_model,
            self._name,
            pretrained=True,
            pretrained_cfg_overlay={"file": str(file)},
        )
        try:
            # Only the whole model loads strictly: features alone would stay random, silently.
            load()
            loaded = load(features_only=True)
        except (SafetensorError, RuntimeError) as error:
            raise InputError(f"{file}: does not hold the weights of {self._name}") from error
        self.stages.load_state_dict(loaded.state_dict())

    def freeze_first_stage(self) -> None:
        """Freeze whatever the map at stride 4 needs, which works for any model's layer names."""
        parameters = list(self.eval().parameters())
        finest = self(parameters[0].new_zeros(1, 3, 64, 64))[-len(STRIDES)]
        gradients = torch.autograd.grad(finest.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is None)
