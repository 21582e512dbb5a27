"""Forms of two ONNX operators that give the same values, and that a CPU runs faster.

A 3×3 convolution becomes Winograd's (Lavin and Gray, arXiv 1509.09308): a tile of the map and the
kernel are transformed so that 4×4 outputs take 36 products instead of 144.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray

_LEAST_CHANNELS = 64
"""With fewer, the transforms cost more than they save."""
_LEAST_TILES = 16
"""With fewer, reading the larger kernels takes longer than the products."""
_MOST_BATCHED_CHANNELS = 128
"""A batched product lays its kernels out anew for each frame, and a single one only once."""
_PLAIN = {"strides": [1, 1], "dilations": [1, 1], "group": 1}
_POINTS = {4: (0, 1, -1, 2, -2), 2: (0, 1, -1)}
"""For each side of an output tile, where the polynomials are evaluated (and at infinity)."""


@dataclass(frozen=True, slots=True)
class _Transforms:
    """Each matrix acts along one side of a tile."""

    of_input: NDArray[np.float32]
    of_kernel: NDArray[np.float32]
    of_output: NDArray[np.float32]


def _transforms(tile: int) -> _Transforms:
    def evaluation(terms: int) -> NDArray[np.float64]:
        return np.vstack([np.vander(_POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return _Transforms(*(matrix.astype(np.float32) for matrix in matrices))


class _Writer:
    """Collects the nodes that replace one node. A str names a value; all else is a constant."""

    def __init__(self, replaced: onnx.NodeProto) -> None:
        self._result = replaced.output[0]
        self._nodes: list[onnx.NodeProto] = []

    def __call__(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        names = [
            item
            if isinstance(item, str)
            else self("Constant", value=onnx.numpy_helper.from_array(np.asarray(item)))
            for item in inputs
        ]
        output = f"{self._result}/{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def nodes(self) -> list[onnx.NodeProto]:
        self._nodes[-1].output[0] = self._result
        return self._nodes


def _winograd(node: onnx.NodeProto, shape: Sequence[int], tile: int) -> list[onnx.NodeProto]:
    maps, kernels, *bias = node.input
    _, channels, height, width = shape
    transforms, span = _transforms(tile), tile + 2
    down, across = -(-height // tile), -(-width // tile)
    # Each tile's pixels, as (span, span, down, across). What lies outside reads a row of zeros.
    y, x, row, column = np.ogrid[-1 : span - 1, -1 : span - 1, :down, :across]
    y, x = y + tile * row, x + tile * column
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    to_tiles = np.where(inside, y * width + x, height * width)
    y, x = np.ogrid[:height, :width]
    to_pixels = ((y % tile * tile + x % tile) * down + y // tile) * across + x // tile

    op = _Writer(node)

    def transformed(squares: str, matrix: NDArray[np.float32], *new_shape: int) -> str:
        """Along both of the first two axes."""
        new, old = matrix.shape
        by_rows = op("MatMul", matrix, op("Reshape", squares, [old, -1]))
        return op(
            "Reshape", op("MatMul", matrix, op("Reshape", by_rows, [new, old, -1])), new_shape
        )

    # The runtime works this part out once, as it loads the model.
    kernels = op("Transpose", kernels, perm=[2, 3, 1, 0])
    kernels = transformed(kernels, transforms.of_kernel, span**2, channels, -1)
    # It also cancels the transposes between one convolution and the next.
    pixels = op("Reshape", op("Transpose", maps, perm=[0, 2, 3, 1]), [-1, channels])
    pixels = op("Concat", pixels, np.zeros((1, channels), np.float32), axis=0)
    tiles = transformed(op("Gather", pixels, to_tiles), transforms.of_input, span**2, -1, channels)
    if channels <= _MOST_BATCHED_CHANNELS:
        tiles = op("MatMul", tiles, kernels)
    else:
        pairs = ((op("Gather", tiles, i), op("Gather", kernels, i)) for i in range(span**2))
        tiles = op("Concat", *(op("MatMul", *pair) for pair in pairs), axis=0)
    tiles = transformed(tiles, transforms.of_output, tile**2 * down * across, -1)
    pixels = op("Gather", tiles, to_pixels[None])
    op("Transpose", op("Add", pixels, *bias) if bias else pixels, perm=[0, 3, 1, 2])
    return op.nodes()


def _log_softmax(node: onnx.NodeProto, axis: int) -> list[onnx.NodeProto]:
    """Whole planes at a time. The runtime's own goes pixel by pixel."""
    op = _Writer(node)
    shifted = op("Sub", node.input[0], op("ReduceMax", node.input[0], [axis]))
    op("Sub", shifted, op("Log", op("ReduceSum", op("Exp", shifted), [axis])))
    return op.nodes()


def _faster(
    node: onnx.NodeProto, shapes: dict[str, list[int]], winograd: bool
) -> list[onnx.NodeProto]:
    given = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    if node.op_type == "LogSoftmax":
        return _log_softmax(node, given.get("axis", -1))
    if not winograd or node.op_type != "Conv":
        return [node]
    if given.get("pads") != [1] * 4 or _PLAIN | given != given | _PLAIN:
        return [node]
    shape, kernel = (shapes.get(name, [0]) for name in node.input[:2])
    if shape[0] != 1 or kernel[2:] != [3, 3] or min(kernel[:2]) < _LEAST_CHANNELS:
        return [node]
    for tile in _POINTS:
        if shape[2] * shape[3] >= _LEAST_TILES * tile**2:
            return _winograd(node, shape, tile)
    return [node]


def speed_up(model: onnx.ModelProto, *, winograd: bool = True) -> None:
    """Rewrite, in place, a model of operator set 18 or later whose shapes are fixed."""
    graph = model.graph
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer} | {
        value.name: [side.dim_value for side in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info)
    }
    nodes = [new for node in graph.node for new in _faster(node, shapes, winograd)]
    graph.ClearField("node")
    graph.node.extend(nodes)
