"""`_map`, which carries all dense elementwise work and all sums: a formula over a domain, summed over some axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from symrt.ops.core import attributes as attr
from symrt.ops.core.evaluate import evaluator
from symrt.ops.core.inference import dtype_attribute, from_inputs, left_pad
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.record import define
from symrt.storage.buffers import Dense
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import FLOAT64


def merge_axes(domain: Shape, shapes: Sequence[Shape]) -> tuple[Shape, tuple[tuple[bool, ...], ...]]:
    """The fewest axes over which `shapes` broadcast as they do over `domain`, and which of them each shape spans."""
    padded = [left_pad(shape, len(domain)) for shape in shapes]
    sizes: list[int] = []
    kinds: list[tuple[bool, ...]] = []
    for axis, size in enumerate(domain):
        kind = tuple(shape[axis] != 1 for shape in padded)
        if size == 1:
            continue
        if kinds and kinds[-1] == kind:
            sizes[-1] *= size
        else:
            sizes.append(size)
            kinds.append(kind)
    return tuple(sizes) or (1,), tuple(zip(*kinds or [(True,) * len(shapes)]))


def _elementwise(evaluate: Callable[..., list[Array]], inputs: Sequence[Dense], out: Dense) -> None:
    out.array[...] = out.device.castable(evaluate(*[buffer.array for buffer in inputs])[0], out.dtype)


def _prepare(call: Call) -> Step:
    (out,), inputs, xp = call.outputs, call.inputs, call.device.xp
    domain, evaluate = call.attrs.domain, evaluator((call.attrs.expr,), out.dtype, call.device)
    if out.shape == domain:
        return functools.partial(_elementwise, evaluate, inputs, out)

    axes = tuple(axis for axis, size in enumerate(domain) if out.shape[axis] != size)
    total = FLOAT64 if out.dtype.kind == "f" else None
    if not math.prod(domain):
        return out.clear

    def summed() -> None:
        (terms,) = evaluate(*[buffer.array for buffer in inputs])
        if terms.shape != domain:
            terms = xp.broadcast_to(xp.asarray(terms), domain)
        out.array[...] = out.device.castable(terms.sum(axes, total, keepdims=True), out.dtype)

    return summed


define(
    "_map",
    "A formula of inputs that broadcast to `domain`, summed over the axes at which `kept` has size 1.",
    internal=True,
    variadic="num_args",
    attrs={
        "num_args": attr.integer(),
        "expr": attr.opaque(),
        "domain": attr.opaque(),
        "kept": attr.opaque(None),
        "dtype": attr.element_type(None),
    },
    shape=from_inputs(lambda attrs, *_: attrs.kept or attrs.domain),
    dtype=dtype_attribute,
    prepare=_prepare,
)
