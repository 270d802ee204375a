"""Runs one operator now, through the same lowerings and kernels as a program."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from symrt.graph.passes import lower
from symrt.graph.passes.bags import pool_bags
from symrt.graph.passes.cleanup import merge_duplicates, remove_dead
from symrt.graph.passes.row_gradients import sum_in_place
from symrt.graph.typed import Graph, Origin, Tensor, infer_outputs, located
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.elastic import Elastic, SizeValues, view
from symrt.ops.core.kernel import Call, Mode, bind_step
from symrt.ops.core.record import Operator
from symrt.ops.core.sizes import Dimension
from symrt.runtime.fallback import Densification, enforce, find_densifications
from symrt.storage.buffers import Buffer, Csr, whole_tables
from symrt.storage.device import Device, Shape
from symrt.storage.entry_order import check_entry_order, is_reordered, note_reordered
from symrt.storage.errors import MXNetError
from symrt.storage.writes import note_write

_PREDICTING, _NO_SIZES = Mode(), SizeValues()


class _Type(NamedTuple):
    shape: Shape
    dtype: np.dtype
    stype: str


class _Recipe(NamedTuple):
    graph: Graph
    inputs: list[Tensor]
    densifications: list[Densification]
    symbols: list[Dimension]


@functools.lru_cache(4096)
def _recipe(
    op: Operator, attrs: Attrs, types: tuple[_Type, ...], hints: tuple[_Type, ...], entries: int | None
) -> _Recipe:
    graph, inputs = Graph(), [Tensor(*input_type) for input_type in types]
    graph.origin = Origin("", op.name)
    try:
        shapes, dtypes = infer_outputs(op, attrs, inputs, hints)
        op.check_result_fits(attrs, dtypes[0])
        if entries is not None and getattr(attrs, "num_entries", 0) is None:
            shapes[0] = (entries, *shapes[0][1:])
        outputs = graph.add(op, attrs, inputs, shapes, dtypes)
    except MXNetError as error:
        raise located(error, op.name) from None
    graph.outputs = outputs[: op.visible_outputs(attrs)]
    lower(graph)
    if any(step.op.name == "_take_rows" for step in graph.instructions[:-1]):
        pool_bags(graph)
        remove_dead(graph)
    if any(step.op.counts for step in graph.instructions):
        for rewrite in (merge_duplicates, sum_in_place):
            rewrite(graph)
            remove_dead(graph)
    symbols = [step.attrs.count for step in graph.instructions if step.op.counts]
    return _Recipe(graph, inputs, find_densifications(graph), symbols)


def _types(buffers: Sequence[Buffer]) -> tuple[_Type, ...]:
    return tuple([_Type(buffer.shape, buffer.dtype, buffer.stype) for buffer in buffers])


def invoke(
    op: Operator,
    attrs: Attrs,
    inputs: Sequence[Buffer],
    device: Device,
    out: Sequence[Buffer] | None = None,
    share: bool = False,
) -> list[Buffer]:
    """The visible outputs, in `out` if that is given. Only with `share` may one be an input's memory."""
    for buffer in (*inputs, *(out or ())):
        if buffer.device is not device:
            raise MXNetError(f"{op.name}: its arrays must be on one device, but are on {device} and {buffer.device}")
    if out is not None and len(out) != op.visible_outputs(attrs):
        raise MXNetError(f"{op.name} has {op.visible_outputs(attrs)} outputs, but `out` has {len(out)} arrays")
    recipe = _recipe.__wrapped__ if op.opaque else _recipe  # foreign code has state, which calls must not share
    hints = _types(out) if out and not inputs else ()
    if op.per_entry and isinstance(inputs[0], Csr):
        check_entry_order(inputs[0].pattern.indices)
    entries = len(inputs[0].values) if "output" in op.per_entry and isinstance(inputs[0], Csr) else None
    graph, variables, densifications, symbols = recipe(op, attrs, _types(inputs), hints, entries)
    if densifications:
        enforce("warn", densifications)
    buffers = dict(zip(variables, inputs))
    try:
        for tensor, target in zip(graph.outputs, out or ()):
            if tensor.shape != target.shape:
                raise MXNetError(f"the result has shape {tensor.shape}, but `out` has shape {target.shape}")
            if tensor.dtype != target.dtype:
                raise MXNetError(f"the result has dtype {tensor.dtype}, but `out` has dtype {target.dtype}")
            if op.update and target is inputs[0]:  # any other target may be an input that is still needed
                buffers[tensor] = target
        for target in (*(out or ()), *(inputs[place] for place in op.mutated_inputs(attrs))):
            note_write(target)
        with device.current():
            _run(graph, buffers, device, SizeValues(symbols) if symbols else _NO_SIZES)
            results = _hand_over(graph, buffers, out, share)
        for result in results:
            if isinstance(result, Csr):
                _pass_on_order(inputs, result)
        return results
    except MXNetError as error:
        raise located(error, op.name) from None


def _pass_on_order(inputs: Sequence[Buffer], result: Csr) -> None:
    for buffer in inputs:
        if isinstance(buffer, Csr) and is_reordered(buffer.pattern.indices):
            note_reordered(result.pattern.indices)


def _run(graph: Graph, buffers: dict[Tensor, Buffer], device: Device, sizes: SizeValues) -> None:
    whole = whole_tables(buffers.values()) if device.kind == "cpu" else ()
    for instruction in graph.instructions:
        op, inputs = instruction.op, [buffers[tensor] for tensor in instruction.inputs]
        if op.view:
            buffers[instruction.output] = view(inputs[0], instruction.output.shape)
            continue
        for tensor in instruction.outputs:
            if op.borrows_memory:
                buffers[tensor] = Elastic(sizes, tensor.shape, tensor.dtype, device).lent()
            elif tensor not in buffers:
                buffers[tensor] = sizes.buffer(tensor.stype, tensor.shape, tensor.dtype, device)
        outputs = [buffers[tensor] for tensor in instruction.outputs]
        call = Call(op, instruction.attrs, instruction.rule, inputs, outputs, device, _PREDICTING, sizes, whole=whole)
        bind_step(call)()


def _hand_over(graph: Graph, buffers: dict[Tensor, Buffer], out: Sequence[Buffer] | None, share: bool) -> list[Buffer]:
    results, taken = [], set()
    for tensor in graph.outputs:
        base, buffer = tensor.base, buffers[tensor]
        is_shared = base.producer is None or base in taken
        results.append(buffer.copy() if is_shared and not share else buffer)
        taken.add(base)
    for target, result in zip(out or (), results):
        target.assign(result)
    return results if out is None else list(out)
