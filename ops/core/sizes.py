"""Sizes that are symbols: a batch's rows, its stored entries and its distinct rows.

A `Size` stands in a shape wherever an int can, and does the arithmetic that shape rules need. It equals only what it
is written as, so a graph that is compiled for it is right for every value. Code that needs the number itself raises
`NumberNeeded`, and the graph is then compiled with that number instead.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

from symrt.ops.core import formula
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.formula import Expr

_serial_numbers = itertools.count()


class Dimension:
    """One symbol. `estimate` guides choices that change only the speed.

    One with no `conditions` is set by an instruction while a program runs, and is at most each size in `at_most`.
    One with `conditions` is set by the caller, and is at least 1. The graph is right while each of them is at least 0.
    """

    __slots__ = ("at_most", "conditions", "estimate", "name", "number")

    def __init__(self, name: str, estimate: int, at_most: tuple[Any, ...] = (), is_given: bool = False) -> None:
        self.name, self.estimate, self.at_most, self.number = name, estimate, at_most, next(_serial_numbers)
        self.conditions: set[Size] | None = set() if is_given else None

    @property
    def size(self) -> Any:
        return Size({(self,): 1})


Term = tuple[Dimension, ...]  # a product of symbols, in the order of their numbers


class NumberNeeded(Exception):
    """A size cannot stay a symbol."""

    def __init__(self, size: Size) -> None:
        super().__init__(f"the size {size} is needed as a number")
        self.dimensions = dimensions_in(size)


class Size:
    """A sum of products of symbols, with whole coefficients. Arithmetic that leaves no symbol gives an int."""

    __slots__ = ("_hash", "terms")
    __array_ufunc__ = None

    def __init__(self, terms: dict[Term, int]) -> None:
        self.terms, self._hash = terms, hash(frozenset(terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return type(other) is Size and self.terms == other.terms

    def __repr__(self) -> str:
        def written(term: Term, factor: int) -> str:
            return "*".join([str(factor)] * (factor != 1 or not term) + [dimension.name for dimension in term])

        return "+".join(itertools.starmap(written, self.terms.items())).replace("+-", "-")

    def evaluate(self, value_of: Callable[[Dimension], Any]) -> Any:
        return sum([math.prod(map(value_of, term), start=factor) for term, factor in self.terms.items()])

    def __add__(self, other: Any) -> Any:
        if (terms := _terms(other)) is None:
            return formula.constant(self) + other
        return _simplest(self.terms | {term: self.terms.get(term, 0) + factor for term, factor in terms.items()})

    def __mul__(self, other: Any) -> Any:
        if (terms := _terms(other)) is None:
            return formula.constant(self) * other
        products: dict[Term, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), terms.items()):
            term = tuple(sorted(left + right, key=lambda dimension: dimension.number))
            products[term] = products.get(term, 0) + a * b
        return _simplest(products)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __floordiv__(self, other: Any) -> Any:
        """Only a division that is exact for every value can be written."""
        terms, quotient = _terms(other) or {}, {}
        if len(terms) != 1 or other == 0:
            return 1 if self == other else int(self) // other
        ((divisors, by),) = terms.items()
        for term, factor in self.terms.items():
            rest = list(term)
            if factor % by or any(term.count(divisor) < divisors.count(divisor) for divisor in divisors):
                raise NumberNeeded(self)
            for divisor in divisors:
                rest.remove(divisor)
            quotient[tuple(rest)] = factor // by
        return _simplest(quotient)

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __truediv__(self, other: Any) -> Expr:
        return formula.constant(self) / other

    def __rtruediv__(self, other: Any) -> Expr:
        return other / formula.constant(self)

    def _as_number(self, *_: Any) -> Any:
        raise NumberNeeded(self)

    __index__ = __int__ = __float__ = __rfloordiv__ = __rmod__ = __pow__ = _as_number

    def __ge__(self, other: Any) -> bool:
        return _is_never_negative(self - other)

    def __gt__(self, other: Any) -> bool:
        return _is_never_negative(self - other - 1)

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __le__(self, other: Any) -> bool:
        return not self > other


def _terms(value: Any) -> dict[Term, int] | None:
    if type(value) is Size:
        return value.terms
    return {(): int(value)} if hasattr(value, "__index__") else None


def _simplest(terms: dict[Term, int]) -> Any:
    terms = {term: factor for term, factor in terms.items() if factor}
    return Size(terms) if any(terms) else terms.get((), 0)


def _is_never_negative(size: Any) -> bool:
    """Where the answer depends on the values, it is that for the estimates, and becomes a condition of the graph."""
    if type(size) is not Size:
        return bool(size >= 0)
    for answer, claim in ((True, size), (False, -1 - size)):
        grows = all(factor > 0 for term, factor in claim.terms.items() if term)
        if grows and claim.evaluate(lambda dimension: int(dimension.conditions is not None)) >= 0:
            return answer
    answer = estimate(size) >= 0
    for dimension in dimensions_in(size):
        if dimension.conditions is None:
            raise NumberNeeded(size)
        dimension.conditions.add(size if answer else -1 - size)
    return answer


def estimate(size: Any) -> int:
    """A likely value of a size or an int."""
    return size.evaluate(lambda dimension: dimension.estimate) if type(size) is Size else size


def symbol_of(size: Any) -> Dimension | None:
    """The symbol that a size is, if it is nothing more."""
    if type(size) is not Size or len(size.terms) != 1:
        return None
    ((term, factor),) = size.terms.items()
    return term[0] if (len(term), factor) == (1, 1) else None


def is_one(size: Any) -> bool:
    """Elsewhere a symbol never counts as 1. This is for the few operators whose meaning changes if it is."""
    return bool(size <= 1 and size >= 1)


def _sizes_in(value: Any) -> Iterator[Size]:
    kind = type(value)
    if kind is Size:
        yield value
    elif kind is Expr:
        yield from (part.value for part in formula.parts((value,)) if type(part.value) is Size)
    elif kind is Attrs or isinstance(value, tuple | list):
        for item in vars(value).values() if kind is Attrs else value:
            if type(item) is not int:
                yield from _sizes_in(item)


def dimensions_in(value: Any) -> list[Dimension]:
    """The symbols in a size, a shape, a formula or attributes, or in a sequence of those."""
    return list({dimension: None for size in _sizes_in(value) for term in size.terms for dimension in term})


def substitute(value: Any, value_of: Callable[[Dimension], Any]) -> Any:
    """A size, a shape, a formula or attributes, with each symbol replaced."""
    kind = type(value)
    if kind is Size:
        return value.evaluate(value_of)
    if kind is Attrs:
        return Attrs({name: substitute(item, value_of) for name, item in vars(value).items()})
    if kind is Expr:
        replacements = {formula.constant(size): formula.constant(size.evaluate(value_of)) for size in _sizes_in(value)}
        return formula.substitute(value, replacements) if replacements else value
    if isinstance(value, tuple):
        return getattr(kind, "_make", tuple)([substitute(item, value_of) for item in value])
    return value
