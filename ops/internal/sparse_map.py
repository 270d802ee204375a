"""Elementwise work and sums on the stored entries of sparse arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from symrt.ops.core import attributes as attr
from symrt.ops.core import formula
from symrt.ops.core.evaluate import evaluator
from symrt.ops.core.inference import from_inputs, left_pad
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.storage.buffers import CSR, DENSE, ROW_SPARSE, STYPES, Buffer, Csr, Pattern, RowSparse, read_rows
from symrt.storage.device import Array
from symrt.storage.dtypes import FLOAT64, INT64

SUM = formula.argument(0) + formula.argument(1)

# For operators that compute any storage type from any other, as their `stype` attribute says.
STYPE_ATTRIBUTE = tuple(
    StorageRule(
        ANY, stype, when=functools.partial(lambda s, attrs, _: attrs.stype == s, stype), note=f"stype={stype!r}"
    )
    for stype in STYPES
)


def _combine(xp: Any, pattern: str, keys: Sequence[Array]) -> Array:
    """The union or the intersection of ascending sets of positions."""
    merged = xp.sort(xp.concatenate(keys))
    if pattern == "intersection":
        later = merged[len(keys) - 1 :]
        return later[later == merged[: len(later)]]
    return xp.concatenate([merged[:1], merged[1:][merged[1:] != merged[:-1]]])


def _map_rows(call: Call, evaluate: Callable[..., list[Array]]) -> None:
    (out,), pattern, xp = call.outputs, call.attrs.pattern, call.device.xp
    leader: Any = call.inputs[pattern] if isinstance(pattern, int) else None
    rows = leader.indices if leader else _combine(xp, pattern, [buffer.indices for buffer in call.inputs])

    def block(buffer: Any) -> Array:
        if buffer is leader:
            return buffer.values
        has_rows = len(buffer.shape) == len(out.shape) and buffer.shape[0] == out.shape[0]
        return read_rows(buffer, rows) if has_rows else buffer.dense_array()

    out.set(rows, evaluate(*map(block, call.inputs))[0])


def _keys(matrix: Csr) -> Array:
    """Each stored value's position in row-major order."""
    return matrix.pattern.entry_rows(matrix.device) * matrix.shape[1] + matrix.pattern.indices


def values_at(buffer: Any, where: Csr) -> Array:
    """The elements of `buffer`, broadcast to the shape of `where`, at the positions that `where` stores."""
    device, pattern = where.device, where.pattern
    if not isinstance(buffer, Csr) or buffer.shape != where.shape:
        height, width = left_pad(buffer.shape, 2)
        rows = pattern.entry_rows(device) if height > 1 else 0
        return buffer.dense_array().reshape(height, width)[rows, pattern.indices if width > 1 else 0]
    if buffer.pattern is pattern:
        return buffer.values
    if not len(buffer.values):
        return device.zeros(pattern.indices.shape, buffer.dtype)
    stored, wanted = _keys(buffer), _keys(where)
    places = device.xp.minimum(device.xp.searchsorted(stored, wanted), len(stored) - 1)
    return device.xp.where(stored[places] == wanted, buffer.values[places], buffer.dtype.type(0))


def _map_entries(call: Call, evaluate: Callable[..., list[Array]]) -> None:
    (out,), pattern, device = call.outputs, call.attrs.pattern, call.device
    where = call.inputs[pattern if isinstance(pattern, int) else 0]
    if not isinstance(pattern, int) and any(buffer.pattern is not where.pattern for buffer in call.inputs):
        keys, width = _combine(device.xp, pattern, list(map(_keys, call.inputs))), max(out.shape[1], 1)
        where = Csr(out.shape, out.dtype, device)
        where.set_entries(keys // width, keys % width, device.empty(keys.shape, out.dtype))
    shared: Pattern = where.pattern
    if not len(shared.indices):
        out.set(shared, where.values)
        return
    (values,) = evaluate(*[values_at(buffer, where) for buffer in call.inputs])
    if values.shape != shared.indices.shape or values.dtype != out.dtype:
        values, result = device.empty(shared.indices.shape, out.dtype), values
        values[...] = device.castable(result, out.dtype)
    out.set(shared, values)


def _map_everywhere(call: Call, evaluate: Callable[..., list[Array]]) -> None:
    (out,) = call.outputs
    inputs: Sequence[Buffer] = call.inputs
    if call.attrs.expr is SUM and inputs[0].shape == inputs[1].shape:
        out.assign(inputs[0])
        inputs[1].add_to(out.array)
    else:
        out.array[...] = out.device.castable(evaluate(*[buffer.dense_array() for buffer in inputs])[0], out.dtype)


def _prepare_map(call: Call) -> Step:
    (out,) = call.outputs
    run = {ROW_SPARSE: _map_rows, CSR: _map_entries, DENSE: _map_everywhere}[out.stype]
    return functools.partial(run, call, evaluator((call.attrs.expr,), out.dtype, call.device))


define(
    "_sparse_map",
    "A formula at the positions that `pattern` selects; see `Builder.map`.",
    internal=True,
    variadic="num_args",
    attrs={name: attr.opaque() for name in ("num_args", "expr", "domain", "pattern", "stype")},
    shape=from_inputs(lambda attrs, *_: attrs.domain),
    storage=STYPE_ATTRIBUTE,
    prepare=_prepare_map,
)


def _sum(call: Call) -> None:
    (data,), (out,), xp = call.inputs, call.outputs, call.device.xp
    summed = [size != kept for size, kept in zip(data.shape, out.shape)]
    total = FLOAT64 if out.dtype.kind == "f" else INT64
    if isinstance(data, Csr):
        rows = 0 if summed[0] else data.pattern.entry_rows(call.device)
        columns = 0 if summed[1] else data.pattern.indices
        sums = xp.zeros(out.flat.size, total)
        xp.add.at(sums, xp.zeros(len(data.values), INT64) + rows * out.shape[1] + columns, data.values.astype(total))
        out.flat[...] = sums
        return
    sums = data.values.sum(tuple(axis for axis, is_summed in enumerate(summed) if is_summed), total, keepdims=True)
    if summed[0]:
        out.array[...] = sums
    elif isinstance(out, RowSparse):
        out.set(data.indices, sums)
    else:
        out.clear()
        out.array[data.indices] = sums.astype(out.dtype)


define(
    "_sparse_sum",
    "Sums a sparse array over the axes at which `kept` has size 1. The rows of a row_sparse one may stay sparse.",
    internal=True,
    attrs={"kept": attr.opaque(), "stype": attr.opaque(DENSE)},
    shape=from_inputs(lambda attrs, _: attrs.kept),
    storage=STYPE_ATTRIBUTE,
    prepare=lambda call: functools.partial(_sum, call),
)
