"""Converters of the operators on dense arrays that are not elementwise. Each gives what prediction gives."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from symrt.onnx.checks import positions
from symrt.onnx.formulas import elementwise
from symrt.onnx.primitives import computing_dtype, converted
from symrt.onnx.values import Converter, Inexpressible, Site, computed, of_floats
from symrt.ops.library.constants import constant_values
from symrt.ops.library.einsum import spell_out
from symrt.storage.dtypes import FLOAT64
from symrt.storage.exact import counts_below

_FAR = 2**62


def reduced_axes(site: Site) -> list[int]:
    every, given = range(len(site.shapes[0])), site.attrs.axis
    if given is None or given == ():
        return list(every)
    chosen = {site.axis(axis) for axis in np.atleast_1d(given).tolist()}
    return [axis for axis in every if (axis in chosen) != getattr(site.attrs, "exclude", False)]


def _without(site: Site, value: str, axes: np.ndarray) -> str:
    """A value of the input's rank, less these axes of size 1 unless the output keeps them. It needs no other size."""
    rank = len(site.shapes[0])
    if len(site.output_shapes[0]) == rank:
        return value
    return site.op("Squeeze", value, axes[: rank - 1])  # there are no 0-d shapes


def _reduction(kind: str) -> Converter:
    def convert(site: Site) -> str:
        axes = np.array(reduced_axes(site), np.int64)
        return _without(site, site.op(kind, site.inputs[0], axes, noop_with_empty_axes=1), axes)

    return convert


def _sum(site: Site) -> str:
    """onnxruntime sums integers as float64. So they are summed in three pieces, each of which stays exact."""
    if site.dtype.kind == "f":
        return _reduction("ReduceSum")(site)
    rest, unit, totals = site.inputs[0], np.int64(1 << 21), []
    for place in range(3):
        piece = site.op("Mod", rest, unit) if place < 2 else rest
        rest = site.op("Div", site.op("Sub", rest, piece), unit)
        totals.append(site.op("Mul", _reduction("ReduceSum")(dataclasses.replace(site, inputs=[piece])), unit**place))
    return functools.reduce(functools.partial(site.op, "Add"), totals)


def _square_sum(site: Site) -> str:
    return _sum(dataclasses.replace(site, inputs=[site.op("Mul", site.inputs[0], site.inputs[0])]))


def _product(site: Site) -> str:
    """onnxruntime multiplies integers as float64."""
    if site.dtype.kind == "f":
        return _reduction("ReduceProd")(site)
    product = _reduction("ReduceProd")(dataclasses.replace(site, inputs=[site.graph.cast(site.inputs[0], FLOAT64)]))
    is_exact = site.op("Less", site.op("Abs", product), np.float64(counts_below(FLOAT64)))
    return site.as_output(site.graph.refuse_if(site.op("Not", is_exact), product, "a product reaches 2**53"))


def _nan_marks(site: Site, x: str) -> str:
    return site.graph.cast(site.op("IsNaN", x), np.float32)


def _extreme(kind: str) -> Converter:
    def convert(site: Site) -> str:
        """ONNX leaves open what a NaN does to it."""
        extreme = _reduction(kind)(site)
        if site.dtype.kind != "f":
            return extreme
        nans = _reduction("ReduceMax")(dataclasses.replace(site, inputs=[_nan_marks(site, site.inputs[0])]))
        return site.op("Where", site.graph.cast(nans, bool), site.number(np.nan), extreme)

    return convert


def _norm(site: Site) -> str:
    """In float64, where the squares of narrower types neither overflow nor vanish."""
    wide = dataclasses.replace(site, inputs=[site.graph.cast(site.inputs[0], FLOAT64)])
    return converted(site.graph, _reduction(f"ReduceL{site.attrs.ord}")(wide), FLOAT64, site.dtype)


def _as_positions(site: Site, places: str, dtype: np.dtype) -> str:
    if counts_below(dtype) < 2**63:
        is_rounded = site.op("GreaterOrEqual", places, np.int64(counts_below(dtype)))
        places = site.graph.refuse_if(is_rounded, places, f"a position does not fit {dtype}")
    return site.graph.cast(places, dtype)


