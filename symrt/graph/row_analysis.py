"""The row analysis: which rows of each tensor a batch needs.

Operators say on their records whether they read a few rows of a table (`reads_rows`) or act row by row (`rowwise`).
Walking back from the readers then shows, for each tensor, whose rows are needed or why all are. The rewrite that
computes only those rows, the warnings about whole tables and the exchanges between ranks all rest on this.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from symrt.graph.typed import Graph, Instruction, Origin, Tensor
from symrt.ops.core.sizes import Size, estimate
from symrt.ops.internal.csr import USUAL_ROW
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE


class Batch(NamedTuple):
    """Checked ids, or a CSR matrix whose columns name rows, and the height of the tables that they refer to."""

    source: Tensor
    height: int

    @property
    def entries(self) -> int:
        """About how many rows it names, counting repeats."""
        shape = self.source.shape
        return estimate(shape[0]) * USUAL_ROW if self.source.stype == CSR else estimate(math.prod(shape))

    @property
    def is_few(self) -> bool:
        return 2 * self.entries < self.height


class Read(NamedTuple):
    table: int  # which input
    batch: Batch

    @property
    def is_by_edges(self) -> bool:
        """It takes a CSR matrix's `indptr` and columns as its first inputs, and not the matrix or ids themselves."""
        return self.table > 1


class RowAnalysis:
    """Of a forward graph. `follows` may leave out some reads, whose tables are then needed whole.

    `gradient_stypes` are those that the tensors' gradients have if every row is computed.
    """

    def __init__(
        self,
        graph: Graph,
        gradient_stypes: Mapping[Tensor, str],
        follows: Callable[[Instruction, Read], bool] = lambda instruction, read: True,
    ) -> None:
        self.reads = {step: read for step, read in find_reads(graph).items() if follows(step, read)}
        self.batches: dict[Tensor, set[Batch]] = defaultdict(set)  # those whose rows of a tensor are read
        self.whole: dict[Tensor, Origin | None] = dict.fromkeys(graph.results())  # with the use that needs every row
        self.row_inputs: dict[Instruction, Sequence[int]] = {}  # of the instructions that need not compute every row
        self._gradient_stypes, overwritten = gradient_stypes, graph.overwritten()
        for instruction in reversed(graph.instructions):
            in_part: Sequence[int] = ()
            batches = set().union(*(self.batches.get(out, ()) for out in instruction.outputs))
            numbers = row_inputs(instruction)
            causes = [self.whole[out] for out in instruction.outputs if out in self.whole]
            if (
                numbers
                and not causes
                and self._may_skip_rows(instruction, numbers, batches)
                and not any(tensor.base in overwritten for tensor in instruction.inputs)
            ):
                self.row_inputs[instruction] = in_part = numbers
            elif read := self.reads.get(instruction):
                in_part, batches = [read.table], {read.batch}
            for i, tensor in enumerate(instruction.inputs):
                if i in in_part:
                    self.batches[tensor] |= batches
                else:
                    inherited = causes[0] if causes and i in numbers else None
                    self.whole.setdefault(tensor, inherited or instruction.origin)

    def _may_skip_rows(self, instruction: Instruction, numbers: Sequence[int], batches: set[Batch]) -> bool:
        stypes = self._gradient_stypes
        # Such a gradient stores every row, and under lazy updates that decides what is learned.
        stores_all_rows = any(stypes.get(out) == DENSE for out in instruction.outputs) and any(
            stypes.get(instruction.inputs[i]) == ROW_SPARSE for i in numbers
        )
        # Two batches that name one row must see the same random draw for it.
        return not stores_all_rows and (len(batches) < 2 or not instruction.op.draws(instruction.attrs))


def row_inputs(instruction: Instruction) -> Sequence[int]:
    """The inputs of which some rows are enough to compute the same rows of the outputs; none, if there are none."""
    if instruction.op.rowwise is None or any(t.stype == CSR for t in (*instruction.inputs, *instruction.outputs)):
        return ()
    return instruction.op.rowwise(instruction.application())


def find_reads(graph: Graph) -> dict[Instruction, Read]:
    """The instructions that read some rows of a table of fixed height.

    A graph's edges usually reach all its nodes, so an operator on those counts only if they can name few.
    """
    sources, reads = layout_sources(graph), {}
    for instruction in graph.instructions:
        table = instruction.op.reads_rows and instruction.op.reads_rows(instruction.application())
        if table is not None and type(height := instruction.inputs[table].shape[0]) is not Size:
            source = source_of(instruction, table)
            read = Read(table, Batch(sources.get(source, source), height))
            if read.batch.is_few or not read.is_by_edges:
                reads[instruction] = read
    return reads


def source_of(reader: Instruction, table: int) -> Tensor:
    """The ids or the CSR matrix by which an instruction reads its input `table`."""
    if table <= 1:
        return reader.inputs[1 - table]
    return cast(Instruction, reader.inputs[1].made_by("_csr_parts")).inputs[0]


def layout_sources(graph: Graph) -> dict[Tensor, Tensor]:
    """For CSR matrices that have the pattern of an earlier one, such as `x * x`: the first that has it."""
    sources: dict[Tensor, Tensor] = {}
    for instruction in graph.instructions:
        is_map = instruction.op.name == "_sparse_map"
        pattern = instruction.attrs.pattern if is_map else instruction.rule and instruction.rule.pattern
        if pattern is not None and instruction.output.stype == CSR:
            inputs = [instruction.inputs[pattern]] if isinstance(pattern, int) else instruction.inputs
            if len(found := {sources.get(tensor, tensor) for tensor in inputs}) == 1:
                sources[instruction.output] = found.pop()
    return sources
