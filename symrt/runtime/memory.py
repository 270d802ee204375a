"""Gives every tensor of a graph a buffer. Dense temporaries share memory when their lifetimes do not overlap."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Mapping

from symrt.graph.typed import Graph, Tensor
from symrt.ops.internal.compact import Height
from symrt.storage.buffers import DENSE, Buffer, Dense, allocate
from symrt.storage.device import Device
from symrt.storage.dtypes import UINT8
from symrt.storage.grouping import GROUPING, Grouping

_MOST_WASTE = 2  # a free block is reused only for a tensor within this factor of its size


def height_of(tensor: Tensor) -> Height | None:
    return next((size for size in tensor.shape if isinstance(size, Height)), None)


def allocate_for(tensor: Tensor, device: Device) -> Buffer:
    if tensor.stype == GROUPING:
        return Grouping(tensor.shape, device)
    return allocate(tensor.stype, tensor.shape, tensor.dtype, device, zeroed=False)


def _nbytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize


def _last_reads(graph: Graph) -> Mapping[int, list[Tensor]]:
    """By instruction number, the memory that is not read after it. Whatever backward reads of forward stays."""
    last: dict[Tensor, int] = {}
    kept = {tensor.base for tensor in graph.results()}
    for number, instruction in enumerate(graph.instructions):
        for tensor in (*instruction.inputs, *instruction.outputs):
            base = tensor.base
            last[base] = number
            if base.producer and base.producer.origin.backward != instruction.origin.backward:
                kept.add(base)
    released = defaultdict(list)
    for tensor, number in last.items():
        if tensor not in kept:
            released[number].append(tensor)
    return released


def _assign_blocks(graph: Graph, planned: Collection[Tensor]) -> list[list[Tensor]]:
    """Divide `planned` into sets that can share one block of memory."""
    blocks: list[list[Tensor]] = []
    sizes: list[int] = []
    block_of: dict[Tensor, int] = {}
    free: list[tuple[int, int]] = []  # sizes and numbers of blocks, sorted
    released = _last_reads(graph)
    for number, instruction in enumerate(graph.instructions):
        for tensor in instruction.outputs:
            if tensor not in planned:
                continue
            size = _nbytes(tensor)
            place = min(bisect.bisect_left(free, (size, 0)), len(free) - 1)
            fits = free and size / _MOST_WASTE <= free[place][0] <= size * _MOST_WASTE
            block = free.pop(place)[1] if fits else len(blocks)
            if not fits:
                blocks.append([])
                sizes.append(0)
            blocks[block].append(tensor)
            sizes[block], block_of[tensor] = max(sizes[block], size), block
        for tensor in released.get(number, ()):
            if tensor in block_of:
                bisect.insort(free, (sizes[block_of[tensor]], block_of[tensor]))
    return blocks


def plan_buffers(graph: Graph, given: Mapping[Tensor, Buffer], device: Device) -> dict[Tensor, Buffer]:
    """A buffer for each tensor. Compact arrays start with no rows."""
    tensors = [tensor for instruction in graph.instructions for tensor in instruction.outputs if tensor not in given]
    owners, views = [t for t in tensors if t.base is t], [t for t in tensors if t.base is not t]
    planned = {tensor for tensor in owners if tensor.stype == DENSE and height_of(tensor) is None and _nbytes(tensor)}
    buffers = dict(given)
    for block in _assign_blocks(graph, planned):
        memory = device.empty((max(map(_nbytes, block)),), UINT8)
        for tensor in block:
            buffers[tensor] = Dense(memory[: _nbytes(tensor)].view(tensor.dtype).reshape(tensor.shape), device)
    for tensor in (*owners, *views):
        if height_of(tensor) is not None:
            shape = tuple(0 if isinstance(size, Height) else size for size in tensor.shape)
            buffers[tensor] = Dense(device.empty(shape, tensor.dtype), device)
        elif tensor.base is not tensor:
            buffers[tensor] = Dense(buffers[tensor.base].dense_array().reshape(tensor.shape), device)
        elif tensor not in buffers:
            buffers[tensor] = allocate_for(tensor, device)
    return buffers
