"""Plain twins of the kernels that a request needs, which do their work until those have been compiled."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from symrt.data.kernels.forms import UNSURE

_MASK_32, _MASK_64 = 2**32 - 1, 2**64 - 1
_PRIME_1, _PRIME_2, _PRIME_3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_PRIME_4, _PRIME_5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
_WHOLE_NUMBER = re.compile(rb"(-?\d+)\.0+")


def _stretches(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The places from each start on, one stretch after another."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def join_cells(text: np.ndarray, starts: np.ndarray, ends: np.ndarray, joined: np.ndarray) -> None:
    lengths = ends - starts
    joined[_stretches((lengths + 1).cumsum() - (lengths + 1), lengths)] = text[_stretches(starts, lengths)]


def read_cells(*arguments: Any) -> None:
    """The caller reads what is unsure by the rule itself."""
    *_, forms, numbers = arguments
    forms[:], numbers[:] = UNSURE, np.nan


def locate(indptr: np.ndarray, rows: np.ndarray, starts: np.ndarray, new_indptr: np.ndarray) -> int:
    starts[:], new_indptr[0] = indptr[rows], 0
    np.cumsum(indptr[rows + 1] - starts, out=new_indptr[1:])
    return int(new_indptr[-1])


def gather(values: Any, indices: Any, starts: Any, indptr: Any, new_values: Any, new_indices: Any) -> None:
    entries = _stretches(starts, np.diff(indptr))
    new_values[:], new_indices[:] = values[entries], indices[entries]


def from_fields(ids: Any, values: Any, fields: int, row_ends: Any, indices: Any, sums: Any) -> int:
    """It sorts by the kernel's network, so that the values of equal ids are added in the same order."""
    ids = ids.reshape(fields, len(row_ends))
    values = values.reshape(ids.shape) if len(values) else np.ones(ids.shape, sums.dtype)
    bit = top = 1 << max(fields - 1, 1).bit_length() - 1
    while bit:
        reach, wanted, distance = top, 0, bit
        while distance:
            first = np.flatnonzero(np.arange(fields - distance) & bit == wanted)
            second, swaps = first + distance, ids[first] > ids[first + distance]
            for array in (ids, values):
                left, right = array[first], array[second]
                array[first], array[second] = np.where(swaps, right, left), np.where(swaps, left, right)
            reach, wanted, distance = reach // 2, bit, reach - bit
        bit //= 2
    is_new = np.diff(ids.T, prepend=-1) != 0
    row_ends[:], count = is_new.sum(axis=1).cumsum(), int(is_new.sum())
    indices[:count], sums[:count] = ids.T[is_new], values.T[is_new]
    np.add.at(sums, is_new.cumsum()[~is_new.ravel()] - 1, values.T[~is_new])
    return count


def spell_integers(numbers: np.ndarray, signed: bool, text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
    spelled = (numbers if signed else numbers.view(np.uint64)).astype("S20")
    text[:], starts[:] = spelled.view(np.uint8), 20 * np.arange(len(numbers))
    ends[:] = starts + np.char.str_len(spelled)


def _rotated(word: int, bits: int, size: int) -> int:
    word &= (1 << size) - 1
    return (word << bits | word >> size - bits) & (1 << size) - 1


def _murmur3(data: bytes) -> int:
    state = 0
    for place in range(0, len(data), 4):
        word = data[place : place + 4]
        state ^= _rotated(int.from_bytes(word, "little") * 0xCC9E2D51, 15, 32) * 0x1B873593
        if len(word) == 4:
            state = _rotated(state, 13, 32) * 5 + 0xE6546B64
    state = (state ^ len(data)) & _MASK_32
    state = (state ^ state >> 16) * 0x85EBCA6B & _MASK_32
    state = (state ^ state >> 13) * 0xC2B2AE35 & _MASK_32
    state ^= state >> 16
    return min(state, 2**32 - state)  # its size as a signed number


def _round(state: int, word: int) -> int:
    return _rotated(state + word * _PRIME_2, 31, 64) * _PRIME_1


def _xxh64(data: bytes, seed: int) -> int:
    state, rest = seed + _PRIME_5, data[len(data) // 32 * 32 :]
    if len(data) >= 32:
        lanes = [seed + _PRIME_1 + _PRIME_2, seed + _PRIME_2, seed, seed - _PRIME_1]
        for words in struct.iter_unpack("<4Q", data[: len(data) - len(rest)]):
            lanes = list(map(_round, lanes, words))
        state = sum(_rotated(lane, bits, 64) for lane, bits in zip(lanes, (1, 7, 12, 18)))
        for lane in lanes:
            state = (state ^ _round(0, lane)) * _PRIME_1 + _PRIME_4
    state += len(data)
    while len(rest) >= 8:
        state = _rotated(state ^ _round(0, int.from_bytes(rest[:8], "little")), 27, 64) * _PRIME_1 + _PRIME_4
        rest = rest[8:]
    if len(rest) >= 4:
        state = _rotated(state ^ int.from_bytes(rest[:4], "little") * _PRIME_1, 23, 64) * _PRIME_2 + _PRIME_3
        rest = rest[4:]
    for byte in rest:
        state = _rotated(state ^ byte * _PRIME_5, 11, 64) * _PRIME_1
    state &= _MASK_64
    state = (state ^ state >> 33) * _PRIME_2 & _MASK_64
    state = (state ^ state >> 29) * _PRIME_3 & _MASK_64
    return state ^ state >> 32


def _hash_fields(hash_for: Callable[[bytes], Callable[[bytes], int]], *arguments: Any) -> None:
    """`hash_for` takes a field's name, and gives the function that hashes its values."""
    names, name_ends, text, starts, ends, firsts, step, rows, width, places, ids = arguments
    data = text.tobytes()
    for field, first in enumerate(firsts):
        hashed = functools.cache(hash_for(names[name_ends[field] : name_ends[field + 1]].tobytes()))
        cells, out = first + step * np.arange(rows), places[field] * rows
        bounds = zip(starts[cells].tolist(), ends[cells].tolist())
        ids[out : out + rows] = [hashed(data[start:end]) % int(width) for start, end in bounds]


def murmur3(*arguments: Any) -> None:
    _hash_fields(lambda name: lambda value: _murmur3(name + value), *arguments)


def xxh64(*arguments: Any) -> None:
    def hash_for(name: bytes) -> Callable[[bytes], int]:
        seed = _xxh64(name, 0)
        return lambda value: _xxh64(whole[1] if (whole := _WHOLE_NUMBER.fullmatch(value)) else value, seed)

    _hash_fields(hash_for, *arguments)


# Each gives its kernel's very bits, so it may stand in even while the process trains.
REFERENCES = {
    one.__name__: one for one in (join_cells, read_cells, locate, gather, from_fields, spell_integers, murmur3, xxh64)
}
