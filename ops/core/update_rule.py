"""An optimizer's step for one element, as a formula that every device's kernel is made from."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from symrt.ops.core import formula
from symrt.ops.core.catch_up import CatchUp
from symrt.ops.core.formula import Expr

# The formula's arguments. The three settings may change on every step, so they are not constants.
WEIGHT, GRAD, LR, WD, RESCALE_GRAD, ROW_MEAN = map(formula.argument, range(6))
FIRST_STATE = 6


def state(number: int) -> Expr:
    return formula.argument(FIRST_STATE + number)


@dataclass(frozen=True)
class UpdateRule:
    results: tuple[Expr, ...]  # the new weight, then each new state
    lazy: bool  # a row_sparse gradient leaves the other rows alone
    lazy_needs_sparse_weight: bool = False
    # If given, ROW_MEAN is this formula's mean over the row, and each state has one value a row.
    row_mean_of: Expr | None = None
    catch_up: CatchUp | None = None  # what its steps with no gradient add up to, if that has a closed form

    @functools.cached_property
    def ignores_zeros(self) -> bool:
        """Whether, with no decay, a gradient of zero leaves the weight and the states as they are."""
        known = {GRAD: _ZERO, WD: _ZERO}
        if self.row_mean_of is not None and _simplified(self.row_mean_of, known) is _ZERO:
            known[ROW_MEAN] = _ZERO
        unchanged = (WEIGHT, *map(state, range(len(self.results) - 1)))
        return tuple(_simplified(result, known) for result in self.results) == unchanged


_ZERO = formula.constant(0)


def _simplified(expr: Expr, known: dict[Expr, Expr]) -> Expr:
    """`expr` with the `known` values put in, and whatever their zeros cancel taken out."""
    done = dict(known)
    for part in formula.parts((expr,)):
        if part not in done:
            done[part] = _without_zeros(part.name, *(done[o] for o in part.operands)) if part.operands else part
    return done[expr]


def _without_zeros(name: str, *operands: Expr) -> Expr:
    first, last = operands[0], operands[-1]
    if (name == "multiply" and _ZERO in operands) or (name in ("divide", "negative") and first is _ZERO):
        return _ZERO
    if name in ("add", "subtract") and last is _ZERO:
        return first
    if name == "add" and first is _ZERO:
        return last
    if name in ("maximum", "minimum") and first is _ZERO and last.name == "constant":
        return _ZERO if (last.value <= 0 if name == "maximum" else last.value >= 0) else last
    return formula.apply(name, *operands)
