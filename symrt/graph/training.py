"""Makes the training graph: after a program's forward and backward passes, all that a step does with the gradients.

    sum         what backward left undone, and the checks that every loss and gradient is finite
    start, add  write the gradients to their totals, or add them, if a step has several batches or contexts
    offer       hand them to the other ranks, if there are any
    update      sum over the ranks, find the norm to clip by, apply each optimizer, and bring copies up to date

A table with a `Backlog` gets a dense update in just its gradient's rows. The others catch up when they are next read.

`training/module/step.py` decides which of those phases run when.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from symrt.graph import passes
from symrt.graph.typed import ADD, OFFER, START, SUM, UPDATE, Graph, Origin, Tensor
from symrt.ops.core.builder import Value
from symrt.ops.core.kernel import LARGE
from symrt.ops.core.record import OPERATORS
from symrt.ops.core.sizes import Dimension
from symrt.ops.core.update_rule import UpdateRule
from symrt.ops.internal.apply_rule import is_lazy
from symrt.ops.internal.backlog import Backlog
from symrt.ops.internal.exchange import SUM_OVER_RANKS, Exchange
from symrt.storage.buffers import DENSE, ROW_SPARSE, Buffer, Dense
from symrt.storage.device import Shape
from symrt.storage.dtypes import INT64
from symrt.storage.errors import MXNetError


class Gradient(NamedTuple):
    """A whole array of any storage type or, with `rows`, a compact one."""

    values: Tensor
    rows: Tensor | None = None

    @property
    def parts(self) -> list[Tensor]:
        return [self.values] if self.rows is None else [self.values, self.rows]


@dataclass(frozen=True)
class Method:
    """How an optimizer updates one weight: by a `rule` and its `states`, or by a `function` of the gradient."""

    optimizer: str
    settings: Dense  # lr, wd and rescale_grad, which may change from step to step
    rule: UpdateRule | None = None
    states: Sequence[Buffer] = ()
    master: Buffer | None = None  # the float32 copy of a float16 weight, to which the rule then applies
    decays: bool = False
    clips: bool = False  # each element of the gradient
    function: Callable[[Buffer], object] | None = None


@dataclass(frozen=True)
class Trained:
    """A parameter that a step changes."""

    name: str
    weight: Buffer  # this rank's rows of it, on the first context
    stype: str  # of its gradient, as the user knows it. It may be held in a sparser form
    method: Method
    table: Any = None  # its `ParameterTable`, if it grows or is sharded
    copies: Sequence[Buffer] = ()  # on the other contexts
    total: Buffer | None = None  # of the gradients of a step's batches and contexts, if there are several
    padding_row: int | None = None  # of `weight`. It has no gradient, and decay must not move it either
    backlog: Backlog | None = None  # if the rows that a batch lacks may wait for their dense update until they are read

    @property
    def kept_row(self) -> int | None:
        may_decay = self.method.decays or self.method.rule is None
        return self.padding_row if may_decay and self.weight.index is None else None

    @property
    def is_sharded(self) -> bool:
        return self.table is not None and not self.table.placement.is_here


@dataclass(frozen=True, eq=False)
class StepPlan:
    trained: Sequence[Trained]
    max_norm: float | None = None
    exchange: Exchange | None = None


class TrainingGraph(Graph):
    """A copy of a compiled graph, to which instructions that follow the backward pass are added.

    `buffers` has the memory of the tensors that outlast that pass, and of the variables that only the new ones read.
    """

    def __init__(self, compiled: Graph, buffers: Mapping[Tensor, Buffer], is_for_cpu: bool) -> None:
        super().__init__()
        self.instructions, self.outputs, self.is_lowering = list(compiled.instructions), list(compiled.outputs), True
        self.losses, self.buffers, self.is_for_cpu = dict(compiled.losses), dict(buffers), is_for_cpu
        self._variables = {buffer: tensor for tensor, buffer in buffers.items()}
        self.advanced: dict[Backlog, Trained] = {}  # those to which it adds a step
        self.caught_up: set[Backlog] = set()  # those whose gradient's rows are up to date before the phase UPDATE
        self.settled: set[Backlog] = set()  # those whose arrays it needs whole

    def variable(self, buffer: Buffer) -> Tensor:
        if buffer not in self._variables:
            self._variables[buffer] = tensor = Tensor(buffer.dims, buffer.dtype, buffer.stype)
            self.buffers[tensor] = buffer
        return self._variables[buffer]

    def add_effect(self, op: str, /, *inputs: Value, **attrs: Any) -> None:
        """Apply an operator that has no output."""
        self.add(OPERATORS[op], OPERATORS[op].parse(attrs), inputs, [], [])


def add_training_step(graph: TrainingGraph, gradients: Mapping[str, Gradient], plan: StepPlan, is_first: bool) -> None:
    """`gradients` are the batch's, by name. Any context but the first only adds them to the totals."""
    gradients = {one.name: gradients[one.name] for one in plan.trained}
    for one in plan.trained:  # it changes nothing that anyone sees, so it need not wait for the checks
        if (rows := gradients[one.name].rows) and one.backlog and not (one.total or plan.exchange or one.table):
            graph.origin = Origin(one.name, one.method.optimizer, step=SUM)
            _catch_up(graph, one.backlog, rows)
            graph.caught_up.add(one.backlog)
    for one in plan.trained:
        graph.origin = Origin(one.name, "variable", True, SUM)
        gradient = gradients[one.name]
        _check(graph, one, gradient, plan)
        if one.table is not None and one.table.is_bounded and (one.total or plan.max_norm):
            values = graph.apply("_drop_absent", *gradient.parts, table=one.table, compact=bool(gradient.rows))
            gradients[one.name] = Gradient(cast(Tensor, values), gradient.rows)
    for name, loss in graph.losses.items():
        graph.origin = Origin(name, "loss", True, SUM)
        graph.add_effect("_check_finite", loss, subject=f"the loss {name!r}", may_be_huge=True)

    for one in plan.trained:
        if one.total:
            gradients[one.name] = _accumulate(graph, one, gradients[one.name], one.total, is_first)
    if is_first:
        for one in plan.trained:
            if one.total:  # a sum may overflow
                graph.origin = Origin(one.name, "variable", True, OFFER if plan.exchange else UPDATE)
                _check(graph, one, gradients[one.name], plan)
        if plan.exchange and plan.trained:
            gradients = _sum_over_ranks(graph, gradients, plan)
        squares = _sum_squares(graph, gradients, plan) if plan.max_norm and plan.trained else None
        for one in plan.trained:
            graph.origin = Origin(one.name, one.method.optimizer, step=UPDATE)
            update = _call_optimizer if one.method.rule is None else _apply_rule
            changed = update(graph, one, gradients[one.name], squares)
            backlogs = {array.backlog for array in (one.weight, *one.method.states) if array.backlog}
            graph.settled |= backlogs - graph.advanced.keys()
            for copy in one.copies:
                _copy(graph, "_copy_update", graph.variable(copy), graph.variable(one.weight), changed)
    passes.finish_step(graph, graph.is_for_cpu)


