"""The index of a growing table, and the values of its new rows. ops/growing/hash_index.py describes the arrays."""

from __future__ import annotations

import math

from symrt.ops.cpu import simd
from symrt.ops.cpu.compiler import Float64s, Indices, Int32s, Int64s, Reals, helper
from symrt.ops.cpu.simd import at, put

COUNT, USED, FREE, BUCKETS, MASK, TICK, LIMIT, SEED, HAS_ENDED = range(9)  # the header's words
DISCARDED = 1
IS_NORMAL = False

LOW = 0xFFFFFFFF
BLOCK = 128  # ids whose cache misses are in flight together
SCRAMBLE = 0x61C8864680B583EB  # odd numbers with no pattern; products wrap around
SHUFFLE = 0x2545F4914F6CDD1D


@helper
def mix(word: int) -> int:
    word = (word ^ (word >> 32 & LOW)) * SCRAMBLE
    word = (word ^ (word >> 32 & LOW)) * SHUFFLE
    return word ^ (word >> 32 & LOW)


@helper
def bucket_of(key: int, seed: int, buckets: int, mask: int) -> int:
    """A bucket that does not exist yet is still part of the one that it will be split from."""
    bucket = mix(key + seed) & mask
    return bucket & (mask >> (bucket >= buckets))


@helper
def next_of(entries: Int64s, slot: int) -> int:
    return at(entries, 2 * slot + 1) & LOW


@helper
def set_next(entries: Int64s, slot: int, following: int) -> None:
    put(entries, 2 * slot + 1, at(entries, 2 * slot + 1) & ~LOW | following)


@helper
def search(entries: Int64s, slot: int, key: int) -> int:
    while slot != 0 and at(entries, 2 * slot) != key:
        slot = next_of(entries, slot)
    return slot


def find(
    start: int,
    stop: int,
    header: Int64s,
    heads: Int32s,
    entries: Int64s,
    ids: Indices,
    after: Reals,
    reports: bool,
    absent: int,
    out: Int64s,
) -> int:
    """Each id's slot, or `absent`. If it `reports`, it returns whether an id is absent, or the table has a limit.

    `after` is not read: it only places the launch.
    """
    if absent == DISCARDED and not at(header, HAS_ENDED):
        put(header, HAS_ENDED, 1)
    seed, buckets, mask, least = at(header, SEED), at(header, BUCKETS), at(header, MASK), 1
    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        # One loop for each step along the chains, with no branch that waits for memory.
        for i in range(first, last):
            put(out, i, bucket_of(at(ids, i), seed, buckets, mask))
        for i in range(first, last):
            slot = at(heads, at(out, i))
            simd.prefetch(entries, 2 * slot, simd.span(1, 1))
            put(out, i, slot)
        for i in range(first, last):
            slot = at(out, i)
            differs = -(at(entries, 2 * slot) ^ at(ids, i)) >> 63  # a comparison would be compiled to a branch
            slot ^= (next_of(entries, slot) ^ slot) & differs
            simd.prefetch(entries, 2 * slot, simd.span(1, 1))
            put(out, i, slot)
        for i in range(first, last):
            slot = search(entries, at(out, i), at(ids, i))
            least = min(least, slot)
            put(out, i, max(slot, absent))
    return int(reports and (least == 0 or at(header, LIMIT) != 0))


@helper
def leave_order(order: Int32s, slot: int) -> None:
    older, newer = at(order, 2 * slot), at(order, 2 * slot + 1)
    put(order, 2 * older + 1, newer)
    put(order, 2 * newer, older)


@helper
def make_newest(header: Int64s, entries: Int64s, order: Int32s, slot: int) -> None:
    newest = at(order, 0)
    put(order, 2 * slot, newest)
    put(order, 2 * slot + 1, 0)
    put(order, 2 * newest + 1, slot)
    put(order, 0, slot)
    put(entries, 2 * slot + 1, at(header, TICK) << 32 | next_of(entries, slot))


@helper
def start_step(header: Int64s) -> None:
    """Unless one is under way."""
    if at(header, HAS_ENDED):
        put(header, HAS_ENDED, 0)
        put(header, TICK, (at(header, TICK) + 1) % 2**31)


@helper
def is_in_use(header: Int64s, entries: Int64s, slot: int) -> bool:
    return at(entries, 2 * slot + 1) >> 32 == at(header, TICK)


