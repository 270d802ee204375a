"""Device memory and pinned host memory. Both are ordinary memory of this process, and are told apart by address."""

import bisect
import functools
from collections import namedtuple
from types import SimpleNamespace

import numpy as np

from tests.cuda.mock.machine import KernelFault, Status

CAPACITY = 2**33  # of one allocation
PINNED = -1  # in the place of a device's number
_ALIGNMENT = 512
_POISON = 0x7FFF  # repeated, it is NaN in every float dtype, and an index that no array has
_MOST_POISONED = 2**26  # bytes; more is left alone, so that it stays unpaged

Allocation = namedtuple("Allocation", "begin end device storage")
_allocations = []


def allocate(size, device):
    if size > CAPACITY:
        raise Status.OUT_OF_MEMORY.error()
    storage = np.empty(size + _ALIGNMENT, np.uint8)
    begin = storage.ctypes.data + -storage.ctypes.data % _ALIGNMENT
    poison(begin, size)
    register(begin, size, device, storage)
    return begin


def register(begin, size, device, storage=None):
    bisect.insort(_allocations, Allocation(begin, begin + size, device, storage), key=lambda a: a.begin)
    reachable_from.cache_clear()


def release(begin):
    _allocations[:] = [allocation for allocation in _allocations if allocation.begin != begin]
    reachable_from.cache_clear()


def _find(address):
    place = bisect.bisect(_allocations, address, key=lambda a: a.begin) - 1
    return _allocations[place] if place >= 0 and address < _allocations[place].end else None


def owner(address):
    """A device's number, PINNED, or None for any other memory."""
    allocation = _find(address)
    return allocation and allocation.device


def require(address, size, device):
    allocation = _find(address)
    if size and not (allocation and allocation.device in (device, PINNED) and address + size <= allocation.end):
        raise KernelFault(f"an illegal address: memory that was freed, is too short, or is not on device {device}")


@functools.cache
def reachable_from(device):
    """All that the device's kernels may touch, as the interpreter's regions."""
    return [(a.begin, a.end, 0) for a in _allocations if a.device in (device, PINNED)]


def view(address, dtype, shape, strides=None):
    """A NumPy array on this memory."""
    if 0 in shape:
        return np.empty(shape, dtype)
    interface = {"data": (address, False), "typestr": np.dtype(dtype).str, "shape": tuple(shape), "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface | {"version": 3}))


def poison(address, size):
    if size <= _MOST_POISONED:
        view(address, np.uint16, (size // 2,)).fill(_POISON)