def add_spreads(graph: TrainingGraph, gradients: Mapping[str, Gradient], targets: Mapping[str, Buffer]) -> None:
    """In place of a step: write compact gradients to whole arrays, for someone who reads them."""
    for name, target in targets.items():
        graph.origin = Origin(name, "variable", True, SUM)
        graph.outputs.append(_spread(graph, gradients[name], target, target.stype).values)
        graph.buffers[graph.outputs[-1]] = target
    passes.finish_step(graph, graph.is_for_cpu)


def _check(graph: TrainingGraph, one: Trained, gradient: Gradient, plan: StepPlan) -> None:
    if gradient.values.dtype.kind == "f":
        subject, is_clipped = f"the gradient of {one.name!r}", one.method.clips or bool(plan.max_norm)
        graph.add_effect("_check_finite", gradient.values, subject=subject, may_be_huge=is_clipped)


def _spread(graph: TrainingGraph, gradient: Gradient, like: Buffer, stype: str) -> Gradient:
    if gradient.rows is None:
        return gradient
    return Gradient(cast(Tensor, graph.apply("_spread_rows", *gradient.parts, shape=like.shape, stype=stype)))


def _converted(graph: TrainingGraph, gradient: Gradient, like: Buffer) -> Gradient:
    if gradient.values.dtype == like.dtype:
        return gradient
    return Gradient(cast(Tensor, graph.apply("_convert", gradient.values, dtype=like.dtype)), gradient.rows)


