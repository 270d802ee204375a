"""When only some rows of a row-wise result are read, as in `dot(csr, f(table))`, compute only those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import cast

from symrt.graph.autodiff import depending_on, gradient_stypes
from symrt.graph.passes.cleanup import remove_dead
from symrt.graph.row_analysis import Batch, Read, RowAnalysis, find_reads, row_inputs, source_of
from symrt.graph.typed import Graph, Instruction, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.core.sizes import estimate
from symrt.ops.internal.grouped import Grouping, group
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE


def analyse(
    graph: Graph, variables: Mapping[Tensor, str], tall: Collection[Tensor] = (), remote: Collection[Tensor] = ()
) -> tuple[RowAnalysis, Mapping[Tensor, str]]:
    """The row analysis for `demand_rows`, and the storage types that gradients have without it.

    The tensors in `tall` cannot be computed whole, however few rows they have. Those in `remote` must be fetched,
    so for them too it pays however many rows a batch reads.
    """
    differentiated, from_remote = depending_on(graph, variables), depending_on(graph, remote)

    def follows(instruction: Instruction, read: Read) -> bool:
        source, height = read.batch
        if read.is_by_edges:
            return True
        if source.stype == CSR and instruction.inputs[1 - read.table] in differentiated:
            return False
        if instruction.inputs[read.table] in tall:
            return True
        reads_at_least = estimate(source.shape[0]) if source.stype == CSR else read.batch.entries
        table = instruction.inputs[read.table]
        is_fewer = table in remote or height > (1 if table in from_remote else max(reads_at_least, 1))
        return instruction.output.stype == DENSE and is_fewer

    producers = [step.inputs[read.table].producer for step, read in find_reads(graph).items()]
    stypes = gradient_stypes(graph, variables) if remote or any(step and row_inputs(step) for step in producers) else {}
    stypes = {**stypes, **dict.fromkeys(tall, ROW_SPARSE)}
    return RowAnalysis(graph, stypes, follows), stypes


def demand_rows(
    graph: Graph, analysis: RowAnalysis, stypes: Mapping[Tensor, str], remote: Collection[Tensor] = ()
) -> None:
    """A read of a table itself, if that is `remote` or the read is by edges, becomes one of a compact array too."""
    tables = set()
    for step, read in analysis.reads.items():
        table = step.inputs[read.table]
        needs_compacting = table in remote or read.is_by_edges  # whose gradients would have a row for every column
        if table.producer in analysis.row_inputs or (needs_compacting and table not in analysis.whole):
            tables.add(table)
    if tables:
        _Restriction(graph, analysis, stypes, tables).run()


class _Restriction:
    """Repeats each read's chain of row-wise instructions on compact arrays. The whole ones are then dead."""

    def __init__(self, graph: Graph, analysis: RowAnalysis, stypes: Mapping[Tensor, str], tables: set[Tensor]) -> None:
        self.graph, self.analysis, self.stypes, self.tables = graph, analysis, stypes, tables
        self.position = {instruction: i for i, instruction in enumerate(graph.instructions)}
        self.original_inputs = {step: list(step.inputs) for step in (*analysis.reads, *analysis.row_inputs)}
        self.groupings: dict[Batch, Grouping] = {}
        self.compact: dict[Batch, dict[Tensor, Value]] = defaultdict(dict)

    def run(self) -> None:
        self.graph.rewrite(self._visit)
        remove_dead(self.graph)

    def _visit(self, step: Instruction) -> Sequence[Value] | None:
        read = self.analysis.reads.get(step)
        if read is None or (table := self.original_inputs[step][read.table]) not in self.tables:
            return None
        source, batch = source_of(step, read.table), read.batch
        if batch not in self.groupings:
            self.groupings[batch] = group(self.graph, source, batch.height)
        for link in self._chain(table, batch):
            self._restrict(link, batch)
        self.graph.origin = step.origin
        inputs = self._gathered(table, step.inputs[read.table], batch), source, *self.groupings[batch]
        if read.is_by_edges:  # the same operator, with each column's place among the rows for that column
            operands = cast(list[Value], list(step.inputs))
            grouping = self.groupings[batch]
            operands[1] = self.graph.apply("_slots_by_entry", grouping.order, grouping.slots)
            operands[read.table] = inputs[0]
            return self.graph.add(step.op, step.attrs, operands, [step.output.shape], [step.output.dtype])
        if step.op.name == "_used_rows":  # its own grouping is of the same batch, and so has the same rows
            return [self.graph.view(inputs[0], step.output.shape)]
        return self.graph.apply_all("_read_compact", *inputs, shape=step.output.shape)

    def _chain(self, table: Tensor, batch: Batch) -> list[Instruction]:
        """The row-wise instructions that lead to `table`, in order, less those that an earlier read has repeated."""
        chain, stack = set(), [table]
        while stack:
            tensor = stack.pop()
            step = tensor.producer
            if step in self.analysis.row_inputs and step not in chain and tensor not in self.compact[batch]:
                chain.add(step)
                stack += [self.original_inputs[step][i] for i in self.analysis.row_inputs[step]]
        return sorted(chain, key=self.position.__getitem__)

    def _gathered(self, original: Tensor, table: Tensor, batch: Batch) -> Value:
        compact, rows = self.compact[batch], self.groupings[batch].rows
        if original not in compact:
            # The gradient keeps the storage type that it has without this rewrite.
            stype = ROW_SPARSE if self.stypes.get(original) == ROW_SPARSE else DENSE
            compact[original] = self.graph.apply("_gather_rows", table, rows, grad_stype=stype)
        return compact[original]

    def _restrict(self, step: Instruction, batch: Batch) -> None:
        graph, compact, rows = self.graph, self.compact[batch], self.groupings[batch].rows
        graph.origin, inputs = step.origin, cast(list[Value], list(step.inputs))
        for i in self.analysis.row_inputs[step]:
            inputs[i] = self._gathered(self.original_inputs[step][i], step.inputs[i], batch)
        if step.op.name == "cast_storage":
            compact[step.output] = inputs[0]
        else:
            shapes, dtypes = [rows.shape + out.shape[1:] for out in step.outputs], [out.dtype for out in step.outputs]
            inputs += [rows] * step.op.takes_row_numbers
            compact.update(zip(step.outputs, graph.add(step.op, step.attrs, inputs, shapes, dtypes)))