def _comparable(site: Site) -> str:
    return converted(site.graph, site.inputs[0], site.dtypes[0], computing_dtype(site.dtypes[0]))


def _place_of(kind: str) -> Converter:
    def convert(site: Site) -> str:
        """The first NaN wins."""
        x, axis = _comparable(site), site.attrs.axis or 0
        x = site.op("Reshape", x, np.array([-1])) if site.attrs.axis is None else x
        places = site.op(kind, x, axis=axis)
        if site.dtypes[0].kind == "f":
            nans = _nan_marks(site, x)
            has_nan = site.graph.cast(site.op("ReduceMax", nans, np.array([axis])), bool)
            places = site.op("Where", has_nan, site.op("ArgMax", nans, axis=axis), places)
        return site.reshaped(_as_positions(site, places, site.dtype))

    return convert


def _top_k(site: Site) -> list[str]:
    attrs, x = site.attrs, _comparable(site)
    if attrs.ret_typ == "mask" or attrs.axis is None:
        raise Inexpressible("it needs an axis, and cannot give a mask")
    if site.dtypes[0].kind == "f":  # NaN is larger than any number.
        x = site.op("Min", site.graph.cast(x, FLOAT64), np.finfo(FLOAT64).max)
        x = site.op("Where", site.op("IsNaN", _comparable(site)), np.float64(np.inf), x)
    count = np.array([attrs.k]) if attrs.k > 0 else site.length(x, site.axis(attrs.axis))
    _, places = site.graph.op_with_outputs("TopK", 2, x, count, axis=attrs.axis, largest=not attrs.is_ascend)
    values = site.op("GatherElements", site.inputs[0], places, axis=attrs.axis)
    places = _as_positions(site, places, attrs.dtype)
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


def _einsum(site: Site) -> str:
    """A tensor with no letters has the shape (1,) here, and none in ONNX."""
    *terms, result = spell_out(site.attrs.subscripts, site.shapes) or [""]
    inputs = [x if term else site.op("Squeeze", x) for x, term in zip(site.with_masks_converted().inputs, terms)]
    product = site.op("Einsum", *inputs, equation=f"{','.join(terms)}->{result}")
    return product if result else site.reshaped(product)


def _slice_last(site: Site) -> str:
    attrs = site.attrs
    return _sliced(site, range(-len(attrs.begin), 0), attrs.begin, attrs.end, attrs.step)


def _truths(site: Site) -> str:
    (x,) = site.inputs
    if site.dtype.kind not in "iu":
        return x
    wide = site.graph.cast(x, np.int64)
    is_bad = site.op("Or", site.op("Less", wide, np.int64(0)), site.op("Greater", wide, np.int64(1)))
    return site.graph.refuse_if(is_bad, x, "a mask holds a number other than 0 and 1")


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
    axis = site.axis(site.attrs.axis)
    ids = positions(site, 1, site.size(0, axis), site.attrs.mode)
    ids = site.reshaped(ids, (*site.shapes[0][:axis], 1, *site.shapes[0][axis + 1 :]))
    return site.reshaped(site.op("GatherElements", site.inputs[0], ids, axis=axis))


def _one_hot(site: Site) -> str:
    attrs = site.attrs
    ids = site.op("Unsqueeze", positions(site, 0, attrs.depth, attrs.mode), np.array([-1]))
    is_on = site.graph.cast(site.op("Equal", ids, np.arange(attrs.depth)), np.int64)
    return site.op("Gather", np.array([site.number(attrs.off_value), site.number(attrs.on_value)]), is_on)


def _where(site: Site) -> str:
    condition, a, b = site.inputs
    if len(site.shapes[0]) == 1:  # A vector chooses whole rows.
        condition = site.reshaped(condition, site.shapes[0] + (1,) * (len(site.output_shapes[0]) - 1))
    return site.op("Where", site.graph.cast(condition, bool), a, b)


def _logits(site: Site, sign: int = 1) -> str:
    if len(site.inputs) > 1:
        raise Inexpressible("use_length cannot be exported")
    x, temperature = site.as_output(site.inputs[0]), sign * (site.attrs.temperature or 1)
    return x if temperature == 1 else site.op("Div", x, site.number(temperature))


