"""The vector functions that kernels are written with. Numba's own vectorizer cannot keep a row's sum in registers.

Each function here runs at compile time: it takes Numba types, and returns a signature and a code generator.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from symrt.ops.cpu.processor import has_avx512
from symrt.ops.cpu.vector_type import INT32, INT64, Span, Vector, as_vector, common_vector, repeat

_CACHE_LINE = 64


def call(builder: Any, name: str, result: Any, *operands: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands, **options)


def address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _inside(builder: Any, count: Any, lanes: int) -> Any:
    count = builder.trunc(builder.select(builder.icmp_signed("<", count, INT64(lanes)), count, INT64(lanes)), INT32)
    numbers = ir.Constant(ir.VectorType(INT32, lanes), list(range(lanes)))
    return builder.icmp_signed("<", numbers, repeat(builder, count, lanes))


@intrinsic
def at(typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, array, *values))

    return array.dtype(array, types.int64), generate


@intrinsic
def put(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        converted = context.cast(builder, values[2], value, array.dtype)
        builder.store(converted, address(context, builder, array, *values[:2]))

    return types.void(array, types.int64, value), generate


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, dtype: Any, count: Any) -> Any:
    """Unset memory of the running thread's own, for the functions of this module. `count` is a constant."""
    array = types.Array(getattr(dtype, "instance_type", None) or dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        memory = cgutils.alloca_once(builder, context.get_data_type(array.dtype), count.literal_value)
        memory.align = _CACHE_LINE
        result = context.make_array(array)(context, builder)
        result.data = memory
        return result._getvalue()

    return array(dtype, count), generate


@intrinsic
def shifted(typing: Any, array: Any, count: Any) -> Any:
    """`array[count:]`, for the functions of this module."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = context.make_array(array)(context, builder, values[0])
        result.data = builder.gep(result.data, [values[1]])
        return result._getvalue()

    return array(array, types.int64), generate


@intrinsic
def ahead(typing: Any, array: Any, index: Any, end: Any) -> Any:
    """`array[index]` of an integer array or, beyond `end`, any number."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        last = builder.sub(values[2], INT64(1))
        last = builder.select(builder.icmp_signed("<", last, INT64(0)), INT64(0), last)
        place = builder.select(builder.icmp_signed("<", values[1], last), values[1], last)
        return context.cast(
            builder, builder.load(address(context, builder, array, values[0], place)), array.dtype, types.int64
        )

    return types.int64(array, types.int64, types.int64), generate


@intrinsic
def fill_bytes(typing: Any, array: Any, start: Any, stop: Any, byte: Any) -> Any:
    """Set every byte of `array[start:stop]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        size = builder.mul(builder.sub(values[2], values[1]), INT64(array.dtype.bitwidth // 8))
        cgutils.memset(
            builder, address(context, builder, array, *values[:2]), size, builder.trunc(values[3], ir.IntType(8))
        )

    return types.void(array, types.int64, types.int64, types.int64), generate


@intrinsic
def rarely(typing: Any, condition: Any) -> Any:
    """`condition`, which is hardly ever true."""
    return types.boolean(types.boolean), lambda _, builder, __, values: call(
        builder, "llvm.expect.i1", values[0].type, values[0], values[0].type(0)
    )


@intrinsic
def count_ones(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic(prefer_literal=True)
def span(typing: Any, count: Any, lanes: Any) -> Any:
    """The first `count` lanes of a vector. `lanes` is a constant power of two."""
    assert lanes.literal_value.bit_count() == 1
    return Span(lanes.literal_value)(types.int64, lanes), lambda context, builder, signature, values: values[0]


@intrinsic
def inside(typing: Any, part: Any) -> Any:
    """The mask of a span."""
    mask = Vector(types.boolean, part.lanes)
    return mask(part), lambda context, builder, signature, values: _inside(builder, values[0], part.lanes)


@intrinsic
def full(typing: Any, like: Any, value: Any, part: Any) -> Any:
    """`value` in every lane, as an element of the array `like`."""
    vector = Vector(like.dtype, part.lanes)
    return vector(like, value, part), lambda context, builder, _, values: as_vector(
        context, builder, values[1], value, vector
    )


@intrinsic
def load(typing: Any, array: Any, index: Any, part: Any) -> Any:
    """The elements from `index` on. The lanes outside the span are zero."""
    vector = Vector(array.dtype, part.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = context.get_value_type(vector)
        pointer = builder.bitcast(address(context, builder, array, *values[:2]), result.as_pointer())
        slot = cgutils.alloca_once(builder, result)
        # Not every processor has a fast masked load.
        with builder.if_else(builder.icmp_signed(">=", values[2], INT64(part.lanes))) as (whole, partial):
            with whole:
                builder.store(builder.load(pointer, align=1), slot)
            with partial:
                name, mask = f"llvm.masked.load.{suffix(result)}.p0", _inside(builder, values[2], part.lanes)
                builder.store(call(builder, name, result, pointer, INT32(1), mask, result(None)), slot)
        return builder.load(slot)

    return vector(array, types.int64, part), generate


def _store_masked(builder: Any, value: Any, pointer: Any, count: Any) -> None:
    mask = _inside(builder, count, value.type.count)
    call(builder, f"llvm.masked.store.{suffix(value.type)}.p0", ir.VoidType(), value, pointer, INT32(1), mask)


def _store_by_halves(builder: Any, value: Any, pointer: Any, count: Any) -> None:
    """One plain store for each bit of `count`. The branches go the same way for every row."""
    while half := value.type.count // 2:
        low, high = (
            builder.shuffle_vector(value, value, ir.VectorType(INT32, half)(list(range(first, first + half))))
            for first in (0, half)
        )
        pointer, fits = builder.bitcast(pointer, low.type.as_pointer()), builder.icmp_signed(">=", count, INT64(half))
        before = builder.block
        with builder.if_then(fits):
            builder.store(low, pointer, align=1)
            after, rest, stored = builder.gep(pointer, [INT64(1)]), builder.sub(count, INT64(half)), builder.block
        value, pointer, count = (
            _either(builder, {before: old, stored: new}) for old, new in ((low, high), (pointer, after), (count, rest))
        )


def _either(builder: Any, by_block: dict[Any, Any]) -> Any:
    joined = builder.phi(next(iter(by_block.values())).type)
    for block, value in by_block.items():
        joined.add_incoming(value, block)
    return joined


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any, part: Any) -> Any:
    """Write the lanes inside the span from `index` on, rounding float64 if the array is narrower."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        stored = context.get_value_type(Vector(array.dtype, part.lanes))
        value = values[2] if vector.dtype == array.dtype else builder.fptrunc(values[2], stored)
        pointer = builder.bitcast(address(context, builder, array, *values[:2]), stored.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", values[3], INT64(part.lanes))) as (whole, partial):
            with whole:
                builder.store(value, pointer, align=1)
            with partial:
                # Without AVX-512, a masked store may cost as much as dozens of plain ones.
                (_store_masked if has_avx512() else _store_by_halves)(builder, value, pointer, values[3])

    return types.void(array, types.int64, vector, part), generate


@intrinsic
def prefetch(typing: Any, array: Any, index: Any, part: Any) -> Any:
    """Start fetching what `load` would read. Any index is safe."""
    size = array.dtype.bitwidth // 8

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def fetch(offset: Any) -> None:
            pointer = address(context, builder, array, values[0], builder.add(values[1], offset))
            pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
            call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(3), INT32(1))

        last = builder.sub(values[2], INT64(1))
        fetch(INT64(0))
        for lane in map(INT64, range(_CACHE_LINE // size, part.lanes, _CACHE_LINE // size)):
            fetch(builder.select(builder.icmp_signed("<", lane, last), lane, last))
        with builder.if_then(builder.icmp_signed("<", values[2], INT64(part.lanes))):
            fetch(last)  # such rows do not start on a cache line

    return types.void(array, types.int64, part), generate


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    vector = common_vector(chosen, other)
    assert vector is not None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        options = (as_vector(context, builder, v, t, vector) for v, t in zip(values[1:], (chosen, other)))
        return builder.select(values[0], *options)

    return vector(mask, chosen, other), generate


@intrinsic
def widen(typing: Any, vector: Any) -> Any:
    """As float64."""
    wide = Vector(types.float64, vector.lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return values[0] if vector == wide else builder.fpext(values[0], context.get_value_type(wide))

    return wide(vector), generate


def lanewise(build: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda typing, vector: (vector(vector), lambda _, builder, __, values: build(builder, values[0])))


def _library(name: str) -> Callable[[Any, Any], Any]:
    return lambda builder, x: call(builder, f"llvm.{name}.{suffix(x.type)}", x.type, x)


def _extreme(symbol: str) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b = values
        return builder.select(
            builder.or_(builder.fcmp_ordered(symbol, a, b), builder.fcmp_unordered("uno", a, a)), a, b
        )

    return intrinsic(lambda typing, a, b: (a(a, b), generate))


def _reduction(build: Callable[[Any, Any], Any]) -> Any:
    return intrinsic(lambda typing, vector: (vector.dtype(vector), lambda _, builder, __, xs: build(builder, xs[0])))


def _total(builder: Any, x: Any) -> Any:
    name = f"llvm.vector.reduce.fadd.{suffix(x.type)}"
    return call(builder, name, x.type.element, x.type.element(-0.0), x, fastmath=["reassoc"])


def _largest(builder: Any, x: Any) -> Any:
    return call(builder, f"llvm.vector.reduce.fmax.{suffix(x.type)}", x.type.element, x, fastmath=["nnan"])


def _any(builder: Any, mask: Any) -> Any:
    return call(builder, f"llvm.vector.reduce.or.{suffix(mask.type)}", mask.type.element, mask)


absolute, sqrt = lanewise(_library("fabs")), lanewise(_library("sqrt"))
maximum, minimum = _extreme(">"), _extreme("<")  # both pass a NaN on
total, any_lane = _reduction(_total), _reduction(_any)
largest = _reduction(_largest)  # of lanes that are not NaN
