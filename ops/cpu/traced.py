"""Numbers, vectors, arrays and loops that write LLVM's instructions as Python runs through them.

A traced function is plain Python over these. It runs once, at compile time, so its own `if` and `for` choose and repeat
code, while `when` and `loop` are the branches and loops of the machine code. The vectors are LLVM's generic ones, so
any processor runs them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, Union

import numpy as np
from llvmlite import ir

Operand = Union["Traced", float]

BOOL, INT32, INT64, FLOAT64 = map(np.dtype, ("bool", "int32", "int64", "float64"))

_BUILDER: ContextVar[Any] = ContextVar("builder")
builder = _BUILDER.get

new_to_numba: list[Callable[..., Any]] = []  # intrinsics.py empties it


def inlined(function: Callable[..., Any]) -> Any:
    """Marks a traced function that Numba's kernels may call. A parameter that is annotated `int` takes a constant."""
    new_to_numba.append(function)
    return function


@contextlib.contextmanager
def tracing(into: Any) -> Iterator[None]:
    token = _BUILDER.set(into)
    try:
        yield
    finally:
        _BUILDER.reset(token)


def llvm_type(dtype: np.dtype, lanes: int = 0) -> Any:
    if dtype.kind == "f":
        element = ir.DoubleType() if dtype == FLOAT64 else ir.FloatType()
    else:
        element = ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def _arithmetic(on_integers: str, on_floats: str = "", reflected: bool = False) -> Callable[[Traced, Operand], Traced]:
    def apply(a: Traced, b: Operand) -> Traced:
        left, right = alike(b, a) if reflected else alike(a, b)
        if left.dtype.kind == "f":
            instruction, flags = on_floats, ["contract"]  # a product and a sum may round once
        else:  # sums of indices never overflow, and LLVM makes better loops if it knows that
            instruction, flags = on_integers, ["nsw"] * (on_integers in ("add", "sub", "mul") and not left.lanes)
        return Traced(getattr(builder(), instruction)(left.ir, right.ir, flags=flags), left.dtype)

    return apply


def _comparison(symbol: str) -> Callable[[Traced, Any], Any]:
    def apply(a: Traced, b: Operand) -> Traced:
        left, right = alike(a, b)
        on_floats = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        compare = on_floats if left.dtype.kind == "f" else builder().icmp_signed
        return Traced(compare(symbol, left.ir, right.ir), BOOL)

    return apply


