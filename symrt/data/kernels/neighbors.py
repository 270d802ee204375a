"""Samples the edges of some nodes, and numbers the nodes that they lead to."""

from __future__ import annotations

import numpy as np

from symrt.ops.cpu.compiler import Indices, Int64s, helper
from symrt.ops.cpu.simd import at, prefetch, put, span

_EDGES_AHEAD = 16  # Sampled edges lie all over main memory, so they are asked for early.
_GOLDEN = 0x9E3779B97F4A7C15


@helper
def _random_bits(seed: int, number: int) -> np.uint64:
    """The `number`th value of the SplitMix64 generator (Steele, Lea and Flood, 2014)."""
    bits = np.uint64(seed) + np.uint64(number + 1) * np.uint64(_GOLDEN)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def choose(starts: Int64s, degrees: Int64s, indptr: Int64s, seed: int, edges: Int64s) -> None:
    """Fill each row of `edges` with a uniform choice of its node's edges, without repeats, by Floyd's method."""
    for row in range(len(starts)):
        first, count = indptr[row], indptr[row + 1] - indptr[row]
        for k in range(count):
            last = degrees[row] - count + k
            edge = starts[row] + last
            if count < degrees[row]:
                drawn = starts[row] + np.int64(_random_bits(seed, first + k) % np.uint64(last + 1))
                times_taken = 0
                for earlier in range(first, first + k):
                    times_taken += at(edges, earlier) == drawn
                edge = edge if times_taken else drawn
            put(edges, first + k, edge)


@helper
def _slot_of(slots: Int64s, nodes: Int64s, node: int) -> int:
    """The slot that holds the node's place in `nodes`, or else the empty one where it belongs."""
    slot = np.int64((np.uint64(node) * np.uint64(_GOLDEN)) >> np.uint64(24)) & (len(slots) - 1)
    while at(slots, slot) >= 0 and at(nodes, at(slots, slot)) != node:
        slot = (slot + 1) & (len(slots) - 1)
    return int(slot)


def renumber(indices: Indices, edges: Int64s, count: int, nodes: Int64s, slots: Int64s, columns: Indices) -> int:
    """Write where each edge's far end is in `nodes`, adding new ones after the first `count`. Return the new count.

    `slots` is an empty hash table: a power of two of -1s, more than there will be nodes.
    """
    for place in range(count - 1, -1, -1):
        slots[_slot_of(slots, nodes, nodes[place])] = place
    for k in range(len(edges)):
        prefetch(indices, edges[min(k + _EDGES_AHEAD, len(edges) - 1)], span(1, 1))
        node = at(indices, edges[k])
        slot = _slot_of(slots, nodes, node)
        if slots[slot] < 0:
            slots[slot], nodes[count] = count, node
            count += 1
        columns[k] = slots[slot]
    return count
