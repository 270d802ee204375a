"""Products whose operands are rounded for a GPU's tensor cores. Their sums and results are float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.inference import fixed_dtype, from_inputs, like_input
from symrt.ops.core.record import define
from symrt.storage.device import Array, Shape
from symrt.storage.dtypes import FLOAT32
from symrt.storage.errors import MXNetValueError

PRECISIONS = ("float32", "tf32", "bfloat16")
BFLOAT16_BITS = np.dtype(np.uint16)  # NumPy has no bfloat16, which is the upper half of a float32
_QUIET_NAN = 0x7FC0


def check_precision(precision: object) -> None:
    if not isinstance(precision, str) or precision not in PRECISIONS:
        raise MXNetValueError(f"precision must be 'float32', 'tf32' or 'bfloat16', not {precision!r:.100}")


def _to_bfloat16(xp: Any, attrs: Attrs, values: Array) -> Array:
    bits = values.view(np.uint32)
    return xp.where(xp.isnan(values), _QUIET_NAN, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


define(
    "_to_bfloat16",
    "The bits of the nearest bfloat16 to each float32.",
    internal=True,
    shape=like_input(0),
    dtype=fixed_dtype(BFLOAT16_BITS),
    reference=_to_bfloat16,
)


def _product_shape(attrs: Attrs, a: Shape, b: Shape) -> Shape:
    return (*a[:-2], a[-1 if attrs.transpose_a else -2], b[-2 if attrs.transpose_b else -1])


def _multiply(xp: Any, attrs: Attrs, a: Array, b: Array) -> Array:
    if a.dtype == BFLOAT16_BITS:
        a, b = ((bits.astype(np.uint32) << 16).view(FLOAT32) for bits in (a, b))
    return xp.matmul(a.swapaxes(-1, -2) if attrs.transpose_a else a, b.swapaxes(-1, -2) if attrs.transpose_b else b)


define(
    "_rounded_product",
    "The product over the last two axes. Its operands are bfloat16, or float32 that it may round to TF32.",
    internal=True,
    inputs=("lhs", "rhs"),
    attrs={"transpose_a": attr.flag(), "transpose_b": attr.flag()},
    shape=from_inputs(_product_shape),
    dtype=fixed_dtype(FLOAT32),
    reference=_multiply,
)
