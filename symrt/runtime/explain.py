"""The table that says what a program does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from symrt.graph.typed import ADD, BACKWARD, FORWARD, OFFER, START, SUM, UPDATE, Instruction, Tensor
from symrt.graph.whole_costs import WholeCost
from symrt.ops.core.launch import Launch
from symrt.ops.core.sizes import Dimension, substitute
from symrt.ops.internal.finite import CHECK_TERMS
from symrt.runtime.after_backward import AfterBackward
from symrt.runtime.fallback import Densification
from symrt.runtime.program import Program
from symrt.runtime.tasks import AHEAD, ROUTE, Task
from symrt.runtime.timing import MakeStep, time_tasks
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE
from symrt.storage.device import Shape

_FALLBACK, _DENSE_RESULT, _IDLE = "DENSE FALLBACK", "dense result of sparse input", "needs no work of its own"
_SHOWN_AS = {AHEAD: BACKWARD, SUM: UPDATE, START: UPDATE, ADD: UPDATE, OFFER: UPDATE}
_NOTES = {START: "for a step's first batch", ADD: "for its other batches and contexts"}


@dataclass(frozen=True)
class Row:
    """One step of a program, or a node that needs none."""

    phase: str  # "route", "forward", "backward" or "update"
    node: str
    operator: str
    shape: Shape
    dtype: str
    stype: str
    kernel: str
    includes: tuple[str, ...] = ()  # other nodes whose work is done here
    note: str = ""
    seconds: float | None = None
    is_shared: bool = False  # it is all launches, which threads can divide or run beside others

    @property
    def backward(self) -> bool:
        return self.phase not in (ROUTE, FORWARD)


@dataclass(frozen=True)
class Explanation:
    """`str()` of this is the table."""

    rows: Sequence[Row]
    densifications: Sequence[Densification]
    whole_costs: Sequence[WholeCost] = ()

    def __str__(self) -> str:
        is_timed = any(row.seconds is not None for row in self.rows)
        table = [["pass", "node", "operator", "shape", "dtype", "storage", "kernel", *["time"] * is_timed, "note"]]
        for row in self.rows:
            time = "" if row.seconds is None else f"{row.seconds * 1e6:,.1f} us"
            note = row.note or (f"with {', '.join(map(_one_line, row.includes))}" if row.includes else "")
            cells = [_one_line(row.node), row.operator, str(row.shape), row.dtype, row.stype, row.kernel]
            table.append([row.phase, *cells, *[time] * is_timed, note])
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        total = sum(found.nbytes for found in self.densifications)
        lines.append("")
        if self.densifications:
            lines += [f"Densified on each step: {total:,} bytes", *(f"- {found}" for found in self.densifications)]
        if self.whole_costs:
            lines += ["Costs that do not follow the batch:", *(f"- {found}" for found in self.whole_costs)]
        if not (self.densifications or self.whole_costs):
            lines.append("No dense fallback.")
        if nodes := dict.fromkeys(_one_line(row.node) for row in self.rows if row.note == _DENSE_RESULT):
            lines.append(f"Dense by their nature, or on request, though an input is sparse: {', '.join(nodes)}")
        return "\n".join(lines)

    __repr__ = __str__


def _one_line(name: str) -> str:
    return name if name.isprintable() else repr(name)


def explain(
    program: Program, timed: bool = False, make_step: MakeStep | None = None, step_costs: Sequence[WholeCost] = ()
) -> Explanation:
    """With `timed`, a twin of the program runs on the bound data."""
    make_step = make_step or (lambda own: AfterBackward(own.after_backward({})[0]))
    if timed:
        tasks = time_tasks(program, make_step)
    else:
        links = program.linked, *make_step(program).in_order(program)
        tasks = [(task, None) for linked in links for task in linked.tasks]

    def shown(shape: Shape) -> Shape:
        """Sizes that the caller sets are numbers. Those that a run finds out keep their names."""
        return substitute(shape, number_or_name)

    def number_or_name(symbol: Dimension) -> object:
        return symbol.size if symbol.conditions is None else program.sizes[symbol]

    rows = [_row(task, shown(_dims(task)), seconds) for task, seconds in tasks]
    listed = {name for row in rows if not row.backward for name in (row.node, *row.includes)}
    idle = [
        Row(FORWARD, node.name, node.op.name, shown(t.shape), t.dtype.name, t.stype, "none", note=_IDLE)
        for node, t in program.compiled.tensors.items()
        if node.op and node.name not in listed
    ]
    forward, costs = sum(not row.backward for row in rows), [*program.whole_costs, *step_costs]
    return Explanation(rows[:forward] + idle + rows[forward:], program.densifications, costs)


def _dims(task: Task) -> Shape:
    if task.call and task.call.op is CHECK_TERMS:  # its input may hold the terms of many tables, but it checks one
        return task.call.attrs.summing.shape
    return task.result.shape if isinstance(task.result, Tensor) else task.result.dims


def _row(task: Task, shape: Shape, seconds: float | None) -> Row:
    origin, result, instruction = task.origin, task.result, task.instruction
    absorbed = instruction.absorbed if instruction else ()
    includes = tuple(dict.fromkeys(other.name for other in absorbed if other.name != origin.name))
    note, is_shared = _note(instruction) if instruction else "", all(isinstance(step, Launch) for step in task.steps)
    types = shape, result.dtype.name, result.stype
    phase = _SHOWN_AS.get(task.phase, task.phase)
    return Row(phase, origin.name, origin.operator, *types, task.kernel, includes, note, seconds, is_shared)


def _note(instruction: Instruction) -> str:
    if instruction.is_fallback:
        return _FALLBACK
    if not instruction.outputs:
        return _NOTES.get(instruction.origin.phase, "")
    out = instruction.output
    is_filled_in = any(
        tensor.stype in (CSR, ROW_SPARSE) and math.prod(tensor.shape) == math.prod(out.shape)
        for tensor in instruction.inputs
    )
    is_elementwise = instruction.op.name in ("cast_storage", "_sparse_map")
    return _DENSE_RESULT if is_elementwise and is_filled_in and out.stype == DENSE else ""
