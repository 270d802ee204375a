"""Formulas as ONNX operators, with the dtypes and the accuracy that they have in symrt."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from symrt.onnx.writer import GraphWriter
from symrt.ops.core import formula as f
from symrt.ops.core.evaluate import evaluator
from symrt.ops.core.formula import Expr
from symrt.ops.core.primitives import array_function
from symrt.storage.device import CPU
from symrt.storage.dtypes import BOOL, FLOAT32, FLOAT64, INT64


class Typed(NamedTuple):
    """A value of the graph."""

    name: str
    dtype: np.dtype


def computing_dtype(dtype: np.dtype) -> np.dtype:
    """Runtimes have few operators for the other dtypes."""
    return np.promote_types(dtype, FLOAT32) if dtype.kind == "f" else INT64


def converted(graph: GraphWriter, value: str, source: np.dtype, target: np.dtype) -> str:
    if source == target:
        return value
    if source.kind == "f" and target.kind in "iu" and target.itemsize < 4:  # so that it wraps around
        value = graph.cast(value, INT64)
    return graph.cast(value, target)


def write_formula(graph: GraphWriter, expr: Expr, arguments: Sequence[Typed], dtype: np.dtype) -> Typed:
    """A formula of arguments that are all of `dtype`. As in NumPy, that of the result may be another."""
    done: dict[Expr, Typed] = {}
    for part in f.parts((expr,)):
        if part.name == "argument":
            done[part] = arguments[part.value]
        elif part.name == "constant":
            (number,) = evaluator((part,), dtype, CPU)()
            done[part] = Typed(graph.constant(number), number.dtype)
        else:
            done[part] = _write_primitive(graph, part.name, [done[operand] for operand in part.operands])
    return done[expr]


def _write_primitive(graph: GraphWriter, name: str, operands: list[Typed]) -> Typed:
    if name.startswith("logical_"):
        return Typed(graph.op(_DIRECT[name], *(operand.name for operand in operands)), BOOL)
    if name in ("floor", "ceil", "trunc") and operands[0].dtype.kind != "f":
        return operands[0]
    if name in _OF_OURS:
        return Typed(_OF_OURS[name](graph, *(operand.name for operand in operands)), operands[0].dtype)
    with np.errstate(all="ignore"):
        result = array_function(name, CPU)(*(np.ones(1, operand.dtype) for operand in operands)).dtype
    mask = [operands.pop(0).name] if name == "where" else []
    dtype = computing_dtype(np.result_type(*(operand.dtype for operand in operands)) if result == BOOL else result)
    values = [converted(graph, *operand, dtype) for operand in operands]
    if derived := _DERIVED.get(name) or _DERIVED_FOR[dtype].get(name):
        value = write_formula(graph, f.trace(derived, len(values)), [Typed(x, dtype) for x in values], dtype).name
    else:
        value = graph.op(_DIRECT[name], *mask, *values, **({"fmod": 1} if name == "fmod" else {}))
    return Typed(value if result == BOOL else converted(graph, value, dtype, result), result)


_SAME_NAME = "add abs sqrt exp log tanh erf floor ceil sin cos tan sinh cosh less equal where"
_DIRECT = {
    **{name: name.capitalize() for name in _SAME_NAME.split()},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"logical_{name}": name.capitalize() for name in ("and", "or", "not")},
    **{"subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "power": "Pow", "fmod": "Mod"},
    **{"maximum": "Max", "minimum": "Min", "less_equal": "LessOrEqual"},
}


def _in_float32(kind: str) -> Callable[[GraphWriter, str], str]:
    return lambda graph, x: graph.cast(graph.op(kind, graph.cast(x, FLOAT32)), FLOAT64)


# Primitives that only the formulas below use.
_OF_OURS: dict[str, Callable[..., str]] = {
    "unguarded_divide": lambda graph, a, b: graph.op("Div", a, b),
    **{f"rough_arc{name}": _in_float32(f"A{name}") for name in ("sin", "cos", "tan")},
}


def _log1p(x: Expr) -> Expr:
    """The quotient undoes the rounding of the sum."""
    total = 1 + x
    return f.where(f.equal(total, 1), x, f.log(total) * f.where(x > 1, 1, x / (total - 1)))


def _expm1(x: Expr) -> Expr:
    power = f.exp(x)
    return f.where(f.equal(power, 1), x, (power - 1) * f.where(abs(x) > 1, 1, x / f.log(power)))


def _logarithm(base: int) -> Callable[[Expr], Expr]:
    def logarithm(x: Expr) -> Expr:
        """It is exact for a power of the base, so that its `floor` counts digits."""
        whole = f.floor((near := f.log(x) / math.log(base)) + 0.5)
        return f.where(f.equal(f.power(base, whole), x), whole, near)

    return logarithm


def _hypot(a: Expr, b: Expr) -> Expr:
    larger, smaller = f.maximum(abs(a), abs(b)), f.minimum(abs(a), abs(b))
    ratio = f.where(smaller > 0, smaller / larger, 0)
    is_infinite = f.equal(abs(a), math.inf) | f.equal(abs(b), math.inf)
    return f.where(is_infinite, math.inf, larger * f.sqrt(1 + ratio * ratio))


def _divide_integers(a: Expr, b: Expr) -> Expr:
    """Dividing by 0, or the least integer by -1, would stop the runtime's process."""
    is_unsafe = f.equal(b, 0) | f.equal(b, -1)
    return f.where(is_unsafe, a * b, f.apply("unguarded_divide", a, f.where(is_unsafe, 1, b)))


