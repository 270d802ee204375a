"""The product of each pair of matrices in two batches, and `@`."""

from __future__ import annotations

from typing import Any

from symrt.ops.core.attributes import Attrs, choice, flag
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.elementwise import same_or_masked
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import UNKNOWN, Shapes, broadcast_shapes, left_pad, with_size
from symrt.ops.core.record import ANY, StorageRule, define, every_input
from symrt.ops.library.axes import stretch, transposed_axes
from symrt.storage.buffers import CSR, DENSE, STYPES
from symrt.storage.device import Array, Shape
from symrt.storage.errors import MXNetError


def _oriented(shape: Shape, transposed: bool) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if transposed else shape


def _shape(shapes: Shapes) -> None:
    attrs = shapes.attrs
    known = next((shape for shape in shapes.inputs + shapes.outputs if shape is not None), None)
    if known is None:
        return
    if len(known) < 3:
        raise MXNetError("the inputs need at least three dimensions: a batch of matrices")
    blank = (UNKNOWN,) * len(known)
    lhs = rhs = out = blank
    for _ in range(2):  # the second round tells the first input what the others know
        shapes.set_input(0, _oriented((*out[:-1], rhs[-2]), attrs.transpose_a))
        lhs = _oriented(shapes.inputs[0] or blank, attrs.transpose_a)
        shapes.set_input(1, _oriented((*lhs[:-2], lhs[-1], out[-1]), attrs.transpose_b))
        rhs = _oriented(shapes.inputs[1] or blank, attrs.transpose_b)
        shapes.set_output(0, (*rhs[:-2], lhs[-2], rhs[-1]))
        out = shapes.outputs[0] or blank


def _multiply(xp: Any, attrs: Attrs, lhs: Array, rhs: Array) -> Array:
    lhs, rhs = (x.astype(working_dtype(x.dtype), copy=False) for x in (lhs, rhs))
    return xp.matmul(
        lhs.swapaxes(-1, -2) if attrs.transpose_a else lhs, rhs.swapaxes(-1, -2) if attrs.transpose_b else rhs
    )


def _gradient(b: Builder, node: Application, i: int) -> Value:
    flips = [node.attrs.transpose_a, node.attrs.transpose_b]
    other, grad = (node.inputs[1 - i], not flips[1 - i]), (node.grad, False)
    factors = [grad, other] if i == 0 else [other, grad]
    if flips[i]:  # the transpose of a product is the product of the transposes, in reverse order
        factors = [(value, not flip) for value, flip in reversed(factors)]
    (left, flip_left), (right, flip_right) = factors
    return b.apply("batch_dot", left, right, transpose_a=flip_left, transpose_b=flip_right)


define(
    "batch_dot",
    "The matrix product over the last two axes, for each index of the axes before them.",
    inputs=("lhs", "rhs"),
    attrs={"transpose_a": flag(), "transpose_b": flag(), "forward_stype": choice(*STYPES, default=None)},
    shape=_shape,
    reference=_multiply,
    gradient=_gradient,
    rowwise=every_input,
)


def _matmul_shape(shapes: Shapes) -> None:
    lhs, rhs = shapes.inputs
    if lhs is None or rhs is None:
        return
    summed = max(len(rhs) - 2, 0)
    if (size := Shapes.merge(lhs[-1:], rhs[summed : summed + 1])) is None:
        cure = ". To sum over the last axis of both, transpose rhs with .T or swapaxes(-1, -2)" * (lhs[-1] == rhs[-1])
        raise MXNetError(f"the sizes to sum over differ: {lhs[-1]} in lhs and {rhs[summed]} in rhs{cure}")
    shapes.set_input(0, lhs[:-1] + size)
    shapes.set_input(1, with_size(rhs, summed, *size))
    if len(rhs) > 2:
        shapes.set_output(0, (*broadcast_shapes(lhs[:-2], rhs[:-2]), *lhs[-2:-1], rhs[-1]))
        return
    shapes.set_output(0, lhs[:-1] + rhs[1:] or (1,))
    out = shapes.outputs[0] or ()
    shapes.set_input(0, out[: len(lhs) - 1] + size)
    shapes.set_input(1, size + out[len(lhs) - 1 :][: len(rhs) - 1])


def _untransposed(value: Value) -> tuple[Value, bool]:
    """A product transposes its operands for nothing. So this is `w` and True for `w.T`."""
    step = value.made_by("transpose")
    if step and value.stype == DENSE and value.rank > 1:
        *batch, rows, columns = range(value.rank)
        if list(transposed_axes(step.attrs, value.rank)) == [*batch, columns, rows]:
            return step.inputs[0], True
    return value, False


def _lower_matmul(b: Builder, node: Application) -> Value:
    lhs, rhs = (b.cast(value, node.output.dtype) for value in node.inputs)
    rhs, flip = _untransposed(rhs) if lhs.stype == DENSE else (rhs, False)
    if rhs.rank < 3:
        return b.apply("dot", lhs, rhs, transpose_b=flip)
    batch = broadcast_shapes(lhs.shape[:-2], rhs.shape[:-2])
    operands = [b.reshape(b.dense(value), left_pad(value.shape, len(batch) + 2)) for value in (lhs, rhs)]
    operands = [x if x.shape[:-2] == batch else stretch(b, x, batch + x.shape[-2:]) for x in operands]
    return b.apply("batch_dot", *operands, transpose_b=flip)


define(
    "_npi_matmul",
    "`lhs @ rhs`, as in NumPy. That is `dot`, unless rhs is a stack of matrices, which is broadcast with lhs. "
    "Integers beside floats become floats.",
    inputs=("lhs", "rhs"),
    saved_as=lambda shapes: "dot" if shapes[1] and len(shapes[1]) < 3 else "_npi_matmul",
    shape=_matmul_shape,
    dtype=same_or_masked,
    storage=[StorageRule((CSR, ANY), DENSE, note="a csr rhs is made dense"), StorageRule((DENSE, CSR), CSR)],
    lower=_lower_matmul,
)
