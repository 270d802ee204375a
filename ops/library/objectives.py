"""Losses that are composed from other operators."""

from __future__ import annotations

import math

from symrt.ops.core import formula
from symrt.ops.core.attributes import choice, flag, real
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.evaluate import working_dtype
from symrt.ops.core.formula import Expr
from symrt.ops.core.inference import Dtypes, Shapes
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.checks import require
from symrt.ops.library.output_layers import NOT_A_CLASS, label_dtype, output_layer, regression_shape, sample_weights
from symrt.ops.library.unary import sigmoid
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.errors import MXNetError


def _first_input(b: Builder, node: Application) -> Value:
    return node.inputs[0]


def _made_loss_gradient(b: Builder, node: Application, i: int) -> Value:
    (x,), attrs = node.inputs, node.attrs
    if attrs.normalization == "batch" and x.rank == 1 and x.shape != (1,):
        raise MXNetError(
            "normalization='batch' needs rows and columns: MXNet takes a vector for one row, and divides it by 1. "
            "Leave normalization out, or write MakeLoss(mean(loss))"
        )
    if attrs.normalization != "valid":
        if attrs.valid_thresh:
            raise MXNetError("valid_thresh has an effect only with normalization='valid'")
        rows = max(math.prod(x.shape[:-1]), 1) if attrs.normalization == "batch" else 1
        return b.full(x.shape, x.dtype, attrs.grad_scale / rows)
    is_valid = b.map(lambda x: formula.indicator(x > attrs.valid_thresh), x)
    count = b.sum_to(b.cast(is_valid, working_dtype(x.dtype)), (1,))
    return b.cast(b.map(lambda count: attrs.grad_scale / formula.maximum(count, 1), count, shape=x.shape), x.dtype)


define(
    "MakeLoss",
    "Mark the input as a loss. Its gradient is `grad_scale`, divided by the number of elements above `valid_thresh` "
    "('valid') or by the batch size ('batch'). All axes but the last count as the batch, so that refuses a vector.",
    attrs={
        "grad_scale": real(1.0),
        "valid_thresh": real(0.0),
        "normalization": choice("batch", "null", "valid", default="null"),
    },
    lower=_first_input,
    gradient=_made_loss_gradient,
    is_loss=True,
)
define(
    "make_loss",
    "Mark the input as a loss. Its gradient is 1.",
    outputs=("loss",),
    storage=[StorageRule(stype, stype) for stype in (ROW_SPARSE, CSR)],
    lower=_first_input,
    gradient=lambda b, node, i: b.full(node.output.shape, node.output.dtype, 1),
    is_loss=True,
)


def _relate_labels(shapes: Shapes) -> None:
    """There is one label for each vector of scores along the last axis."""
    if (data := shapes.inputs[0]) is not None:
        if len(data) < 2:
            raise MXNetError("the data needs at least two dimensions: examples, then classes")
        shapes.set_input(1, data[:-1])
        shapes.set_input(0, (shapes.inputs[1] or ()) + data[-1:])


def _svm_shape(shapes: Shapes) -> None:
    shapes.unify([0])
    _relate_labels(shapes)
    shapes.unify([0])


def _hinge_gradient(b: Builder, node: Application, i: int) -> Value | None:
    (x, label, *_), attrs = node.inputs, node.attrs
    if i == 1:
        return None
    require(b, label, NOT_A_CLASS, classes=x.shape[-1], weights=sample_weights(node))
    dtype = working_dtype(x.dtype)  # float16 cannot count beyond 2,048 classes
    numbers = b.apply("_arange", start=0, stop=x.shape[-1], dtype=dtype)
    classes = b.reshape(b.cast(label, dtype), (*label.shape, 1))
    signs = b.cast(
        b.map(lambda own, number: formula.where(formula.equal(own, number), 1, -1), classes, numbers), x.dtype
    )

    def gradient(x: Expr, sign: Expr) -> Expr:
        violation = attrs.margin - sign * x
        slope = attrs.regularization_coefficient * (1 if attrs.use_linear else 2 * violation)
        return formula.where(violation > 0, -sign * slope, 0)

    return b.map(gradient, x, signs)


output_layer(
    "SVMOutput",
    "Pass the scores on. The gradient is that of the one-against-all hinge loss, squared unless `use_linear`.",
    attrs={"margin": real(1.0), "regularization_coefficient": real(1.0), "use_linear": flag()},
    shape=_svm_shape,
    lower=_first_input,
    gradient=_hinge_gradient,
)


def _cross_entropy_shape(shapes: Shapes) -> None:
    _relate_labels(shapes)
    shapes.set_output(0, (1,))


def _lower_cross_entropy(b: Builder, node: Application) -> Value:
    x, label = node.inputs
    require(b, label, NOT_A_CLASS, classes=x.shape[-1])
    return b.apply("negative", b.apply("sum", b.apply("pick", b.apply("log_softmax", x), label, mode="clip")))


define(
    "softmax_cross_entropy",
    "The cross-entropy between the softmax of each row and its class, summed over the rows.",
    inputs=("data", "label"),
    shape=_cross_entropy_shape,
    dtype=label_dtype,
    lower=_lower_cross_entropy,
)


def _logits_dtype(dtypes: Dtypes) -> None:
    label_dtype(dtypes)
    if (dtype := dtypes.inputs[0]) is not None and dtype.kind != "f":
        raise MXNetError(f"the logits must be floats, not {dtype}")


def _chances(b: Builder, node: Application) -> Value:
    """The labels, laid out as the logits are. A dense copy costs no more than the result, so it is no fallback."""
    logits, label = node.inputs
    return b.reshape(b.cast(b.store_as(label, DENSE), logits.dtype), logits.shape)


def _lower_binary_cross_entropy(b: Builder, node: Application) -> Value:
    def loss(x: Expr, label: Expr) -> Expr:
        # The two large terms meet first, so that a small loss keeps its digits.
        return (formula.maximum(x, 0) - x * label) + formula.log1p(formula.exp(-abs(x)))

    label = _chances(b, node)
    require(b, label, "a label is {value}, but must be from 0 to 1. For -1 and +1, use label > 0", low=0.0, high=1.0)
    return b.map(loss, node.inputs[0], label)


def _binary_cross_entropy_gradient(b: Builder, node: Application, i: int) -> Value | None:
    logits, label = node.inputs
    if i == 0:
        return b.map(lambda g, x, label: g * (sigmoid(x) - label), node.grad, logits, _chances(b, node))
    return b.map(lambda g, x: -g * x, node.grad, logits) if label.dtype.kind == "f" else None


define(
    "binary_cross_entropy_with_logits",
    "The cross-entropy between `sigmoid(data)` and each label, which is from 0 to 1, without overflow. It is a value "
    "with the shape of `data`: weight it or sum it, and give it to `MakeLoss`.",
    inputs=("data", "label"),
    shape=regression_shape,
    dtype=_logits_dtype,
    storage=[StorageRule((DENSE, ANY), DENSE)],
    lower=_lower_binary_cross_entropy,
    gradient=_binary_cross_entropy_gradient,
)
