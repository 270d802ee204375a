"""Refusing values that a loss cannot learn from. The check is an instruction, so it sees every batch."""

from __future__ import annotations

import math
import sys
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Builder, Value
from symrt.ops.core.inference import from_inputs, like_input
from symrt.ops.core.record import define, no_gradient
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT16, FLOAT32, FLOAT64
from symrt.storage.errors import MXNetValueError

_LARGEST = sys.float_info.max


def require(
    builder: Builder,
    values: Value,
    complaint: str,
    *,
    low: float = -_LARGEST,
    high: float = _LARGEST,
    classes: int = 0,
    ignored: float | None = None,
    weights: Value | None = None,
) -> None:
    """Make the step raise unless each value is from `low` to `high` or, given `classes`, is the number of one.

    A value may also be `ignored`, or have a weight of 0. There is a weight for each row, or for each value.
    `complaint` is the error's text, with the fields {value} and {last}, which is the last class.
    """
    dtype = FLOAT32 if values.dtype in (FLOAT16, FLOAT32) else FLOAT64
    inputs = [builder.cast(one, dtype) for one in (values, weights) if one]
    is_by_row = weights is not None and math.prod(weights.shape) != math.prod(values.shape)
    share = math.prod(values.shape[1:]) if is_by_row else int(weights is not None)
    limits = {"low": low, "high": high, "classes": classes, "ignored": ignored}
    builder.apply("_check_values", *inputs, complaint=complaint, values_a_weight=share, **limits)


def refusal(complaint: str, value: float, classes: int) -> MXNetValueError:
    return MXNetValueError(complaint.format(value=f"{value:.8g}", last=classes - 1))


def _check_values(xp: Any, attrs: Attrs, values: Array, weights: Array = None) -> int:
    values = values.reshape(-1).astype(FLOAT64)
    if attrs.classes:
        is_good = (values >= 0) & (values < attrs.classes) & (values == xp.floor(values))
    else:
        is_good = (values >= attrs.low) & (values <= attrs.high)
    if attrs.ignored is not None:
        is_good |= values == attrs.ignored
    if weights is not None:
        is_good |= weights.reshape(-1).repeat(attrs.values_a_weight) == 0
    if not bool(is_good.all()):
        raise refusal(attrs.complaint, values[~is_good][0].item(), attrs.classes)
    return 0


define(
    "_check_values",
    "Raises if a value is not allowed: see `require`. Its output means nothing.",
    internal=True,
    variadic="num_args",
    attrs={"num_args": attr.integer(), "ignored": attr.opaque(None)}
    | {name: attr.opaque() for name in ("complaint", "low", "high", "classes", "values_a_weight")},
    shape=from_inputs(lambda *_: (1,)),
    dtype=like_input(0),
    reference=_check_values,
    gradient=no_gradient,
    observes=True,
)
