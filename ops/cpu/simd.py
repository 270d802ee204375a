"""The vector functions that kernels are written with. Numba's own vectorizer cannot keep a row's sum in registers.

They are traced functions, as traced.py describes. So both Numba's kernels and the generated ones call them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir

from symrt.ops.cpu import traced
from symrt.ops.cpu.processor import has_avx512
from symrt.ops.cpu.traced import BOOL, INT32, INT64, Mutable, Operand, Pointer, Span, Traced, builder, convert, inlined

_CACHE_LINE = 64
_INT32, _BYTE, _VOID = ir.IntType(32), np.dtype("uint8"), ir.VoidType()


@inlined
def at(array: Pointer, index: Operand) -> Traced:
    """`array[index]`, without the test for a negative index."""
    return array[index]


@inlined
def put(array: Pointer, index: Operand, value: Operand) -> None:
    """`array[index] = value`, without the test for a negative index."""
    array[index] = value


@inlined
def on_stack(like: Pointer | np.dtype, count: int) -> Pointer:
    """Unset memory of the running thread's own, for the functions of this module. `count` is a constant."""
    dtype = like.dtype if isinstance(like, Pointer) else like
    memory = traced.allocate(traced.llvm_type(dtype), count)
    memory.align = _CACHE_LINE
    return Pointer(memory, dtype)


@inlined
def shifted(array: Pointer, count: Operand) -> Pointer:
    """`array[count:]`, for the functions of this module."""
    return Pointer(array.address(count), array.dtype)


@inlined
def ahead(array: Pointer, index: Operand, end: Operand) -> Traced:
    """`array[index]` of an integer array or, beyond `end`, any number."""
    return convert(array[minimum(index, maximum(end - 1, 0))], INT64)


@inlined
def fill_bytes(array: Pointer, start: Operand, stop: Operand, byte: Operand) -> None:
    """Set every byte of `array[start:stop]`."""
    size = convert((stop - start) * array.dtype.itemsize, INT64)
    operands = _pointer(array, start, _BYTE), convert(byte, _BYTE).ir, size.ir, convert(False, BOOL).ir
    traced.call(builder(), "llvm.memset.p0.i64", _VOID, *operands)


@inlined
def rarely(condition: Operand) -> Traced:
    """`condition`, which is hardly ever true."""
    return llvm_function("expect", convert(condition, BOOL), False)


@inlined
def count_ones(word: Operand) -> Traced:
    return llvm_function("ctpop", convert(word, INT64))


@inlined
def span(length: Operand, lanes: int) -> Span:
    """The first `length` lanes of a vector. `lanes` is a constant power of two."""
    assert lanes.bit_count() == 1
    return Span(length, lanes)


@inlined
def inside(part: Span) -> Traced:
    """The mask of a span."""
    numbers = Traced(traced.llvm_type(INT32, part.lanes)(list(range(part.lanes))), INT32)
    return numbers < minimum(part.length, part.lanes)


@inlined
def full(like: Pointer, value: Operand, part: Span) -> Traced:
    """`value` in every lane, as an element of the array `like`."""
    return convert(value, like.dtype, part.lanes)


@inlined
def load(array: Pointer, index: Operand, part: Span) -> Traced:
    """The elements from `index` on. The lanes outside the span are zero."""
    pointer, is_whole = _pointer(array, index, array.dtype, part.lanes), part.length >= part.lanes
    if is_whole is True:
        return Traced(builder().load(pointer, align=1), array.dtype)
    zeros = Traced(traced.llvm_type(array.dtype, part.lanes)(None), array.dtype)
    result = Mutable(zeros)
    with traced.branches(is_whole) as (whole, partial):  # not every processor has a fast masked load
        with whole:
            result.set(Traced(builder().load(pointer, align=1), array.dtype))
        with partial:
            name, operands = f"llvm.masked.load.{_suffix(zeros)}.p0", (pointer, _INT32(1), inside(part).ir, zeros.ir)
            result.set(Traced(traced.call(builder(), name, zeros.ir.type, *operands), array.dtype))
    return Traced(result.ir, array.dtype)


@inlined
def store(array: Pointer, index: Operand, vector: Traced, part: Span) -> None:
    """Write the lanes inside the span from `index` on, rounding float64 if the array is narrower."""
    vector, is_whole = convert(vector, array.dtype), part.length >= part.lanes
    if is_whole is True:
        return _store_whole(array, index, vector)
    with traced.branches(is_whole) as (whole, partial):
        with whole:
            _store_whole(array, index, vector)
        with partial:
            # Without AVX-512, a masked store may cost as much as dozens of plain ones.
            (_store_masked if has_avx512() else _store_by_halves)(array, index, vector, part)


