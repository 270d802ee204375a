"""Rows that are behind, by kernels that are generated from a `CatchUp`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from symrt.ops.core.catch_up import CatchUp
from symrt.ops.core.kernel import Call, Step, Steps, tuned
from symrt.ops.cuda.formulas import print_formula
from symrt.ops.cuda.launch import BLOCK, HostValues, elements, kernel, pack_length, structure, warp_team
from symrt.ops.cuda.rows import as_table, with_tables
from symrt.ops.internal.catch_up import LEAST_ENTRY, LEAST_FACTOR, named_rows, operands
from symrt.storage.buffers import DENSE
from symrt.storage.cuda import CudaDevice
from symrt.storage.dtypes import FLOAT64


class _Printed(NamedTuple):
    """The source of the three formulas, and the constants of each."""

    source: str
    advanced: np.ndarray
    factors: np.ndarray
    results: np.ndarray


def _printed(form: CatchUp, dtype: np.dtype = FLOAT64) -> _Printed:
    advanced = print_formula(form.advanced, FLOAT64, "Advanced")
    factors, results = print_formula(form.factors, FLOAT64, "Factors"), print_formula(form.results, dtype)
    return _Printed(advanced[0] + factors[0] + results[0], advanced[1], factors[1], results[1])


def _for_rows(call: Call, make: Callable[[Any], list[Step]]) -> Steps:
    """The launches that `make` gives for the rows' numbers. A row_sparse array's are looked up for each run."""
    rows, *_, table = operands(call)
    if rows.stype == DENSE:
        return list(make(rows))

    def steps() -> list[Step]:
        numbers = as_table(rows).rows if table is None else None  # which may be padded, but needs no waiting
        return make(named_rows(call) if numbers is None else numbers)

    return with_tables(call, steps)


@tuned("gpu", "_catch_up")
def in_closed_form(call: Call) -> Steps:
    (_, clock, history, stamps, arrays, _), form = operands(call), call.attrs.form
    dtype, width = arrays[0].dtype, math.prod(arrays[0].shape[1:])
    printed, length = _printed(form, dtype), pack_length(dtype, width)
    team = warp_team(width // length)

    def launches(ids: Any) -> list[Step]:
        template = dtype, ids.dtype, length, form.entries, len(form.factors), *[dtype] * len(arrays)
        catch_up = kernel(call.device, "catch_up.cu", "catch_up", *template, generated=printed.source)
        arguments = ids, elements(ids), call.attrs.kept_row, clock, history, stamps, printed.factors, printed.results
        return [catch_up.over(elements(ids) * team, *arguments, LEAST_FACTOR, width, team, *arrays, packed=arrays)]

    return _for_rows(call, launches)


@tuned("gpu", "_note_step")
def longer_history(call: Call) -> Steps:
    (_, clock, history, stamps, (settings,), _), form = operands(call), call.attrs.form
    device, printed, identity = cast(CudaDevice, call.device), _printed(form), structure(form.identity, FLOAT64)
    advance = kernel(device, "catch_up.cu", "advance", form.entries, generated=printed.source)
    constants = identity, printed.advanced, LEAST_ENTRY

    def launches(ids: Any) -> list[Step]:
        stamp = kernel(device, "catch_up.cu", "stamp", ids.dtype, generated=printed.source)
        return [
            stamp.over(elements(ids), ids, elements(ids), clock, stamps, device.fault),
            advance.over(BLOCK, clock, history, *constants, HostValues(settings.array), device.fault),
        ]

    return _for_rows(call, launches)
