"""Getting a batch to where a program reads it, in few calls to the driver and at addresses that stay the same."""

from __future__ import annotations

import array
import itertools
from collections.abc import Sequence
from typing import Any

from symrt.ops.core.kernel import Call
from symrt.ops.cuda.launch import BLOCK, ceil_divide, kernel, structure
from symrt.ops.cuda.uploads import uploader_of
from symrt.storage.buffers import CSR, DENSE, Buffer, Pattern
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import INT64
from symrt.storage.entry_order import pass_on_note

MOST_COPIES, _COPY_WORDS = 64, 6  # as in copies.cu
_LEAST_PADDED, _MOST_PADDED = 64, 2**26  # entries


def copy_all(device: Device, pairs: Sequence[tuple[Array, Array]], repeating: Array = None) -> None:
    """Copy contiguous arrays in one launch. Each pair is a target and its source.

    A longer target ends in zeros or, if its source is `repeating`, in copies of the last element.
    """
    for start in range(0, len(pairs), MOST_COPIES):
        words, blocks = [], 0
        for target, source in pairs[start : start + MOST_COPIES]:
            repeated = source.itemsize if source is repeating and source.size else 0
            words += [blocks, target.data.ptr, source.data.ptr, source.nbytes, target.nbytes, repeated]
            blocks += ceil_divide(target.nbytes, 8 * BLOCK)
        copies = structure(words + [0] * (_COPY_WORDS * MOST_COPIES - len(words)), INT64)
        kernel(device, "copies.cu", "copy_all")(blocks * BLOCK, len(words) // _COPY_WORDS, copies)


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
            with uploader_of(device).uploaded(on_host) as uploaded:
                arrived, matrices = iter(uploaded), []
                for target, place in self._targets:
                    source = sources[place]
                    if source.stype == CSR:  # a matrix keeps its parts, so they cannot stay where they arrive
                        parts = [(device.empty(one.shape, one.dtype), one) for one in itertools.islice(arrived, 3)]
                        pairs += parts
                        matrices.append((target, source, [own for own, _ in parts]))
                    else:
                        pairs.append((target.array, source.array if source.device is device else next(arrived)))
                copy_all(device, pairs)
            for target, source, (indptr, indices, values) in matrices:
                target.set(Pattern(indptr, indices), values)
                pass_on_note(source.pattern.indices, target.pattern.indices)


def padded_entries(entries: int) -> int:
    """A power of two, so that batches have few sizes. It depends on this batch alone, and so does the rounding."""
    return max(1 << (entries - 1).bit_length(), _LEAST_PADDED) if 0 < entries < _MOST_PADDED else entries


class PadParts:
    """A step for `_csr_parts`, like `LendParts`, that copies the parts and pads the entries with zeros.

    The next batch then has the same addresses and, as far as the host knows, the same size. Kernels find its real
    number of entries at the end of `indptr`. The spare ones repeat the last column, so a growing table meets no
    other id.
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
        copy_all(call.device, pairs, repeating=pattern.indices)
        self.versions[0] += pattern is not old_pattern
        self.versions[1] += 1
        self._parts = pattern, values
