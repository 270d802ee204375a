"""The two feature hashes, of whole columns of text, and the text of integers.

Both hash several fields in one call. Field f is called `names[name_ends[f] : name_ends[f + 1]]`. Its value in row r is
the cell `firsts[f] + r * step`, which is `text[starts[cell] : ends[cell]]`. Its id goes to `ids[places[f] * rows + r]`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from symrt.data.kernels.scanning import byte_at, long_word_at, word_at
from symrt.ops.cpu.compiler import Bytes, Indices, Int64s, helper
from symrt.ops.cpu.simd import at, on_stack, put

_TILE = 64  # Rows of a file whose text stays in the first-level cache while each field visits it.
_MINUS, _POINT, _ZERO, _NINE = b"-.09"
_PRIME_1, _PRIME_2, _PRIME_3, _PRIME_4, _PRIME_5 = np.array(
    [0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5], np.uint64
)


@helper
def _word_near_end(text: Bytes, place: int) -> Any:
    """Like `word_at`, with anything for what lies beyond the text, which must have at least four bytes."""
    inside = min(place, len(text) - 4)
    return word_at(text, inside) >> (8 * (place - inside) & 31)


@helper
def _rotate_32(x: Any, bits: int) -> Any:
    return np.uint32(x << np.uint32(bits) | x >> np.uint32(32 - bits))


@helper
def _times(x: Any, factor: int) -> Any:
    return np.uint32(np.uint32(x) * np.uint32(factor))


@helper
def _absorbed(state: Any, word: Any, size: Any) -> Any:
    """MurmurHash3's state after the first `size` bytes of a word: all four, a last few, or none."""
    word = np.uint32(word) if size >= 4 else np.uint32(word & np.uint32((1 << (8 * size & 31)) - 1) if size > 0 else 0)
    state = np.uint32(np.uint32(state) ^ _times(_rotate_32(_times(word, 0xCC9E2D51), 15), 0x1B873593))
    return np.uint32(_times(_rotate_32(state, 13), 5) + np.uint32(0xE6546B64)) if size >= 4 else state


@helper
def _finished(state: Any, size: Any) -> Any:
    """The size of the hash, read as a signed number."""
    state = np.uint32(np.uint32(state) ^ np.uint32(size))
    state = _times(state ^ state >> np.uint32(16), 0x85EBCA6B)
    state = _times(state ^ state >> np.uint32(13), 0xC2B2AE35)
    return abs(np.float64(np.int32(state ^ state >> np.uint32(16))))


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
    """Austin Appleby's 32-bit MurmurHash3 of the name and the value joined, with seed 0: its size modulo `width`.

    A tile of rows advances word by word together, in the processor's vectors, so that no branch depends on a length.
    """
    origins = on_stack(np.int64, _TILE)
    sizes, words, states = on_stack(np.int32, _TILE), on_stack(np.int32, _TILE), on_stack(np.int32, _TILE)
    for tile in range(0, rows, _TILE):
        count = min(_TILE, rows - tile)
        for field in range(len(firsts)):
            name_size = name_ends[field + 1] - name_ends[field]
            spare, named = name_size & 3, np.uint32(0)  # The name's spare bytes start the value's first word.
            for offset in range(name_ends[field], name_ends[field + 1] - spare, 4):
                named = _absorbed(named, word_at(names, offset), 4)
            head = word_at(names, name_ends[field + 1] - spare) & ((1 << 8 * spare) - 1)
            longest, cell = 0, firsts[field] + tile * step
            for k in range(count):
                start, end = starts[np.uint64(cell + k * step)], ends[np.uint64(cell + k * step)]
                put(origins, k, start - spare)
                put(sizes, k, np.int32(end - start + spare))
                put(words, k, np.int32(head | _word_near_end(text, start) << 8 * spare))
                put(states, k, np.int32(named))
                longest = max(longest, end - start + spare)
            for offset in range(0, longest, 4):
                for k in range(count if offset else 0):
                    put(words, k, np.int32(_word_near_end(text, at(origins, k) + offset)))
                for k in range(count):
                    put(states, k, np.int32(_absorbed(at(states, k), at(words, k), np.int32(at(sizes, k) - offset))))
            out = places[field] * rows + tile
            for k in range(count):
                size = _finished(at(states, k), at(sizes, k) + name_size - spare)
                ids[np.uint64(out + k)] = np.int32(
                    size - np.floor(size / width) * width
                )  # Exact, and vectors can divide floats.


@helper
def _rotate_64(x: Any, bits: int) -> Any:
    return (x << np.uint64(bits)) | (x >> np.uint64(64 - bits))


@helper
def _round(state: Any, word: Any) -> Any:
    return _rotate_64(state + word * _PRIME_2, 31) * _PRIME_1


@helper
def _stripes(text: Bytes, place: int, end: int, seed: Any) -> tuple[Any, int]:
    a, b, c, d = seed + _PRIME_1 + _PRIME_2, seed + _PRIME_2, seed, seed - _PRIME_1
    while place + 32 <= end:
        a, b = _round(a, long_word_at(text, place)), _round(b, long_word_at(text, place + 8))
        c, d = _round(c, long_word_at(text, place + 16)), _round(d, long_word_at(text, place + 24))
        place += 32
    state = _rotate_64(a, 1) + _rotate_64(b, 7) + _rotate_64(c, 12) + _rotate_64(d, 18)
    for lane in (a, b, c, d):
        state = (state ^ _round(np.uint64(0), lane)) * _PRIME_1 + _PRIME_4
    return state, place


@helper
def _xxh64(text: Bytes, start: int, end: int, seed: Any) -> Any:
    state, place = _stripes(text, start, end, seed) if end - start >= 32 else (seed + _PRIME_5, start)
    state += np.uint64(end - start)
    while place + 8 <= end:
        state = _rotate_64(state ^ _round(np.uint64(0), long_word_at(text, place)), 27) * _PRIME_1 + _PRIME_4
        place += 8
    if place + 4 <= end:
        state = _rotate_64(state ^ np.uint64(word_at(text, place)) * _PRIME_1, 23) * _PRIME_2 + _PRIME_3
        place += 4
    while place < end:
        state = _rotate_64(state ^ np.uint64(byte_at(text, place)) * _PRIME_5, 11) * _PRIME_1
        place += 1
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
    for place in range(digits, point):
        if not _ZERO <= byte_at(text, place) <= _NINE:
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


def spell_integers(numbers: Int64s, signed: bool, text: Bytes, starts: Int64s, ends: Int64s) -> None:
    """Write numbers in decimal. They fill `text` from its end, in up to 20 bytes each."""
    place = len(text)
    for row in range(len(numbers)):
        ends[row] = place
        negative = signed and numbers[row] < 0
        rest = np.uint64(0) - np.uint64(numbers[row]) if negative else np.uint64(numbers[row])
        while True:
            place -= 1
            text[np.uint64(place)] = rest % np.uint64(10) + np.uint64(_ZERO)
            rest //= np.uint64(10)
            if not rest:
                break
        if negative:
            place -= 1
            text[place] = _MINUS
        starts[row] = place
