"""What any number of steps with no gradient do to a row, in closed form.

Each such step multiplies a few quantities of the row by a small matrix, which depends on that step's rates alone. So
the product of the matrices since a row's last step says all that it has missed, under any schedule.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from symrt.ops.core import formula
from symrt.ops.core.formula import Expr, Operand

Matrix = Mapping[tuple[int, int], Expr]  # the entries that can be other than 0, in a step and in any product of steps

MOST_ERROR = 1e-4


@dataclass(frozen=True)
class CatchUp:
    """Three formulas. The first two only add, multiply and divide, and run in float64 once for a row or a step."""

    identity: tuple[float, ...]  # the entries of the product of no steps
    advanced: tuple[Expr, ...]  # a product's entries after one more step, from its entries, lr and wd
    factors: tuple[Expr, ...]  # from the entries of two products, the earlier first, that together span a row's gap
    results: tuple[Expr, ...]  # the weight and the states that move, from those and then the factors
    takes_decay: bool  # it also holds if wd is not 0
    error: float  # the most by which the weight's move can be off, as a share of that move

    @property
    def entries(self) -> int:
        return len(self.identity)


def closed_form(
    step: Mapping[tuple[int, int], Operand],
    rates: tuple[Expr, Expr],
    arrays: Sequence[Expr],
    results: Callable[[Matrix], Sequence[Expr]],
    takes_decay: bool,
    error: float,
) -> CatchUp:
    """`step` is one step's matrix, in terms of `rates`. `results` gives the new `arrays` from a product of those."""
    count = len(step)

    def arguments(first: int) -> Matrix:
        return {place: formula.argument(first + i) for i, place in enumerate(step)}

    own_rates = {rate: formula.argument(count + i) for i, rate in enumerate(rates)}
    one_step = {place: formula.substitute(formula.constant(entry), own_rates) for place, entry in step.items()}
    advanced = tuple(_product(one_step, arguments(0)).values())

    # The entries are numbered after the arrays' arguments, until the formula has been cut in two.
    first = max(formula.arguments_used(*arrays)) + 1
    whole = tuple(results(_product(arguments(first + count), arguments(first))))
    factors = _largest_without(whole, arrays)
    renamed = {part: formula.argument(i) for i, part in enumerate((*arrays, *factors))}
    return CatchUp(
        tuple(float(row == column) for row, column in step),
        advanced,
        tuple(formula.renumber(factor, range(first, first + 2 * count)) for factor in factors),
        tuple(formula.substitute(result, renamed) for result in whole),
        takes_decay,
        error,
    )


def _product(later: Matrix, earlier: Matrix) -> Matrix:
    terms: dict[tuple[int, int], list[Expr]] = {place: [] for place in later}
    for (row, middle), left in later.items():
        for (other, column), right in earlier.items():
            if middle == other:
                terms[row, column].append(left * right)
    return {place: functools.reduce(operator.add, own) for place, own in terms.items()}


def _largest_without(results: tuple[Expr, ...], arrays: Sequence[Expr]) -> list[Expr]:
    """The largest parts of `results`, constants aside, that are the same for a whole row."""
    varying, found = set(arrays), dict[Expr, None]()
    for part in formula.parts(results):
        if not varying.isdisjoint(part.operands):
            varying.add(part)
            found.update({one: None for one in part.operands if one not in varying and one.name != "constant"})
    return list(found)
