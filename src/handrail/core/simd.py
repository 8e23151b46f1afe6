"""For numba: a vector of 16 floats, which LLVM maps to whatever registers the processor has.

Over a few dozen numbers, a plain loop spends its time on set-up and scalar tails, and keeps its sums in memory.
Vectors take +, -, * and /, and a number stands for a vector of its copies. Nothing is reordered, so results do not
depend on how a kernel was optimised. Arrays are contiguous float32, indexed as if flat, and no bound is checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
# Options for a function that only kernels call, which then compiles faster
INNER: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_VECTOR, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
_intrinsic: Any = intrinsic  # its callers do not pass the first argument, which a type checker cannot know


class _Floats(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Floats")


@register_model(_Floats)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Floats) -> None:
        super().__init__(manager, kind, _VECTOR)


def padded(size: int) -> int:
    return size + -size % LANES


def aligned(*shape: int) -> np.ndarray:
    """Not initialised. It starts on a cache line: a vector that straddles two takes twice as long to load or store."""
    memory = np.empty(math.prod(shape) + LANES, np.float32)
    return memory[-memory.ctypes.data // 4 % LANES :][: math.prod(shape)].reshape(shape)


def _on_vectors(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A generator of code that gives `emit` the builder, and each argument as a vector."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def vector(value: Any, kind: Any) -> Any:
            if isinstance(kind, _Floats):
                return value
            number = context.cast(builder, value, kind, types.float32)
            one = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
            return builder.shuffle_vector(one, one, _INTEGERS([0] * LANES))

        return emit(builder, *map(vector, values, signature.args))

    return generate


def _define(function: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda a, b: _Floats() if _Floats() in (a, b) else None)
    for kinds in ((_Floats, _Floats), (_Floats, types.Number), (types.Number, _Floats)):
        lower_builtin(function, *kinds)(_on_vectors(emit))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(getattr(operator, _prefix + _name), getattr(ir.IRBuilder, _instruction))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(vectors))
    return builder.call(get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), vectors)


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(builder: Any, x: Any) -> Any:
        for half in (8, 4, 2, 1):
            lanes = ir.VectorType(ir.IntType(32), half)
            x = combine(builder, *(builder.shuffle_vector(x, x, lanes([*range(at, at + half)])) for at in (0, half)))
        return builder.extract_element(x, ir.IntType(32)(0))

    return _on_vectors(emit)


@_intrinsic
def load(typing: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.bitcast(_address(context, builder, array, *values), _VECTOR.as_pointer()), align=4)

    return _Floats()(array, types.intp), generate


@_intrinsic
def item(typing: Any, array: Any, at: Any) -> Any:
    """One number."""
    return types.float32(array, types.intp), lambda c, builder, _, xs: builder.load(_address(c, builder, array, *xs))


@_intrinsic
def store(typing: Any, array: Any, at: Any, x: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values[:2]), _VECTOR.as_pointer())
        builder.store(values[2], address, align=4)

    return types.void(array, types.intp, _Floats()), generate


@_intrinsic
def full(typing: Any, number: Any) -> Any:
    return _Floats()(number), _on_vectors(lambda _, x: x)


@_intrinsic
def count_from(typing: Any, first: Any) -> Any:
    return _Floats()(first), _on_vectors(lambda builder, x: builder.fadd(x, _VECTOR([*map(float, range(LANES))])))


@_intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, in one instruction where the processor has it."""
    return _Floats()(a, b, c), _on_vectors(lambda builder, *xs: _call(builder, "fmuladd", *xs))


@_intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return _Floats()(a, b), _on_vectors(_larger)


@_intrinsic
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    choose = _on_vectors(lambda builder, a, b, *either: builder.select(builder.fcmp_ordered("<", a, b), *either))
    return _Floats()(a, b, then, otherwise), choose


@_intrinsic
def total(typing: Any, x: Any) -> Any:
    return types.float32(x), _reduction(ir.IRBuilder.fadd)


@_intrinsic
def largest(typing: Any, x: Any) -> Any:
    return types.float32(x), _reduction(_larger)


@_intrinsic
def _as_exponent(typing: Any, x: Any) -> Any:
    """The lowest bits of each float, moved into its exponent."""

    def emit(builder: Any, x: Any) -> Any:
        return builder.bitcast(builder.shl(builder.bitcast(x, _INTEGERS), _INTEGERS([23] * LANES)), _VECTOR)

    return _Floats()(x), _on_vectors(emit)


@njit(forceinline=True, **INNER)
def exp(x: Any) -> Any:
    """To a relative 2e-6, for x up to 80. Below -60 it is 0, so that products stay normal numbers."""
    whole = fma(x, 1.44269504, 1.5 * 2**23 + 127)  # so large that adding it rounds to a whole number
    r = fma(whole - (1.5 * 2**23 + 127), -0.69314718, x)
    series = fma(fma(fma(fma(fma(fma(r, 1 / 720, 1 / 120), r, 1 / 24), r, 1 / 6), r, 0.5), r, 1), r, 1)
    return if_less(x, -60, 0, series * _as_exponent(whole))
