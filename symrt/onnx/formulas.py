"""Converters of the elementwise operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symrt.onnx.values import Converter, Site

Unary = Callable[[Site, str], str]
Binary = Callable[[Site, Any, Any], str]


def _direct(kind: str) -> Callable[..., str]:
    return lambda site, *inputs: site.op(kind, *inputs)


def _times(factor: float, inner: str = "Identity") -> Unary:
    return lambda site, x: site.op("Mul", site.op(inner, x), site.number(factor))


def _trunc(site: Site, x: str) -> str:
    return site.op("Mul", site.op("Sign", x), site.op("Floor", site.op("Abs", x)))


def _comparison(kind: str, negated: bool = False) -> Binary:
    def compare(site: Site, a: Any, b: Any) -> str:
        holds = site.op(kind, a, b)
        return site.as_output(site.op("Not", holds) if negated else holds)

    return compare


def _logical(kind: str) -> Binary:
    return lambda site, *inputs: site.as_output(site.op(kind, *(site.op("Cast", x, to=_BOOL) for x in inputs)))


def _hypot(site: Site, a: Any, b: Any) -> str:
    return site.op("Sqrt", site.op("Add", site.op("Mul", a, a), site.op("Mul", b, b)))


_BOOL = 9  # ONNX's code for the element type
_SAME_NAME = "abs sign sqrt exp log relu sigmoid tanh softsign erf floor ceil reciprocal sin cos tan sinh cosh"
_UNARY: dict[str, Unary] = {
    **{name: _direct(name.capitalize()) for name in _SAME_NAME.split()},
    **{f"arc{name}": _direct(f"A{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "negative": _direct("Neg"),
    "square": lambda site, x: site.op("Mul", x, x),
    "rsqrt": lambda site, x: site.op("Reciprocal", site.op("Sqrt", x)),
    "log1p": lambda site, x: site.op("Log", site.op("Add", x, site.number(1))),
    "expm1": lambda site, x: site.op("Sub", site.op("Exp", x), site.number(1)),
    "log2": _times(1 / math.log(2), "Log"),
    "log10": _times(1 / math.log(10), "Log"),
    "degrees": _times(180 / math.pi),
    "radians": _times(math.pi / 180),
    "trunc": _trunc,
    "fix": _trunc,
    "logical_not": _logical("Not"),  # type: ignore[dict-item]
    "hard_sigmoid": lambda site, x: site.op("HardSigmoid", x, alpha=site.attrs.alpha, beta=site.attrs.beta),
    "clip": lambda site, x: site.op("Clip", x, site.number(site.attrs.a_min), site.number(site.attrs.a_max)),
    "Cast": lambda site, x: site.as_output(x),
    "zeros_like": lambda site, x: site.filled(0, site.op("Shape", x)),
    "ones_like": lambda site, x: site.filled(1, site.op("Shape", x)),
    "Activation": lambda site, x: site.op(site.attrs.act_type.replace("softrelu", "softplus").capitalize(), x),
}

# Each is listed under the ending of its broadcast operator's name.
_BINARY: dict[str, Binary] = {
    **{name: _direct(name.capitalize()) for name in ("add", "sub", "mul", "div")},
    "power": _direct("Pow"),
    "maximum": _direct("Max"),
    "minimum": _direct("Min"),
    "hypot": _hypot,
    "equal": _comparison("Equal"),
    "not_equal": _comparison("Equal", negated=True),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
    "lesser": _comparison("Less"),
    "lesser_equal": _comparison("LessOrEqual"),
    **{f"logical_{name}": _logical(name.capitalize()) for name in ("and", "or", "xor")},
}


def _of_input(formula: Unary) -> Converter:
    return lambda site: formula(site, site.inputs[0])


def _of_inputs(formula: Binary) -> Converter:
    return lambda site: formula(site, *site.inputs)


def _with_scalar(formula: Binary, comes_first: bool = False) -> Converter:
    def convert(site: Site) -> str:
        x, scalar = site.inputs[0], site.attrs.scalar
        if site.dtypes[0].kind != "f" and scalar != int(scalar):  # Cutting the fraction would change the result.
            x, scalar = site.graph.cast(x, np.float64), np.float64(scalar)
            return site.as_output(formula(site, *((scalar, x) if comes_first else (x, scalar))))
        x = x if site.dtypes[0] == site.dtype else site.as_output(x)
        return formula(site, site.number(scalar), x) if comes_first else formula(site, x, site.number(scalar))

    return convert


OF_ONE_ARRAY: dict[str, Converter] = {name: _of_input(formula) for name, formula in _UNARY.items()}
OF_TWO_ARRAYS: dict[str, Converter] = {}
for _name, _formula in _BINARY.items():
    _plain = f"elemwise_{_name}" if _name in ("add", "sub", "mul", "div") else f"_{_name}"
    OF_TWO_ARRAYS[f"broadcast_{_name}"] = OF_TWO_ARRAYS[_plain] = _of_inputs(_formula)
    _word = {"add": "plus", "sub": "minus"}.get(_name, _name)
    OF_ONE_ARRAY[f"_{_word}_scalar"] = _with_scalar(_formula)
    if _word in ("minus", "div", "power"):
        OF_ONE_ARRAY[f"_r{_word}_scalar"] = _with_scalar(_formula, comes_first=True)