class Traced:
    """A number or, if it has `lanes`, a vector. `/` is for floats, and `//` and `%` for ints that are not negative."""

    def __init__(self, value: Any, dtype: np.dtype) -> None:
        self._value, self.dtype, self.lanes = value, dtype, getattr(value.type, "count", 0)

    @property
    def ir(self) -> Any:
        return self._value

    __add__, __radd__ = _arithmetic("add", "fadd"), _arithmetic("add", "fadd", reflected=True)
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", reflected=True)
    __mul__, __rmul__ = _arithmetic("mul", "fmul"), _arithmetic("mul", "fmul", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", reflected=True)
    __floordiv__, __mod__, __lshift__, __rshift__ = map(_arithmetic, ("udiv", "urem", "shl", "ashr"))
    __and__, __or__ = map(_arithmetic, ("and_", "or_"))
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

    def __neg__(self) -> Traced:
        return Traced(builder().fneg(self.ir), self.dtype)

    def __invert__(self) -> Traced:
        return Traced(builder().not_(self.ir), self.dtype)

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known until the kernel runs; use when() or where()")

    def view(self, dtype: np.dtype) -> Traced:
        """The same bits as another type."""
        return Traced(builder().bitcast(self.ir, llvm_type(dtype, self.lanes)), dtype)


class Mutable(Traced):
    """A value that `set` and `+=` change for the rest of a loop, or after a branch."""

    def __init__(self, first: Traced | int) -> None:
        value = first if isinstance(first, Traced) else convert(first, INT64)
        super().__init__(value.ir, value.dtype)
        self._slot = allocate(self._value.type)
        self.set(value)

    @property
    def ir(self) -> Any:
        return builder().load(self._slot)

    def set(self, value: Operand) -> None:
        builder().store(convert(value, self.dtype, self.lanes).ir, self._slot)

    def __iadd__(self, other: Operand) -> Mutable:
        self.set(self + other)
        return self


class Pointer:
    """Where flat memory starts. Nothing checks an index, and a negative one does not count from the end."""

    def __init__(self, pointer: Any, dtype: np.dtype) -> None:
        self.ir, self.dtype = pointer, dtype

    def address(self, index: Operand) -> Any:
        return builder().gep(self.ir, [convert(index, INT64).ir])

    def __getitem__(self, index: Operand) -> Traced:
        return Traced(builder().load(self.address(index)), self.dtype)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        builder().store(convert(value, self.dtype).ir, self.address(index))


class Span(NamedTuple):
    """How many of a vector's `lanes` lie inside an array. A larger `length` means all of them."""

    length: Any
    lanes: int


def convert(value: Operand, dtype: np.dtype, lanes: int = 0) -> Traced:
    """As C would convert it. With `lanes`, a number is repeated in each."""
    if not isinstance(value, Traced):
        value = Traced(llvm_type(dtype)(float(value) if dtype.kind == "f" else int(value)), dtype)
    elif dtype == BOOL and value.dtype != BOOL:
        value = value != 0
    elif value.dtype != dtype:
        value = Traced(
            getattr(builder(), _conversion(value.dtype, dtype))(value.ir, llvm_type(dtype, value.lanes)), dtype
        )
    if value.lanes or not lanes:
        return value
    unset = llvm_type(dtype, lanes)(ir.Undefined)
    first = builder().insert_element(unset, value.ir, llvm_type(INT32)(0))
    return Traced(builder().shuffle_vector(first, unset, llvm_type(INT32, lanes)(None)), dtype)


def _conversion(given: np.dtype, wanted: np.dtype) -> str:
    is_narrower = wanted.itemsize < given.itemsize
    if given.kind == "f" and wanted.kind == "f":
        return "fptrunc" if is_narrower else "fpext"
    if given.kind == "f":
        return "fptosi" if wanted.kind == "i" else "fptoui"
    if wanted.kind == "f":
        return "sitofp" if given.kind == "i" else "uitofp"
    return "trunc" if is_narrower else "sext" if given.kind == "i" else "zext"


def alike(*operands: Operand) -> list[Traced]:
    """In one type. A number takes that of a vector that it meets. Other numbers combine as they do in Numba."""
    vectors = {(one.dtype, one.lanes) for one in operands if isinstance(one, Traced) and one.lanes}
    if len(vectors) > 1:
        raise TypeError(f"vectors of different types cannot be combined: {vectors}")
    if vectors:
        dtype, lanes = vectors.pop()
        return [convert(one, dtype, lanes) for one in operands]
    dtype, *others = {one.dtype if isinstance(one, Traced) else np.dtype(type(one)) for one in operands}
    if others or dtype.kind in "iu":
        dtype = FLOAT64 if any(one.kind == "f" for one in (dtype, *others)) else INT64
    return [convert(one, dtype) for one in operands]


def allocate(kind: Any, count: int | None = None) -> Any:
    """Room on the stack, made once however often a loop comes here."""
    with builder().goto_entry_block():
        return builder().alloca(kind, count)


def call(into: Any, name: str, result: Any, *operands: Any, **options: Any) -> Any:
    """A function of LLVM's or of the C library, on LLVM's own values."""
    if name not in into.module.globals:
        ir.Function(into.module, ir.FunctionType(result, [operand.type for operand in operands]), name)
    return into.call(into.module.globals[name], operands, **options)


def when(condition: Operand) -> Any:
    """`with when(condition):` is an `if`."""
    return builder().if_then(convert(condition, BOOL).ir)


def branches(condition: Operand) -> Any:
    """`with branches(condition) as (then, otherwise):` is an `if` with an `else`. Each of the two needs a `with`."""
    return builder().if_else(convert(condition, BOOL).ir)


def loop(start: Traced | int, stop: Traced | int, step: int = 1) -> Iterator[Traced]:
    """`for i in loop(start, stop):` is a loop over a range. If `stop` is a `Mutable`, the body may bring it closer."""
    into, counter = builder(), Mutable(convert(start, INT64))
    test = into.append_basic_block()
    into.branch(test)
    into.position_at_end(test)
    index = Traced(counter.ir, INT64)
    with when(index < stop):
        yield index
        counter.set(index + step)
        into.branch(test)
