"""Converters of the elementwise operators. Each runs the operator's own lowering, so its formula is written once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.onnx.primitives import Typed, converted, write_formula
from symrt.onnx.values import Converter, Site
from symrt.onnx.writer import GraphWriter
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import Dtypes
from symrt.ops.core.record import OPERATORS, Operator
from symrt.storage.buffers import DENSE


class _Named(Value):
    """It has no axes as far as a lowering knows: ONNX does the broadcasting."""

    def __init__(self, name: str, dtype: np.dtype) -> None:
        super().__init__((), dtype, DENSE)
        self.name = name


class _FormulaBuilder(Builder):
    def __init__(self, graph: GraphWriter) -> None:
        self.graph = graph

    def lower(self, op: Operator, attrs: Attrs, inputs: Sequence[Value], dtype: np.dtype) -> Any:
        assert op.lower is not None
        results = op.lower(self, Application(attrs, inputs, [Value((), dtype, DENSE)], None))
        return self.cast(results[0] if isinstance(results, Sequence) else results, dtype)

    def apply_all(self, op: str, /, *inputs: Any, **attrs: Any) -> Sequence[Value]:
        graph, dtype = self.graph, attrs.get("dtype") or inputs[0].dtype
        if op == "Cast":
            name = converted(graph, inputs[0].name, inputs[0].dtype, dtype)
        elif op == "_check_values":  # the operator's converter makes that check
            return inputs
        elif op == "_random_slopes":
            name = graph.constant(np.array((attrs["low"] + attrs["high"]) / 2).astype(dtype))
        elif op == "_map":
            working = working_dtype(dtype)
            arguments = [Typed(converted(graph, x.name, x.dtype, working), working) for x in inputs]
            name = converted(graph, *write_formula(graph, attrs["expr"], arguments, working), dtype)
        else:
            operator, parsed = OPERATORS[op], OPERATORS[op].parse(attrs)
            dtypes = Dtypes(parsed, operator.input_names(parsed), [x.dtype for x in inputs], [None])
            operator.dtype(dtypes)
            return [self.lower(operator, parsed, inputs, dtypes.outputs[0] or dtype)]
        return [_Named(name, dtype)]

    def dense(self, value: Value) -> Value:
        return value


def elementwise(site: Site) -> str:
    inputs = list(map(_Named, site.inputs, site.dtypes))
    return _FormulaBuilder(site.graph).lower(site.operator, site.attrs, inputs, site.dtype).name


def _leaky_relu(site: Site) -> str:
    if site.attrs.act_type == "prelu" and len(site.shapes[1]) == 1:
        site.inputs[1] = site.along(site.inputs[1], 1)
    return elementwise(site)


_UNARY = """abs sign negative square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 erf floor ceil trunc fix round
rint sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh degrees radians logical_not relu sigmoid
gelu silu hard_sigmoid softsign smooth_l1 clip Activation _rminus_scalar _rdiv_scalar _rpower_scalar _rmod_scalar
_plus_scalar _minus_scalar _mul_scalar _div_scalar _rfloor_divide_scalar"""
_ARITHMETIC = ["add", "sub", "mul", "div"]
_BINARY = """power mod maximum minimum hypot equal not_equal greater greater_equal lesser lesser_equal logical_and
logical_or logical_xor floor_divide"""


def _converters(*names: str) -> dict[str, Converter]:
    return dict.fromkeys(names, elementwise)


OF_ONE_ARRAY: dict[str, Converter] = {
    **_converters(*_UNARY.split(), *(f"_{name}_scalar" for name in _BINARY.split())),
    "Cast": lambda site: converted(site.graph, site.inputs[0], site.dtypes[0], site.dtype),
    "zeros_like": lambda site: site.filled(0, site.op("Shape", site.inputs[0])),
    "ones_like": lambda site: site.filled(1, site.op("Shape", site.inputs[0])),
}
OF_SEVERAL_ARRAYS: dict[str, Converter] = {
    **_converters(*(f"{kind}_{name}" for name in _ARITHMETIC for kind in ("elemwise", "broadcast"))),
    **_converters(*(f"{kind}_{name}" for name in _BINARY.split() for kind in ("", "broadcast"))),
    "LeakyReLU": _leaky_relu,
}
