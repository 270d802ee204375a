"""Dropout. The host draws each run's seed, and sends it with the other values that a graph reads."""

from __future__ import annotations

import math

import numpy as np

from symrt.ops.core.kernel import Call, Plan, Planned, tuned
from symrt.ops.cuda.launch import GpuLaunch, HostValues, elements, kernel, pack_length
from symrt.ops.library.dropout import lowest_kept, row_step, scale
from symrt.storage.buffers import DENSE

_SEEDS = 2**53  # they travel as float64


@tuned("gpu", "_dropout_seed")
def drawn_on_the_host(call: Call) -> Planned:
    (out,), attrs, seed = call.outputs, call.attrs, np.zeros(1)
    launch = kernel(call.device, "dropout.cu", "take_seed").over(1, HostValues(seed), out)

    def draw() -> Plan:
        drops = attrs.p and (call.mode.training or attrs.always)
        seed[0] = call.device.rng.on_host.integers(1, _SEEDS) if drops else 0
        return Plan(None, lambda: [launch])

    return Planned(draw)


def _chances(call: Call) -> tuple[int, float]:
    return lowest_kept(call.attrs.p), float(scale(call.attrs.p, call.outputs[0].dtype))


@tuned("gpu", "_drop")
def hashed_mask(call: Call) -> GpuLaunch | None:
    (data, seed, *numbers), (out,), shape = call.inputs, call.outputs, call.outputs[0].shape
    within = sorted(axis for axis in call.attrs.shared if axis)
    begin, end = (within[0], within[-1] + 1) if within else (1, 1)
    if out.stype != DENSE or end - begin != len(within) or 0 in shape:
        return None
    width, shared, inner = map(math.prod, (shape[1:], shape[begin:end], shape[end:]))
    length, rows = pack_length(out.dtype, inner), numbers[0] if numbers else None
    drop = kernel(call.device, "dropout.cu", "drop", out.dtype, length, *(one.dtype for one in numbers or [seed]))
    sizes = elements(out), width, shared, inner, row_step(shape, call.attrs.shared)
    arguments = data, seed, rows, *sizes, *_chances(call), out
    return drop.over(elements(out) // length, *arguments, packed=[data, out], reach=elements(out))


@tuned("gpu", "_drop_entries")
def hashed_entries(call: Call) -> GpuLaunch:
    (_, _, indptr, columns), (out,), attrs = call.inputs, call.outputs, call.attrs
    drop = kernel(call.device, "dropout.cu", "drop_entries", out.dtype, columns.dtype)
    sizes = elements(indptr) - 1, elements(out), int(attrs.row_step), attrs.column_step
    return drop.over(elements(out), *call.inputs, *sizes, *_chances(call), out)
