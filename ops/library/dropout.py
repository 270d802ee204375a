"""Dropout. A run draws one seed, and an element's fate is a hash of that seed and of the element's position.

So no mask is stored, and any part of an array can be dropped alone: its stored entries, or the rows that a batch reads.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from symrt.ops.core.attributes import Attrs, choice, flag, integers, opaque, real
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import Shapes, fixed_dtype, from_inputs, like_input, normalize_axes
from symrt.ops.core.kernel import Call
from symrt.ops.core.misfits import has_fractions
from symrt.ops.core.record import StorageRule, define
from symrt.ops.internal.csr import csr_parts
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, Dense, Pattern
from symrt.storage.device import Array, Device, Shape
from symrt.storage.dtypes import FLOAT32, INT64
from symrt.storage.errors import MXNetError

_DRAW_BITS = 24  # as in a float32 draw


def scale(p: float, dtype: np.dtype) -> Any:
    return (FLOAT32 if dtype.itemsize <= 4 else dtype).type(1 / (1 - p) if p < 1 else 0)


def lowest_kept(p: float) -> int:
    return math.ceil(p * 2**_DRAW_BITS)


def mask_shape(data: Shape, shared: tuple[int, ...]) -> Shape:
    return tuple(1 if axis in shared else size for axis, size in enumerate(data))


def row_step(data: Shape, shared: tuple[int, ...]) -> int:
    """How far apart in the mask two neighbouring rows are."""
    return 0 if 0 in shared else math.prod(mask_shape(data, shared)[1:])


def _seed(xp: Any, attrs: Attrs, rng: Any, training: bool) -> Any:
    return rng.integers(1, 2**62, (1,)) if attrs.p and (training or attrs.always) else 0


define(
    "_dropout_seed",
    "A positive random integer, or 0 if nothing is to be dropped.",
    internal=True,
    inputs=(),
    attrs={"p": opaque(), "always": opaque()},
    shape=from_inputs(lambda attrs: (1,)),
    dtype=fixed_dtype(INT64),
    reference=_seed,
    needs=("rng", "training"),
)


def _draws(seed: Array, positions: Array) -> Array:
    """The random numbers of the SplitMix64 generator at any positions of its sequence."""
    bits = seed.astype(np.uint64) + positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits // np.uint64(2**shift))) * np.uint64(multiplier)
    return bits // np.uint64(2 ** (64 - _DRAW_BITS))


def _dropped(device: Device, values: Array, p: float, seed: Array, positions: Any) -> Array:
    """`positions()` gives the values' places in the mask."""
    if device.kind == "cpu" and not seed[0]:  # a GPU would have to wait to learn this
        return values
    factors = (_draws(seed, positions()) >= lowest_kept(p)) * scale(p, values.dtype)
    return values * device.xp.where(seed == 0, values.dtype.type(1), factors.astype(values.dtype))


def _drop_rows(call: Call) -> None:
    (x, seed, *numbers), (out,), shared, xp = call.inputs, call.outputs, call.attrs.shared, call.device.xp

    def positions() -> Array:
        rows = numbers[0].array if numbers else xp.arange(x.shape[0]) if isinstance(x, Dense) else x.indices
        row = mask_shape(x.shape, shared)[1:]
        starts = (rows * row_step(x.shape, shared)).reshape((len(rows),) + (1,) * len(row))
        return starts + xp.arange(math.prod(row)).reshape(row)

    if isinstance(x, Dense):
        out.array[...] = _dropped(call.device, x.array, call.attrs.p, seed.flat, positions)
    else:
        out.set(x.indices, _dropped(call.device, x.values, call.attrs.p, seed.flat, positions))


def _drop_entries(xp: Any, attrs: Attrs, values: Array, seed: Array, indptr: Array, columns: Array, device: Any) -> Any:
    def positions() -> Array:
        return Pattern(indptr, columns).entry_rows(device) * attrs.row_step + columns * attrs.column_step

    return _dropped(device, values, attrs.p, seed, positions)


