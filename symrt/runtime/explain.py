"""The table that says what a program does."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from symrt.graph.symbolic import Node
from symrt.graph.typed import Instruction, Tensor
from symrt.runtime.fallback import Densification
from symrt.runtime.heights import CompactStep
from symrt.runtime.tasks import Task
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.device import Shape

_FALLBACK, _DENSE_RESULT = "DENSE FALLBACK", "dense result of sparse input"


@dataclass(frozen=True)
class Row:
    """One step of a program, or a node that needs none."""

    backward: bool
    node: str
    operator: str
    shape: Shape
    dtype: str
    stype: str
    kernel: str
    includes: tuple[str, ...] = ()  # other nodes whose work is done here
    note: str = ""
    seconds: float | None = None


@dataclass(frozen=True)
class Explanation:
    """`str()` of this is the table."""

    rows: Sequence[Row]
    densifications: Sequence[Densification]

    def __str__(self) -> str:
        is_timed = any(row.seconds is not None for row in self.rows)
        table = [["pass", "node", "operator", "shape", "dtype", "storage", "kernel", *["time"] * is_timed, "note"]]
        for row in self.rows:
            time = "" if row.seconds is None else f"{row.seconds * 1e6:,.1f} us"
            note = row.note or (f"with {', '.join(map(_one_line, row.includes))}" if row.includes else "")
            cells = [_one_line(row.node), row.operator, str(row.shape), row.dtype, row.stype, row.kernel]
            table.append(["backward" if row.backward else "forward", *cells, *[time] * is_timed, note])
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        total = sum(found.nbytes for found in self.densifications)
        lines += ["", f"Densified on each step: {total:,} bytes" if self.densifications else "No dense fallback."]
        lines += [f"- {found}" for found in self.densifications]
        if nodes := dict.fromkeys(_one_line(row.node) for row in self.rows if row.note == _DENSE_RESULT):
            lines.append(f"Dense by their nature, or on request, though an input is sparse: {', '.join(nodes)}")
        return "\n".join(lines)

    __repr__ = __str__


def _one_line(name: str) -> str:
    return name if name.isprintable() else repr(name)


def explain(
    tasks: Sequence[Task],
    seconds: Sequence[float | None],
    nodes: Mapping[Node, Tensor],
    densifications: Sequence[Densification],
) -> Explanation:
    rows = list(map(_row, tasks, seconds))
    listed = {name for row in rows if not row.backward for name in (row.node, *row.includes)}
    idle = [
        Row(False, node.name, node.op.name, t.shape, t.dtype.name, t.stype, "none", note="needs no work of its own")
        for node, t in nodes.items()
        if node.op and node.name not in listed
    ]
    forward = sum(not row.backward for row in rows)
    return Explanation(rows[:forward] + idle + rows[forward:], densifications)


def _row(task: Task, seconds: float | None) -> Row:
    origin, result, instruction = task.origin, task.result, task.instruction
    kernel = task.step.kernel if isinstance(task.step, CompactStep) else task.kernel
    if instruction and task.step:
        kernel = f"{instruction.op.name.lstrip('_')} ({kernel})"
    absorbed = instruction.absorbed if instruction else ()
    includes = tuple(dict.fromkeys(other.name for other in absorbed if other.name != origin.name))
    note = _note(instruction) if instruction else ""
    types = result.shape, result.dtype.name, result.stype
    return Row(origin.backward, origin.name, origin.operator, *types, kernel, includes, note, seconds)


def _note(instruction: Instruction) -> str:
    if instruction.is_fallback:
        return _FALLBACK
    out = instruction.output
    is_filled_in = any(
        tensor.stype in (CSR, ROW_SPARSE) and math.prod(tensor.shape) == math.prod(out.shape)
        for tensor in instruction.inputs
    )
    is_elementwise = instruction.op.name in ("cast_storage", "_sparse_map")
    return _DENSE_RESULT if is_elementwise and is_filled_in and out.stype == DENSE else ""