def _softmax(site: Site, sign: int = 1) -> str:
    return site.op("Softmax", _logits(site, sign), axis=site.attrs.axis)


def _log_softmax(site: Site) -> str:
    """onnxruntime's LogSoftmax turns a float64 NaN into a number."""
    x, axes = _logits(site), np.array([site.attrs.axis])
    x = site.op("Sub", x, site.op("ReduceMax", x, axes))
    return site.op("Sub", x, site.op("Log", site.op("ReduceSum", site.op("Exp", x), axes)))


def _softmax_output(site: Site) -> str:
    x, rank = site.inputs[0], len(site.shapes[0])
    if rank > 1 and (site.attrs.multi_output or site.attrs.preserve_shape):
        return site.op("Softmax", x, axis=1 if site.attrs.multi_output else -1)
    return site.reshaped(site.op("Softmax", x if site.attrs.preserve_shape else site.op("Flatten", x), axis=-1))


def _over_root(site: Site, x: str, squares: str) -> str:
    return site.op("Div", x, site.op("Sqrt", site.op("Add", squares, site.number(site.attrs.eps))))


def _batch_norm(site: Site) -> str:
    gamma, beta, mean, variance = (site.along(vector, site.axis(site.attrs.axis)) for vector in site.inputs[1:])
    x = _over_root(site, site.op("Sub", site.inputs[0], mean), variance)
    return site.op("Add", x if site.attrs.fix_gamma else site.op("Mul", x, gamma), beta)


def _layer_norm(site: Site) -> str:
    axis = site.axis(site.attrs.axis)
    gamma, beta = (site.along(vector, axis) for vector in site.inputs[1:])
    x = site.op("Sub", site.inputs[0], site.op("ReduceMean", site.inputs[0], np.array([axis])))
    x = _over_root(site, x, site.op("ReduceMean", site.op("Mul", x, x), np.array([axis])))
    return site.op("Add", site.op("Mul", x, gamma), beta)


def _rms_norm(site: Site) -> str:
    (x, gamma), axis = site.inputs, site.axis(site.attrs.axis)
    scaled = _over_root(site, x, site.op("ReduceMean", site.op("Mul", x, x), np.array([axis])))
    return site.op("Mul", scaled, site.along(gamma, axis))


def _logsumexp(site: Site) -> str:
    """ReduceLogSumExp leaves open what an infinity or a NaN does to it."""
    (x,), axes = site.inputs, np.array(reduced_axes(site))
    peaks = site.op("ReduceMax", x, axes)
    shifts = site.op("Where", site.op("IsNaN", site.op("Sub", peaks, peaks)), site.number(0), peaks)
    totals = site.op("ReduceSum", site.op("Exp", site.op("Sub", x, shifts)), axes)
    return _without(site, site.op("Add", site.op("Log", totals), shifts), axes)


