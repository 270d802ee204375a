"""Row demand: when only some rows of a row-wise result are read, as in `dot(csr, f(table))`, compute only those."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import cast

from symrt.graph.autodiff import depending_on, gradient_stypes
from symrt.graph.passes.cleanup import remove_dead
from symrt.graph.passes.groupings import layout_sources
from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.internal.compact import Height
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE


def demand_rows(graph: Graph, variables: Mapping[Tensor, str]) -> None:
    reads = _sparse_reads(graph, depending_on(graph, variables))
    if any(_row_inputs(instruction.inputs[table].producer) for instruction, table in reads.items()):
        _Restriction(graph, reads, gradient_stypes(graph, variables)).run()


def _sparse_reads(graph: Graph, differentiated: set[Tensor]) -> dict[Instruction, int]:
    """The instructions that read a few rows of a taller table, and which of their two inputs is the table."""
    reads = {}
    for instruction in graph.instructions:
        name, attrs = instruction.op.name, instruction.attrs
        if name == "_take_rows":
            table, batch = 0, math.prod(instruction.inputs[1].shape)
        elif name == "dot" and not (attrs.transpose_a or attrs.transpose_b):
            if instruction.inputs[0].stype != CSR or instruction.inputs[0] in differentiated:
                continue
            table, batch = 1, instruction.inputs[0].shape[0]
        else:
            continue
        tensor = instruction.inputs[table]
        if tensor.stype != CSR and instruction.output.stype == DENSE and tensor.shape[0] > max(batch, 1):
            reads[instruction] = table
    return reads


def _row_inputs(instruction: Instruction | None) -> Sequence[int]:
    """The inputs to restrict in order to compute some rows of the output; none, if that cannot be done."""
    if instruction is None or instruction.op.rowwise is None or len(instruction.outputs) != 1:
        return ()
    numbers = instruction.op.rowwise(instruction.application())
    return () if any(tensor.stype == CSR for tensor in (*instruction.inputs, instruction.output)) else numbers


class _Restriction:
    def __init__(self, graph: Graph, reads: Mapping[Instruction, int], grad_stypes: Mapping[Tensor, str]) -> None:
        self.graph, self.reads, self.grad_stypes = graph, reads, grad_stypes
        self.position = {instruction: i for i, instruction in enumerate(graph.instructions)}
        self.layouts = layout_sources(graph)
        self.restricted = self._find_restricted()
        self.groupings: dict[tuple[Tensor, int], tuple[Value, Height]] = {}
        self.compact: dict[tuple[Tensor, Value], Value] = {}
        self.chains: dict[Instruction, list[tuple[Instruction, list[Tensor]]]] = {}
        # A table that is gathered anyway is read from its compact array, where its gradients can also be summed.
        self.gathered: set[tuple[Tensor, tuple[Tensor, int]]] = set()
        self.sparsely_trained: set[Tensor] = set()
        traced: dict[object, set[Tensor]] = defaultdict(set)
        for read, table in reads.items():
            if read.inputs[table] in self.restricted:
                batch, is_sparse = self._batch(read), getattr(read.attrs, "sparse_grad", True)
                chain, leaves = self._chain(read.inputs[table], traced[batch, is_sparse])
                self.chains[read] = [(step, list(step.inputs)) for step in chain]  # rewriting replaces inputs
                self.gathered.update((leaf, batch) for leaf in leaves)
                self.sparsely_trained.update(leaf for leaf in leaves if is_sparse and leaf.base.producer is None)

    def _find_restricted(self) -> dict[Tensor, Sequence[int]]:
        """The tensors of which nobody needs every row, with their producers' row inputs."""
        needed_whole, overwritten = set(self.graph.results()), self.graph.overwritten()
        restricted: dict[Tensor, Sequence[int]] = {}
        for instruction in reversed(self.graph.instructions):
            read_in_part = {self.reads[instruction]} if instruction in self.reads else set()
            if (numbers := _row_inputs(instruction)) and not any(t.base in overwritten for t in instruction.inputs):
                out = instruction.output
                # Such a gradient stores every row, and under lazy updates that decides what is learned.
                stores_all_rows = self.grad_stypes.get(out) == DENSE and any(
                    self.grad_stypes.get(instruction.inputs[i]) == ROW_SPARSE for i in numbers
                )
                if not stores_all_rows and out not in needed_whole:
                    restricted[out], read_in_part = numbers, set(numbers)
            needed_whole.update(tensor for i, tensor in enumerate(instruction.inputs) if i not in read_in_part)
        return restricted

    def _batch(self, read: Instruction) -> tuple[Tensor, int]:
        source, table = read.inputs[1 - self.reads[read]], read.inputs[self.reads[read]]
        return self.layouts.get(source, source), table.shape[0]

    def _chain(self, table: Tensor, traced: set[Tensor]) -> tuple[list[Instruction], list[Tensor]]:
        """The row-wise instructions that compute `table`, in order, and the whole arrays that they start from.

        What earlier reads have `traced` is left out.
        """
        chain, leaves, stack = [], [], [table]
        while stack:
            tensor = stack.pop()
            if tensor in traced:
                continue
            traced.add(tensor)
            if tensor.producer and tensor in self.restricted:
                chain.append(tensor.producer)
                stack.extend(tensor.producer.inputs[i] for i in self.restricted[tensor])
            else:
                leaves.append(tensor)
        return sorted(chain, key=self.position.__getitem__), leaves

    def run(self) -> None:
        originals = {read: (read.inputs[table], self._batch(read)) for read, table in self.reads.items()}

        def visit(read: Instruction) -> Sequence[Value] | None:
            if read not in self.chains and originals.get(read) not in self.gathered:
                return None
            (table, batch), number = originals[read], self.reads[read]
            source, out = read.inputs[1 - number], read.output
            if batch not in self.groupings:
                height = Height(batch[1])
                self.groupings[batch] = self.graph.apply("_group", source, size=batch[1], height=height), height
            grouping, height = self.groupings[batch]
            for step, inputs in self.chains.get(read, ()):
                self._restrict(step, inputs, grouping, height)
            self.graph.origin = read.origin
            compact = self._rows_of(table, read.inputs[number], grouping, height)
            return self.graph.apply_all("_read_compact", source, grouping, compact, shape=out.shape, dtype=out.dtype)

        self.graph.rewrite(visit)
        remove_dead(self.graph)

    def _rows_of(self, original: Tensor, current: Tensor, grouping: Value, height: Height) -> Value:
        if (original, grouping) not in self.compact:
            # The gradient keeps the storage that it has without this rewrite. If that makes a parameter's sparse
            # gradient dense, it is now the one step that costs the whole table, and the user must hear of it.
            stype = ROW_SPARSE if self.grad_stypes.get(original) == ROW_SPARSE else DENSE
            falls_back = stype == DENSE and (original.stype != DENSE or original in self.sparsely_trained)
            settings = {"shape": (height, *original.shape[1:]), "grad_stype": stype, "falls_back": falls_back}
            self.compact[original, grouping] = self.graph.apply("_gather_rows", current, grouping, **settings)
        return self.compact[original, grouping]

    def _restrict(self, step: Instruction, originals: list[Tensor], grouping: Value, height: Height) -> None:
        out, graph = step.output, self.graph
        if (out, grouping) in self.compact:
            return
        graph.origin = step.origin
        inputs = cast(list[Value], list(step.inputs))
        for i in self.restricted[out]:
            inputs[i] = self._rows_of(originals[i], step.inputs[i], grouping, height)
        if step.op.name == "cast_storage":
            self.compact[out, grouping] = inputs[0]
        else:
            (self.compact[out, grouping],) = graph.add(
                step.op, step.attrs, inputs, [(height, *out.shape[1:])], [out.dtype]
            )
