"""Makes an elementwise operator's record from its formula and its derivatives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.ops.core import formula
from symrt.ops.core.attributes import Attribute, Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.formula import Operand
from symrt.ops.core.inference import Dtypes
from symrt.ops.core.misfits import either
from symrt.ops.core.record import Operator, StorageRule, define, every_input
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.device import Shape
from symrt.storage.dtypes import FLOAT64
from symrt.storage.errors import MXNetValueError

Formula = Callable[..., Operand]
# Where the gradient of input i is stored, as `Builder.map` takes it over (gradient, *inputs, output).
GradientPattern = Callable[[Application, int], int | None]
# Replaces a setting by one that means the same for integers within these limits.
Adjustment = Callable[[float, np.iinfo], float]

SPARSE = (ROW_SPARSE, CSR)


def keeps_zero(
    when: Callable[[Attrs, Sequence[Shape | None]], bool] | None = None, note: str = ""
) -> list[StorageRule]:
    """The storage rules of a function that maps 0 to 0."""
    return [StorageRule((stype,), stype, when=when, note=note, pattern=0) for stype in SPARSE]


def as_it_arrives(node: Application, i: int) -> int:
    """A sparse gradient stays sparse."""
    return 0


def if_like_input(node: Application, i: int) -> int | None:
    return 0 if node.grad.stype == node.inputs[i].stype != DENSE else None


def if_like_given_input(node: Application, i: int) -> int | None:
    """For an operator whose forward pass falls back to dense."""
    return 0 if node.grad.stype == node.inputs[i].given_stype != DENSE else None


def _settings(attrs: Attrs, names: Sequence[str], dtype: np.dtype, adjust: Adjustment | None) -> dict[str, Any]:
    """Attributes take the array's dtype. It raises for one that an integer dtype would change."""
    values = {name: getattr(attrs, name) for name in names}
    if dtype.kind == "f":
        return {name: float(value) for name, value in values.items()}
    limits = np.iinfo(working_dtype(dtype) if dtype.kind == "b" else dtype)
    for name, given in values.items():
        value = adjust(given, limits) if adjust else given
        if not limits.min <= value <= limits.max or value != int(value):
            cure = "astype('int64')" if abs(given) < 2**63 and given == int(given) else "astype('float32')"
            raise MXNetValueError(f"{name} is {given}, which {dtype} cannot hold; convert the array with {cure} first")
        values[name] = int(value)
    return values


def saturated(value: float, limits: np.iinfo) -> float:
    """The `Adjustment` for a bound: one that the dtype cannot reach is its limit."""
    return max(limits.min, min(limits.max, value))


def same_or_masked(dtypes: Dtypes) -> None:
    """The dtype rule of a product, in which integers beside floats are free."""
    integers = [i for i, dtype in enumerate(dtypes.inputs) if dtype is not None and dtype.kind != "f"]
    others = [i for i in range(len(dtypes.inputs)) if i not in integers]
    has_floats = any(dtype is not None and dtype.kind == "f" for dtype in (*dtypes.inputs, *dtypes.outputs))
    dtypes.unify(others if others and has_floats else None)


def elementwise(
    name: str,
    doc: str,
    forward: Formula,
    *derivatives: Formula | None,
    inputs: Sequence[str] = ("data",),
    settings: Mapping[str, Attribute] | None = None,
    attrs: Mapping[str, Attribute] | None = None,
    gradient_pattern: GradientPattern | None = None,
    adjust: Adjustment | None = None,
    takes_masks: bool = False,
    compares: bool = False,
    **fields: Any,
) -> Operator:
    """Define an operator from `forward(*inputs, **settings)`.

    Each input has a derivative `(gradient, *inputs, output, **settings)`, which gives its gradient; None, or having
    none, means zero. `attrs` are further attributes, which the formulas do not see. With `takes_masks`, integers beside
    floats are converted to those, and get no gradient. If it `compares`, both become float64, which keeps ids apart.
    """
    names = list(settings or ())

    def bound(function: Formula, node: Application) -> Formula:
        return functools.partial(function, **_settings(node.attrs, names, node.output.dtype, adjust))

    def operands(builder: Builder, node: Application) -> Sequence[Value]:
        dtype = node.output.dtype
        if not takes_masks or all(value.dtype == dtype for value in node.inputs):
            return node.inputs
        return [builder.cast(value, FLOAT64 if compares else dtype) for value in node.inputs]

    def misfit(attrs: Attrs, dtype: np.dtype) -> str | None:
        try:
            _settings(attrs, names, dtype, adjust)
        except MXNetValueError as error:
            return str(error)
        return None

    def lower(builder: Builder, node: Application) -> Value:
        pattern = node.rule.pattern if node.rule else None
        if pattern in ("union", "intersection") and node.inputs[0] is node.inputs[1]:
            pattern = 0  # so that `x * x` is known to have the pattern of `x`
        return builder.map(bound(forward, node), *operands(builder, node), shape=node.output.shape, pattern=pattern)

    def gradient(builder: Builder, node: Application, i: int) -> Value | None:
        derivative = derivatives[i] if derivatives else None
        if derivative is None or (takes_masks and node.inputs[i].dtype != node.output.dtype):
            return None
        pattern = gradient_pattern(node, i) if gradient_pattern else None
        if pattern is not None and (node.grad, *node.inputs)[pattern].stype == DENSE:
            pattern = None
        return builder.map(bound(derivative, node), node.grad, *operands(builder, node), node.output, pattern=pattern)

    fields.setdefault("rowwise", every_input)
    if takes_masks:
        fields.setdefault("dtype", same_or_masked)
    if names:
        fields["misfit"] = either(fields.get("misfit"), misfit)
    all_attrs = {**(settings or {}), **(attrs or {})}
    return define(name, doc, inputs=inputs, attrs=all_attrs, lower=lower, gradient=gradient, **fields)


def zero_if(mask: formula.Expr, value: Operand) -> formula.Expr:
    return formula.where(mask, 0, value)
