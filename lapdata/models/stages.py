"""Backbones that can be run a stage at a time, so that other layers can go between."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from lapdata.domain.errors import InputError, UsageError
from lapdata.models.backbones import Backbone, pretrained_file

Between = Callable[[int, Tensor], Tensor]
"""From a stage's number and output to what the next stage, and the decoder, get instead."""

SEGFORMER_SIZES = {
    "segformer-b0": ((32, 64, 160, 256), (2, 2, 2, 2)),
    "segformer-b3": ((64, 128, 320, 512), (3, 4, 18, 3)),
}
"""Each stage's width and blocks."""


class TimmStages(Backbone):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        from timm.models import FeatureListNet

        if not isinstance(self.stages, FeatureListNet):
            raise UsageError(
                f'timm cannot run the backbone "{name}" a stage at a time; '
                "ResNets, ConvNeXts and PVTs are among those that it can"
            )
        names = list(self.stages.return_layers)
        self._last_layers = [names[index] for index in self._picked]

    def staged(self, maps: Tensor, between: Between) -> list[Tensor]:
        outputs: list[Tensor] = []
        for name, layer in self.stages.named_children():
            maps = layer(maps)
            if name in self._last_layers:
                maps = between(len(outputs), maps)
                outputs.append(maps)
        return outputs


class SegformerStages(nn.Module):
    """SegFormer's encoder from `transformers`, without the norm that ends each stage."""

    def __init__(self, name: str, repository: str | None) -> None:
        from transformers import SegformerConfig, SegformerModel  # Takes seconds.

        super().__init__()
        widths, blocks = SEGFORMER_SIZES[name]
        self.channels, self._name, self._repository = list(widths), name, repository
        self._config = SegformerConfig(hidden_sizes=widths, depths=blocks)
        self.stages = _without_last_norms(SegformerModel(self._config))

    def staged(self, maps: Tensor, between: Between) -> list[Tensor]:
        outputs = []
        for number, stage in enumerate(self.stages):
            maps = between(number, stage(maps))
            outputs.append(maps)
        return outputs

    def load_pretrained(self, weights: Path | None) -> None:
        from transformers import SegformerModel

        assert self._repository is not None
        file = pretrained_file(self._repository, weights)
        wrong = f"{file}: does not hold the weights of {self._name}"
        try:
            load: Any = SegformerModel.from_pretrained
            loaded, report = load(
                None, config=self._config, state_dict=load_file(file), output_loading_info=True
            )
        except (SafetensorError, RuntimeError) as error:
            raise InputError(wrong) from error
        if report["missing_keys"]:
            raise InputError(wrong)
        self.stages.load_state_dict(_without_last_norms(loaded).state_dict())

    def freeze_first_stage(self) -> None:
        self.stages[0].requires_grad_(False)


def _without_last_norms(model: Any) -> nn.ModuleList:
    for stage in model.stages:
        stage.layer_norm = nn.Identity()
    return nn.ModuleList(model.stages)
