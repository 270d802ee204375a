"""Converters of the operators on dense arrays that are not elementwise. Each gives what prediction gives."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symrt.onnx.sparse import positions
from symrt.onnx.values import Converter, Inexpressible, Site

_FAR = 2**62


def reduced_axes(site: Site) -> list[int]:
    every, given = range(len(site.shapes[0])), site.attrs.axis
    if given is None or given == ():
        return list(every)
    chosen = {site.axis(axis) for axis in np.atleast_1d(given).tolist()}
    return [axis for axis in every if (axis in chosen) != getattr(site.attrs, "exclude", False)]


def _reduction(kind: str) -> Converter:
    def convert(site: Site) -> str:
        axes = np.array(reduced_axes(site), np.int64)
        return site.reshaped(site.op(kind, site.inputs[0], axes, noop_with_empty_axes=1))

    return convert


def _norm(site: Site) -> str:
    return site.as_output(_reduction(f"ReduceL{site.attrs.ord}")(site))


def _place_of(kind: str) -> Converter:
    def convert(site: Site) -> str:
        x, axis = site.inputs[0], site.attrs.axis
        x = site.op("Reshape", x, np.array([-1])) if axis is None else x
        return site.reshaped(site.as_output(site.op(kind, x, axis=axis or 0)))

    return convert


def _top_k(site: Site) -> list[str]:
    attrs = site.attrs
    if attrs.ret_typ == "mask" or attrs.axis is None:
        raise Inexpressible("it needs an axis, and cannot give a mask")
    count = np.array([attrs.k]) if attrs.k > 0 else site.length(site.inputs[0], site.axis(attrs.axis))
    values, places = site.graph.op_with_outputs(
        "TopK", 2, site.inputs[0], count, axis=attrs.axis, largest=not attrs.is_ascend
    )
    places = site.graph.cast(places, attrs.dtype)
    return {"value": [values], "indices": [places], "both": [values, places]}[attrs.ret_typ]


def _sliced(site: Site, axes: Any, begins: Any, ends: Any, steps: Any = ()) -> str:
    steps = [step or 1 for step, _ in itertools.zip_longest(steps, axes)]
    begins = [(0 if step > 0 else -1) if at is None else at for at, step in zip(begins, steps)]
    ends = [(_FAR if step > 0 else -_FAR) if at is None else at for at, step in zip(ends, steps)]
    return site.op("Slice", site.inputs[0], *(np.array(part, np.int64) for part in (begins, ends, axes, steps)))


def _reverse(site: Site) -> str:
    axes = np.atleast_1d(site.attrs.axis).tolist()
    return _sliced(site, axes, [None] * len(axes), [None] * len(axes), [-1] * len(axes))


def _split(site: Site) -> list[str]:
    count = site.attrs.num_outputs
    parts = site.graph.op_with_outputs("Split", count, site.inputs[0], axis=site.attrs.axis, num_outputs=count)
    return [site.reshaped(part) for part in parts] if site.attrs.squeeze_axis else parts


def _stack(site: Site) -> str:
    axis = site.attrs.axis
    return site.op("Concat", *(site.op("Unsqueeze", x, np.array([axis])) for x in site.inputs), axis=axis)


def _transpose(site: Site) -> str:
    axes = site.attrs.axes or range(len(site.shapes[0]))[::-1]
    return site.op("Transpose", site.inputs[0], perm=[site.axis(axis) for axis in axes])


def _swapped(site: Site, x: str, first: int, second: int) -> str:
    order = list(range(len(site.shapes[0])))
    order[first], order[second] = order[second], order[first]
    return site.op("Transpose", x, perm=order)


def _batch_dot(site: Site) -> str:
    flags = site.attrs.transpose_a, site.attrs.transpose_b
    return site.op("MatMul", *(_swapped(site, x, -1, -2) if flag else x for x, flag in zip(site.inputs, flags)))


def _tile(site: Site) -> str:
    rank = len(site.output_shapes[0])
    x = site.reshaped(site.inputs[0], (1,) * (rank - len(site.shapes[0])) + site.shapes[0])
    return site.op("Tile", x, np.array((1,) * (rank - len(site.attrs.reps)) + tuple(site.attrs.reps)))


def _repeat(site: Site) -> str:
    rank = len(site.shapes[0])
    after = rank if site.attrs.axis is None else site.axis(site.attrs.axis) + 1
    counts = np.where(np.arange(rank + 1) == after, site.attrs.repeats, 1)
    return site.reshaped(site.op("Tile", site.op("Unsqueeze", site.inputs[0], np.array([after])), counts))


def _pick(site: Site) -> str:
    (x, ids), axis = site.inputs, site.axis(site.attrs.axis)
    ids = site.reshaped(ids, (*site.shapes[0][:axis], 1, *site.shapes[0][axis + 1 :]))
    ids = positions(site, ids, site.length(x, axis), site.attrs.mode)
    return site.reshaped(site.op("GatherElements", x, ids, axis=axis))


def _one_hot(site: Site) -> str:
    ids = site.op("Unsqueeze", site.graph.cast(site.inputs[0], np.int64), np.array([-1]))
    is_on = site.op("Equal", ids, np.arange(site.attrs.depth))
    return site.as_output(site.op("Where", is_on, np.float64(site.attrs.on_value), np.float64(site.attrs.off_value)))


def _where(site: Site) -> str:
    condition, a, b = site.inputs
    if (extra := len(site.shapes[1]) - len(site.shapes[0])) > 0:  # A vector chooses whole rows.
        condition = site.reshaped(condition, site.shapes[0] + (1,) * extra)
    return site.op("Where", site.graph.cast(condition, bool), a, b)


def _softmax(kind: str, sign: int = 1) -> Converter:
    def convert(site: Site) -> str:
        if len(site.inputs) > 1:
            raise Inexpressible("use_length cannot be exported")
        x, temperature = site.as_output(site.inputs[0]), sign * (site.attrs.temperature or 1)
        return site.op(
            kind, x if temperature == 1 else site.op("Div", x, site.number(temperature)), axis=site.attrs.axis
        )

    return convert


def _softmax_output(site: Site) -> str:
    x, rank = site.inputs[0], len(site.shapes[0])
    if rank > 1 and (site.attrs.multi_output or site.attrs.preserve_shape):
        return site.op("Softmax", x, axis=1 if site.attrs.multi_output else -1)
    return site.reshaped(site.op("Softmax", x if site.attrs.preserve_shape else site.op("Flatten", x), axis=-1))


def _along(site: Site, vector: str, axis: int) -> str:
    """A vector in the shape that broadcasts along one axis of the first input."""
    return site.op("Reshape", vector, np.array([-1] + [1] * (len(site.shapes[0]) - axis - 1)))


def _leaky_relu(site: Site) -> str:
    x, attrs = site.inputs[0], site.attrs
    if attrs.act_type == "prelu":
        return site.op("PRelu", x, _along(site, site.inputs[1], 1) if len(site.shapes[1]) == 1 else site.inputs[1])
    if attrs.act_type == "gelu":
        share = site.op("Add", site.op("Erf", site.op("Mul", x, site.number(math.sqrt(0.5)))), site.number(1))
        return site.op("Mul", site.op("Mul", x, site.number(0.5)), share)
    if attrs.act_type == "selu":
        return site.op("Selu", x)
    slope = (attrs.lower_bound + attrs.upper_bound) / 2 if attrs.act_type == "rrelu" else attrs.slope
    return site.op("Elu" if attrs.act_type == "elu" else "LeakyRelu", x, alpha=float(slope))


def _over_root(site: Site, x: str, squares: str) -> str:
    return site.op("Div", x, site.op("Sqrt", site.op("Add", squares, site.number(site.attrs.eps))))


def _batch_norm(site: Site) -> str:
    gamma, beta, mean, variance = (_along(site, vector, site.axis(site.attrs.axis)) for vector in site.inputs[1:])
    x = _over_root(site, site.op("Sub", site.inputs[0], mean), variance)
    return site.op("Add", x if site.attrs.fix_gamma else site.op("Mul", x, gamma), beta)


def _layer_norm(site: Site) -> str:
    axis = site.axis(site.attrs.axis)
    gamma, beta = (_along(site, vector, axis) for vector in site.inputs[1:])
    x = site.op("Sub", site.inputs[0], site.op("ReduceMean", site.inputs[0], np.array([axis])))
    x = _over_root(site, x, site.op("ReduceMean", site.op("Mul", x, x), np.array([axis])))
    return site.op("Add", site.op("Mul", x, gamma), beta)


def _l2_normalization(site: Site) -> str:
    (x,), rank = site.inputs, len(site.shapes[0])
    axes = {"instance": range(1, rank), "channel": [1], "spatial": range(2, rank)}[site.attrs.mode]
    return _over_root(
        site, x, site.op("ReduceSum", site.op("Mul", x, x), np.array(axes, np.int64), noop_with_empty_axes=1)
    )


def _dropout(site: Site) -> Any:
    if site.attrs.mode == "always":
        raise Inexpressible("with mode='always' its predictions are random")
    return site.inputs[0]


def _filled(value: Callable[[Site], float]) -> Converter:
    return lambda site: site.filled(value(site), site.sizes(site.output_shapes[0]))


def _arange(site: Site) -> str:
    attrs, (size,) = site.attrs, site.output_shapes[0]
    if not isinstance(size, int):
        raise Inexpressible("its length depends on the batch size")
    start = 0 if attrs.stop is None and not attrs.infer_range else attrs.start
    return site.graph.constant(site.number(start + np.arange(size) // attrs.repeat * attrs.step))


def _eye(site: Site) -> str:
    rows, columns = site.output_shapes[0]
    return site.graph.constant(np.eye(rows, columns, site.attrs.k, site.dtype))


def _first(site: Site) -> Any:
    return site.inputs[0]


def _reshape(site: Site) -> str:
    return site.reshaped(site.inputs[0])


def _broadcast(site: Site) -> str:
    sizes = [new if new != old else 1 for old, new in zip(site.shapes[0], site.output_shapes[0])]
    return site.op("Expand", site.inputs[0], site.sizes(sizes))


# The other inputs of these are labels and weights, which prediction does without.
OUTPUT_LAYERS: dict[str, Converter] = {
    **dict.fromkeys(["LinearRegressionOutput", "MAERegressionOutput", "SVMOutput"], _first),
    "LogisticRegressionOutput": lambda site: site.op("Sigmoid", site.inputs[0]),
    "SoftmaxOutput": _softmax_output,
}
UNCHANGED: dict[str, Converter] = {
    **dict.fromkeys(["_copy", "BlockGrad", "make_loss", "MakeLoss"], _first),
    "Dropout": _dropout,
}
OF_DENSE_ARRAYS: dict[str, Converter] = {
    **{name: _reduction(f"Reduce{name.capitalize()}") for name in ("sum", "mean", "max", "min", "prod")},
    "_square_sum": _reduction("ReduceSumSquare"),
    "norm": _norm,
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "topk": _top_k,
    **dict.fromkeys(["Reshape", "Flatten", "expand_dims", "squeeze", "reshape_like"], _reshape),
    **dict.fromkeys(["broadcast_to", "broadcast_axis", "broadcast_like"], _broadcast),
    "transpose": _transpose,
    "SwapAxis": lambda site: _swapped(site, site.inputs[0], site.attrs.dim1, site.attrs.dim2),
    "slice": lambda site: _sliced(
        site, range(len(site.attrs.begin)), site.attrs.begin, site.attrs.end, site.attrs.step
    ),
    "slice_axis": lambda site: _sliced(site, [site.attrs.axis], [site.attrs.begin], [site.attrs.end]),
    "reverse": _reverse,
    "SliceChannel": _split,
    "Concat": lambda site: site.op("Concat", *site.inputs, axis=site.attrs.dim),
    "stack": _stack,
    "tile": _tile,
    "repeat": _repeat,
    "add_n": lambda site: functools.reduce(functools.partial(site.op, "Add"), site.inputs),
    "batch_dot": _batch_dot,
    "pick": _pick,
    "one_hot": _one_hot,
    "where": _where,
    "softmax": _softmax("Softmax"),
    "softmin": _softmax("Softmax", -1),
    "log_softmax": _softmax("LogSoftmax"),
    "LeakyReLU": _leaky_relu,
    "BatchNorm": _batch_norm,
    "LayerNorm": _layer_norm,
    "L2Normalization": _l2_normalization,
    "_zeros": _filled(lambda site: 0),
    "_ones": _filled(lambda site: 1),
    "_full": _filled(lambda site: site.attrs.value),
    "_arange": _arange,
    "_eye": _eye,
}
