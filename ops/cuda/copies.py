"""Getting a batch to where a program reads it, in few calls to the driver and at addresses that stay the same."""

from __future__ import annotations

import array
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from symrt.ops.core.kernel import Call
from symrt.ops.cuda.launch import BLOCK, ceil_divide, kernel, structure
from symrt.storage.buffers import CSR, DENSE, Buffer, Pattern
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import INT64, UINT8
from symrt.storage.entry_order import pass_on_note

MOST_COPIES = 64  # as in copies.cu
MOST_PACKED = 2**22  # bytes; packing a larger array would cost more than a call to the driver
_ALIGNMENT = 16
_LEAST_PADDED, _MOST_PADDED = 64, 2**26  # entries


def copy_all(device: Device, pairs: Sequence[tuple[Array, Array]]) -> None:
    """Copy contiguous arrays in one launch. Each pair is a target and its source; a longer target ends in zeros."""
    for start in range(0, len(pairs), MOST_COPIES):
        words, blocks = [], 0
        for target, source in pairs[start : start + MOST_COPIES]:
            words += [blocks, target.data.ptr, source.data.ptr, source.nbytes, target.nbytes]
            blocks += ceil_divide(target.nbytes, 8 * BLOCK)
        copies = structure(words + [0] * (5 * MOST_COPIES - len(words)), INT64)
        kernel(device, "copies.cu", "copy_all")(blocks * BLOCK, len(words) // 5, copies)


def upload_all(device: Device, arrays: Sequence[np.ndarray]) -> list[Array]:
    """Vectors of the host, on the device. The small ones travel in one copy."""
    sizes = [ceil_divide(one.nbytes, _ALIGNMENT) * _ALIGNMENT * (one.nbytes <= MOST_PACKED) for one in arrays]
    *starts, total = itertools.accumulate(sizes, initial=0)
    packed = np.empty(total, UINT8)
    for one, start, size in zip(arrays, starts, sizes):
        if size:
            packed[start : start + one.nbytes].view(one.dtype)[...] = one
    block = device.from_host(packed)
    return [
        block[start : start + one.nbytes].view(one.dtype) if size else device.from_host(one)
        for one, start, size in zip(arrays, starts, sizes)
    ]


class Feeder:
    """Copies those arrays of a batch that it `takes` into a program's buffers: one upload, and one launch."""

    def __init__(self, device: Device, targets: Sequence[tuple[Any, int]]) -> None:
        """Each target comes with its source's place in a batch."""
        self._device, self._targets = device, targets

    @staticmethod
    def takes(target: Buffer, source: Buffer) -> bool:
        if (source.stype, source.shape) != (target.stype, target.shape):
            return False
        if source.device.kind == "cpu":
            return source.stype in (DENSE, CSR)
        return (source.stype, source.dtype, source.device) == (DENSE, target.dtype, target.device)

    def __call__(self, sources: Sequence[Any]) -> None:
        device, on_host, pairs = self._device, [], []
        with device.current():
            for target, place in self._targets:
                source = sources[place]
                if source.stype == CSR:
                    pattern, values = source.parts()
                    on_host += [pattern.indptr, pattern.indices, values.astype(target.dtype, copy=False)]
                elif source.device is not device:
                    on_host.append(source.flat.astype(target.dtype, copy=False))
            arrived = iter(upload_all(device, on_host) if on_host else ())
            for target, place in self._targets:
                source = sources[place]
                if source.stype == CSR:
                    target.set(Pattern(next(arrived), next(arrived)), next(arrived))
                    pass_on_note(source.pattern.indices, target.pattern.indices)
                else:
                    pairs.append((target.array, source.array if source.device is device else next(arrived)))
            copy_all(device, pairs)


def padded_entries(entries: int) -> int:
    """A power of two, so that batches have few sizes. It depends on this batch alone, and so does the rounding."""
    return max(1 << (entries - 1).bit_length(), _LEAST_PADDED) if 0 < entries < _MOST_PADDED else entries


class PadParts:
    """A step for `_csr_parts`, like `LendParts`, that copies the parts and pads the entries with zeros.

    The next batch then has the same addresses and, as far as the host knows, the same size. Kernels find its real
    number of entries at the end of `indptr`.
    """

    def __init__(self, call: Call) -> None:
        self._call, self._parts = call, (None, None)
        self.versions = array.array("q", [0, 0])

    def __call__(self) -> None:
        call, (old_pattern, old_values) = self._call, self._parts
        pattern, values = call.inputs[0].parts()
        if pattern is old_pattern and values is old_values:
            return
        self._parts, pairs = (None, None), []
        call.sizes[call.attrs.count] = entries = padded_entries(len(values))
        parts = (pattern.indptr, len(pattern.indptr)), (pattern.indices, entries), (values, entries)
        for out, (source, length) in zip(call.outputs, parts):
            if len(out.memory.array) < length:
                out.memory.array = call.device.empty((length,), out.dtype)
            pairs.append((out.memory.array[:length], source))
        copy_all(call.device, pairs)
        self.versions[0] += pattern is not old_pattern
        self.versions[1] += 1
        self._parts = pattern, values
