"""Plain twins of the kernels that a request needs, which do their work until those have been compiled."""

from __future__ import annotations

import functools
import re
import string
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symrt.data.kernels.forms import TEXT, UNSURE

_MASK_32 = 2**32 - 1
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
    """It is sure only of visible ASCII whose first letter starts no word. The caller reads the rest by the rule."""
    text, starts, ends, first, step, _, words, *_, forms, numbers = arguments
    forms[:], numbers[:] = UNSURE, np.nan
    cells = first + step * np.arange(len(forms))
    starts, lengths = starts[cells], ends[cells] - starts[cells]
    initials = bytes(word.to_bytes(8).lstrip(b"\0")[0] for word in words.tolist() if word)
    letters = [letter for letter in string.ascii_letters.encode() if letter | 0x20 not in initials]
    rows = np.flatnonzero(lengths)
    rows = rows[np.isin(text[starts[rows]], letters, kind="table")]
    content = text[_stretches(starts[rows], lengths[rows])]
    forms[rows] = TEXT
    forms[np.repeat(rows, lengths[rows])[(content <= ord(" ")) | (content > ord("~"))]] = UNSURE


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


def _rotated(word: Any, bits: int, size: int) -> Any:
    word = word & (1 << size) - 1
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


def _round(state: Any, word: np.ndarray) -> np.ndarray:
    return _rotated(state + word * _PRIME_2, 31, 64) * _PRIME_1


def _xxh64(text: np.ndarray, starts: np.ndarray, ends: np.ndarray, seed: int) -> np.ndarray:
    """Of all the cells at once."""
    places = starts.copy()

    def pieces(size: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Again and again, the cells that have so many bytes left, and a row of words for each."""
        cells = np.arange(len(places))
        while len(cells := cells[places[cells] + size <= ends[cells]]):
            yield cells, text[places[cells, None] + np.arange(size)].view(f"<u{min(size, 8)}").astype(np.uint64)
            places[cells] += size

    state = np.full(len(starts), seed, np.uint64)
    lanes = state[:, None] + np.array([_PRIME_1 + _PRIME_2 - 2**64, _PRIME_2, 0, 2**64 - _PRIME_1], np.uint64)
    for cells, words in pieces(32):
        lanes[cells] = _round(lanes[cells], words)
    state += _PRIME_5
    if (is_long := places > starts).any():
        merged = sum(_rotated(lane, bits, 64) for lane, bits in zip(lanes.T, (1, 7, 12, 18)))
        for lane in lanes.T:
            merged = (merged ^ _round(0, lane)) * _PRIME_1 + _PRIME_4
        state = np.where(is_long, merged, state)
    state += (ends - starts).astype(np.uint64)
    for cells, words in pieces(8):
        state[cells] = _rotated(state[cells] ^ _round(0, words[:, 0]), 27, 64) * _PRIME_1 + _PRIME_4
    for cells, words in pieces(4):
        state[cells] = _rotated(state[cells] ^ words[:, 0] * _PRIME_1, 23, 64) * _PRIME_2 + _PRIME_3
    for cells, words in pieces(1):
        state[cells] = _rotated(state[cells] ^ words[:, 0] * _PRIME_5, 11, 64) * _PRIME_1
    state = (state ^ state >> 33) * _PRIME_2
    state = (state ^ state >> 29) * _PRIME_3
    return state ^ state >> 32


def _hash_fields(hashes: Callable[[bytes, np.ndarray, np.ndarray, np.ndarray], np.ndarray], *arguments: Any) -> None:
    """`hashes` takes a field's name, the text, and where its values start and end."""
    names, name_ends, text, starts, ends, firsts, step, rows, width, places, ids = arguments
    for field, first in enumerate(firsts):
        name = names[name_ends[field] : name_ends[field + 1]].tobytes()
        cells, out = first + step * np.arange(rows), places[field] * rows
        ids[out : out + rows] = hashes(name, text, starts[cells], ends[cells]) % np.uint64(width)


def murmur3(*arguments: Any) -> None:
    def hashes(name: bytes, text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        hashed, data = functools.cache(_murmur3), text.data
        return np.array([hashed(name + data[a:b]) for a, b in zip(starts.tolist(), ends.tolist())], np.uint64)

    _hash_fields(hashes, *arguments)


def xxh64(*arguments: Any) -> None:
    def hashes(name: bytes, text: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        cells, data = np.flatnonzero(ends > starts), text.data
        cells = cells[text[ends[cells] - 1] == ord("0")]
        for cell, start, end in zip(cells.tolist(), starts[cells].tolist(), ends[cells].tolist()):
            if whole := _WHOLE_NUMBER.fullmatch(data, start, end):
                ends[cell] = whole.end(1)
        (seed,) = _xxh64(np.frombuffer(name, np.uint8), np.array([0]), np.array([len(name)]), 0)
        return _xxh64(text, starts, ends, seed)

    _hash_fields(hashes, *arguments)


# Each gives its kernel's very bits, so it may stand in even while the process trains.
REFERENCES = {
    one.__name__: one for one in (join_cells, read_cells, locate, gather, from_fields, spell_integers, murmur3, xxh64)
}
