"""A symbol's graph, node by node, as ONNX operators."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.frontend.ndarray import NDArray
from symrt.graph.inference import infer_dtypes, infer_shapes, infer_stypes
from symrt.graph.lines import made_at
from symrt.graph.masks import Masks
from symrt.graph.symbolic import Entry, Node, graph_of
from symrt.onnx import dense, formulas, histories, sequences, sparse
from symrt.onnx.checks import checked_csr
from symrt.onnx.primitives import converted
from symrt.onnx.values import Converter, CsrArrays, Exported, Inexpressible, Shape, Site, StoredRows
from symrt.onnx.writer import GraphWriter
from symrt.ops.core.inference import is_complete
from symrt.storage.errors import MXNetError, MXNetValueError

CONVERTERS: dict[str, Converter] = {
    **formulas.OF_ONE_ARRAY,
    **formulas.OF_SEVERAL_ARRAYS,
    **sparse.TAKING_SPARSE,
    **dense.OUTPUT_LAYERS,
    **dense.UNCHANGED,
    **dense.OF_DENSE_ARRAYS,
    **sequences.ALONG_STEPS,
    **histories.BY_SEGMENT,
}

_LINEAR = ("negative", "_mul_scalar", "_div_scalar")

# Shapes are inferred with each free size set to two unlikely values. What differs between the two depends on it.
# The values have many factors, so that they suit a reshape that groups rows.
_TRIAL_UNIT, _TRIAL_MULTIPLES = 5040, (11, 37)


class Translation:
    """The part of a symbol that prediction needs. `inputs` are its variables that `params` gives no value."""

    def __init__(self, heads: Sequence[Entry], params: Mapping[str, Any]) -> None:
        self.heads, self._params = heads, params
        self._graph = graph_of(heads)
        needed = {head.node for head in heads}
        for node in reversed(self._graph.nodes):
            if node in needed:
                needed.update(entry.node for entry in _needed_inputs(node))
        self._nodes = [node for node in self._graph if node in needed]
        self._variables = [node for node in self._nodes if node.op is None]
        self.inputs = {node.name: node for node in self._variables if node.name not in params}
        unknown = {node.op.name: node.name for node in self._nodes if node.op and node.op.name not in CONVERTERS}
        if unknown:
            listed = ", ".join(f"{op} (node {name!r})" for op, name in unknown.items())
            raise MXNetValueError(f"these operators cannot be exported to ONNX: {listed}")

    def dtypes(self, given: Mapping[str, Any]) -> dict[Entry, Any]:
        known = {name: array.dtype for name, array in self._params.items()} | dict(given)
        return infer_dtypes(self._graph, self._by_node(known, np.dtype), assume_float32=True)

    def shapes(self, given: Mapping[str, Shape], ascending: Sequence[str] = ()) -> dict[Entry, Shape]:
        """The shape of each array, from those of the inputs, in which a name stands for a free size.

        `ascending` orders the free sizes, for a symbol that needs one to be smaller than another.
        """
        names = dict.fromkeys([*ascending, *(n for shape in given.values() for n in shape if isinstance(n, str))])
        trials = [{name: _TRIAL_UNIT * (n + place) for place, name in enumerate(names)} for n in _TRIAL_MULTIPLES]
        first, second = (self._shapes_at(given, trial) for trial in trials)
        named = {(trials[0][name], trials[1][name]): name for name in names}
        shapes = {}
        for entry in (entry for node in self._nodes for entry in node.outputs):
            if not is_complete(first[entry]):
                raise MXNetValueError(f"cannot infer the shape of {entry.node}")
            shapes[entry] = tuple(a if a == b else named.get((a, b)) for a, b in zip(first[entry], second[entry]))
        return shapes

    def _shapes_at(self, given: Mapping[str, Shape], free: Mapping[Any, int]) -> dict[Entry, Any]:
        known = {name: array.shape for name, array in self._params.items()} | dict(given)
        return infer_shapes(self._graph, self._by_node(known, lambda shape: tuple(free.get(n, n) for n in shape)))

    def _by_node(self, facts: Mapping[str, Any], convert: Any) -> dict[Node, Any]:
        return {node: convert(facts[node.name]) for node in self._variables if node.name in facts}

    def write(
        self,
        graph: GraphWriter,
        inputs: Mapping[str, Exported],
        shapes: Mapping[Entry, Shape],
        dtypes: Mapping[Entry, Any],
    ) -> list[str]:
        """Add the network to a graph, and return its outputs."""
        values: dict[Entry, Exported] = {
            Entry(node): inputs[node.name] if node.name in self.inputs else _parameter(graph, self._params[node.name])
            for node in self._variables
        }
        free_sizes = _free_sizes(graph, ((inputs[name], shapes[Entry(node)]) for name, node in self.inputs.items()))
        for name, node in self.inputs.items():
            if isinstance(matrix := inputs[name], CsrArrays):
                width = shapes[Entry(node)][1]
                values[Entry(node)] = checked_csr(graph, matrix, free_sizes.get(width, np.array(width)))
        csr = {entry.node: "csr" for entry, value in values.items() if isinstance(value, CsrArrays)}
        stypes = infer_stypes(self._graph, csr, {entry: None for node in self._graph for entry in node.outputs})
        masks = Masks(self._graph, dtypes)
        for node in (node for node in self._nodes if node.op):
            entries, first = _needed_inputs(node), Entry(node)
            try:
                if missing := [entry for entry in entries if entry not in values]:
                    raise Inexpressible(f"only the first output of {missing[0].node} can be exported")
                read_as = list(masks.operand_dtypes(node)[: len(entries)])
                operands = [_as_dtype(graph, values[one], dtypes[one], dtype) for one, dtype in zip(entries, read_as)]
                known = operands, [shapes[entry] for entry in entries], read_as
                output_shapes = [shapes[entry] for entry in node.outputs]
                site = Site(graph, node.op, node.attrs, *known, output_shapes, dtypes[first], free_sizes)  # type: ignore[arg-type]
                results = _convert(node.op.name, site, stypes[first] == "csr")  # type: ignore[union-attr]
                site.operator.check_result_fits(node.attrs, site.dtype)
            except (Inexpressible, MXNetValueError) as cause:
                raise MXNetValueError(f"{node} cannot be exported to ONNX: {cause}{made_at(node.line)}") from None
            values.update(zip(node.outputs, results if isinstance(results, list) else [results]))
        for head in self.heads:
            if not isinstance(values.get(head), str):
                kind = "a sparse output" if head in values else "any output but the first"
                raise MXNetValueError(f"{head.node} cannot be exported to ONNX with {kind}")
        return [values[head] for head in self.heads]  # type: ignore[misc]


def _needed_inputs(node: Node) -> Sequence[Entry]:
    return node.inputs[:1] if node.op and node.op.name in dense.OUTPUT_LAYERS else node.inputs


def _as_dtype(graph: GraphWriter, value: Exported, given: np.dtype, wanted: np.dtype) -> Exported:
    if given == wanted:
        return value
    if not isinstance(value, str):
        raise Inexpressible(f"a sparse mask must be converted first, with astype('{wanted}')")
    return converted(graph, value, given, wanted)


def _convert(name: str, site: Site, stays_csr: bool) -> Any:
    converter = CONVERTERS[name]
    if name in sparse.TAKING_SPARSE or name in dense.UNCHANGED or all(isinstance(x, str) for x in site.inputs):
        return converter(site)
    array = site.inputs[0]
    if name in formulas.OF_ONE_ARRAY and (stays_csr or isinstance(array, StoredRows)):
        if isinstance(array, CsrArrays) and array.may_repeat and name not in _LINEAR:
            array = sparse.without_repeats(site)
        return array._replace(data=converter(dataclasses.replace(site, inputs=[array.data])))
    if name == "sum" and isinstance(array, CsrArrays) and dense.reduced_axes(site) == [1]:
        return sparse.row_sums(site)
    raise Inexpressible("it would make a sparse array dense; use cast_storage if that is meant")


def _parameter(graph: GraphWriter, array: Any) -> Exported:
    if not isinstance(array, NDArray):
        return graph.constant(array)
    parts: Any = array
    if array.stype == "csr":
        indices, indptr = (graph.constant(part.asnumpy().astype(np.int64)) for part in (parts.indices, parts.indptr))
        return CsrArrays(graph.constant(parts.data.asnumpy(), copy=False), indices, indptr, may_repeat=False)
    if array.stype == "row_sparse" and len(ids := parts.indices.asnumpy()) < array.shape[0] // 2:
        rows = np.concatenate([parts.data.asnumpy(), np.zeros((1, *array.shape[1:]), array.dtype)])
        return StoredRows(graph.constant(rows, copy=False), ids)
    return graph.constant(array.asnumpy(), copy=False)


def _free_sizes(graph: GraphWriter, inputs: Iterable[tuple[Any, Shape]]) -> dict[str, str]:
    """Each free size as a vector of one number, read from an input that has it."""
    sizes, wanted = {}, set()
    for value, shape in inputs:
        for axis, size in enumerate(shape):
            if isinstance(size, str) and size not in sizes:
                wanted.add(size)
                if isinstance(value, str):
                    sizes[size] = graph.op("Shape", value, start=axis, end=axis + 1)
                elif axis == 0:
                    sizes[size] = graph.op("Sub", graph.op("Shape", value.indptr), np.array([1]))
    if wanted - sizes.keys():
        raise MXNetError("the width of a CSR input cannot be free, because its three arrays do not give it")
    return sizes