def _with_sign_of(x: Expr, size: Expr) -> Expr:
    return f.where(x < 0, -size, size)


def _angle(guess: Expr, opposite: Expr, adjacent: Expr) -> Expr:
    """One step that triples the digits of a guess."""
    sine, cosine = f.sin(guess), f.cos(guess)
    return guess + (opposite * cosine - adjacent * sine) / (adjacent * cosine + opposite * sine)


def _arctan(x: Expr) -> Expr:
    return _angle(f.apply("rough_arctan", x), f.maximum(f.minimum(x, 1), -1), 1 / f.maximum(abs(x), 1))


def _arcsinh(x: Expr) -> Expr:
    near = f.log1p(abs(x) + x * x / (1 + f.sqrt(1 + x * x)))
    return _with_sign_of(x, f.where(abs(x) > 1e8, f.log(abs(x)) + math.log(2), near))


def _erf(x: Expr) -> Expr:
    """A series with no cancellation. Beyond 6 the result is 1 in float64."""
    square, series = x * x, f.constant(1)
    for term in range(100, 0, -1):
        series = 1 + series * (square / (term + 0.5))
    return f.where(abs(x) >= 6, _with_sign_of(x, f.constant(1)), x * (2 / math.sqrt(math.pi)) * f.exp(-square) * series)


# What ONNX has no operator for.
_DERIVED: dict[str, Callable[..., Expr]] = {
    "not_equal": lambda a, b: ~f.equal(a, b),
    "trunc": lambda x: f.where(x < 0, f.ceil(x), f.floor(x)),
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "hypot": _hypot,
}
# What onnxruntime lacks for a dtype, or computes inexactly.
_DERIVED_FOR: dict[np.dtype, dict[str, Callable[..., Expr]]] = {
    FLOAT32: {},
    INT64: {
        "maximum": lambda a, b: f.where(a > b, a, b),
        "minimum": lambda a, b: f.where(a < b, a, b),
        "divide": _divide_integers,
        "fmod": lambda a, b: f.where(f.equal(b, 0), 0, a - a / b * b),
    },
    FLOAT64: {
        "tan": lambda x: f.sin(x) / f.cos(x),
        "sinh": lambda x: (f.expm1(x) - f.expm1(-x)) / 2,
        "cosh": lambda x: (f.exp(x) + f.exp(-x)) / 2,
        "arcsin": lambda x: _angle(f.apply("rough_arcsin", x), x, f.sqrt((1 - x) * (1 + x))),
        "arccos": lambda x: _angle(f.apply("rough_arccos", x), f.sqrt((1 - x) * (1 + x)), x),
        "arctan": _arctan,
        "arcsinh": _arcsinh,
        "arccosh": lambda x: f.where(x > 1e8, f.log(x) + math.log(2), f.log1p(x - 1 + f.sqrt(x - 1) * f.sqrt(x + 1))),
        "arctanh": lambda x: (f.log1p(x) - f.log1p(-x)) / 2,
        "erf": _erf,
    },
}
