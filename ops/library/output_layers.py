"""Output layers: forward gives the prediction, and backward the gradient of a loss, whatever comes from above."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula as f
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.formula import Expr
from symrt.ops.core.inference import UNKNOWN, Dtypes, Shapes, describe_shape, is_complete, product
from symrt.ops.core.misfits import has_fractions
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.internal.checks import require
from symrt.ops.library.unary import sigmoid
from symrt.storage.buffers import DENSE
from symrt.storage.device import Shape
from symrt.storage.dtypes import FLOAT16, FLOAT32
from symrt.storage.errors import MXNetError

_SUM_TOLERANCE = 0.02  # for probabilities that were rounded, as in a text file or in float16
_NOT_FINITE = "a label is {value}. Drop the rows whose labels are missing, or give them a sample_weight of 0"
_NOT_A_CHANCE = (
    "a label is {value}, but logistic regression needs labels from 0 to 1. For labels of -1 and +1, use label > 0. "
    "Drop the rows whose labels are missing, or give them a sample_weight of 0"
)
NOT_A_CLASS = "a label is {value}, but the classes are the whole numbers from 0 to {last}. Number the classes from 0"


def output_layer(
    name: str,
    doc: str,
    attrs: dict[str, Any],
    shape: Callable[[Shapes], None],
    gradient: Callable[[Builder, Application, int], Value | None],
    label_layout: Callable[[Attrs, Shape], Shape] = lambda attrs, shape: (*shape[:-1], 1),
    **traits: Any,
) -> None:
    """Define a loss of data and a label, which also takes sample weights.

    Where a label stands for several outputs, `label_layout` gives the shape in which it broadcasts against them.
    """

    def weighted_shape(shapes: Shapes) -> None:
        shape(shapes)
        if shapes.attrs.use_sample_weight and (label := shapes.inputs[1]) is not None:
            _fit_weights(shapes, label)

    def weighted_gradient(builder: Builder, node: Application, i: int) -> Value | None:
        errors = None if i == 2 else gradient(builder, node, i)
        if i or errors is None or not node.attrs.use_sample_weight:
            return errors
        require(builder, node.inputs[2], "a sample_weight is {value}, but it must be finite and at least 0", low=0.0)
        weights, size = builder.cast(node.inputs[2], errors.dtype), math.prod(node.inputs[2].shape)
        if size == math.prod(errors.shape):
            layout = errors.shape
        elif size == errors.shape[0]:
            layout = errors.shape[:1] + (1,) * (errors.rank - 1)
        else:
            layout = label_layout(node.attrs, errors.shape)
        # A row of weight 0 teaches nothing, even if its label is NaN.
        return builder.map(lambda e, w: f.where(f.equal(w, 0), 0, e * w), errors, builder.reshape(weights, layout))

    define(
        name,
        f"{doc} The keyword input `sample_weight` multiplies each row's gradient, or each label's.",
        inputs=lambda attrs: ("data", "label", "sample_weight")[: 2 + attrs.use_sample_weight],
        all_inputs=("data", "label"),
        keyword_inputs={"sample_weight": "use_sample_weight"},
        attrs=attrs | {"use_sample_weight": attr.flag()},
        shape=weighted_shape,
        dtype=label_dtype,
        gradient=weighted_gradient,
        is_loss=True,
        misfit=has_fractions,
        **traits,
    )


def label_dtype(dtypes: Dtypes) -> None:
    """Labels and weights have the data's dtype, unless they are integers."""
    dtypes.unify([i for i, dtype in enumerate(dtypes.inputs) if i == 0 or dtype is None or dtype.kind == "f"])


def sample_weights(node: Application) -> Value | None:
    return node.inputs[2] if node.attrs.use_sample_weight else None


def _fit_weights(shapes: Shapes, label: Shape) -> None:
    weights = shapes.inputs[2]
    if weights is None or not is_complete(weights):
        shapes.set_input(2, label[:1] if weights is None or len(weights) == 1 else label[:1] + weights[1:])
    elif is_complete(label) and (weights[0] != label[0] or math.prod(weights) not in (label[0], math.prod(label))):
        raise MXNetError(f"sample_weight has shape {weights}, but needs one for each row or each label of {label}")


def _fit_label(shapes: Shapes, usual: Shape) -> None:
    """A label has the usual shape, or any other with as many rows and elements."""
    label = shapes.inputs[1]
    if label is None or not is_complete(label):
        shapes.set_input(1, usual if label is None or len(label) == len(usual) else None)
    elif is_complete(usual) and (label[0] != usual[0] or math.prod(label) != math.prod(usual)):
        raise MXNetError(f"the label has shape {label}, but {describe_shape(usual)} is needed")


