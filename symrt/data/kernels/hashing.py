"""The two feature hashes, of whole columns of text, and the text of integers.

Both hash several fields in one call. Field f is called `names[name_ends[f] : name_ends[f + 1]]`. Its value in row r is
the cell `firsts[f] + r * step`, which is `text[starts[cell] : ends[cell]]`. Its id goes to `ids[places[f] * rows + r]`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.data.kernels.scanning import byte_at
from symrt.ops.cpu.compiler import Bytes, Indices, Int64s, helper

_TILE = 64  # Rows of a file whose text stays in the first-level cache while each field visits it.
_LOW = 0xFFFFFFFF
_MINUS, _POINT, _ZERO, _NINE = b"-.09"
_PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME_5 = np.array(
    [0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5], np.uint64
)


@helper
def _word(text: Bytes, at: int) -> Any:
    """Four bytes, the first lowest. The compiler makes this one load."""
    return byte_at(text, at) | byte_at(text, at + 1) << 8 | byte_at(text, at + 2) << 16 | byte_at(text, at + 3) << 24


@helper
def _short_word(text: Bytes, at: int, size: int) -> Any:
    if at + 4 <= len(text):  # Reading too much and masking it needs no branch on the size, which is hard to predict.
        return _word(text, at) & ((1 << 8 * size) - 1)
    word = 0
    for k in range(size):
        word |= byte_at(text, at + k) << 8 * k
    return word


@helper
def _rotate_32(x: int, bits: int) -> int:
    return ((x << bits) | (x >> (32 - bits))) & _LOW


@helper
def _scrambled(word: int) -> int:
    return _rotate_32(word * 0xCC9E2D51 & _LOW, 15) * 0x1B873593 & _LOW


@helper
def _mixed(state: int, word: int) -> int:
    return (_rotate_32(state ^ _scrambled(word & _LOW), 13) * 5 + 0xE6546B64) & _LOW


@helper
def _absorb(state: int, waiting: int, bits: int, text: Bytes, at: int, end: int) -> tuple[int, int, int]:
    """Feed text to MurmurHash3, which takes whole words. `waiting` holds the `bits` that do not yet fill one."""
    while at + 4 <= end:
        waiting |= _word(text, at) << bits
        state, waiting, at = _mixed(state, waiting), waiting >> 32, at + 4
    waiting |= _short_word(text, at, end - at) << bits
    bits += 8 * (end - at)
    full = -(bits >> 5)  # All ones if a word is complete.
    return state ^ ((state ^ _mixed(state, waiting)) & full), waiting >> (bits & 32), bits & 31


def murmur3(
    names: Bytes,
    name_ends: Int64s,
    text: Bytes,
    starts: Int64s,
    ends: Int64s,
    firsts: Int64s,
    step: int,
    rows: int,
    width: int,
    places: Int64s,
    ids: Indices,
) -> None:
    """Austin Appleby's 32-bit MurmurHash3 of the name and the value joined, with seed 0: its size modulo `width`."""
    for tile in range(0, rows, _TILE):
        for field in range(len(firsts)):
            name_size, first, out = name_ends[field + 1] - name_ends[field], firsts[field], places[field] * rows
            named, waiting, bits = _absorb(0, 0, 0, names, name_ends[field], name_ends[field + 1])
            for row in range(tile, min(tile + _TILE, rows)):
                start, end = starts[np.uint64(first + row * step)], ends[np.uint64(first + row * step)]
                state, tail, _ = _absorb(named, waiting, bits, text, start, end)
                state ^= _scrambled(tail) ^ ((name_size + end - start) & _LOW)
                state = (state ^ (state >> 16)) * 0x85EBCA6B & _LOW
                state = (state ^ (state >> 13)) * 0xC2B2AE35 & _LOW
                state ^= state >> 16
                ids[np.uint64(out + row)] = np.uint32(min(state, 2**32 - state)) % np.uint32(width)


@helper
def _rotate_64(x: Any, bits: int) -> Any:
    return (x << np.uint64(bits)) | (x >> np.uint64(64 - bits))


@helper
def _long_word(text: Bytes, at: int) -> Any:
    return np.uint64(_word(text, at) | _word(text, at + 4) << 32)


