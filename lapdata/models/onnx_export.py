"""A trained network as an ONNX model. Importing this takes a second, and an export several."""

import json
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from lapdata.domain.errors import LapdataError
from lapdata.domain.merging import Merge
from lapdata.models.onnx_rewrites import speed_up
from lapdata.models.segmenter import Segmenter, Size, normalised, resized

_OPERATOR_SET = 18


class _AtInputSize(nn.Module):
    """From (height, width, 3) RGB to (classes, height, width) probabilities."""

    def __init__(self, network: Segmenter) -> None:
        super().__init__()
        self.network = network

    def forward(self, picture: Tensor) -> Tensor:
        log_probabilities: Tensor = self.network(normalised(picture[None]))
        return log_probabilities.exp()[0]


class _AtAnySize(nn.Module):
    """All that a Predictor does: shrink, predict, merge classes and enlarge."""

    def __init__(self, network: Segmenter, size: Size, merge: Merge) -> None:
        super().__init__()
        self.small, self._size = _AtInputSize(network), size
        self._targets = merge.table.tolist()

    def forward(self, picture: Tensor) -> Tensor:
        planes = picture.permute(2, 0, 1).float()
        down, across = map(_area_weights, planes.shape[1:], self._size[::-1], strict=True)
        coarse = self.small((down @ planes @ across.T).round().permute(1, 2, 0))
        classes = len(coarse)
        merging = torch.arange(classes)[:, None] == torch.tensor(self._targets[:classes])
        merged = (merging.float() @ coarse.flatten(1)).view_as(coarse)
        return resized(merged[None], planes)[0]


def _area_weights(old: int, new: int) -> Tensor:
    """(new, old): the share of each new pixel that each old one covers. ONNX has no such resize."""
    # In units of 1 / new of an old pixel, every edge is a whole number.
    olds, news = torch.arange(old) * new, torch.arange(new)[:, None] * old
    overlap = torch.minimum(olds + new, news + old) - torch.maximum(olds, news)
    covered = overlap.clamp(min=0).float()
    return covered / covered.sum(1, keepdim=True)


def _exported(module: nn.Module, size: Size, dynamic_shapes: Any = None) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(),
                (torch.zeros(size[1], size[0], 3, dtype=torch.uint8),),
                input_names=["picture"],
                output_names=["probabilities"],
                dynamic_shapes=dynamic_shapes,
                opset_version=_OPERATOR_SET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise LapdataError(f"torch cannot export this network to ONNX: {cause}") from error
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    _forget_sources(model.graph)
    return model


def _forget_sources(graph: onnx.GraphProto) -> None:
    """The exporter notes a stack trace, with this machine's paths, on every node."""
    values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for part in (graph, *graph.node, *values):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _forget_sources(attribute.g)


def cpu_model(network: Segmenter, size: Size) -> bytes:
    """For pictures of `size` alone, in the form that ONNX Runtime runs fastest on a CPU."""
    model = _exported(_AtInputSize(network), size)
    # With AVX-512 products are so cheap that Winograd's transforms cost more than they save.
    speed_up(model, winograd=torch.backends.cpu.get_cpu_capability() != "AVX512")
    return bytes(model.SerializeToString())


def portable_model(network: Segmenter, size: Size, merge: Merge) -> bytes:
    """For pictures of any size, in plain operators, with the classes in its metadata."""
    sides = {0: torch.export.Dim("height"), 1: torch.export.Dim("width")}
    model = _exported(_AtAnySize(network, size, merge), size, (sides,))
    model.doc_string = (
        "picture: (height, width, 3) RGB, uint8. probabilities: (classes, height, width), float32, "
        "where channel k is class k. For research; not for guiding surgery."
    )
    classes = {item.id: item.name for item in merge.classes}
    onnx.helper.set_model_props(model, {"classes": json.dumps(classes)})
    return bytes(model.SerializeToString())