def regression_shape(shapes: Shapes) -> None:
    # A width that is not known yet may turn out to be 1, which makes the label a vector.
    if (data := shapes.unify([0])) is not None and data[1:] != (UNKNOWN,):
        _fit_label(shapes, data[:1] if data[1:] == (1,) else data)


def _regression(
    name: str, doc: str, link: Callable[[Expr], Expr], slope: Callable[[Expr], Expr], complaint: str, **limits: Any
) -> None:
    def gradient(builder: Builder, node: Application, i: int) -> Value | None:
        out = node.output
        if i:  # zero, and dense whatever the label's storage
            return builder.full(node.inputs[1].shape, out.dtype, 0)
        scale = node.attrs.grad_scale / max(math.prod(out.shape[1:]), 1)
        label = builder.reshape(builder.cast(builder.store_as(node.inputs[1], DENSE), out.dtype), out.shape)
        require(builder, label, complaint, weights=sample_weights(node), **limits)
        if scale == 1:
            return builder.map(lambda y, target: slope(y - target), out, label)
        return builder.map(lambda y, target: slope(y - target) * scale, out, label)

    output_layer(
        name,
        f"{doc} The gradient is multiplied by grad_scale, and divided by the number of outputs in a row.",
        attrs={"grad_scale": attr.real(1.0)},
        shape=regression_shape,
        storage=[StorageRule((DENSE, ANY, DENSE), DENSE)],
        lower=lambda builder, node: builder.map(link, node.inputs[0]),
        gradient=gradient,
    )


_regression(
    "LinearRegressionOutput",
    "Gives data, and trains it on half the squared error.",
    lambda x: x,
    lambda e: e,
    _NOT_FINITE,
)
_regression(
    "LogisticRegressionOutput",
    "Gives sigmoid(data), and trains it on cross-entropy against labels from 0 to 1.",
    sigmoid,
    lambda e: e,
    _NOT_A_CHANCE,
    low=0.0,
    high=1.0,
)
_regression(
    "MAERegressionOutput",
    "Gives data, and trains it on the absolute error, whose slope at 0 is taken as -1.",
    lambda x: x,
    lambda e: f.where(e > 0, 1, -1),
    _NOT_FINITE,
)


def _class_layout(attrs: Attrs, shape: Shape) -> Shape:
    """The data's shape with the classes as its second axis, and a third axis only if there is one."""
    if attrs.multi_output and len(shape) > 2:
        return shape[0], shape[1], product(shape[2:])
    if attrs.preserve_shape:
        return product(shape[:-1]), shape[-1]
    return shape[0], product(shape[1:])


def _softmax_shape(shapes: Shapes) -> None:
    data, label, attrs = shapes.unify([0]), shapes.inputs[1], shapes.attrs
    if data is None or (label is not None and Shapes.merge(label, data)):  # they may be probabilities
        return
    if attrs.multi_output:
        _fit_label(shapes, data[:1] + data[2:])
    elif attrs.preserve_shape or label is None or len(label) != 1:
        _fit_label(shapes, data[:-1] or data)
    else:
        _fit_label(shapes, data[:1])


def _class_errors(builder: Builder, attrs: Attrs, out: Value, label: Value) -> Value:
    """Probabilities minus one-hot labels, normalized as the attributes say."""
    rows, classes, *rest = out.shape
    if math.prod(label.shape) != rows * math.prod(rest):
        raise MXNetError(f"{rows * math.prod(rest)} labels are needed, but the label has shape {label.shape}")
    label = builder.reshape(label, (rows, 1, *rest))
    numbers = builder.apply("_arange", start=0, stop=classes, dtype=out.dtype)
    numbers = builder.reshape(numbers, (classes,) + (1,) * len(rest))
    right, wrong = 1 - attrs.smooth_alpha, attrs.smooth_alpha / max(classes - 1, 1)
    scale = attrs.grad_scale / (1 if attrs.normalization == "valid" else max(math.prod(rest), 1))
    scale /= max(rows, 1) if attrs.normalization == "batch" else 1

    def counts(target: Expr) -> Expr:
        return f.not_equal(target, attrs.ignore_label)

    def error(p: Expr, target: Expr, number: Expr) -> Expr:
        result = (p - f.where((number <= target) & (target < number + 1), right, wrong)) * scale
        return f.where(counts(target), result, 0) if attrs.use_ignore else result

    errors = builder.map(error, out, label, numbers)
    if attrs.normalization != "valid":
        return errors
    valid = builder.sum_to(builder.map(lambda target: f.indicator(counts(target)), label), (1,))
    return builder.map(lambda e, count: e / f.maximum(count, 1), errors, valid)


