"""An optimizer's step for one element, as a formula that every device's kernel is made from."""

from __future__ import annotations

from dataclasses import dataclass

from symrt.ops.core import formula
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
    plain_descent: bool = False  # with no decay the step is `weight -= lr * rescale_grad * grad`
