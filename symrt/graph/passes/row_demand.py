"""Row demand: when only some rows of a row-wise result are read, as in `dot(csr, f(table))`, compute only those."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import cast

from symrt.graph.autodiff import depending_on, gradient_stypes
from symrt.graph.passes.cleanup import remove_dead
from symrt.graph.passes.groupings import layout_sources
from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.builder import Value
from symrt.ops.compact import Height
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
        starts = [
            (leaf, read)
            for read, table in reads.items()
            if read.inputs[table] in self.restricted
            for leaf in self._chain(read.inputs[table])[1]
        ]
        # A table that is gathered anyway is read from its compact array, where its gradients can also be summed.
        self.gathered = {(leaf, self._batch(read)) for leaf, read in starts}
        self.sparsely_trained = {
            leaf for leaf, read in starts if leaf.base.producer is None and getattr(read.attrs, "sparse_grad", True)
        }

    def _find_restricted(self) -> dict[Tensor, Sequence[int]]:
        """The tensors of which nobody needs every row, with their producers' row inputs."""
        readers, overwritten = self.graph.readers(), self.graph.overwritten()
        restricted: dict[Tensor, Sequence[int]] = {}

        def needs_few_rows(reader: Instruction | None, tensor: Tensor) -> bool:
            if reader is None or not reader.outputs:
                return False
            allowed = [self.reads[reader]] if reader in self.reads else restricted.get(reader.output, ())
            return all(i in allowed for i, source in enumerate(reader.inputs) if source is tensor)

        for instruction in reversed(self.graph.instructions):
            if (numbers := _row_inputs(instruction)) and not any(t.base in overwritten for t in instruction.inputs):
                out = instruction.output
                # Such a gradient stores every row, and under lazy updates that decides what is learned.
                stores_all_rows = self.grad_stypes.get(out) == DENSE and any(
                    self.grad_stypes.get(instruction.inputs[i]) == ROW_SPARSE for i in numbers
                )
                if not stores_all_rows and all(needs_few_rows(reader, out) for reader in readers[out]):
                    restricted[out] = numbers
        return restricted

    def _batch(self, read: Instruction) -> tuple[Tensor, int]:
        source, table = read.inputs[1 - self.reads[read]], read.inputs[self.reads[read]]
        return self.layouts.get(source, source), table.shape[0]

    def _chain(self, table: Tensor) -> tuple[list[Instruction], list[Tensor]]:
        """The row-wise instructions that compute `table`, in order, and the whole arrays that they start from."""
        chain, leaves, stack, seen = [], [], [table], {table}
        while stack:
            tensor = stack.pop()
            if tensor.producer is None or tensor not in self.restricted:
                leaves.append(tensor)
                continue
            chain.append(tensor.producer)
            fresh = dict.fromkeys(t for i in self.restricted[tensor] if (t := tensor.producer.inputs[i]) not in seen)
            seen.update(fresh)
            stack.extend(fresh)
        return sorted(chain, key=self.position.__getitem__), leaves

    def run(self) -> None:
        originals = {read: (read.inputs[table], self._batch(read)) for read, table in self.reads.items()}
        # Rewriting replaces inputs, so the chains are traced first.
        chains = {
            read: [(step, list(step.inputs)) for step in self._chain(table)[0]]
            for read, (table, batch) in originals.items()
            if table in self.restricted or (table, batch) in self.gathered
        }

        def visit(read: Instruction) -> Sequence[Value] | None:
            if read not in chains:
                return None
            (table, batch), number = originals[read], self.reads[read]
            source, out = read.inputs[1 - number], read.output
            if batch not in self.groupings:
                height = Height(batch[1])
                self.groupings[batch] = self.graph.apply("_group", source, size=batch[1], height=height), height
            grouping, height = self.groupings[batch]
            for step, inputs in chains[read]:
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
