"""Teaches Numba a vector type with arithmetic. The vectors are LLVM's generic ones, so any processor runs them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

INT32, INT64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    """`lanes` numbers or, if `dtype` is boolean, a mask."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype}, {lanes})")


class Span(types.Type):
    """How many of a vector's `lanes` lie inside an array. A larger count means all of them."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"span({lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


@register_model(Span)
class _SpanModel(models.PrimitiveModel):
    def __init__(self, manager: Any, span: Span) -> None:
        super().__init__(manager, span, INT64)


def repeat(builder: Any, scalar: Any, lanes: int) -> Any:
    unset = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(unset, scalar, INT32(0))
    return builder.shuffle_vector(first, unset, ir.Constant(ir.VectorType(INT32, lanes), None))


def as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    """A scalar takes the type of the vector that it meets."""
    if isinstance(given, Vector):
        return value
    return repeat(builder, context.cast(builder, value, given, wanted.dtype), wanted.lanes)


def common_vector(*operands: Any) -> Vector | None:
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    return vectors.pop() if len(vectors) == 1 else None


def _define(functions: list[Any], build: Callable[..., Any], gives_mask: bool = False) -> None:
    def typer(left: Any, right: Any) -> Vector | None:
        vector = common_vector(left, right)
        return Vector(types.boolean, vector.lanes) if vector and gives_mask else vector

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = common_vector(*signature.args)
        assert vector is not None
        return build(builder, *(as_vector(context, builder, v, t, vector) for v, t in zip(values, signature.args)))

    for function in functions:
        type_callable(function)(lambda context: typer)
        for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *operands)(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define([getattr(operator, _name), getattr(operator, "i" + _name)], _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "eq": "==", "ne": "!="}.items():
    _define([getattr(operator, _name)], _comparison(_symbol), gives_mask=True)
_define([operator.and_], lambda builder, a, b: builder.and_(a, b))
_define([operator.or_, operator.ior], lambda builder, a, b: builder.or_(a, b))

for _function in (operator.neg, operator.invert):
    type_callable(_function)(lambda context: lambda operand: common_vector(operand))
lower_builtin(operator.neg, Vector)(lambda context, builder, signature, values: builder.fneg(values[0]))
lower_builtin(operator.invert, Vector)(lambda context, builder, signature, values: builder.not_(values[0]))
