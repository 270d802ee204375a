"""Scalar formulas. Each is written once, as a Python function of `Expr`s, and then run on arrays or printed as code."""

from __future__ import annotations

import functools
import numbers
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Union

from symrt.ops.core.primitives import PRIMITIVES

Operand = Union["Expr", float]


def _operator(name: str, reflected: bool = False) -> Callable[[Expr, Operand], Expr]:
    return lambda a, b: apply(name, b, a) if reflected else apply(name, a, b)


class Expr:
    """A primitive applied to expressions, or a leaf: "argument" number `value`, or the "constant" `value`.

    Equal expressions are one object. A comparison gives a mask, which only `where`, `&`, `|` and `~` take.
    """

    __slots__ = ("__weakref__", "name", "operands", "value")
    __array_ufunc__ = None

    def __init__(self, name: str, operands: tuple[Expr, ...], value: Any) -> None:
        self.name, self.operands, self.value = name, operands, value

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")

    def __neg__(self) -> Expr:
        return apply("negative", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __invert__(self) -> Expr:
        return apply("logical_not", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula cannot branch on a value; use where()")


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Expr] = weakref.WeakValueDictionary()


def _intern(name: str, operands: tuple[Expr, ...] = (), value: Any = None) -> Expr:
    # A number is told by its text, in which -0.0 is not 0.0. Anything else is a symbolic size.
    key = repr(value) if isinstance(value, numbers.Number) else value
    if (known := _interned.get((name, operands, key))) is not None:
        return known
    return _interned.setdefault((name, operands, key), Expr(name, operands, value))


@functools.cache
def argument(number: int) -> Expr:
    return _intern("argument", value=number)


def constant(value: Any) -> Expr:
    """A number, or a symbolic size, as a formula."""
    return value if isinstance(value, Expr) else _intern("constant", value=value)


def apply(name: str, *operands: Operand) -> Expr:
    return _intern(name, tuple(map(constant, operands)))


def __getattr__(name: str) -> Callable[..., Expr]:
    """Every primitive is a function of this module: `formula.exp(x)`, `formula.where(x > 0, x, 0)`."""
    if name not in PRIMITIVES:
        raise AttributeError(name)
    return functools.partial(apply, name)


def indicator(mask: Expr) -> Expr:
    return apply("where", mask, 1, 0)


def trace(function: Callable[..., Operand], arity: int) -> Expr:
    return constant(function(*map(argument, range(arity))))


def substitute(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    done = dict(replacements)
    for part in parts((expr,)):
        if part not in done:
            done[part] = apply(part.name, *(done[o] for o in part.operands)) if part.operands else part
    return done[expr]


def renumber(expr: Expr, order: Sequence[int]) -> Expr:
    """`expr` with argument `order[i]` as argument `i`."""
    moved = {argument(old): argument(new) for new, old in enumerate(order) if old != new}
    return substitute(expr, moved) if moved else expr


@functools.lru_cache(4096)
def parts(results: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """Each distinct subexpression, operands first."""
    seen: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        if expr not in seen:
            for operand in expr.operands:
                visit(operand)
            seen[expr] = None

    for result in results:
        visit(result)
    return tuple(seen)


def arguments_used(*results: Expr) -> list[int]:
    return sorted(part.value for part in parts(results) if part.name == "argument")


def operation_count(*results: Expr) -> int:
    return sum(bool(part.operands) for part in parts(results))


def is_printable(language: str, *results: Expr) -> bool:
    return all(getattr(PRIMITIVES[part.name], language) for part in parts(results) if part.operands)


@dataclass(frozen=True)
class Code:
    """A formula as straight-line code over the arguments x0, x1, ... and the constants c0, c1, ...

    Constants are left for the caller to pass in, so that changing one compiles nothing.
    """

    assignments: Sequence[tuple[str, str]]
    results: Sequence[str]
    constants: Sequence[float]


def print_code(language: str, *results: Expr) -> Code:
    """`language` is "vector" (Python for the CPU's kernels) or "c"."""
    names: dict[Expr, str] = {}
    assignments: list[tuple[str, str]] = []
    constants: list[float] = []
    for part in parts(results):
        if part.name == "argument":
            names[part] = f"x{part.value}"
        elif part.name == "constant":
            names[part] = f"c{len(constants)}"
            constants.append(part.value)
        else:
            names[part] = f"t{len(assignments)}"
            template = getattr(PRIMITIVES[part.name], language)
            assignments.append((names[part], template.format(*(names[o] for o in part.operands))))
    return Code(assignments, [names[result] for result in results], constants)
