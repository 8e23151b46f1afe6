"""Products of one vector with a small matrix, in the processor's vector registers.

At these sizes a call to BLAS costs several times its arithmetic, and the compiler keeps a plain loop's sums in memory.
So this gives numba a type of 16 floats, which LLVM maps to whatever registers the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic, models, register_model

_LANES, _SUMS = 16, 4  # floats in a vector; sums under way at once, so that none waits for the last
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)
_intrinsic: Any = intrinsic  # its callers do not pass the first argument, which a type checker cannot know


class _Floats(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Floats")


@register_model(_Floats)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Floats) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(first, _VECTOR.as_pointer())


@_intrinsic
def _zeros(typing: Any) -> Any:
    return _Floats()(), lambda *_: _VECTOR([0.0] * _LANES)


@_intrinsic
def _add_scaled(typing: Any, total: Any, scale: Any, array: Any, at: Any) -> Any:
    """total + scale * array.flat[at : at + 16]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        one = builder.insert_element(_VECTOR(ir.Undefined), values[1], ir.IntType(32)(0))
        each = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), _LANES)([0] * _LANES))
        loaded = builder.load(_address(context, builder, array, *values[2:]), align=4)
        return builder.fadd(values[0], builder.fmul(each, loaded, flags=["contract"]), flags=["contract"])

    return total(total, types.float32, array, types.intp), generate


@_intrinsic
def _store_sum(typing: Any, array: Any, at: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """array.flat[at : at + 16] = a + b + c + d"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        total = builder.fadd(builder.fadd(*values[2:4]), builder.fadd(*values[4:]))
        builder.store(total, _address(context, builder, array, *values[:2]), align=4)

    return types.void(array, types.intp, a, b, c, d), generate


def packed(weights: np.ndarray) -> np.ndarray:
    """[outputs, inputs] as `multiply` takes them: transposed, and padded with zeros."""
    outputs, inputs = weights.shape
    return np.ascontiguousarray(np.pad(weights.T, ((0, -inputs % _SUMS), (0, -outputs % _LANES))), np.float32)


@njit(inline="always")
def multiply(weights: np.ndarray, values: np.ndarray, source: int, target: int) -> None:
    """Read `values` from `source` on, and write the products from `target` on. Nothing checks that there is room."""
    width = weights.shape[1]
    for block in range(0, width, _LANES):
        a, b, c, d = _zeros(), _zeros(), _zeros(), _zeros()
        for i in range(0, len(weights), _SUMS):
            at, x = i * width + block, np.uint64(source + i)
            a = _add_scaled(a, values[x], weights, at)
            b = _add_scaled(b, values[x + np.uint64(1)], weights, at + width)
            c = _add_scaled(c, values[x + np.uint64(2)], weights, at + 2 * width)
            d = _add_scaled(d, values[x + np.uint64(3)], weights, at + 3 * width)
        _store_sum(values, target + block, a, b, c, d)
