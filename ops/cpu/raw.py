"""Addresses, atomic words and calls through pointers, for a kernel's entry point and for the replay loop."""

from __future__ import annotations

import platform
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from symrt.ops.cpu.traced import call

INT32, INT64 = ir.IntType(32), ir.IntType(64)

# A NumPy array object starts with Python's header, its data's address, its rank and its shape's address.
# NumPy's binary interface fixes that order.
_DATA, _SHAPE = object.__basicsize__, object.__basicsize__ + 16


def _at(builder: Any, address: Any, offset: int = 0, kind: Any = INT64) -> Any:
    # In `record + 8 * i`, LLVM may take `8 * i` for the pointer, and then delete the case i = 0 as a use of null.
    # This attribute forbids that. llvmlite's own `add` does not know it.
    set.add(builder.function.attributes, "null_pointer_is_valid")
    return builder.inttoptr(builder.add(address, INT64(offset)), kind.as_pointer())


def _of_one(build: Callable[[Any, Any], Any], result: Any = types.int64) -> Any:
    return intrinsic(lambda typing, a: (result(types.int64), lambda _, builder, __, xs: build(builder, *xs)))


def _of_two(build: Callable[[Any, Any, Any], Any]) -> Any:
    signature = types.int64(types.int64, types.int64)
    return intrinsic(lambda typing, a, b: (signature, lambda _, builder, __, xs: build(builder, *xs)))


def _data(builder: Any, holder: Any) -> Any:
    return builder.load(_at(builder, builder.load(_at(builder, holder)), _DATA))


def _poke(builder: Any, address: Any, value: Any) -> Any:
    builder.store(value, _at(builder, address))
    return value


def _publish(builder: Any, address: Any, value: Any) -> Any:
    builder.store_atomic(value, _at(builder, address), "release", 8)
    return value


peek = _of_one(lambda builder, address: builder.load(_at(builder, address)))
peek_int32 = _of_one(lambda builder, address: builder.sext(builder.load(_at(builder, address, 0, INT32)), INT64))
peek_float = _of_one(lambda builder, address: builder.load(_at(builder, address, 0, ir.DoubleType())), types.float64)
poke = _of_two(_poke)
data_address = _of_one(_data)  # of the NumPy array that the word at an address refers to

# For words that threads share. The last two return the old value.
observe = _of_one(lambda builder, address: builder.load_atomic(_at(builder, address), "acquire", 8))
publish = _of_two(_publish)
fetch_add = _of_two(lambda builder, address, value: builder.atomic_rmw("add", _at(builder, address), value, "seq_cst"))
exchange = _of_two(lambda builder, address, value: builder.atomic_rmw("xchg", _at(builder, address), value, "seq_cst"))


@intrinsic
def array_at(typing: Any, holder: Any, dtype: Any) -> Any:
    """The flat NumPy array that the word at `holder` refers to."""
    array = types.Array(dtype.instance_type, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shape = builder.load(_at(builder, builder.load(_at(builder, values[0])), _SHAPE))
        element = context.get_data_type(array.dtype)
        size, result = INT64(context.get_abi_sizeof(element)), context.make_array(array)(context, builder)
        data = _at(builder, _data(builder, values[0]), 0, element)
        length = builder.load(_at(builder, shape))
        context.populate_array(result, data=data, shape=[length], strides=[size], itemsize=size, meminfo=None)
        return result._getvalue()

    return array(types.int64, dtype), generate


@intrinsic
def call_kernel(typing: Any, function: Any, start: Any, stop: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, error = (cgutils.alloca_once(builder, INT64) for _ in range(2))
        kind = ir.FunctionType(INT32, [result.type, error.type, INT64, INT64, INT64])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), [result, error, *values[1:]])
        return builder.load(result)

    return types.int64(types.int64, types.int64, types.int64, types.int64), generate


def _call_lock(builder: Any, function: Any, lock: Any, *flags: Any) -> Any:
    kind = ir.FunctionType(INT32 if flags else ir.VoidType(), [INT64, *(flag.type for flag in flags)])
    builder.call(builder.inttoptr(function, kind.as_pointer()), [lock, *flags])
    return lock


# These take the address of Python's own function for it, which works on every system, and without the interpreter.
acquire_lock = _of_two(lambda builder, function, lock: _call_lock(builder, function, lock, INT32(1)))
release_lock = _of_two(_call_lock)


@intrinsic
def pause(typing: Any) -> Any:
    """Tell the processor that this is a waiting loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if platform.machine().lower() in ("x86_64", "amd64"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@intrinsic
def give_way(typing: Any) -> Any:
    """Let any other thread have the core."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if sys.platform != "win32":
            call(builder, "sched_yield", INT32)

    return types.void(), generate
