"""`x[key] = value` is NumPy's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.expected import Array
from tools.differential.families._keys import build_key


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    array, key = case["values"].copy(), build_key(None, case)
    if case["stype"] != "default" and not (isinstance(key, slice) and key == slice(None)):
        raise IndexError("a sparse array takes only [:]")
    if array.dtype.kind != "f" and np.any(np.mod(case["value"], 1)):
        raise ValueError("the dtype cannot hold a fraction")
    array[key if np.ndim(array[key]) else (*np.index_exp[key], None)] = case["value"]
    yield "array", Array(array, case["stype"], stored=array != 0 if case["form"] == "number" else None)
