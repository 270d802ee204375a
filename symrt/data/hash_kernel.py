"""The feature hash: a template for ops/cpu/jit.py."""

from __future__ import annotations

import numpy as np

from symrt.ops.cpu.compiler import Bytes, Int64s, helper


@helper
def _times(x: int, factor: int) -> int:
    return (x * factor) & 0xFFFFFFFF


@helper
def _rotate(x: int, bits: int) -> int:
    return ((x << bits) | (x >> (32 - bits))) & 0xFFFFFFFF


@helper
def _scrambled_word(text: Bytes, at: int, size: int) -> int:
    word = 0
    for k in range(size):
        word |= int(np.int64(text[at + k])) << (8 * k)
    return _times(_rotate(_times(word, 0xCC9E2D51), 15), 0x1B873593)


def murmur3(text: Bytes, ends: Int64s, hashes: Int64s) -> None:
    """Austin Appleby's 32-bit MurmurHash3, with seed 0, of strings that end at `ends` and lie one byte apart."""
    start = 0
    for i in range(len(ends)):
        size = ends[i] - start
        state, tail = 0, ends[i] - size % 4
        for at in range(start, tail, 4):
            state = (_rotate(state ^ _scrambled_word(text, at, 4), 13) * 5 + 0xE6546B64) & 0xFFFFFFFF
        state ^= _scrambled_word(text, tail, size % 4) ^ (size & 0xFFFFFFFF)
        state = _times(state ^ (state >> 16), 0x85EBCA6B)
        state = _times(state ^ (state >> 13), 0xC2B2AE35)
        hashes[i] = state ^ (state >> 16)
        start = ends[i] + 1
