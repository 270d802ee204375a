"""The kernel that checks labels and sample weights."""

from __future__ import annotations

import numpy as np

from symrt.ops.cpu.compiler import Reals, helper
from symrt.ops.cpu.simd import at


@helper
def is_allowed(value: float, low: float, high: float, classes: int, ignored: float) -> bool:
    is_class = (value >= 0) & (value < classes) & (value == np.floor(value))
    return (value == ignored) | (is_class if classes else (value >= low) & (value <= high))


def check_values(
    start: int,
    stop: int,
    values: Reals,
    low: float,
    high: float,
    classes: int,
    ignored: float,
    weights: Reals,
    values_a_weight: int,
) -> int:
    """As `_check_values`. Returns whether a value is refused. The weights are read only if one might be."""
    are_allowed = True
    for i in range(start, stop):
        are_allowed &= is_allowed(at(values, i), low, high, classes, ignored)
    if are_allowed or not values_a_weight:
        return int(not are_allowed)
    for i in range(start, stop):
        if not is_allowed(at(values, i), low, high, classes, ignored) and at(weights, i // values_a_weight) != 0:
            return 1
    return 0
