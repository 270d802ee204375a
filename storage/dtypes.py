"""The element types that arrays may have."""

from typing import Any

import numpy as np

from symrt.storage.errors import MXNetTypeError

# In the order of their codes in .params and symbol files.
DTYPES = tuple(map(np.dtype, ["float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"]))
FLOAT32, FLOAT64, FLOAT16, UINT8, INT32, INT8, INT64, BOOL = DTYPES


def as_dtype(value: Any) -> np.dtype:
    """The supported dtype that `value` names."""
    try:
        dtype = None if value is None else np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None or dtype not in DTYPES:
        raise MXNetTypeError(f"unsupported dtype {value!r}; use one of {', '.join(map(str, DTYPES))}")
    return dtype


def column_dtype(width: int) -> np.dtype:
    """The type of a CSR matrix's column numbers. It depends on the width alone, so one kernel serves every batch."""
    return INT32 if width < 2**31 else INT64


def cast_scalar(value: float, dtype: np.dtype) -> Any:
    """`value` as a NumPy scalar. As in C, it is truncated or wraps around if it does not fit."""
    with np.errstate(all="ignore"):
        return np.array(value).astype(dtype)[()]