def _accumulate(graph: TrainingGraph, one: Trained, gradient: Gradient, total: Buffer, is_first: bool) -> Gradient:
    graph.origin = Origin(one.name, "variable", True, SUM)
    gradient = _converted(graph, gradient, total)
    # A total is on the first context.
    takes_compact = total.device.kind == "cpu" and total.stype == ROW_SPARSE if graph.is_for_cpu else is_first
    if not takes_compact:
        gradient = _spread(graph, gradient, total, ROW_SPARSE)
    for phase in (START, ADD) if is_first else (ADD,):
        graph.origin = Origin(one.name, "variable", True, phase)
        inputs = graph.variable(total), *gradient.parts
        graph.add_effect("_accumulate", *inputs, adds=phase == ADD, compact=bool(gradient.rows))
    return Gradient(graph.variable(total))


def _sum_over_ranks(graph: TrainingGraph, gradients: Mapping[str, Gradient], plan: StepPlan) -> dict[str, Gradient]:
    """A sharded table's sum is compact, and has only this rank's rows. Any other is dense."""
    served = tuple(Origin(one.name, "variable") for one in plan.trained)
    offered: list[tuple[str, Tensor]] = []
    for one in plan.trained:
        graph.origin = Origin(one.name, "variable", True, OFFER)
        gradient = gradients[one.name] if one.is_sharded else _spread(graph, gradients[one.name], one.weight, DENSE)
        offered += [(one.name, part) for part in gradient.parts]
    graph.origin, names = Origin("", "dist_sync", step=OFFER), tuple(name for name, _ in offered)
    graph.add_effect("_offer_gradients", *(part for _, part in offered), exchange=plan.exchange, names=names)

    counts = {one.name: Dimension("received", LARGE) for one in plan.trained if one.is_sharded}
    outputs: list[tuple[str, Shape, Any]] = []
    for one in plan.trained:
        shape, dtype = one.weight.shape, one.weight.dtype
        if one.is_sharded:
            rows = counts[one.name].size
            outputs += [(one.name, (rows, *shape[1:]), dtype), (one.name, (rows,), INT64)]
        else:
            outputs.append((one.name, shape, dtype))
    owners, shapes, dtypes = zip(*outputs)
    graph.origin = Origin("", "dist_sync", step=UPDATE)
    attrs = SUM_OVER_RANKS.parse({"exchange": plan.exchange, "names": owners, "counts": counts})
    sums = iter(graph.add(SUM_OVER_RANKS, attrs, [], shapes, dtypes))
    graph.instructions[-1].absorbed = served
    return {one.name: Gradient(next(sums), next(sums) if one.is_sharded else None) for one in plan.trained}


def _sum_squares(graph: TrainingGraph, gradients: Mapping[str, Gradient], plan: StepPlan) -> Tensor:
    """The square of the gradients' joint norm, over that of `max_norm`."""

    def squares(of_shards: bool) -> Tensor:
        values = [gradients[one.name].values for one in plan.trained if one.is_sharded == of_shards]
        return cast(Tensor, graph.apply("_sum_squares", *values, unit=plan.max_norm))

    graph.origin = Origin("", "clip_global_norm", step=UPDATE)
    if not any(one.is_sharded for one in plan.trained):
        return squares(False)
    return cast(Tensor, graph.apply("_total_over_ranks", squares(True), squares(False), exchange=plan.exchange))