def _store_whole(array: Pointer, index: Operand, vector: Traced) -> None:
    builder().store(vector.ir, _pointer(array, index, array.dtype, vector.lanes), align=1)


def _store_masked(array: Pointer, index: Operand, vector: Traced, part: Span) -> None:
    operands = vector.ir, _pointer(array, index, array.dtype, part.lanes), _INT32(1), inside(part).ir
    traced.call(builder(), f"llvm.masked.store.{_suffix(vector)}.p0", _VOID, *operands)


def _store_by_halves(array: Pointer, index: Operand, vector: Traced, part: Span) -> None:
    """One plain store for each bit of the span's length. The branches go the same way for every row."""
    stored = Mutable(0)
    while half := vector.lanes // 2:
        low, high = _lanes_from(vector, 0, half), _lanes_from(vector, half, half)
        vector = rest = Mutable(low)
        with traced.when(part.length - stored >= half):
            _store_whole(array, index + stored, low)
            rest.set(high)
            stored += half


def _lanes_from(vector: Traced, first: int, count: int) -> Traced:
    chosen = traced.llvm_type(INT32, count)(list(range(first, first + count)))
    return Traced(builder().shuffle_vector(vector.ir, vector.ir, chosen), vector.dtype)


@inlined
def prefetch(array: Pointer, index: Operand, part: Span) -> None:
    """Start fetching what `load` would read. Any index is safe."""

    def fetch(lane: Operand) -> None:
        operands = _pointer(shifted(array, index), lane, _BYTE), _INT32(0), _INT32(3), _INT32(1)
        traced.call(builder(), "llvm.prefetch.p0", _VOID, *operands)

    last, in_a_line = part.length - 1, _CACHE_LINE // array.dtype.itemsize
    fetch(0)
    for lane in range(in_a_line, part.lanes, in_a_line):
        fetch(minimum(lane, last))
    with traced.when(part.length < part.lanes):
        fetch(last)  # such rows do not start on a cache line


@inlined
def where(mask: Operand, chosen: Any, other: Any) -> Any:
    """Of two numbers, vectors or arrays."""
    if isinstance(chosen, Pointer):
        return Pointer(builder().select(convert(mask, BOOL).ir, chosen.ir, other.ir), chosen.dtype)
    chosen, other = traced.alike(chosen, other)
    return Traced(builder().select(convert(mask, BOOL).ir, chosen.ir, other.ir), chosen.dtype)


@inlined
def widen(vector: Traced) -> Traced:
    """As float64."""
    return convert(vector, traced.FLOAT64)


@inlined
def absolute(x: Traced) -> Traced:
    return llvm_function("fabs", x)


@inlined
def sqrt(x: Traced) -> Traced:
    return llvm_function("sqrt", x)


@inlined
def maximum(a: Operand, b: Operand) -> Traced:
    """It passes a NaN on, from either side."""
    return where((a > b) | (a != a), a, b)


@inlined
def minimum(a: Operand, b: Operand) -> Traced:
    """It passes a NaN on, from either side."""
    return where((a < b) | (a != a), a, b)


@inlined
def total(vector: Traced) -> Traced:
    return _reduce("fadd", vector, convert(-0.0, vector.dtype).ir, fastmath=["reassoc", "contract"])


@inlined
def largest(vector: Traced) -> Traced:
    """Of lanes that are not NaN."""
    return _reduce("fmax", vector, fastmath=["nnan"])


@inlined
def any_lane(mask: Traced) -> Traced:
    return _reduce("or", mask)


def llvm_function(name: str, *operands: Operand) -> Traced:
    """One whose operands and result all have one type."""
    values = traced.alike(*operands)
    own = [value.ir for value in values]
    return Traced(traced.call(builder(), f"llvm.{name}.{_suffix(values[0])}", own[0].type, *own), values[0].dtype)


def _reduce(name: str, vector: Traced, *first: Any, **options: Any) -> Traced:
    name, element = f"llvm.vector.reduce.{name}.{_suffix(vector)}", traced.llvm_type(vector.dtype)
    return Traced(traced.call(builder(), name, element, *first, vector.ir, **options), vector.dtype)


def _suffix(value: Traced) -> str:
    """Its type, as the names of LLVM's functions spell it."""
    element = traced.llvm_type(value.dtype).intrinsic_name
    return f"v{value.lanes}{element}" if value.lanes else element


def _pointer(array: Pointer, index: Operand, dtype: np.dtype, lanes: int = 0) -> Any:
    return builder().bitcast(array.address(index), traced.llvm_type(dtype, lanes).as_pointer())
