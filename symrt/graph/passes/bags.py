"""Rows of a table are summed as they are read, and are written straight into the array that joins them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple, cast

from symrt.graph.passes.row_scaling import Scaling, count_uses, factors_of, find_scaling, masks
from symrt.graph.typed import Graph, Instruction, Origin, Tensor
from symrt.ops.core import formula
from symrt.ops.core.builder import Value
from symrt.ops.core.sizes import estimate
from symrt.ops.internal.pooled import ARRAY, BAGS, PRODUCT, Part
from symrt.storage.buffers import DENSE
from symrt.storage.device import Shape

_LONGEST_BAG = 2048  # one thread sums a bag, so a longer sum is left to the kernels that divide it
_MOST_AXES = 4  # of a join, which is what a CPU's copies take


class _Read(NamedTuple):
    """An instruction that reads rows of a table, and the scalings that follow it, listed from the last."""

    step: Instruction
    chain: list[Scaling]

    @property
    def origins(self) -> list[Origin]:
        return [*self.step.absorbed, self.step.origin, *(link.step.origin for link in self.chain)]


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self._uses, self._overwritten = count_uses(graph), graph.overwritten()

    def read_for(self, user: Instruction, tensor: Tensor, width: int) -> _Read | None:
        """The read of rows of this width that gives `tensor`, if `user` can do all of it in its place."""
        chain: list[Scaling] = []
        while self._may_move(tensor, user):
            step = cast(Instruction, tensor.base.producer)
            if _reads_rows(step, width):
                return None if chain and step.op.name == "_csr_dot" else _Read(step, chain)
            link = find_scaling(tensor, width)
            if link is None or link.broadcasts:
                return None
            chain.append(link)
            tensor = link.source
        return None

    def _may_move(self, tensor: Tensor, user: Instruction) -> bool:
        step = tensor.base.producer
        if step is None or self._uses[tensor.base] != 1 or step.origin.backward != user.origin.backward:
            return False
        return self._overwritten.isdisjoint(one.base for one in (tensor, *step.inputs))


def _reads_rows(step: Instruction, width: int) -> bool:
    if step.op.name == "_pool_rows":
        return [(part.kind, part.width) for part in step.attrs.parts] == [(BAGS, width)]
    place = {"_take_rows": 0, "_csr_dot": 3}.get(step.op.name)
    return place is not None and step.inputs[place].shape[1:] == (width,) and step.output.stype == DENSE


def _is_width(size: object) -> bool:
    return type(size) is int and size > 0


def _add_pooling(graph: Graph, parts: Sequence[Part], inputs: Sequence[Value], shape: Shape, like: Value) -> Tensor:
    return cast(Tensor, graph.apply("_pool_rows", *inputs, parts=tuple(parts), shape=shape, dtype=like.dtype))


def pool_bags(graph: Graph) -> None:
    """A sum over some axes of looked-up rows, which may be masked or weighted, never writes those rows."""
    finder = _Finder(graph)

    def visit(total: Instruction) -> Sequence[Value] | None:
        if total.op.name != "_map" or not total.attrs.kept or total.attrs.expr is not formula.argument(0):
            return None
        (*entries, width), out = total.attrs.domain, total.output
        if total.inputs[0].shape != total.attrs.domain or out.dtype != total.inputs[0].dtype or out.dtype.kind != "f":
            return None
        summed = [axis for axis, size in enumerate(entries) if out.shape[axis] != size]
        length = math.prod(entries[axis] for axis in summed)
        if not (summed and _is_width(width) and out.shape[-1] == width and 0 < estimate(length) <= _LONGEST_BAG):
            return None
        read = finder.read_for(total, total.inputs[0], width)
        if read is None or read.step.op.name != "_take_rows":
            return None

        def by_bag(value: Value) -> Value:
            if any(size != 1 for size in out.shape[summed[0] : -1]):
                order = [axis for axis in range(len(entries)) if axis not in summed] + summed
                value = graph.apply("transpose", graph.reshape(value, tuple(entries)), axes=tuple(order))
            return graph.reshape(value, (*out.shape[:-1], length))

        (table, ids), weights = read.step.inputs, factors_of(graph, read.chain)
        inputs = [table, by_bag(ids), *([by_bag(weights)] if weights else [])]
        pooled = _add_pooling(graph, [Part(BAGS, len(inputs), width, masks(read.chain))], inputs, out.shape, out)
        graph.instructions[-1].absorbed = tuple(read.origins)
        return [pooled]

    graph.rewrite(visit)


def batch_lookups(graph: Graph) -> None:
    """Lookups, bags and CSR products that are joined side by side write their columns directly."""
    finder = _Finder(graph)

    def visit(join: Instruction) -> Sequence[Value] | None:
        if not join.op.joins or any(one.stype != DENSE or one.dtype.kind != "f" for one in (*join.inputs, join.output)):
            return None
        out = join.output
        axis = join.op.joins(join.attrs) % out.rank
        rows, widths = out.shape[:axis], [math.prod(tensor.shape[axis:]) for tensor in join.inputs]
        if not (0 < axis < _MOST_AXES and all(map(_is_width, widths))):
            return None
        reads = [finder.read_for(join, tensor, width) for tensor, width in zip(join.inputs, widths)]
        if not any(reads):
            return None
        parts, inputs = list[Part](), list[Value]()
        for tensor, width, read in zip(join.inputs, widths, reads):
            part, own = _as_part(graph, read, rows, width) if read else (Part(ARRAY, 1, width), [tensor])
            parts.append(part)
            inputs += own
        joined = _add_pooling(graph, parts, inputs, (*rows, sum(widths)), out)
        graph.instructions[-1].absorbed = tuple(origin for read in filter(None, reads) for origin in read.origins)
        return [graph.reshape(joined, out.shape)]

    graph.rewrite(visit)


def _as_part(graph: Graph, read: _Read, rows: Shape, width: int) -> tuple[Part, Sequence[Value]]:
    step = read.step
    if step.op.name == "_csr_dot":
        return Part(PRODUCT, len(step.inputs), width), step.inputs
    is_pooled = step.op.name == "_pool_rows"
    shape = (*rows, step.inputs[1].shape[-1] if is_pooled else 1)
    ids, *weights = (graph.reshape(tensor, shape) for tensor in step.inputs[1:])
    if factors := factors_of(graph, read.chain):
        scale = operator.mul if weights else lambda factor: factor
        weights = [graph.map(scale, graph.reshape(factors, (*rows, 1)), *weights, shape=shape)]
    is_masked = masks(read.chain) or (is_pooled and step.attrs.parts[0].is_masked)
    return Part(BAGS, 2 + len(weights), width, is_masked), [step.inputs[0], ids, *weights]