def _drop(b: Builder, x: Value, *others: Value, **attrs: Any) -> Value:
    return b.apply("_drop_csr" if x.stype == CSR else "_drop", x, *others, **attrs)


def _gradient(b: Builder, node: Application, i: int) -> Value | None:
    """The hash gives every position a factor, so a gradient is right wherever it is stored."""
    if i:
        return None
    grad = node.grad if node.grad.stype == node.inputs[0].stype == CSR else b.dense(node.grad)
    return _drop(b, grad, *node.inputs[1:], p=node.attrs.p, shared=node.attrs.shared)


def _lower_csr(b: Builder, node: Application) -> Value:
    (x, seed), shared = node.inputs, node.attrs.shared
    indptr, columns, values = csr_parts(b, x)
    steps = {"row_step": row_step(x.shape, shared), "column_step": int(1 not in shared)}
    values = b.apply("_drop_entries", values, seed, indptr, columns, p=node.attrs.p, **steps)
    return b.apply("_from_parts", indptr, columns, values, shape=x.shape)


_LIKE_DATA: dict[str, Any] = {"internal": True, "shape": like_input(0), "dtype": like_input(0)}

define(
    "_drop",
    "An array times the mask that a seed stands for. The inputs are the array, the seed and, if the array is some rows "
    "of a taller one, their numbers. One draw serves all along the `shared` axes.",
    variadic="num_args",
    attrs={name: opaque() for name in ("num_args", "p", "shared")},
    storage=[StorageRule((ROW_SPARSE, DENSE), ROW_SPARSE)],
    prepare=lambda call: functools.partial(_drop_rows, call),
    gradient=_gradient,
    rowwise=lambda node: (0,),
    takes_row_numbers=True,
    **_LIKE_DATA,
)
define(
    "_drop_csr",
    "`_drop` for a CSR matrix.",
    inputs=("data", "seed"),
    attrs={"p": opaque(), "shared": opaque()},
    storage=[StorageRule((CSR, DENSE), CSR, pattern=0)],
    lower=_lower_csr,
    gradient=_gradient,
    **_LIKE_DATA,
)
define(
    "_drop_entries",
    "`_drop` for the values of a CSR matrix. The steps are those of a row and of a column in the mask.",
    inputs=("values", "seed", "indptr", "columns"),
    attrs={name: opaque() for name in ("p", "row_step", "column_step")},
    reference=_drop_entries,
    needs=("device",),
    **_LIKE_DATA,
)


def _shape(shapes: Shapes) -> None:
    if not 0 <= shapes.attrs.p <= 1:
        raise MXNetError(f"p must be between 0 and 1, not {shapes.attrs.p}")
    if (data := shapes.unify([0], [0])) is not None:
        shapes.set_output(1, mask_shape(data, normalize_axes(shapes.attrs.axes, len(data))))


def _lower(b: Builder, node: Application) -> list[Value]:
    (x,), p = node.inputs, node.attrs.p
    seed = b.apply("_dropout_seed", p=p, always=node.attrs.mode == "always")
    ones = b.full(node.outputs[1].shape, x.dtype, 1)  # the mask is computed only if it is read
    return [_drop(b, array, seed, p=p, shared=normalize_axes(node.attrs.axes, x.rank)) for array in (x, ones)]


define(
    "Dropout",
    "In training, zero each element with probability `p` and scale the others up. One draw serves all along `axes`.",
    outputs=("output", "mask"),
    hidden_outputs=1,
    attrs={
        "p": real(0.5),
        "mode": choice("always", "training", default="training"),
        "axes": integers(()),
        "cudnn_off": flag(),
    },
    shape=_shape,
    storage=[StorageRule((stype,), stype, pattern=0, dense_in_mxnet=True) for stype in (ROW_SPARSE, CSR)],
    lower=_lower,
    misfit=has_fractions,
)
