"""Batches of a graph's nodes, each with a sample of its neighbourhood."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from symrt.data.array_iter import named_arrays
from symrt.data.background import ahead
from symrt.data.batch import DataBatch, DataDesc, SeededIter, whole_number
from symrt.data.input_rows import InputRows, SparseRows, rows_of, to_ndarray
from symrt.data.kernels import compiled
from symrt.frontend.context import cpu
from symrt.frontend.foreign import host_array, is_sparse_matrix
from symrt.storage.device import CPU
from symrt.storage.errors import MXNetIndexError, MXNetTypeError, MXNetValueError


class NeighborIter(SeededIter):
    """Batches of `nodes`, with a CSR block of sampled edges for each layer of a graph network.

    The inputs are `block0`, `block1` and so on, then `data`. A block has a column for each node that its layer reads,
    and a row for each that it computes, and the latter are the first of the former. The last block's rows are the
    batch's nodes. Sizes differ between batches, and none is padded. Each epoch draws its order and its samples from the
    CPU's generator, which `mx.random.seed` sets.

    Parameters
    ----------
    graph : square sparse matrix
        Row i stores the neighbours of node i.
    fanouts : list of int
        How many different neighbours a node gets at most, from the first layer to the last; -1 means all.
    data : optional
        A row for every node, in any form that `NDArrayIter` takes. A batch has the rows of the first block's columns.
        Without `data` it has those columns' node numbers, as the input `nodes`.
    label : optional
        Likewise. A batch has the rows of its own nodes.
    batch_size : int
        The nodes in a batch.
    nodes : numbers or a mask, optional
        The nodes of an epoch, by default all.
    shuffle : bool
        Whether each epoch has a new order.
    normalize : bool
        Whether each row of a block is scaled so that its absolute values sum to 1. A product is then a mean.
    data_name, label_name : str
        The inputs' names.
    """

    def __init__(
        self,
        graph: Any,
        fanouts: Sequence[int],
        data: Any = None,
        label: Any = None,
        batch_size: int = 1,
        nodes: Any = None,
        shuffle: bool = False,
        normalize: bool = True,
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        super().__init__(whole_number("batch_size", batch_size))
        if not (is_sparse_matrix(graph) or getattr(graph, "stype", None) == "csr"):
            raise MXNetTypeError(f"the graph must be a sparse matrix, not {type(graph).__name__}")
        if len(graph.shape) != 2 or graph.shape[0] != graph.shape[1]:
            raise MXNetValueError(
                f"the graph must have a row and a column for each node, but its shape is {graph.shape}"
            )
        if np.ndim(fanouts) != 1 or not len(fanouts):
            raise MXNetValueError(f"fanouts must be a list with a number for each layer, not {fanouts!r:.100}")
        self.fanouts = [whole_number("a fanout", fanout, least=-1) for fanout in fanouts]
        self.shuffle, self.normalize, self.nodes = shuffle, normalize, _node_numbers(nodes, graph.shape[0])
        self._graph, self._data, self._label = (
            _rows_by_name(given, name, graph.shape[0])
            for given, name in ((graph, "graph"), (data, data_name), (label, label_name))
        )
        names = [f"block{layer}" for layer in range(len(self.fanouts))] + list(self._data or ["nodes"])
        if len(set(names)) < len(names):
            raise MXNetValueError(f"the inputs would be {names}: give the data a name that no block has")
        self.reset()
        first = next(self._epoch(0))
        self.provide_data, self.provide_label = (
            [DataDesc(name, array.shape, array.dtype) for name, array in zip(*named)]
            for named in ((names, first.data), (self._label, first.label))
        )

    def __len__(self) -> int:
        return -(-len(self.nodes) // self.batch_size)

    def reset(self) -> None:
        """Start the next epoch, with new samples."""
        self._set_order({"seed": CPU.rng.integers(2**63)})

    def _epoch(self, start: int) -> Iterator[DataBatch]:
        rng = np.random.default_rng(self._seed)
        order = rng.permutation(self.nodes) if self.shuffle else self.nodes
        seeds, size = rng.integers(2**63, size=(len(self), len(self.fanouts))), self.batch_size

        def sample(number: int) -> DataBatch:
            targets = sources = order[number * size : (number + 1) * size]
            blocks: list[InputRows] = []
            for fanout, seed in zip(self.fanouts[::-1], seeds[number].tolist()):
                block, sources = _sample_block(self._graph["graph"], sources, fanout, seed, self.normalize)
                blocks.insert(0, block)
            data = blocks + ([_gather(rows, sources) for rows in self._data.values()] or [sources])
            label = [_gather(rows, targets) for rows in self._label.values()]
            return DataBatch(list(map(to_ndarray, data)), list(map(to_ndarray, label)), 0, targets.copy())

        return ahead(sample, range(start, len(self)), most_threads=1)


def _sample_block(
    graph: SparseRows, targets: np.ndarray, fanout: int, seed: int, normalize: bool
) -> tuple[SparseRows, np.ndarray]:
    """The block whose rows are `targets`, and the node of each of its columns."""
    starts = graph.indptr[targets].astype(np.int64, copy=False)
    degrees = graph.indptr[targets + 1] - starts
    counts = degrees if fanout < 0 else np.minimum(degrees, min(fanout, graph.width))
    indptr = np.concatenate([[0], counts.cumsum()])
    edges = np.empty(indptr[-1], np.int64)
    compiled("neighbors", "choose")(starts, degrees, indptr, seed, edges)

    sources = np.concatenate([targets, np.empty(min(len(edges), graph.width), np.int64)])
    slots, columns = np.full(2 << len(sources).bit_length(), -1, np.int64), np.empty(len(edges), graph.indices.dtype)
    renumber = compiled("neighbors", "renumber", index=columns.dtype)
    count = renumber(graph.indices, edges, len(targets), sources, slots, columns)

    dtype = np.float64 if graph.values.dtype == np.float64 else np.float32
    values: np.ndarray = graph.values[edges].astype(dtype, copy=False)
    if normalize:
        totals = np.add.reduceat(abs(values), indptr[:-1][counts > 0])
        values /= np.repeat(np.where(totals > 0, totals, 1), counts[counts > 0])
    return SparseRows.summed(values, columns, indptr, count), sources[:count]


def _gather(rows: InputRows, nodes: np.ndarray) -> InputRows:
    return rows[nodes] if isinstance(rows, SparseRows) else rows.take(nodes, axis=0)


def _rows_by_name(given: Any, default_name: str, count: int) -> dict[str, InputRows]:
    with cpu():
        arrays = {name: array.as_in_context(cpu()) for name, array in named_arrays(given, default_name)}
    for name, array in arrays.items():
        if array.shape[0] != count:
            raise MXNetValueError(f"{name!r} has {array.shape[0]} rows, but needs one for each of the {count} nodes")
    return {name: rows_of(array._buffer) for name, array in arrays.items()}


def _node_numbers(nodes: Any, count: int) -> np.ndarray:
    given = np.arange(count) if nodes is None else host_array(nodes)
    if given.dtype == bool and given.shape == (count,):
        given = np.flatnonzero(given)
    if given.ndim != 1 or given.dtype == bool or not len(given) or (given != given.round()).any():
        raise MXNetValueError(
            f"nodes must be a vector of node numbers or a mask of all {count}, and choose at least one"
        )
    if given.min() < 0 or given.max() >= count:
        raise MXNetIndexError(f"nodes run from {given.min()} to {given.max()}, but the graph has {count}")
    return given.astype(np.int64)
