"""`x[key]` is NumPy's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.expected import Array
from tools.differential.families._keys import build_key


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    source, key = case["values"].copy(), build_key(None, case)
    if case["stype"] == "row_sparse" and key != slice(None):
        raise IndexError("a row_sparse array takes only [:]")
    part = source[(*np.index_exp[key], *[...] * ("..." not in map(str, case["key"])))]
    values = np.atleast_2d(part) if case["stype"] == "csr" else np.atleast_1d(part)
    if case["stype"] == "csr" and values.ndim > 2:
        raise IndexError("a csr array is a matrix")
    yield "part", Array(values.copy(), case["stype"], stored=values != 0)
    if case["stype"] == "default" and part.size:
        if part.flags.c_contiguous:  # only one block shares memory
            part[...] = 9
        yield "source after writing to the part", Array(source)