def _call_optimizer(graph: TrainingGraph, one: Trained, gradient: Gradient, squares: Tensor | None) -> None:
    whole = _spread(graph, _converted(graph, gradient, one.weight), one.weight, one.stype).values
    clipping = [graph.variable(one.method.settings), squares] if squares else []
    inputs = graph.variable(one.weight), graph.store_as(whole, one.stype), *clipping
    attrs = {"update": one.method.function, "clipped": bool(squares), "kept_row": one.kept_row}
    graph.add_effect("_call_optimizer", *inputs, **attrs)


def _apply_rule(graph: TrainingGraph, one: Trained, gradient: Gradient, squares: Tensor | None) -> Tensor | None:
    """Returns what says which rows change, if the update is lazy: their numbers, or a row_sparse gradient."""
    method, weight = one.method, one.weight
    assert method.rule is not None
    is_held_by_rows = gradient.rows is not None or gradient.values.stype == ROW_SPARSE
    backlog = one.backlog if is_held_by_rows else None
    lazy = is_held_by_rows and (backlog is not None or is_lazy(method.rule, weight.stype, one.stype, method.decays))
    if weight.index is not None and not lazy:
        raise MXNetError(f"{graph.origin} would move every row of a growing table: give it lazy_update=True")
    gradient = _converted(graph, gradient, method.master) if method.master else gradient
    values, rows = gradient if lazy else _spread(graph, gradient, weight, DENSE)
    arrays: list[Any] = [weight, method.master or weight, *method.states]
    if backlog and (rows or weight.index is None):
        arrays = [array.unguarded if array.backlog is backlog else array for array in arrays]
    if rows and weight.index is not None:
        # The slots are found anew, because rows may have been dropped, and their slots reused, since the forward pass.
        rows = cast(Tensor, graph.apply("_find_slots", graph.variable(weight), rows, to_write=True))
        arrays = [array if array.index is None else array.slots for array in arrays]
    own, updated, *states = map(graph.variable, arrays)
    settings, growing = graph.variable(method.settings), [own] if weight.index is not None and not rows else []
    inputs = updated, values, settings, *filter(None, (rows, squares)), *states
    attrs = {"rule": method.rule, "lazy": lazy, "compact": bool(rows), "clipped": bool(squares)}
    changed = (rows or values) if lazy else None
    if backlog and backlog not in graph.caught_up:
        _catch_up(graph, backlog, rows or values, *growing)
    if own is not updated:
        _copy(graph, "_follow_weight", updated, own, changed)
    graph.add_effect("_update", *inputs, **attrs, kept_row=one.kept_row)
    if own is not updated:
        _copy(graph, "_copy_update", own, updated, changed)
    if backlog:
        inputs = rows or values, *map(graph.variable, backlog.ledger), settings, *growing
        graph.add_effect("_note_step", *inputs, **backlog.attrs, finds_slots=bool(growing))
        graph.advanced[backlog] = one
    return changed


def _copy(graph: TrainingGraph, op: str, target: Tensor, source: Tensor, changed: Tensor | None) -> None:
    graph.add_effect(op, target, source, *filter(None, [changed]), lazy=bool(changed))


def _catch_up(graph: TrainingGraph, backlog: Backlog, rows: Tensor, *growing: Tensor) -> None:
    """The forward pass has usually done so, but another step may have come between, or the gradient from elsewhere."""
    inputs = rows, *map(graph.variable, (*backlog.ledger, *backlog.memories)), *growing
    graph.add_effect("_catch_up", *inputs, **backlog.attrs, finds_slots=bool(growing))
