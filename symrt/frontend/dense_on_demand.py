"""Sparse arrays in place of the dense ones that MXNet gives, as of `csr ** 2` or `csr.T`.

A program that was written for the dense result may reshape it, index it or write to it. The array then turns dense.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from symrt.frontend import indexing
from symrt.frontend.binding import Binding
from symrt.frontend.ndarray import NDArray, assign
from symrt.frontend.operand import Binary, is_number
from symrt.frontend.sparse_ndarray import BaseSparseNDArray, CSRNDArray, RowSparseNDArray
from symrt.graph.symbolic import Entry, Node, SymbolGraph
from symrt.runtime.fallback import WARN_FROM, FallbackWarning, depth_of_caller
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE


class _DenseOnDemand(BaseSparseNDArray):
    __slots__ = ()
    _mxnet_stype = DENSE

    def _dense(self, use: str) -> NDArray:
        """This array, made dense. One that an executor reads or writes must stay as it is, and gives a copy."""
        if (nbytes := self.size * self._buffer.dtype.itemsize) >= WARN_FROM:
            message = f"{use} needs a dense array, so a {self.stype} array of shape {self.shape} is made dense"
            warnings.warn(f"{message}: {nbytes:,} bytes", FallbackWarning, stacklevel=depth_of_caller())
        dense = self.tostype(DENSE)
        if getattr(self, "_is_bound", False):
            return dense
        self.__class__, self._buffer = NDArray, dense._buffer  # type: ignore[assignment]
        return self

    def _converted(self, *settings: Any) -> Any:
        return super()._converted(*settings)._dense_on_demand()

    def _combine(self, rule: Binary, left: Any, right: Any, out: NDArray | None = None) -> Any:
        result = super()._combine(rule, left, right, out)
        return result._dense_on_demand() if left is self else result

    def reshape(self, *sizes: Any, **options: Any) -> Any:
        return self._dense("reshape").reshape(*sizes, **options)

    def __getitem__(self, key: Any) -> NDArray:
        if indexing.is_everything(key) or (self.stype == CSR and indexing.selects_a_matrix(key)):
            return super().__getitem__(key)._dense_on_demand()
        return self._dense("this index")[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if indexing.is_everything(key) and (is_number(value) or np.shape(value) == self.shape):
            super().__setitem__(key, value)
            return
        dense = self._dense("assigning to a part")
        dense[key] = value
        assign(self._buffer, dense._buffer)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return NDArray.__array__(self._dense("sharing memory") if copy is False else self, dtype, copy)

    def _exported(self) -> Any:
        return self._dense("sharing memory")._exported()


NDArray._on_demand_classes.update(
    {
        stype: type(kind.__name__, (_DenseOnDemand, kind), {"__slots__": (), "__module__": kind.__module__})
        for stype, kind in ((CSR, CSRNDArray), (ROW_SPARSE, RowSparseNDArray))
    }
)


def mark_outputs(graph: SymbolGraph, variables: Mapping[Node, str], outputs: list[NDArray]) -> bool:
    """Let the sparse outputs that are dense in MXNet turn dense. Returns whether any node's storage differs so."""
    stypes, differs = {Entry(node): stype for node, stype in variables.items()}, False
    for node in graph.nodes:
        if node.op is None:
            continue
        given, shapes = [stypes.get(entry, DENSE) for entry in node.inputs], [None] * len(node.inputs)
        if rule := node.op.storage_rule(node.attrs, given, shapes):
            stypes[Entry(node)] = DENSE if rule.dense_in_mxnet else rule.output
            differs |= rule.dense_in_mxnet
    for head, output in zip(graph.heads, outputs):
        if stypes.get(head, DENSE) == DENSE:
            output._dense_on_demand()
        output._is_bound = True
    return differs


def mark_results(binding: Binding, outputs: list[NDArray], allocated: Iterable[Node]) -> None:
    """The same for all of an executor's results. It has `allocated` some gradients."""
    graph = binding.graph
    differs = mark_outputs(graph, {node: array._mxnet_stype for node, array in binding.arrays.items()}, outputs)
    for node in allocated:
        gradient = binding.gradients[node]
        # MXNet's sum of CSR gradients is dense.
        if differs or (gradient.stype == CSR and graph.network.out_degree(node) > 1):
            gradient._dense_on_demand()
    for array in (*binding.arrays.values(), *binding.gradients.values()):
        array._is_bound = True
