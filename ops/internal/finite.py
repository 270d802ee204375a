"""The checks that keep a gradient that is not finite from any weight. They raise, or on a GPU note a fault."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.kernel import Call, bind_step, prepare_reference
from symrt.ops.core.record import ANY, OPERATORS, StorageRule, define
from symrt.storage.buffers import DENSE, Buffer, Dense
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT16
from symrt.storage.errors import MXNetValueError


class NotFiniteError(MXNetValueError, FloatingPointError):
    """A loss or a gradient holds NaN or infinity."""


def not_finite(subject: str, *_: int) -> NotFiniteError:
    return NotFiniteError(
        f"{subject} is NaN, infinite or about to overflow, so no step was taken. Look for NaN or infinity in the "
        "batch, or lower the learning rate. Inside `with module.watch():`, the error names the first node that has "
        "such a value"
    )


def limit_of(call: Call) -> float:
    """Most optimizers square a gradient, in float32 at least. A sum of terms that can be squared stays finite."""
    dtype = call.inputs[0].dtype
    largest = float(np.finfo(dtype).max)
    return largest if call.attrs.may_be_huge or dtype == FLOAT16 else math.sqrt(largest)


def _refuse_large(call: Call, values: Array) -> None:
    flat, limit = values.reshape(-1), limit_of(call)
    if call.device.kind == "cpu" and math.isfinite(flat.dot(flat)):
        return
    if not (abs(flat) <= limit).all():
        raise not_finite(call.attrs.subject)


def check_array(call: Call) -> None:
    (buffer,) = call.inputs
    _refuse_large(call, buffer.array if isinstance(buffer, Dense) else buffer.values)


def check_sums(call: Call) -> None:
    (terms, *_), sizes = call.inputs, call.sizes
    # A term that no entry owns, as that of an empty CSR row, may be anything. So the sums decide.
    sums = Dense(call.device.empty(tuple(map(sizes.of, call.attrs.summing.shape)), terms.dtype), call.device)
    prepare_reference(replace(call, op=OPERATORS["_segment_sum"], attrs=call.attrs.summing, outputs=[sums]))()
    _refuse_large(call, sums.array)


_ATTRIBUTES = {"subject": attr.opaque(), "may_be_huge": attr.flag()}

CHECK_FINITE = define(
    "_check_finite",
    "Refuses an array of floats that is not finite or, unless it `may_be_huge`, whose square is not. The error names "
    "the `subject`.",
    internal=True,
    outputs=(),
    attrs=_ATTRIBUTES,
    storage=[StorageRule(ANY, DENSE)],
    prepare=lambda call: functools.partial(check_array, call),
    observes=True,
)
CHECK_TERMS = define(
    "_check_terms",
    "`_check_finite` for a `_segment_sum` that has yet to run. It has its inputs, and its attributes as `summing`.",
    internal=True,
    variadic="num_args",
    outputs=(),
    attrs={"num_args": attr.integer(), "summing": attr.opaque(), **_ATTRIBUTES},
    prepare=lambda call: functools.partial(check_sums, call),
    observes=True,
)


def check_gradient(name: object, gradient: Buffer, may_be_huge: bool) -> None:
    """`_check_finite`, now."""
    if gradient.dtype.kind == "f":
        attrs = Attrs({"subject": f"the gradient of {name!r}", "may_be_huge": may_be_huge})
        with gradient.device.current():
            bind_step(Call(CHECK_FINITE, attrs, None, [gradient], (), gradient.device, compiles_from=math.inf))()