@helper
def _round(state: Any, word: Any) -> Any:
    return _rotate_64(state + word * _PRIME_2, 31) * _PRIME_1


@helper
def _stripes(text: Bytes, at: int, end: int, seed: Any) -> tuple[Any, int]:
    a, b, c, d = seed + _PRIME_1 + _PRIME_2, seed + _PRIME_2, seed, seed - _PRIME_1
    while at + 32 <= end:
        a, b = _round(a, _long_word(text, at)), _round(b, _long_word(text, at + 8))
        c, d = _round(c, _long_word(text, at + 16)), _round(d, _long_word(text, at + 24))
        at += 32
    state = _rotate_64(a, 1) + _rotate_64(b, 7) + _rotate_64(c, 12) + _rotate_64(d, 18)
    for lane in (a, b, c, d):
        state = (state ^ _round(np.uint64(0), lane)) * _PRIME_1 + _PRIME_4
    return state, at


@helper
def _xxh64(text: Bytes, start: int, end: int, seed: Any) -> Any:
    state, at = _stripes(text, start, end, seed) if end - start >= 32 else (seed + _PRIME_5, start)
    state += np.uint64(end - start)
    while at + 8 <= end:
        state = _rotate_64(state ^ _round(np.uint64(0), _long_word(text, at)), 27) * _PRIME_1 + _PRIME_4
        at += 8
    if at + 4 <= end:
        state = _rotate_64(state ^ np.uint64(_word(text, at)) * _PRIME_1, 23) * _PRIME_2 + _PRIME_3
        at += 4
    while at < end:
        state = _rotate_64(state ^ np.uint64(byte_at(text, at)) * _PRIME_5, 11) * _PRIME_1
        at += 1
    state = (state ^ (state >> np.uint64(33))) * _PRIME_2
    state = (state ^ (state >> np.uint64(29))) * _PRIME_3
    return state ^ (state >> np.uint64(32))


@helper
def _end_of_id(text: Bytes, start: int, end: int) -> int:
    """Where a whole number such as -12.00 ends without its point and zeros. Other text keeps its end."""
    point = end - 1
    while point > start and byte_at(text, point) == _ZERO:
        point -= 1
    if point == end - 1 or byte_at(text, point) != _POINT:
        return end
    digits = start + (byte_at(text, start) == _MINUS)
    for at in range(digits, point):
        if not _ZERO <= byte_at(text, at) <= _NINE:
            return end
    return point if point > digits else end


def xxh64(
    names: Bytes,
    name_ends: Int64s,
    text: Bytes,
    starts: Int64s,
    ends: Int64s,
    firsts: Int64s,
    step: int,
    rows: int,
    width: int,
    places: Int64s,
    ids: Indices,
) -> None:
    """Yann Collet's XXH64 of the value, seeded with that of the name, modulo `width`."""
    for tile in range(0, rows, _TILE):
        for field in range(len(firsts)):
            first, out = firsts[field], places[field] * rows
            seed = _xxh64(names, name_ends[field], name_ends[field + 1], np.uint64(0))
            for row in range(tile, min(tile + _TILE, rows)):
                start, end = starts[np.uint64(first + row * step)], ends[np.uint64(first + row * step)]
                ids[np.uint64(out + row)] = _xxh64(text, start, _end_of_id(text, start, end), seed) % np.uint64(width)


def spell_integers(numbers: Int64s, signed: bool, point: bool, text: Bytes, starts: Int64s, ends: Int64s) -> None:
    """Write numbers in decimal, with ".0" after each if `point`. They fill `text` from its end, in up to 22 bytes."""
    at = len(text)
    for row in range(len(numbers)):
        ends[row] = at
        if point:
            at -= 2
            text[at], text[at + 1] = _POINT, _ZERO
        negative = signed and numbers[row] < 0
        rest = np.uint64(0) - np.uint64(numbers[row]) if negative else np.uint64(numbers[row])
        while True:
            at -= 1
            text[np.uint64(at)] = rest % np.uint64(10) + np.uint64(_ZERO)
            rest //= np.uint64(10)
            if not rest:
                break
        if negative:
            at -= 1
            text[at] = _MINUS
        starts[row] = at
