"""Output layers: forward gives the prediction, and backward the gradient of a loss, whatever comes from above."""

from __future__ import annotations

import math
from collections.abc import Callable

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula as f
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.formula import Expr
from symrt.ops.core.inference import UNKNOWN, Shapes, describe_shape, is_complete, product
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.ops.library.unary import sigmoid
from symrt.storage.buffers import DENSE
from symrt.storage.device import Shape
from symrt.storage.dtypes import FLOAT16, FLOAT32
from symrt.storage.errors import MXNetError


def _fit_label(shapes: Shapes, usual: Shape) -> None:
    """A label has the usual shape, or any other with as many rows and elements."""
    label = shapes.inputs[1]
    if label is None or not is_complete(label):
        shapes.set_input(1, usual if label is None or len(label) == len(usual) else None)
    elif is_complete(usual) and (label[0] != usual[0] or math.prod(label) != math.prod(usual)):
        raise MXNetError(f"the label has shape {label}, but {describe_shape(usual)} is needed")


def _regression_shape(shapes: Shapes) -> None:
    # A width that is not known yet may turn out to be 1, which makes the label a vector.
    if (data := shapes.unify([0])) is not None and data[1:] != (UNKNOWN,):
        _fit_label(shapes, data[:1] if data[1:] == (1,) else data)


def _regression(name: str, doc: str, link: Callable[[Expr], Expr], slope: Callable[[Expr], Expr]) -> None:
    def gradient(builder: Builder, node: Application, i: int) -> Value | None:
        out = node.output
        if i:  # zero, and dense whatever the label's storage
            return builder.full(node.inputs[1].shape, out.dtype, 0)
        scale = node.attrs.grad_scale / max(math.prod(out.shape[1:]), 1)
        label = builder.reshape(builder.store_as(node.inputs[1], DENSE), out.shape)
        if scale == 1:
            return builder.map(lambda y, target: slope(y - target), out, label)
        return builder.map(lambda y, target: slope(y - target) * scale, out, label)

    define(
        name,
        f"{doc} The gradient is multiplied by grad_scale, and divided by the number of outputs in a row.",
        inputs=("data", "label"),
        attrs={"grad_scale": attr.real(1.0)},
        shape=_regression_shape,
        storage=[StorageRule((DENSE, ANY), DENSE)],
        lower=lambda builder, node: builder.map(link, node.inputs[0]),
        gradient=gradient,
        is_loss=True,
    )


_regression("LinearRegressionOutput", "Gives data, and trains it on half the squared error.", lambda x: x, lambda e: e)
_regression("LogisticRegressionOutput", "Gives sigmoid(data), and trains it on cross-entropy.", sigmoid, lambda e: e)
_regression(
    "MAERegressionOutput",
    "Gives data, and trains it on the absolute error, whose slope at 0 is taken as -1.",
    lambda x: x,
    lambda e: f.where(e > 0, 1, -1),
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


def _softmax_gradient(builder: Builder, node: Application, i: int) -> Value | None:
    attrs, out, label = node.attrs, node.output, node.inputs[1]
    if i or (attrs.out_grad and node.grads[0] is None):
        return None
    if label.shape == out.shape:
        errors = builder.map(lambda p, target: (p - target) * attrs.grad_scale, out, label)
    else:
        dtype = FLOAT32 if out.dtype == FLOAT16 else out.dtype  # float16 cannot count beyond 2,048 classes
        probabilities = builder.cast(builder.reshape(out, _class_layout(attrs, out.shape)), dtype)
        errors = _class_errors(builder, attrs, probabilities, builder.cast(label, dtype))
        errors = builder.reshape(builder.cast(errors, out.dtype), out.shape)
    return builder.map(lambda e, g: e * g, errors, node.grad) if attrs.out_grad else errors


def _lower_softmax(builder: Builder, node: Application) -> Value:
    data = node.inputs[0]
    return builder.apply("_softmax", builder.reshape(data, _class_layout(node.attrs, data.shape)), axis=1)


define(
    "SoftmaxOutput",
    "Gives softmax(data), and trains it on cross-entropy against class numbers, or against probabilities of the same "
    "shape. The classes are all axes but the first; with `multi_output` the second; with `preserve_shape` the last. "
    "The gradient is not divided by the number of rows unless `normalization` is 'batch' or 'valid'.",
    aliases=("Softmax",),
    inputs=("data", "label"),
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
    is_loss=True,
)
