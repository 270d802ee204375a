"""What runs after backward: optimizers' updates, or the spreading of compact gradients for someone who reads them.

Either is scheduled together with the sums that backward left undone, so a part's rows are summed and then updated by
one thread while they are in its cache. Both ways give the same bits.
"""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from symrt.graph.typed import Origin
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.elastic import Elastic, SizeValues
from symrt.ops.core.kernel import LARGE, Mode
from symrt.ops.core.record import OPERATORS, find_operator
from symrt.ops.core.update_rule import UpdateRule
from symrt.ops.growing.slot_array import shared_index
from symrt.ops.internal.apply_rule import UPDATE as UPDATE_OPERATOR
from symrt.ops.internal.apply_rule import check_operands, is_lazy
from symrt.ops.internal.slots import FIND_SLOTS
from symrt.runtime.linking import Linked, Setting, WholeTables
from symrt.runtime.program import HOT_FROM, CompactGradient, Program
from symrt.runtime.tasks import UPDATE, Task, bind_task
from symrt.storage.buffers import ROW_SPARSE, Buffer, Dense, allocate
from symrt.storage.device import Device
from symrt.storage.dtypes import INT64

_PHASES = (UPDATE,)


def find_rule(op_name: str, attrs: Mapping[str, Any]) -> UpdateRule:
    """The rule of an update operator. Any of them takes `lazy_update`."""
    op = find_operator(op_name)
    assert op.update is not None, f"{op_name} is not an update"
    rule = op.update(op.parse({"lr": 0, **{name: value for name, value in attrs.items() if name != "lazy_update"}}))
    return replace(rule, lazy=bool(attrs["lazy_update"])) if "lazy_update" in attrs else rule


@dataclass(frozen=True)
class Update:
    origin: Origin
    rule: UpdateRule
    weight: Buffer
    states: Sequence[Buffer]
    gradient: Buffer | CompactGradient
    stype: str  # of the gradient as the user knows it. It may be held in a sparser form
    settings: Dense  # lr, wd and rescale_grad
    decays: bool
    after: Callable[[Buffer, bool], object] | None = None  # is given the gradient, and whether the update was lazy
    kept_row: int | None = None  # a row that has no gradient, and that decay must not move either

    @property
    def is_lazy(self) -> bool:
        """Whether it touches only some rows: because the rule says so, or because the others would not change."""
        is_sparse = isinstance(self.gradient, CompactGradient) or self.gradient.stype == ROW_SPARSE
        is_asked = is_lazy(self.rule, self.weight.stype, self.stype)
        return is_sparse and (is_asked or (self.rule.ignores_zeros and not self.decays))


def spread_task(setting: Setting, origin: Origin, gradient: CompactGradient, target: Buffer) -> Task:
    op = OPERATORS["_spread_rows"]
    attrs = op.parse({"shape": target.shape, "stype": target.stype})
    return bind_task(setting.call(op, attrs, gradient[:2], [target]), origin, UPDATE)


def _keeping_row(task: Task, weight: Buffer, row: int) -> list[Task]:
    kept = weight.device.empty(weight.shape[1:], weight.dtype)

    def save() -> None:
        kept[...] = weight.dense_array()[row]

    def restore() -> None:
        weight.dense_array()[row] = kept

    held = Dense(kept, weight.device)
    before = Task(task.origin, UPDATE, "save the padding row", held, [save], [weight], [held])
    return [before, task, Task(task.origin, UPDATE, "restore the padding row", held, [restore], [held], [weight])]