@helper
def free(header: Int64s, heads: Int32s, entries: Int64s, order: Int32s, slot: int) -> None:
    bucket = bucket_of(at(entries, 2 * slot), at(header, SEED), at(header, BUCKETS), at(header, MASK))
    before = at(heads, bucket)
    if before == slot:
        put(heads, bucket, next_of(entries, slot))
    else:
        while next_of(entries, before) != slot:
            before = next_of(entries, before)
        set_next(entries, before, next_of(entries, slot))
    if at(header, LIMIT):
        leave_order(order, slot)
    put(entries, 2 * slot, -1)
    put(entries, 2 * slot + 1, at(header, FREE))
    put(header, FREE, slot)
    put(header, COUNT, at(header, COUNT) - 1)


@helper
def split(header: Int64s, heads: Int32s, entries: Int64s) -> None:
    """Add one bucket, and move into it its share of another."""
    new, mask = at(header, BUCKETS), at(header, MASK)
    if new > mask:
        mask = 2 * mask + 1
    put(header, BUCKETS, new + 1)
    put(header, MASK, mask)
    old = new & (mask >> 1)
    simd.prefetch(entries, 2 * at(heads, min(old + 16, new)), simd.span(1, 1))
    slot = at(heads, old)
    put(heads, old, 0)
    while slot != 0:
        following, bucket = next_of(entries, slot), mix(at(entries, 2 * slot) + at(header, SEED)) & mask
        set_next(entries, slot, at(heads, bucket))
        put(heads, bucket, slot)
        slot = following


def add(header: Int64s, heads: Int32s, entries: Int64s, order: Int32s, ids: Int64s, out: Int64s, new: Int64s) -> int:
    """Each id's slot, which is made if need be. Returns how many were made. `new` has their places in `ids`."""
    start_step(header)
    limit, made = at(header, LIMIT), 0
    for i in range(len(ids)):
        key = at(ids, i)
        bucket = bucket_of(key, at(header, SEED), at(header, BUCKETS), at(header, MASK))
        slot = search(entries, at(heads, bucket), key)
        if slot == 0 and limit != 0 and at(header, COUNT) == limit and not is_in_use(header, entries, at(order, 1)):
            free(header, heads, entries, order, at(order, 1))
        if slot == 0 and (limit == 0 or at(header, COUNT) < limit):
            slot = at(header, FREE)
            if slot != 0:
                put(header, FREE, next_of(entries, slot))
            else:
                slot = at(header, USED)
                put(header, USED, slot + 1)
            put(entries, 2 * slot, key)
            put(entries, 2 * slot + 1, at(heads, bucket))
            put(heads, bucket, slot)
            put(header, COUNT, at(header, COUNT) + 1)
            if limit != 0:
                make_newest(header, entries, order, slot)
            while at(header, BUCKETS) < 2 * at(header, COUNT):
                split(header, heads, entries)
            put(new, made, i)
            made += 1
        put(out, i, slot)
    return made


def touch(header: Int64s, entries: Int64s, order: Int32s, slots: Int64s) -> None:
    start_step(header)
    for i in range(len(slots)):
        slot = at(slots, i)
        far, near = at(slots, min(i + 24, len(slots) - 1)), at(slots, min(i + 8, len(slots) - 1))
        simd.prefetch(order, 2 * far, simd.span(1, 1))
        simd.prefetch(order, 2 * at(order, 2 * near), simd.span(1, 1))
        simd.prefetch(order, 2 * at(order, 2 * near + 1), simd.span(1, 1))
        if slot != 0 and not is_in_use(header, entries, slot):
            leave_order(order, slot)
            make_newest(header, entries, order, slot)


def remove(header: Int64s, heads: Int32s, entries: Int64s, order: Int32s, slots: Int64s) -> None:
    for i in range(len(slots)):
        if at(entries, 2 * at(slots, i)) >= 0:
            free(header, heads, entries, order, at(slots, i))


def oldest_first(entries: Int64s, order: Int32s, out: Int64s) -> None:
    slot = 0
    for i in range(len(out)):
        slot = at(order, 2 * slot + 1)
        put(out, i, at(entries, 2 * slot))


def draw(seed: int, ids: Int64s, pairs: int, scale: float, out: Float64s) -> None:
    """Two numbers at a time, each a function of the seed, the id and its place in the row."""
    for i in range(len(ids)):
        row = mix(mix(at(ids, i) ^ seed) + seed)
        for pair in range(pairs):
            bits = mix(row + (pair + 1) * SCRAMBLE)
            first, second = ((bits & LOW) + 0.5) / 2**32, ((bits >> 32 & LOW) + 0.5) / 2**32
            if IS_NORMAL:  # by the method of Box and Muller
                radius, angle = math.sqrt(-2 * math.log(first)), 2 * math.pi * second
                first, second = radius * math.cos(angle), radius * math.sin(angle)
            else:
                first, second = 2 * first - 1, 2 * second - 1
            put(out, 2 * (i * pairs + pair), scale * first)
            put(out, 2 * (i * pairs + pair) + 1, scale * second)
