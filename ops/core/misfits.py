"""Reasons why an operator's result would not fit the integers that it is given. See `Operator.misfit`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symrt.ops.core.attributes import Attrs
from symrt.storage.dtypes import cast_scalar

Misfit = Callable[[Attrs, np.dtype], str | None]


def has_fractions(attrs: Attrs, dtype: np.dtype) -> str:
    return f"its result has fractions, which {dtype} would drop. Convert the input with astype('float32')"


def has_fractions_if(condition: Callable[[Attrs], object]) -> Misfit:
    return lambda attrs, dtype: has_fractions(attrs, dtype) if condition(attrs) else None


def divides(attrs: Attrs, dtype: np.dtype) -> str:
    return f"{has_fractions(attrs, dtype)}, or write // to round down"


def adds_up(attrs: Attrs, dtype: np.dtype) -> str | None:
    """Comparisons keep their operands' dtype, so a count of bytes or of truths would wrap around at once."""
    return f"a sum would overflow {dtype}. Convert the input with astype('int64')" if dtype.itemsize == 1 else None


def on_bools(attrs: Attrs, dtype: np.dtype) -> str | None:
    return "its result is a number, and no bool. Convert the input with astype('int64')" if dtype.kind == "b" else None


def either(*misfits: Misfit | None) -> Misfit:
    def misfit(attrs: Attrs, dtype: np.dtype) -> str | None:
        reasons = (one(attrs, dtype) for one in misfits if one)
        return next(filter(None, reasons), None)

    return misfit


def fills_with(name: str) -> Misfit:
    """For an operator that writes the attribute `name` into its result."""

    def misfit(attrs: Attrs, dtype: np.dtype) -> str | None:
        value = getattr(attrs, name)
        fits = cast_scalar(value, dtype).item() == value
        return None if fits else f"{name} is {value}, which {dtype} cannot hold; convert the array with astype first"

    return misfit
