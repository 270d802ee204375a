"""Grouping a batch by table row, summing over the groups, and spreading the sums over a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.ops.core.kernel import Call, Steps, tuned
from symrt.ops.core.launch import Count, Launch, Parts
from symrt.ops.core.sizes import estimate
from symrt.ops.cpu.jit import kernel
from symrt.ops.cpu.threads import pool
from symrt.ops.cpu.tuned.blocks import fill
from symrt.ops.cpu.tuned.common import MISS, elements, has_real_rows, row_kernel, row_width
from symrt.ops.internal.grouped import check_entries, is_arranged
from symrt.storage.buffers import DENSE, Buffer
from symrt.storage.dtypes import INT32, INT64

_PART_OF_IDS, _PART_OF_COLUMNS = 1024, 3072  # entries, at least. Ids usually have the wider rows
_MOST_PARTS = 64  # as in kernels/grouping.py
_MARKED_UP_TO = 32  # table rows for each entry
_COLUMN_UP_TO = 2**21  # table rows. A taller column outgrows the cache, and a hash table of the batch is then quicker
_NO_INDPTR = np.zeros(1, INT64)


@tuned("cpu", "_group")
def hashed_parts(call: Call) -> list[Launch] | None:
    (keys, *indptr), (rows, layout, *results), attrs = call.inputs, call.outputs, call.attrs
    entries = elements(keys)
    if not call.is_worth_compiling(entries):
        return None

    def vector(dtype: np.dtype = INT32, length: Any = entries) -> Buffer:
        return call.scratch((length,), dtype)

    def launch(name: str, arguments: tuple[Any, ...], writes: list[Any], cost: int, *types: np.dtype) -> Launch:
        return Launch(
            kernel("grouping", name, *types), arguments, [layout, *writes], parts, cost * entries, in_turn=True
        )

    parts: Any = Parts(entries, _PART_OF_COLUMNS if indptr else _PART_OF_IDS, _MOST_PARTS)
    has_long_groups, launches = is_arranged(layout, entries), []
    every_row_of = attrs.size if attrs.every_row else 0
    if attrs.holders and type(attrs.size) is int and attrs.size <= min(_MARKED_UP_TO * estimate(entries), 2**30):
        words, numbered = attrs.size // (32 * attrs.holders) + 1, vector()
        outputs = [vector(INT64, attrs.holders * words), numbered, rows, attrs.count]
        run = kernel("grouping", "rank_keys", None, keys.dtype, HOLDERS=attrs.holders)
        launches.append(Launch(run, (entries, keys, words, *outputs), outputs, 1, 16 * entries))
        # The groups' order is now settled, so the parts may depend on the threads.
        keys, every_row_of, parts = numbered, attrs.count.size, parts if pool.size > 1 else 1
    is_numbered = attrs.every_row or bool(launches)
    order, owners, slots = dealt = [vector() for _ in results] if has_long_groups else results
    sorted_keys, ranks = slots if is_numbered else vector(INT32 if attrs.size <= 2**31 else INT64), vector()
    matrix = (indptr[0].dims[0] - 1, indptr[0]) if indptr else (0, _NO_INDPTR)
    outputs, types = [ranks, sorted_keys, order, owners], [sorted_keys.dtype]
    arguments = parts, entries, keys, *matrix, every_row_of, layout, *outputs
    launches.append(launch("deal", arguments, outputs, 12, *types, keys.dtype))
    launches[-1].on_failure = lambda: check_entries(call.sizes.of(entries))
    if not is_numbered:
        outputs, shared = [slots, vector(length=4 * entries + 16)], (parts, layout, sorted_keys)
        launches.append(launch("match", (*shared, *outputs), outputs, 12, *types))
        outputs = [slots, rows, attrs.count]
        launches.append(launch("number", (*shared, *outputs), outputs, 6, *types))
    if has_long_groups:
        launches.append(launch("arrange", (layout, *dealt, *results), results, 16))
    return launches


@tuned("cpu", "_group_and_sum")
def sums_in_a_column(call: Call) -> Launch | None:
    (indptr, columns, values, terms), (sums, rows), entries = call.inputs, call.outputs, elements(call.inputs[1])
    size = call.attrs.size
    if not (call.replayed and type(size) is int and size <= _COLUMN_UP_TO and call.is_worth_compiling(entries)):
        return None
    column = call.device.empty((size,), sums.dtype)
    column.fill(-0.0)
    outputs = [rows, sums, call.attrs.count]
    arguments = indptr.dims[0] - 1, indptr, entries, columns, values, terms, column, *outputs
    run = kernel("column_sums", "sum_in_column", sums.dtype, columns.dtype)
    return Launch(run, arguments, outputs, 1, 12 * entries)


@tuned("cpu", "_group_and_sum")
def hashed_sums(call: Call) -> Launch | None:
    (indptr, columns, values, terms), (sums, rows), entries = call.inputs, call.outputs, elements(call.inputs[1])
    if not call.is_worth_compiling(entries):
        return None
    pairs, places = call.scratch((8 * entries + 32,), INT32), call.scratch((entries,), INT32)
    outputs = [pairs, places, rows, sums, call.attrs.count]
    arguments = indptr.dims[0] - 1, indptr, entries, columns, values, terms, pairs, *outputs
    return Launch(kernel("grouping", "group_and_sum", sums.dtype, columns.dtype), arguments, outputs, 1, 24 * entries)


@tuned("cpu", "_slots_by_entry")
def unsort(call: Call) -> Launch | None:
    (out,), entries = call.outputs, elements(call.outputs[0])
    run = kernel("grouping", "slots_by_entry")
    return Launch(run, (*call.inputs, out), [out], entries, 3 * entries) if call.is_worth_compiling(entries) else None


@tuned("cpu", "_segment_sum", accumulates=True)
def sums_by_part(call: Call) -> Launch | None:
    (terms, layout, owners, slots, *weights), (out,), attrs = call.inputs, call.outputs, call.attrs
    width, entries = row_width(out), elements(slots)
    if not (has_real_rows(out) and call.is_worth_compiling(entries * width)):
        return None
    run = row_kernel(
        "segment_sum", out, WEIGHTED=bool(weights), MASKED=attrs.is_masked, ARRANGED=is_arranged(layout, entries)
    )
    window = attrs.stride or width, attrs.offset
    arguments = layout, owners, slots, *(weights or [terms]), terms, *window, width, out, call.accumulate
    work = entries * (width + 4) + (0 if call.accumulate else elements(out))
    return Launch(run, arguments, [out], out.dims[0], work, out.dims[0], [out], layout)


@tuned("cpu", "_spread_rows", accumulates=True)
def spread_rows(call: Call) -> Steps | None:
    (compact, rows), (out,) = call.inputs, call.outputs
    width, count = row_width(out), rows.dims[0]
    if not (has_real_rows(out) and call.is_worth_compiling(elements(compact))):
        return None
    if out.stype == DENSE:
        arguments, work = (rows, compact, width, out, call.accumulate), count * (width + MISS)
        put = Launch(row_kernel("put_rows", out), arguments, [out], count, work, in_turn=True)
        return [put] if call.accumulate else [fill(out, 0), put]
    places, values, stored = call.scratch((), INT64).lent(), call.scratch((), out.dtype).lent(), Count()

    def sort() -> None:
        found, bits = rows.array, len(rows.array).bit_length()
        if out.shape[0] >> (62 - bits):
            order = np.argsort(found)
        else:  # sorting numbers is several times as fast as finding their order
            order = np.sort(found << bits | np.arange(len(found))) & (1 << bits) - 1
        out.resize(len(found))
        np.take(found, order, out=out.row_buffer[: len(found)], mode="clip")
        places.memory.array, values.memory.array, stored.word[0] = order, out.value_buffer, len(found)

    take, work = row_kernel("take_rows", out, INT64), count * (estimate(width) + MISS)
    return [sort, Launch(take, (places, compact, width, values, width, 0), [values, out], stored, work)]