def _probability_errors(builder: Builder, node: Application) -> Value:
    """The errors against a label that has a probability for each class."""
    attrs, out, weights = node.attrs, node.output, sample_weights(node)
    if attrs.normalization != "null" or attrs.smooth_alpha or attrs.use_ignore:
        raise MXNetError(
            "normalization, smooth_alpha and use_ignore need labels that are class numbers, but these have the data's "
            "shape. Leave them out, and scale by grad_scale or sample_weight"
        )
    label = builder.cast(node.inputs[1], out.dtype)
    about = "labels with the data's shape are probabilities"
    require(builder, label, f"a label is {{value}}, but {about}, from 0 to 1", low=0.0, high=1.0, weights=weights)
    if weights is None or math.prod(weights.shape) == out.shape[0]:
        totals = builder.apply("sum", builder.reshape(label, _class_layout(attrs, out.shape)), axis=1)
        totals = builder.reshape(totals, out.shape[:-1]) if attrs.preserve_shape and not attrs.multi_output else totals
        complaint = (
            f"a row's labels add up to {{value}}, but {about}, which add up to 1. "
            "Divide them by their sum or, for independent labels, use LogisticRegressionOutput"
        )
        require(builder, totals, complaint, low=1 - _SUM_TOLERANCE, high=1 + _SUM_TOLERANCE, weights=weights)
    return builder.map(lambda p, target: (p - target) * attrs.grad_scale, out, label)


def _softmax_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    attrs, out, label = node.attrs, node.output, node.inputs[1]
    if i or (attrs.out_grad and node.grads[0] is None):
        return None
    if attrs.ignore_label != -1 and not attrs.use_ignore:
        raise MXNetError(f"ignore_label is {attrs.ignore_label:g}, but it is ignored only with use_ignore=True")
    layout = _class_layout(attrs, out.shape)
    if layout[1] == 1:
        raise MXNetError(
            "a softmax of one class is always 1, and learns nothing. For one score a row, use LogisticRegressionOutput"
        )
    if label.shape == out.shape:
        errors = _probability_errors(builder, node)
    else:
        dtype = FLOAT32 if out.dtype == FLOAT16 else out.dtype  # float16 cannot count beyond 2,048 classes
        label, ignored = builder.cast(label, dtype), attrs.ignore_label if attrs.use_ignore else None
        errors = _class_errors(builder, attrs, builder.cast(builder.reshape(out, layout), dtype), label)
        complaint = f"{NOT_A_CLASS}. To leave rows out, set use_ignore and ignore_label"
        require(builder, label, complaint, classes=layout[1], ignored=ignored, weights=sample_weights(node))
        errors = builder.reshape(builder.cast(errors, out.dtype), out.shape)
    return builder.map(lambda e, g: e * g, errors, node.grad) if attrs.out_grad else errors


def _lower_softmax(builder: Builder, node: Application) -> Value:
    data = node.inputs[0]
    return builder.apply("_softmax", builder.reshape(data, _class_layout(node.attrs, data.shape)), axis=1)


output_layer(
    "SoftmaxOutput",
    "Gives softmax(data), and trains it on cross-entropy against class numbers, or against probabilities of the same "
    "shape. The classes are all axes but the first; with `multi_output` the second; with `preserve_shape` the last. "
    "The gradient is not divided by the number of rows unless `normalization` is 'batch' or 'valid'.",
    aliases=("Softmax",),
    attrs={
        "grad_scale": attr.real(1.0),
        "ignore_label": attr.real(-1.0),
        "multi_output": attr.flag(),
        "use_ignore": attr.flag(),
        "preserve_shape": attr.flag(),
        "normalization": attr.choice("null", "batch", "valid", default="null"),
        "out_grad": attr.flag(),
        "smooth_alpha": attr.real(0.0),
    },
    shape=_softmax_shape,
    lower=_lower_softmax,
    gradient=_softmax_gradient,
    label_layout=lambda attrs, shape: (shape[0], 1, *shape[2:]) if attrs.multi_output else (*shape[:-1], 1),
)
