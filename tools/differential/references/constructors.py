"""The functions that make arrays. Every conversion keeps the values."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.expected import Array

_STYPES = {"sparse.csr_matrix": "csr", "sparse.row_sparse_array": "row_sparse"}


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    values, source, function, options = case["values"], case["source"], case["function"], case["options"]
    if function == "sparse.array" and source in ("numpy", "list", "default"):
        raise ValueError("sparse.array copies sparse arrays")
    dtype = options.get("dtype") or _own_dtype(case)
    values = values * {"shape": 0, "coordinates": 2}.get(source, 1) + (function == "ones")
    values = _in_shape(values, case).astype(dtype)
    given = "csr" if "scipy" in source else source if source in ("csr", "row_sparse") else "default"
    array = Array(values, _STYPES.get(function) or options.get("stype") or given)
    stype, other_dtype = case["other"]
    yield "array", array
    yield "astype", Array(values.astype(other_dtype), array.stype)
    yield "tostype", Array(values, stype)
    yield "copyto", Array(values, stype)
    yield "as_in_context", array
    yield "unpickled values", values
    yield "loaded", {"name": array}


def _own_dtype(case: dict[str, Any]) -> Any:
    source, values = case["source"], case["values"]
    has_lists = case["parts as"] == "list" and values.any()
    if source == "coordinates" and has_lists:
        return np.array(values.tolist()).dtype
    is_untyped = source in ("list", "shape") or ("parts" in source and has_lists)
    return "float32" if is_untyped or (case["function"], source) == ("array", "numpy") else values.dtype


def _in_shape(values: np.ndarray, case: dict[str, Any]) -> np.ndarray:
    """Parts and coordinates take the shape that is asked for or, without one, the least that holds them."""
    source, shape = case["source"], case["options"].get("shape")
    open_axes = {"row parts": [0], "csr parts": [1], "coordinates": [0, 1]}.get(source, [])
    if shape is None:
        ends = {axis: values.nonzero()[axis].max() + 1 for axis in open_axes}
        return values[tuple(slice(ends.get(axis)) for axis in range(values.ndim))]
    if shape != values.shape and 0 not in open_axes:
        raise ValueError("the source has another shape")
    return np.pad(values, [(0, wanted - size) for wanted, size in zip(shape, values.shape)])
