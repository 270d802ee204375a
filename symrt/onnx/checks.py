"""What symrt refuses in a batch, the exported file refuses too."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.onnx.values import CsrArrays, Inexpressible, Site
from symrt.onnx.writer import GraphWriter
from symrt.storage.dtypes import INT64
from symrt.storage.exact import counts_below

_ZERO, _LARGEST = np.int64(0), np.int64(2**63 - 1)


def positions(site: Site, place: int, size: Any, mode: str) -> str:
    """The ids in an input, as int64 below `size`: a number, or a value of the graph. For the modes see `take`."""
    graph, ids, dtype = site.graph, site.inputs[place], site.dtypes[place]
    if dtype.kind == "f" and isinstance(size, int) and size > counts_below(dtype):
        raise Inexpressible(f"{dtype} cannot tell {size:,} ids apart; give the ids the dtype int64, in `in_types`")
    size = np.int64(size) if isinstance(size, int) else size
    ids = _whole(graph, ids, dtype, mode in ("raise", "signed"))
    if mode == "signed":
        ids = graph.op("Where", graph.op("Less", ids, _ZERO), graph.op("Add", ids, size), ids)
    if mode == "wrap":
        return graph.op("Mod", ids, size)
    if mode == "clip":  # onnxruntime's Min and Max are wrong for some large int64.
        ids = graph.op("Where", graph.op("Less", ids, size), ids, graph.op("Sub", size, np.int64(1)))
        return graph.op("Where", graph.op("Less", ids, _ZERO), _ZERO, ids)
    return ids if mode == "ignore" else _below(graph, ids, size, "an id is out of range")


def _whole(graph: GraphWriter, ids: str, dtype: np.dtype, is_strict: bool) -> str:
    if dtype.kind != "f":
        return ids if dtype == INT64 else graph.cast(ids, INT64)
    ids = graph.cast(ids, np.float64)
    if is_strict:
        is_exact = graph.op("Less", graph.op("Abs", ids), np.float64(counts_below(dtype)))
        is_good = graph.op("And", is_exact, graph.op("Equal", graph.op("Floor", ids), ids))
        return graph.cast(graph.refuse_if(graph.op("Not", is_good), ids, "an id is no exact whole number"), INT64)
    whole = graph.op("Where", graph.op("Less", ids, np.float64(2**63)), graph.cast(ids, INT64), _LARGEST)
    return graph.op("Where", graph.op("Greater", ids, np.float64(-(2**63))), whole, -_LARGEST)  # NaN is far below 0


def _below(graph: GraphWriter, ids: str, size: Any, cause: str) -> str:
    is_outside = graph.op("Or", graph.op("Less", ids, _ZERO), graph.op("GreaterOrEqual", ids, size))
    return graph.refuse_if(is_outside, ids, cause)


def checked_csr(graph: GraphWriter, matrix: CsrArrays, width: Any) -> CsrArrays:
    """A CSR input, whose parts must fit each other and `width`."""
    entries = graph.op("Shape", matrix.data)
    indices = _below(graph, matrix.indices, width, "a CSR column is out of range")
    differ = graph.op("Not", graph.op("Equal", graph.op("Shape", indices), entries))
    after = graph.op("Concat", matrix.indptr, entries, axis=0)
    falls = graph.op("Less", after, graph.op("Concat", np.array([0]), matrix.indptr, axis=0))
    ends = graph.op("Gather", matrix.indptr, np.array([0, -1]))
    are_off = graph.op("Not", graph.op("Equal", ends, graph.op("Concat", np.array([0]), entries, axis=0)))
    is_bad = graph.op("Concat", differ, falls, are_off, axis=0)
    return matrix._replace(indices=indices, indptr=graph.refuse_if(is_bad, matrix.indptr, "the CSR parts do not fit"))
