"""The functions that make arrays, from every kind of source, and what can then be done with the array."""

import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from tools.differential.families import _draw
from tools.differential.families._draw import Rng, chance, choose, integer, to_nd
from tools.differential.observe import attempt

WEIGHT = 4
ARRAYS = ["numpy", "list", "default", "csr", "row_sparse", "scipy csr", "scipy coo"]
SOURCES = {
    "array": ARRAYS,
    "sparse.array": ARRAYS,
    "sparse.csr_matrix": [*ARRAYS, "shape", "coordinates", "csr parts", "csr parts", "csr parts"],
    "sparse.row_sparse_array": [*ARRAYS, "shape", "row parts", "row parts", "row parts"],
    "zeros": ["shape"],
    "ones": ["shape"],
}


def draw(rng: Rng) -> dict[str, Any]:
    function = choose(rng, [name for name, sources in SOURCES.items() for _ in sources])
    source = choose(rng, SOURCES[function])
    is_matrix = "csr" in function + source or "coo" in source
    shape = _draw.shape(rng, 2, 2) if is_matrix else _draw.shape(rng, 1, 3)
    dtype = choose(rng, ["float32", "float64", "int32", "int64"]) if is_matrix else _draw.dtype(rng)
    options = _draw.some(rng, dtype=["float32", "float64", "int32"])
    if function.endswith(("_matrix", "_array")) and chance(rng, 0.7):
        options["shape"] = shape if chance(rng, 0.9) else (shape[0] + 1, *shape[1:])
    if function == "zeros":
        options |= _draw.some(rng, stype=["default", "row_sparse"])
    return {
        "title": f"{function}({source})",
        "function": function,
        "source": source,
        "values": _draw.values(rng, shape, dtype, 0.6),
        "parts as": choose(rng, ["numpy", "list", "default"]),
        "options": options,
        "context": integer(rng, 1, 2) if chance(rng, 0.2) else None,
        "other": (
            choose(rng, ["default", "row_sparse"] + ["csr"] * (len(shape) == 2)),
            choose(rng, ["float64", "int32"]),
        ),
    }


def _convert(mx: Any, values: np.ndarray, form: str) -> Any:
    if form.startswith("scipy"):
        return sp.csr_matrix(values).asformat(form.split()[1])
    return values if form == "numpy" else values.tolist() if form == "list" else to_nd(mx, values, form)


def _source(mx: Any, case: dict[str, Any]) -> Any:
    values, source = case["values"], case["source"]

    def parts(*arrays: np.ndarray) -> tuple[Any, ...]:
        return tuple(_convert(mx, array, case["parts as"] if array.size else "numpy") for array in arrays)

    if source == "row parts":
        rows = np.flatnonzero(values.reshape(len(values), -1).any(axis=1))
        return parts(values[rows], rows)
    if source == "csr parts":
        matrix = sp.csr_matrix(values)
        return parts(matrix.data, matrix.indices, matrix.indptr)
    if source == "coordinates":
        rows, columns = (np.tile(positions[::-1], 2) for positions in np.nonzero(values))
        return *parts(values[rows, columns]), parts(rows, columns)
    return values.shape if source == "shape" else _convert(mx, values, source)


def run(mx: Any, case: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    section, _, name = case["function"].rpartition(".")
    context = {} if case["context"] is None else {"ctx": mx.cpu(case["context"])}
    array = getattr(mx.nd.sparse if section else mx.nd, name)(_source(mx, case), **case["options"], **context)
    yield "array", array
    stype, dtype = case["other"]
    yield "astype", attempt(lambda: array.astype(dtype))
    yield "tostype", attempt(lambda: array.tostype(stype))
    yield "copyto", attempt(lambda: array.copyto(mx.nd.zeros(array.shape, dtype=array.dtype, stype=stype)))
    yield "as_in_context", attempt(lambda: array.as_in_context(mx.cpu(3)))
    yield "unpickled values", attempt(lambda: pickle.loads(pickle.dumps(array)).asnumpy())
    mx.nd.save("saved", {"name": array})
    with open("saved", "rb") as stream:
        yield "file", stream.read()
    yield "loaded", mx.nd.load("saved")