def update_tasks(setting: Setting, update: Update) -> list[Task]:
    weight, grad, lazy, tasks = update.weight, update.gradient, update.is_lazy, []
    if isinstance(grad, CompactGradient) and (not lazy or update.after):
        target: Buffer = Elastic(setting.sizes, weight.shape, grad.values.dtype, weight.device)
        target = allocate(ROW_SPARSE, weight.shape, target.dtype, weight.device) if lazy else target
        tasks, grad = [spread_task(setting, update.origin, grad, target)], target
    if not isinstance(grad, CompactGradient) and update.after:  # a float16 gradient, for a float32 master weight
        narrow, grad = grad, allocate(grad.stype, grad.shape, weight.dtype, grad.device)
        tasks.append(
            Task(update.origin, UPDATE, "widen", grad, [functools.partial(grad.assign, narrow)], [narrow], [grad])
        )
    values, *rows = grad[:2] if isinstance(grad, CompactGradient) else [grad]
    check_operands(update.rule, weight, None if rows else values, update.states)
    targets: list[Any] = [weight, *update.states]
    if rows and shared_index(*targets) is not None:
        # The slots are found anew, because rows may have been dropped, and their slots reused, since the forward pass.
        slots = Elastic(setting.sizes, rows[0].dims, INT64, weight.device)
        # On a CPU, waiting for the sums puts this in their chain, between them and the update.
        sources = [weight, *rows, values] if weight.device.kind == "cpu" else [weight, *rows]
        attrs = FIND_SLOTS.parse({"num_args": len(sources), "to_write": True})
        tasks.append(bind_task(setting.call(FIND_SLOTS, attrs, sources, [slots]), update.origin, UPDATE))
        rows, targets = [slots], [table.slots for table in targets]
    inputs = [targets[0], values, update.settings, *rows, *targets[1:]]
    attrs = Attrs({"num_args": len(inputs), "rule": update.rule, "lazy": lazy, "compact": bool(rows)})
    task = bind_task(setting.call(UPDATE_OPERATOR, attrs, inputs, ()), update.origin, UPDATE)
    task.result = values if rows else weight  # so that explain() shows how many rows it touches
    tasks += _keeping_row(task, weight, update.kept_row) if update.decays and update.kept_row is not None else [task]
    if update.after:
        step = functools.partial(update.after, values, lazy)
        tasks.append(Task(update.origin, UPDATE, "round to float16", weight, [step], [weight, values], []))
    return tasks


class Sequel:
    """Calling it runs the tasks that `make` gives, after the sums that `program`, if there is one, left undone."""

    def __init__(
        self,
        make: Callable[[Setting], list[Task]],
        tables: Sequence[Buffer],
        device: Device,
        program: Program | None,
        sizes: SizeValues | None = None,
    ) -> None:
        self._sizes = sizes or SizeValues()  # those of the tasks' buffers, if there is no program
        self._make, self._tables, self._device, self.program = make, WholeTables(tables), device, program
        self._lock = threading.RLock()
        self._largest = max((math.prod(table.shape) for table in tables), default=0)
        self._link()

    def _link(self) -> None:
        program, whole = self.program, self._tables.whole
        if program:
            setting = replace(program.linked.setting, whole=whole)
        else:
            is_hot = self._largest >= min(HOT_FROM.get(), LARGE)
            setting = Setting(self._device, self._sizes, Mode(), 0 if is_hot else math.inf, whole)
        with self._device.current():
            tasks = (program.sums(setting) if program else []) + self._make(setting)
            if self._device.kind == "gpu":
                from symrt.runtime.summed_updates import fuse_sums

                tasks = fuse_sums(tasks)
            self.linked = Linked(tasks, setting)
        self._program_link: object = program and program.linked

    def __call__(self) -> None:
        program = self.program
        if self._tables.watched and self._tables.have_moved():
            self._program_link = False
            self._tables.choose()
        if self._program_link is not (program and program.linked):
            self._link()
        if program is None:
            with self._lock:
                self.linked.passes[_PHASES]()
            return
        with program.lock:
            values, then = program.sizes.values, program.sizes_at_backward
            if values == then:
                self.linked.passes[_PHASES]()
                return
            # Another batch has gone forward since. Until its sizes are back, it cannot go backward.
            now, had_run, program.has_run = values[:], program.has_run, False
            _set_all(values, then)
            try:
                self.linked.passes[_PHASES]()
            finally:
                _set_all(values, now)
                program.has_run = had_run


def _set_all(values: Any, new: Any) -> None:
    memoryview(values)[:] = new


def bind_updates(updates: Sequence[Update], device: Device, program: Program | None = None) -> Sequel:
    """`program` is that whose compact gradients the updates read."""
    tables = [buffer for update in updates for buffer in (update.weight, *update.states)]
    rows = [update.gradient.rows for update in updates if isinstance(update.gradient, CompactGradient)]
    sizes = next((one.sizes for one in rows if isinstance(one, Elastic)), None)
    return Sequel(
        lambda setting: [task for one in updates for task in update_tasks(setting, one)], tables, device, program, sizes
    )


def bind_spreads(program: Program, targets: Mapping[Any, Buffer]) -> Sequel:
    """Write the compact gradients of some variables to dense or row_sparse buffers."""

    def tasks(setting: Setting) -> list[Task]:
        return [
            spread_task(setting, Origin(node.name, "variable", True), program.compact_gradients[node], target)
            for node, target in targets.items()
        ]

    return Sequel(tasks, (), program.device, program)
