"""What lowerings and gradient rules see: typed values, and a builder that applies operators to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from symrt.ops.core import formula
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.formula import Operand
from symrt.ops.core.inference import broadcast_shapes, left_pad
from symrt.ops.core.storage_rule import StorageRule
from symrt.storage.buffers import DENSE
from symrt.storage.device import Shape


class Value:
    """An array that a graph will compute. Its type is fully known."""

    __slots__ = ("dense_in_mxnet", "dtype", "shape", "stype")

    def __init__(self, shape: Shape, dtype: np.dtype, stype: str) -> None:
        self.shape, self.dtype, self.stype = shape, dtype, stype
        self.dense_in_mxnet = False  # though it is sparse here; see `StorageRule`

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def given_stype(self) -> str:
        """The storage type before any fallback."""
        return self.stype

    def made_by(self, op_name: str) -> Any:
        """If that operator computes it, the instruction, which has `attrs` and `inputs`. Otherwise None."""


@dataclass(frozen=True)
class Application:
    """One use of an operator. In a lowering, `outputs` give only the types that the results must have."""

    attrs: Attrs
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    rule: StorageRule | None
    grads: Sequence[Value | None] = ()  # in a gradient rule: what reaches each output, None being zero

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def grad(self) -> Value:
        """The gradient of the first output. With one output it is never zero: the rule would not be called."""
        grad = self.grads[0]
        assert grad is not None
        return grad


class Builder(Protocol):
    """Sparse values may be given to any operator: where it has no kernel for them, the builder adds the fallback."""

    def apply_all(self, op: str, /, *inputs: Value, **attrs: Any) -> Sequence[Value]:
        """Apply an operator, and return all its outputs, hidden ones too. A count of inputs may be left out."""

    def apply(self, op: str, /, *inputs: Value, **attrs: Any) -> Value:
        """Apply an operator, and return its first output."""
        return self.apply_all(op, *inputs, **attrs)[0]

    def dense(self, value: Value) -> Value:
        """`value` in dense storage. If it was sparse, that counts as a fallback."""

    def map(
        self,
        function: Callable[..., Operand],
        *inputs: Value,
        shape: Shape | None = None,
        pattern: int | str | None = None,
    ) -> Value:
        """Apply a formula elementwise to inputs of one dtype, broadcast together or to `shape`.

        Sparse inputs fall back to dense unless `pattern` says where the result is stored: where the input of that
        number is, at the "union" or the "intersection" of the inputs' entries, or everywhere ("dense").
        """
        expr = formula.trace(function, len(inputs))
        domain = broadcast_shapes(*(value.shape for value in inputs)) if shape is None else shape
        dtype, stype = inputs[0].dtype, _stored_as(inputs, pattern)
        # An input that the formula ignores must not be kept alive, or made dense.
        used = formula.arguments_used(expr)
        if stype != DENSE:
            used = sorted({*used, pattern}) if isinstance(pattern, int) else list(range(len(inputs)))
        expr = formula.renumber(expr, used)
        inputs = tuple(inputs[i] for i in used)
        if expr is formula.argument(0) and len(inputs) == 1 and (inputs[0].shape, inputs[0].stype) == (domain, stype):
            return inputs[0]
        if pattern is None or all(value.stype == DENSE for value in inputs):
            return self.apply("_map", *inputs, expr=expr, domain=domain, dtype=dtype)
        if isinstance(pattern, int):
            pattern = "dense" if stype == DENSE else used.index(pattern)
        return self.apply("_sparse_map", *inputs, expr=expr, domain=domain, pattern=pattern, stype=stype)

    def full(self, shape: Shape, dtype: np.dtype, fill: float) -> Value:
        return self.apply("_map", expr=formula.constant(fill), domain=shape, dtype=dtype)

    def reshape(self, value: Value, shape: Shape) -> Value:
        """The same elements in exactly this shape: no size has a special meaning."""
        return value if value.shape == shape else self.view(value, shape)

    def view(self, value: Value, shape: Shape) -> Value:
        """Like `reshape`, but the gradient is dense even if the shape stays: it must not depend on such a chance."""
        return self.apply("_view", value, shape=shape)

    def cast(self, value: Value, dtype: np.dtype) -> Value:
        return value if value.dtype == dtype else self.apply("Cast", value, dtype=dtype)

    def sum_to(self, value: Value, shape: Shape) -> Value:
        """Undo a broadcast from `shape`, by summing over the axes that it added or stretched."""
        kept = left_pad(shape, value.rank)
        if kept != value.shape:
            if value.stype == DENSE:
                value = self.apply("_map", value, expr=formula.argument(0), domain=value.shape, kept=kept)
            else:
                value = self.apply("_sparse_sum", value, kept=kept)
        return self.reshape(value, shape)

    def store_as(self, value: Value, stype: str) -> Value:
        """`value` in another storage type, on purpose: this is no fallback."""
        return value if value.stype == stype else self.apply("cast_storage", value, stype=stype)


def _stored_as(inputs: Sequence[Value], pattern: int | str | None) -> str:
    if isinstance(pattern, int):
        return inputs[pattern].stype
    return inputs[0].stype if pattern in ("union", "intersection") else DENSE
