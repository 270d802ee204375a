"""Reductions other than sums: extremes, products, norms and moments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from symrt.ops.core import formula
from symrt.ops.core.attributes import Attrs, element_type, flag, integer, integers
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.elementwise import elementwise
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.inference import (
    Dtypes,
    Shapes,
    all_floats,
    dtype_attribute,
    fixed_dtype,
    from_inputs,
    normalize_axis,
    product,
)
from symrt.ops.core.kernel import Call, store
from symrt.ops.core.misfits import adds_up, has_fractions, has_fractions_if
from symrt.ops.core.record import OPERATORS, StorageRule, define, every_input, no_gradient
from symrt.ops.library.sums import REDUCTION_ATTRS, keeps_rows, kept_shape, reduced_axes, reduced_shape
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import FLOAT64, INT64
from symrt.storage.errors import MXNetError
from symrt.storage.exact import check_can_number


def _extreme_shape(attrs: Attrs, data: Shape) -> Shape:
    if any(data[axis] == 0 for axis in reduced_axes(attrs, len(data))):
        raise MXNetError("an empty axis has no largest or smallest element")
    return reduced_shape(attrs, data)


def _aligned(b: Builder, node: Application, result: Value) -> Value:
    """A result or its gradient, ready to be broadcast against the input."""
    (x,) = node.inputs
    return b.cast(b.reshape(result, kept_shape(node.attrs, x.shape)), x.dtype)


def _extreme_gradient(b: Builder, node: Application, i: int) -> Value:
    operands = node.inputs[0], _aligned(b, node, node.output), _aligned(b, node, node.grad)
    return b.map(lambda x, y, g: formula.where(formula.equal(x, y), g, 0), *operands)


def _position(name: str) -> Callable[..., Array]:
    def find(xp: Any, attrs: Attrs, x: Array) -> Array:
        check_can_number(
            x.size if attrs.axis is None else x.shape[attrs.axis], x.dtype if attrs.dtype is None else attrs.dtype
        )
        return getattr(xp, name)(x, axis=attrs.axis)

    return find


for _name, _word in ("max", "largest"), ("min", "smallest"):
    define(
        _name,
        f"The {_word} element along the given axes. In a tie, each gets the whole gradient.",
        aliases=(f"{_name}_axis",),
        attrs=REDUCTION_ATTRS,
        shape=from_inputs(_extreme_shape),
        reference=lambda xp, attrs, x, name=_name: getattr(xp, name)(x, axis=reduced_axes(attrs, x.ndim)),
        gradient=_extreme_gradient,
        rowwise=keeps_rows,
    )
    define(
        f"arg{_name}",
        f"The position of the first {_word} element along an axis or in the flattened array. It has the input's "
        "dtype unless `dtype` is given, and raises if that cannot number every position.",
        attrs={"axis": integer(None), "keepdims": flag(), "dtype": element_type(None)},
        keyword_attrs=("dtype",),
        dtype=dtype_attribute,
        shape=from_inputs(_extreme_shape),
        reference=_position(f"arg{_name}"),
        gradient=no_gradient,
        rowwise=keeps_rows,
    )

define(
    "argmax_channel",
    "`argmax` along axis 1.",
    shape=from_inputs(lambda attrs, data: _extreme_shape(Attrs({"axis": 1, "keepdims": False}), data)),
    lower=lambda b, node: b.apply("argmax", *node.inputs, axis=1),
    gradient=no_gradient,
    rowwise=every_input,
)


def _shift(peak: formula.Expr) -> formula.Expr:
    """What is taken from a line so that no power overflows. An infinite peak would give NaN."""
    return formula.where(formula.equal(peak - peak, 0), peak, 0)


def _powers(b: Builder, node: Application) -> tuple[Value, Value, Value]:
    """exp(x - shift), its sums, and the shifts, with the reduced axes kept."""
    x = b.cast(node.inputs[0], working_dtype(node.output.dtype))
    shifts = b.map(_shift, b.apply("max", x, axis=node.attrs.axis, keepdims=True))
    powers = b.map(lambda x, shift: formula.exp(x - shift), x, shifts)
    return powers, b.sum_to(powers, shifts.shape), shifts


def _logsumexp_gradient(b: Builder, node: Application, i: int) -> Value:
    """The softmax. It is not exp(x - output), since a large output has lost the digits that tell the terms apart."""
    powers, totals, _ = _powers(b, node)
    grad = b.cast(b.reshape(b.dense(node.grad), totals.shape), totals.dtype)
    scales = b.map(lambda g, total: formula.where(formula.equal(total, 0), 0, g / total), grad, totals)
    return b.map(lambda power, scale: power * scale, powers, scales)


define(
    "logsumexp",
    "log(sum(exp(data))) along the given axes, without overflow. A line of -inf gives -inf, and gets no gradient.",
    attrs={"axis": integers(None), "keepdims": flag()},
    shape=from_inputs(_extreme_shape),
    dtype=all_floats,
    lower=lambda b, node: b.map(lambda total, shift: formula.log(total) + shift, *_powers(b, node)[1:]),
    gradient=_logsumexp_gradient,
    rowwise=keeps_rows,
)


def _product_gradient(b: Builder, node: Application, i: int) -> Value:
    """The product of the other factors. Dividing the result by a factor would fail where that is 0."""
    (x,), over = node.inputs, {"axis": node.attrs.axis, "exclude": node.attrs.exclude, "keepdims": True}
    zeros = b.apply("sum", b.map(lambda x: formula.indicator(formula.equal(x, 0)), x), **over)
    others = b.apply("prod", b.map(lambda x: formula.where(formula.equal(x, 0), 1, x), x), **over)

    def gradient(x: formula.Expr, zeros: formula.Expr, others: formula.Expr, g: formula.Expr) -> formula.Expr:
        is_zero = formula.equal(x, 0)
        no_other_zero = formula.equal(zeros, formula.indicator(is_zero))
        return formula.where(no_other_zero, g * (others / formula.where(is_zero, 1, x)), 0)

    return b.map(gradient, x, zeros, others, _aligned(b, node, node.grad))


define(
    "prod",
    "The product along the given axes.",
    attrs=REDUCTION_ATTRS,
    shape=from_inputs(reduced_shape),
    reference=lambda xp, attrs, x: xp.prod(x.astype(working_dtype(x.dtype)), axis=reduced_axes(attrs, x.ndim)),
    gradient=_product_gradient,
    rowwise=keeps_rows,
)


elementwise(
    "_replace_nan",
    "The input, with `by` for each NaN.",
    lambda x, by: formula.where(formula.equal(x, x), x, by),
    lambda g, x, y, by: formula.where(formula.equal(x, x), g, 0),
    settings={"by": integer()},
    internal=True,
)


def _define_skipping_nan(name: str, noun: str, neutral: int) -> None:
    def lower(b: Builder, node: Application) -> Value:
        return b.apply(name, b.apply("_replace_nan", *node.inputs, by=neutral), **vars(node.attrs))

    misfit = OPERATORS[name].misfit
    doc = f"The {noun} along the given axes, with NaN counting as {neutral}."
    define(f"nan{name}", doc, attrs=REDUCTION_ATTRS, shape=from_inputs(reduced_shape), lower=lower, misfit=misfit)


_define_skipping_nan("sum", "sum", 0)
_define_skipping_nan("prod", "product", 1)


def _norm_shape(attrs: Attrs, data: Shape) -> Shape:
    if attrs.ord not in (1, 2):
        raise MXNetError(f"ord must be 1 or 2, not {attrs.ord}")
    return reduced_shape(attrs, data)


def _norm_dtype(dtypes: Dtypes) -> None:
    if dtypes.attrs.out_dtype is None:
        dtypes.unify()
    dtypes.set_output(0, dtypes.attrs.out_dtype)


def _terms(xp: Any, attrs: Attrs, values: Array) -> Array:
    """In float64, where the squares of narrower types neither overflow nor vanish."""
    return (xp.absolute if attrs.ord == 1 else xp.square)(values, dtype=FLOAT64)


def _root(xp: Any, attrs: Attrs, total: Array) -> Array:
    return total if attrs.ord == 1 else xp.sqrt(total)


def _norm(xp: Any, attrs: Attrs, x: Array) -> Array:
    return _root(xp, attrs, xp.sum(_terms(xp, attrs, x), axis=reduced_axes(attrs, x.ndim)))


def _row_sparse_norm(call: Call) -> None:
    (x,), (out,) = call.inputs, call.outputs
    norms = _norm(call.device.xp, call.attrs, x.values)
    if 0 in reduced_axes(call.attrs, len(x.shape)):
        store(out, norms)
    else:
        out.clear()
        out.array[x.indices] = norms.reshape((x.count_rows(),) + out.shape[1:])


def _csr_norm(call: Call) -> None:
    (x,), (out,), attrs, xp = call.inputs, call.outputs, call.attrs, call.device.xp
    terms, axes = _terms(xp, attrs, x.values), reduced_axes(attrs, 2)
    if len(axes) == 2:
        totals = xp.sum(terms)
    else:
        totals = xp.zeros(out.flat.shape, FLOAT64)
        xp.add.at(totals, x.pattern.indices if axes == (0,) else x.pattern.entry_rows(call.device), terms)
    store(out, _root(xp, attrs, totals))


def _norm_gradient(b: Builder, node: Application, i: int) -> Value:
    x, grad = b.store_as(node.inputs[0], DENSE), _aligned(b, node, node.grad)  # the gradient is dense anyway
    if node.attrs.ord == 1:
        return b.map(lambda x, g: formula.where(x > 0, g, formula.where(x < 0, -g, 0)), x, grad)
    return b.map(
        lambda x, y, g: formula.where(formula.equal(y, 0), 0, x / y * g), x, _aligned(b, node, node.output), grad
    )


define(
    "norm",
    "The 2-norm or, with `ord=1`, the 1-norm of the elements along the given axes.",
    attrs={"ord": integer(2), "axis": integers(None), "out_dtype": element_type(None), "keepdims": flag()},
    shape=from_inputs(_norm_shape),
    dtype=_norm_dtype,
    storage=[StorageRule(ROW_SPARSE, DENSE, _row_sparse_norm), StorageRule(CSR, DENSE, _csr_norm)],
    reference=_norm,
    gradient=_norm_gradient,
    rowwise=keeps_rows,
    misfit=has_fractions_if(lambda attrs: attrs.ord == 2),
)


def centre(b: Builder, x: Value, axes: tuple[int, ...] | None) -> tuple[Value, Value, Value]:
    """`x` less its mean, then that mean and the biased variance, with the reduced axes kept."""
    mean = b.apply("mean", x, axis=axes, keepdims=True)
    deviation = b.apply("broadcast_sub", x, mean)
    return deviation, mean, b.apply("mean", b.apply("square", deviation), axis=axes, keepdims=True)


def _lower_moments(b: Builder, node: Application) -> list[Value]:
    return [b.reshape(moment, node.output.shape) for moment in centre(b, node.inputs[0], node.attrs.axes)[1:]]


define(
    "moments",
    "The mean and the biased variance along the given axes.",
    outputs=("output0", "output1"),
    attrs={"axes": integers(None), "keepdims": flag()},
    shape=from_inputs(lambda attrs, data: reduced_shape(attrs.replace(axis=attrs.axes), data)),
    lower=_lower_moments,
    misfit=has_fractions,
)


def _count_stored(call: Call) -> None:
    (x,), (out,), xp = call.inputs, call.outputs, call.device.xp
    axes = reduced_axes(call.attrs, 2)
    if axes == (0,):
        out.clear()
        xp.add.at(out.array, x.pattern.indices, 1)
    else:
        store(out, x.pattern.indptr[1:] - x.pattern.indptr[:-1] if axes == (1,) else x.pattern.indptr[-1:])


define(
    "_contrib_getnnz",
    "The number of values that a CSR matrix stores, in all or along an axis. In other arrays, the number of nonzeros.",
    attrs={"axis": integer(None)},
    shape=from_inputs(lambda attrs, data: reduced_shape(attrs.replace(keepdims=False), data)),
    dtype=fixed_dtype(INT64),
    storage=[StorageRule(CSR, DENSE, _count_stored)],
    reference=lambda xp, attrs, x: xp.sum(x != 0, axis=attrs.axis),
    gradient=no_gradient,
)


def _cumsum_shape(shapes: Shapes) -> None:
    if shapes.attrs.axis is None:
        shapes.set_output(0, shapes.inputs[0] and (product(shapes.inputs[0]),))
    elif (shape := shapes.unify()) is not None:
        normalize_axis(shapes.attrs.axis, len(shape))


def _cumsum(xp: Any, attrs: Attrs, x: Array) -> Array:
    terms = x if attrs.dtype is None else x.astype(attrs.dtype)
    return xp.cumsum(terms, axis=attrs.axis, dtype=FLOAT64 if terms.dtype.kind == "f" else INT64)


def _cumsum_gradient(b: Builder, node: Application, i: int) -> Value:
    axis = node.attrs.axis or 0
    return b.apply("reverse", b.apply("cumsum", b.apply("reverse", node.grad, axis=axis), axis=axis), axis=axis)


define(
    "_np_cumsum",
    "The running sums along an axis, or along the flattened array. The terms are first converted to any `dtype`.",
    aliases=("cumsum",),
    inputs=("a",),
    attrs={"axis": integer(None), "dtype": element_type(None)},
    shape=_cumsum_shape,
    dtype=dtype_attribute,
    reference=_cumsum,
    gradient=_cumsum_gradient,
    misfit=adds_up,
    rowwise=lambda node: (0,) if (node.attrs.axis or 0) % node.output.rank else (),
)
