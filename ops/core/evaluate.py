"""Formulas run on whole arrays, one array operation at a time: the reference for every generated kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from symrt.ops.core import formula
from symrt.ops.core.formula import Expr
from symrt.ops.core.primitives import array_function
from symrt.storage.device import Array, Device
from symrt.storage.dtypes import BOOL, FLOAT16, FLOAT32, UINT8


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype in which arithmetic on `dtype` is done."""
    return {FLOAT16: FLOAT32, BOOL: UINT8}.get(dtype, dtype)


def _typed_constant(value: float, dtype: np.dtype) -> Any:
    if dtype.kind != "f" and not (float(value).is_integer() and abs(value) < 2**63):
        return np.float64(value)  # the formula continues in floating point, and its result is truncated
    with np.errstate(all="ignore"):
        return np.array(value if dtype.kind == "f" else int(value)).astype(dtype)[()]


@functools.lru_cache(4096)
def evaluator(results: tuple[Expr, ...], dtype: np.dtype, device: Device) -> Callable[..., list[Array]]:
    """A function from the formula's arguments, arrays or NumPy scalars of `dtype`, to its results."""
    working = working_dtype(dtype)
    parts = formula.parts(results)
    register = {part: i for i, part in enumerate(parts)}
    start = [_typed_constant(part.value, working) if part.name == "constant" else None for part in parts]
    loads = [(register[part], part.value) for part in parts if part.name == "argument"]
    steps = [
        (register[part], array_function(part.name, device), [register[operand] for operand in part.operands])
        for part in parts
        if part.operands
    ]
    answers = [register[result] for result in results]
    widen = working != dtype

    def evaluate(*arguments: Array) -> list[Array]:
        registers = start.copy()
        for target, number in loads:
            registers[target] = arguments[number].astype(working) if widen else arguments[number]
        for target, function, operands in steps:
            registers[target] = function(*[registers[i] for i in operands])
        return [registers[i] for i in answers]

    return evaluate
