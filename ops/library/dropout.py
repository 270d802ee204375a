"""Dropout. A dense array gets a mask of draws, and a sparse one a hash of each stored element's position."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from symrt.ops.core.attributes import Attrs, choice, flag, integers, opaque, real
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import Shapes, fixed_dtype, from_inputs, like_input, normalize_axes
from symrt.ops.core.kernel import Call
from symrt.ops.core.record import StorageRule, define
from symrt.ops.library.activations import define_noise
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, STYPES, Csr, Dense
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import FLOAT32, INT64
from symrt.storage.errors import MXNetError

_DRAW_BITS = 24  # as in a float32 draw


def _scale(p: float, dtype: np.dtype) -> Any:
    return (FLOAT32 if dtype.itemsize <= 4 else dtype).type(1 / (1 - p) if p < 1 else 0)


def _mask(xp: Any, attrs: Attrs, rng: Any, training: bool) -> Array:
    if attrs.p == 0 or not (training or attrs.always):
        return 1
    return (rng.random(attrs.shape, dtype=FLOAT32) >= attrs.p) * _scale(attrs.p, attrs.dtype)


define_noise("_dropout_mask", "0 with probability p, and otherwise 1 / (1 - p).", _mask, "p", "always")
define(
    "_dropout_seed",
    "A positive random integer, or 0 if nothing is to be dropped.",
    internal=True,
    inputs=(),
    attrs={"always": opaque()},
    shape=from_inputs(lambda attrs: (1,)),
    dtype=fixed_dtype(INT64),
    reference=lambda xp, attrs, rng, training: rng.integers(1, 2**62, (1,)) if training or attrs.always else 0,
    needs=("rng", "training"),
)


def _draws(seed: Array, positions: Array) -> Array:
    """The random numbers of the SplitMix64 generator at any positions of its sequence."""
    bits = seed.astype(np.uint64) + positions.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits // np.uint64(2**shift))) * np.uint64(multiplier)
    return bits // np.uint64(2 ** (64 - _DRAW_BITS))


def _mask_positions(like: Any, mask: Shape) -> Array:
    """For each stored element, its number in a mask that broadcasts to the array."""
    xp, width = like.device.xp, math.prod(mask[1:])
    if isinstance(like, Csr):
        rows = like.pattern.entry_rows(like.device)
        return rows * (width if mask[0] > 1 else 0) + like.pattern.indices * int(width > 1)
    rows = xp.arange(like.shape[0]) if isinstance(like, Dense) else like.indices
    rows = (rows * (width if mask[0] > 1 else 0)).reshape((len(rows),) + (1,) * len(mask[1:]))
    return rows + xp.arange(width).reshape(mask[1:])


def _factors(call: Call) -> None:
    (like, seed), (out,), attrs, device = call.inputs, call.outputs, call.attrs, call.device
    factors = out.array if isinstance(out, Dense) else device.empty(like.values.shape, out.dtype)
    if device.kind == "cpu" and not seed.flat[0]:  # a GPU would have to wait to learn this
        factors.fill(1)
    else:
        is_kept = _draws(seed.flat, _mask_positions(like, attrs.mask)) >= math.ceil(attrs.p * 2**_DRAW_BITS)
        factors[...] = device.xp.where(seed.flat == 0, out.dtype.type(1), is_kept * _scale(attrs.p, out.dtype))
    if not isinstance(out, Dense):
        out.set(like.pattern if isinstance(like, Csr) else like.indices, factors)


_BY_SEED: dict[str, Any] = {
    "internal": True,
    "inputs": ("data", "seed"),
    "attrs": {"p": opaque(), "mask": opaque()},
    "shape": like_input(0),
    "dtype": like_input(0),
    "storage": [StorageRule((stype, DENSE), stype, _factors, pattern=0) for stype in STYPES],
}


def _lower_by_seed(b: Builder, node: Application) -> Value:
    factors = b.apply("_dropout_factors", *node.inputs, **vars(node.attrs))
    return b.map(lambda x, factor: x * factor, node.inputs[0], factors, pattern=0)


def _gradient_by_seed(b: Builder, node: Application, i: int) -> Value | None:
    """The hash gives every position a factor, so a gradient is right wherever it is stored."""
    if i:
        return None
    grad = node.grad if node.grad.stype == node.inputs[0].stype == CSR else b.dense(node.grad)
    return b.apply("_drop_by_seed", grad, node.inputs[1], **vars(node.attrs))


define("_dropout_factors", "The elements of the mask that a seed stands for, where `data` is stored.", **_BY_SEED)
define("_drop_by_seed", "`data` times those factors.", lower=_lower_by_seed, gradient=_gradient_by_seed, **_BY_SEED)


def _shape(shapes: Shapes) -> None:
    if not 0 <= shapes.attrs.p <= 1:
        raise MXNetError(f"p must be between 0 and 1, not {shapes.attrs.p}")
    if (data := shapes.unify([0], [0])) is not None:
        shared = normalize_axes(shapes.attrs.axes, len(data))
        shapes.set_output(1, tuple(1 if axis in shared else size for axis, size in enumerate(data)))


def _lower(b: Builder, node: Application) -> list[Value]:
    (x,), p, always, shape = node.inputs, node.attrs.p, node.attrs.mode == "always", node.outputs[1].shape
    if x.stype == DENSE:
        mask = b.apply("_dropout_mask", shape=shape, dtype=x.dtype, p=p, always=always)
        return [b.apply("broadcast_mul", x, mask), mask]
    seed = b.apply("_dropout_seed", always=always)
    mask = b.apply("_dropout_factors", b.full(shape, x.dtype, 0), seed, p=p, mask=shape)  # computed only if it is read
    return [b.apply("_drop_by_seed", x, seed, p=p, mask=shape), mask]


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
)
