"""Arithmetic on two operands."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from tools.differential.expected import Array
from tools.differential.families.arithmetic import IN_PLACE

_FUNCTIONS = {"sparse.add": "add", "sparse.subtract": "sub", "sparse.multiply": "mul", "sparse.divide": "truediv"}


def expect(case: dict[str, Any], mxnet: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    (left_form, left), (right_form, right) = case["operands"]
    is_in_place = case["title"] in IN_PLACE
    name = _FUNCTIONS.get(case["title"], case["title"][is_in_place:])
    if name in ("mod", "modulo"):
        values = np.where(right == 0, 0, np.mod(left, right))
    else:
        values = (getattr(operator, name, None) or getattr(np, name))(left, right)
    values = values.astype(np.result_type(left, right))
    if name == "truediv" and np.shape(left) == values.shape and _keeps_zeros(case):
        is_stored = left != 0 if left_form == "csr" else left.any(axis=tuple(range(1, left.ndim)), keepdims=True)
        values = np.where(is_stored, values, 0)
    stored, stype = None, None
    if left_form == right_form == "csr" and left.shape == right.shape and name in ("add", "sub", "mul"):
        stored = (operator.and_ if name == "mul" else operator.or_)(left != 0, right != 0)
    if name in ("pow", "power") and right_form == "number" and right > 0:
        stored, stype = left != 0, left_form
    if name in ("sub", "truediv") and left_form == "number":
        stype = "default"
    result = Array(values, left_form if is_in_place else stype, stored)
    operands = [value if form == "number" else Array(value, form) for form, value in case["operands"]]
    yield "result", result
    yield "is the left operand", is_in_place
    yield "operands afterwards", [result if is_in_place else operands[0], operands[1]]


def _keeps_zeros(case: dict[str, Any]) -> bool:
    """Whether a quotient is computed only where its left operand is stored."""
    (left_form, left), (right_form, right) = case["operands"]
    if right_form == "number":
        return left_form != "default"
    is_elemwise = case["title"] == "sparse.divide" and np.shape(left) == right.shape
    return (left_form, right_form) == ("csr", "default") and not is_elemwise
