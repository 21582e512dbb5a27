"""A Numba type for 32 floats at once, which LLVM maps to any processor's vector registers.

Numba's own vectoriser keeps nothing in registers from one loop to the next, and sums across
channels only under flags that also let it drop NaN. The last axis of an array holds the lanes:
`load(array, (i, j))` is `array[i, j, :]`. Nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.containers import BaseTuple
from numba.extending import intrinsic, models, overload, register_model

LANES = 32

_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class Lanes(types.Type):
    pass


@register_model(Lanes)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


_lanes = Lanes("lanes")


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, values[0])
    several = isinstance(index_type, BaseTuple)
    index = cgutils.unpack_tuple(builder, values[1]) if several else [values[1]]
    first = cgutils.get_item_pointer(
        context, builder, array_type, array, [*index, index[0].type(0)]
    )
    return builder.bitcast(first, _FLOATS.as_pointer())


def _picked(builder: Any, vector: Any, places: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), places)
    return builder.shuffle_vector(vector, vector, mask)


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with each plain number repeated in all lanes."""
    vectors = []
    for kind, value in zip(signature.args, values, strict=True):
        if kind != _lanes:
            number = context.cast(builder, value, kind, types.float32)
            first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
            value = _picked(builder, first, [0] * LANES)
        vectors.append(value)
    return vectors


def _on_lanes(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, *call: emit(builder, *_vectors(context, builder, *call))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _lanes(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, index, _lanes), emit


@intrinsic
def spread(_: Any, number: Any) -> Any:
    return _lanes(number), _on_lanes(lambda builder, vector: vector)


@intrinsic
def total(_: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        while half := vector.type.count // 2:
            low, high = (_picked(builder, vector, [*range(i, i + half)]) for i in (0, half))
            vector = builder.fadd(low, high, flags=["contract"])
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(value), _on_lanes(emit)


@intrinsic
def at_least(_: Any, value: Any, floor: Any) -> Any:
    """NaN stays NaN."""

    def emit(builder: Any, vector: Any, floors: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", vector, floors), floors, vector)

    return _lanes(value, floor), _on_lanes(emit)


@intrinsic
def flushed(_: Any, value: Any) -> Any:
    """Without subnormal numbers, in which a fading state sticks and which are slow on Intel's."""

    def emit(builder: Any, vector: Any) -> Any:
        tiny = float(np.finfo(np.float32).tiny)
        below = builder.fcmp_ordered("<", vector, _FLOATS([tiny] * LANES))
        above = builder.fcmp_ordered(">", vector, _FLOATS([-tiny] * LANES))
        return builder.select(builder.and_(below, above), _FLOATS(None), vector)

    return _lanes(value), _on_lanes(emit)


@intrinsic
def low_bits_as_exponent(_: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        bits = builder.shl(builder.bitcast(vector, _INTEGERS), _INTEGERS([23] * LANES))
        return builder.bitcast(bits, _FLOATS)

    return _lanes(value), _on_lanes(emit)


def _define(operation: Any, instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        # A product may fuse with a sum. Nothing is reordered.
        return getattr(builder, instruction)(left, right, flags=["contract"])

    apply = intrinsic(lambda _, left, right: (_lanes(left, right), _on_lanes(emit)))
    overload(operation)(
        lambda left, right: (
            (lambda left, right: apply(left, right)) if _lanes in (left, right) else None
        )
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