def _binary_cross_entropy(site: Site) -> str:
    x, label = site.inputs[0], site.reshaped(site.as_output(site.inputs[1]))
    is_chance = site.op(
        "And", site.op("GreaterOrEqual", label, site.number(0)), site.op("LessOrEqual", label, site.number(1))
    )
    label = site.graph.refuse_if(site.op("Not", is_chance), label, "a label is not from 0 to 1")
    return elementwise(dataclasses.replace(site, inputs=[x, label], dtypes=[site.dtype] * 2))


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
    start = 0 if attrs.stop is None and not attrs.infer_range else attrs.start
    if not isinstance(size, int):
        places = site.op("Range", np.int64(0), site.op("Squeeze", site.sizes([size])), np.int64(1))
        steps = site.graph.cast(site.op("Div", places, np.int64(attrs.repeat)), FLOAT64)
        numbers = site.op("Add", site.op("Mul", steps, np.float64(attrs.step)), np.float64(start))
        return converted(site.graph, numbers, FLOAT64, site.dtype)
    return site.graph.constant(site.number(start + np.arange(size) // attrs.repeat * attrs.step))


def _eye(site: Site) -> str:
    rows, columns = site.output_shapes[0]
    return site.graph.constant(np.eye(rows, columns, site.attrs.k, site.dtype))


def _first(site: Site) -> Any:
    return site.inputs[0]


def _reshape(site: Site) -> str:
    return site.reshaped(site.inputs[0])


def _squeeze(site: Site) -> str:
    return _reshape(site) if not site.attrs.axis else _without(site, site.inputs[0], np.array(site.attrs.axis))


def _reshape_like(site: Site) -> str:
    if any(bound is not None for bound in vars(site.attrs).values()) or site.output_shapes[0].count(None) < 2:
        return _reshape(site)
    return site.op("Reshape", site.inputs[0], site.op("Shape", site.inputs[1]), allowzero=1)


def _broadcast(site: Site) -> str:
    sizes = [new if new != old else 1 for old, new in zip(site.shapes[0], site.output_shapes[0])]
    return site.op("Expand", site.inputs[0], site.sizes(sizes))


# The other inputs of these are labels and weights, which prediction does without.
OUTPUT_LAYERS: dict[str, Converter] = {
    **dict.fromkeys(["LinearRegressionOutput", "MAERegressionOutput", "SVMOutput"], _first),
    "LogisticRegressionOutput": elementwise,
    "SoftmaxOutput": of_floats(_softmax_output),
}
UNCHANGED: dict[str, Converter] = {
    **dict.fromkeys(["_copy", "BlockGrad", "make_loss", "MakeLoss"], _first),
    "Dropout": _dropout,
}
OF_DENSE_ARRAYS: dict[str, Converter] = {
    "sum": computed(_sum),
    "prod": computed(_product),
    "mean": of_floats(_reduction("ReduceMean")),
    "max": computed(_extreme("ReduceMax")),
    "min": computed(_extreme("ReduceMin")),
    "_square_sum": computed(_square_sum),
    "norm": _norm,
    "argmax": _place_of("ArgMax"),
    "argmin": _place_of("ArgMin"),
    "topk": _top_k,
    **dict.fromkeys(["Reshape", "Flatten"], _reshape),
    "expand_dims": lambda site: site.op("Unsqueeze", site.inputs[0], np.array([site.attrs.axis])),
    "squeeze": _squeeze,
    "reshape_like": _reshape_like,
    **dict.fromkeys(["broadcast_to", "broadcast_axis", "broadcast_like"], _broadcast),
    "transpose": _transpose,
    "SwapAxis": lambda site: _swapped(site, site.inputs[0], site.attrs.dim1, site.attrs.dim2),
    "slice": lambda site: _sliced(
        site, range(len(site.attrs.begin)), site.attrs.begin, site.attrs.end, site.attrs.step
    ),
    "slice_axis": lambda site: _sliced(site, [site.attrs.axis], [site.attrs.begin], [site.attrs.end]),
    "_slice_last": _slice_last,
    "_truths": _truths,
    "_npi_einsum": computed(_einsum),
    "_constant": lambda site: site.graph.constant(constant_values(site.attrs, site.dtype)),
    "reverse": _reverse,
    "SliceChannel": _split,
    "Concat": lambda site: site.op("Concat", *site.inputs, axis=site.attrs.dim),
    "stack": _stack,
    "tile": computed(_tile),
    "repeat": computed(_repeat),
    "add_n": computed(lambda site: functools.reduce(functools.partial(site.op, "Add"), site.inputs)),
    "batch_dot": computed(_batch_dot),
    "pick": _pick,
    "one_hot": _one_hot,
    "where": computed(_where),
    "softmax": of_floats(_softmax),
    "softmin": of_floats(functools.partial(_softmax, sign=-1)),
    "log_softmax": of_floats(_log_softmax),
    "BatchNorm": of_floats(_batch_norm),
    "LayerNorm": of_floats(_layer_norm),
    "RMSNorm": of_floats(_rms_norm),
    "logsumexp": of_floats(_logsumexp),
    "binary_cross_entropy_with_logits": of_floats(_binary_cross_entropy),
    "_npi_tril": computed(lambda site: site.op("Trilu", site.inputs[0], np.int64(site.attrs.k), upper=0)),
    "L2Normalization": of_floats(_l2_normalization),
    "_zeros": _filled(lambda site: 0),
    "_ones": _filled(lambda site: 1),
    "_full": _filled(lambda site: site.attrs.value),
    "_arange": _arange,
    "_eye": _eye,
}
