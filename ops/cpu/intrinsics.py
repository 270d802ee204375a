"""Lets Numba's kernels call traced functions, and do arithmetic on vectors.

Numba sees a call as one instruction, whatever the function does, so it has nothing inside to type or to lower.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model
from numba.np.numpy_support import as_dtype, from_dtype

from symrt.ops.cpu import traced
from symrt.ops.cpu.numba_target import target

_OPERATORS = "add iadd sub isub mul imul truediv itruediv lt le gt ge eq ne and_ iand or_ ior neg invert"


class VectorType(types.Type):
    """`lanes` numbers or, if `dtype` is boolean, a mask."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype}, {lanes})")


class SpanType(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"span({lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, traced.llvm_type(as_dtype(vector.dtype), vector.lanes))


@register_model(SpanType)
class _SpanModel(models.PrimitiveModel):
    def __init__(self, manager: Any, span: SpanType) -> None:
        super().__init__(manager, span, traced.llvm_type(traced.INT64))


def teach_numba() -> None:
    """The functions that have been marked `inlined` since the last call."""
    while traced.new_to_numba:
        function = traced.new_to_numba.pop()
        _teach(function, [(types.VarArg(types.Any),)], takes_constants="int" in function.__annotations__.values())


def _teach(function: Any, patterns: Sequence[Any], takes_constants: bool = False, needs_vector: bool = False) -> None:
    class Typing(AbstractTemplate):
        key, prefer_literal = function, takes_constants

        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            if keywords or (needs_vector and VectorType not in map(type, kinds)):
                return None
            return _result_type(function, tuple(kinds))(*kinds)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _trace(function, context, builder, signature.args, values)[1]

    infer_global(function, types.Function(Typing))
    for pattern in patterns:
        lower_builtin(function, *pattern)(lower)


@functools.cache
def _result_type(function: Any, kinds: tuple[Any, ...]) -> Any:
    """It is found by tracing the function into code that is thrown away."""
    context = target.target_context
    scratch = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), map(context.get_value_type, kinds)), "scratch")
    return _trace(function, context, ir.IRBuilder(scratch.append_basic_block()), kinds, scratch.args)[0]


def _trace(function: Any, context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, Any]:
    """The result's type and value, as Numba has them."""
    with traced.tracing(builder):
        result = function(*(_from_numba(context, kind, value) for kind, value in zip(kinds, values)))
        if result is None:
            return types.void, context.get_dummy_value()
        if isinstance(result, traced.Span):
            return SpanType(result.lanes), traced.convert(result.length, traced.INT64).ir
        dtype = from_dtype(result.dtype)
        if isinstance(result, traced.Traced):
            return VectorType(dtype, result.lanes) if result.lanes else dtype, result.ir
        array = types.Array(dtype, 1, "C")
        empty = context.get_constant_null(array)
        return array, context.data_model_manager[array].set(builder, empty, result.ir, "data")


def _from_numba(context: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.Array):
        data = context.data_model_manager[kind].get(traced.builder(), value, "data")
        return traced.Pointer(data, as_dtype(kind.dtype))
    if isinstance(kind, SpanType):
        return traced.Span(traced.Traced(value, traced.INT64), kind.lanes)
    if isinstance(kind, types.DTypeSpec):
        return as_dtype(kind.dtype)
    return traced.Traced(value, as_dtype(kind.dtype if isinstance(kind, VectorType) else kind))


_WITH_A_VECTOR = (VectorType,), (VectorType, types.Any), (types.Number, VectorType)
for _name in _OPERATORS.split():
    _teach(getattr(operator, _name), _WITH_A_VECTOR, needs_vector=True)
