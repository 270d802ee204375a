"""The meant differences in indexing, assignment, constructors and arithmetic.

Where MXNet gives no answer or a wrong one, an explanation holds only if symrt's answer is NumPy's.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tools.differential.compare import Difference, close
from tools.differential.explanation import Explanation, Fault, Promised
from tools.differential.families._keys import build_key

Covers = Callable[[Difference], bool]


def _agrees_with(reference: Callable[[dict[str, Any]], np.ndarray]) -> Covers:
    """Whether symrt's step has the reference's values, or raises an MXNetError where that raises."""

    def agrees(d: Difference) -> bool:
        try:
            with np.errstate(all="ignore"):
                want = reference(d.case)
        except (IndexError, ValueError):
            return "MXNetError" in getattr(d.symrt, "classes", ())
        # Damage to MXNet's heap may show only after the last step.
        step = d.symrt_steps.get(next(reversed(d.symrt_steps)) if d.label == "end" else d.label.partition("/")[0])
        return isinstance(step, dict) and step["values"].shape == want.shape and close(want, step["values"], None)

    return agrees


def _raised(d: Difference, *words: str) -> bool:
    return any(word in getattr(d.mxnet, "message", "") for word in words)


# Indexing and assignment


def _read(case: dict[str, Any]) -> np.ndarray:
    part = case["values"][build_key(None, case)]
    return np.atleast_2d(part) if case["stype"] == "csr" else np.atleast_1d(part)


def _written(case: dict[str, Any]) -> np.ndarray:
    array, key = case["values"].copy(), build_key(None, case)
    array[key if np.ndim(array[key]) else (*np.index_exp[key], None)] = case["value"]
    return array


def _selects_nothing(d: Difference) -> bool:
    try:
        return _read(d.case).size == 0
    except IndexError:
        return False


def _positions(d: Difference) -> list[np.ndarray]:
    return [item for item in d.case["key"] if isinstance(item, np.ndarray)]


def _has_new_axis(d: Difference) -> bool:
    return any(item is None for item in d.case["key"])


def _has_negative_position(d: Difference) -> bool:
    return any(np.min(item) < 0 for item in d.case["key"] if isinstance(item, int | np.ndarray))


def _starts_before_the_first_row(d: Difference) -> bool:
    return (getattr(d.case["key"][0], "start", None) or 0) < -len(d.case["values"])


def _is_out_of_range(d: Difference) -> bool:
    return "out of bounds" in getattr(d.symrt, "message", "")


def _for_keys(right: Covers) -> list[Explanation]:
    return [
        Promised("A 0 in an array's shape means empty", lambda d: _selects_nothing(d) and right(d)),
        Fault(
            "None puts its axis in the wrong place, beside an array of positions or when an array is assigned",
            lambda d: _has_new_axis(d) and (bool(_positions(d)) or d.refused("broadcast|cannot reshape")) and right(d),
        ),
        Fault(
            "A position out of range is not noticed, or another error is raised first",
            lambda d: _is_out_of_range(d) and right(d),
        ),
    ]


_reads_right, _writes_right = _agrees_with(_read), _agrees_with(_written)

INDEXING = [
    *_for_keys(_reads_right),
    Fault(
        "The rows of a csr array cannot be selected with a step or by positions",
        lambda d: _raised(d, "only supports continuous slicing", "Undefined behaviour") and _reads_right(d),
    ),
    Fault(
        "A slice of a csr array that starts before its first row is not cut to the array",
        lambda d: d.case["stype"] == "csr" and _starts_before_the_first_row(d) and _reads_right(d),
    ),
]

ASSIGNMENT = [
    Fault(
        "Assigning 0 to a row_sparse array stores every row, so clearing a gradient costs the whole table",
        lambda d: (
            d.label == "array/indices" and d.case["form"] == "number" and d.case["value"] == 0 and _writes_right(d)
        ),
    ),
    *_for_keys(_writes_right),
    Promised(
        "CSR and row_sparse convert into each other",
        lambda d: _raised(d, "copyto does not support destination") and _writes_right(d),
    ),
    Fault(
        "A sparse array cannot be assigned to a dense one, nor a list or a number to a sparse one",
        lambda d: _raised(d, "non-array-like", "'list'> not supported", "Assigning numeric") and _writes_right(d),
    ),
    Fault(
        "A sparse array cannot be assigned a value of another dtype, and reads NumPy's as float32",
        lambda d: d.case["stype"] != "default" and _raised(d, "data type do not match") and _writes_right(d),
    ),
    Fault(
        "With an array of positions in the key, assigning to a negative position writes to the wrong place",
        lambda d: (
            d.kind in ("crashed", "value") and bool(_positions(d)) and _has_negative_position(d) and _writes_right(d)
        ),
    ),
]

# Constructors


def _constructed(case: dict[str, Any]) -> np.ndarray:
    values = case["values"] * {"shape": 0, "coordinates": 2}.get(case["source"], 1)
    if case["options"].get("shape", values.shape) != values.shape:
        raise ValueError
    return values.astype(case["options"].get("dtype", "float32"))


def _keeps_the_values(d: Difference) -> bool:
    return close(d.symrt_steps["array"]["values"], d.symrt["values"], None)


_constructs_right = _agrees_with(_constructed)

CONSTRUCTORS = [
    Promised(
        "A malformed array raises MXNetError at check_format or at its first use",
        lambda d: d.failed("malformed") and _constructs_right(d),
    ),
    Promised(
        "CSR and row_sparse convert into each other",
        lambda d: (
            (_raised(d, "Unexpected input type") and _constructs_right(d))
            or (d.refused("cast_storage from|copyto does not support destination") and _keeps_the_values(d))
        ),
    ),
    Fault(
        "Of SciPy's matrices only csr is accepted, and not for a row_sparse array",
        lambda d: "scipy" in d.case["source"] and _raised(d, "source_array") and _constructs_right(d),
    ),
    Fault(
        "A row_sparse vector cannot be made from its shape",
        lambda d: _raised(d, "Unexpected length of input tuple: 1") and _constructs_right(d),
    ),
    Fault(
        "copyto into a sparse array in another context works only for float32",
        lambda d: d.label == "copyto" and d.refused("data type do not match") and _keeps_the_values(d),
    ),
]

# Arithmetic

_ON_NUMPY = {"sparse.add": "add", "sparse.subtract": "sub", "sparse.multiply": "mul", "sparse.divide": "truediv"}


def _computed(case: dict[str, Any]) -> np.ndarray:
    (left_form, left), (_, right) = case["operands"]
    name = _ON_NUMPY.get(case["title"], case["title"]).removeprefix("i")
    result = getattr(operator, name)(left, right)
    return np.where(left != 0, result, 0) if (name, left_form) == ("truediv", "csr") else result


def _forms(d: Difference) -> list[str]:
    return [form for form, _ in d.case["operands"]]


_computes_right = _agrees_with(_computed)


def _only_mxnet_errs(d: Difference) -> bool:
    is_product = d.case["title"].endswith(("mul", "multiply", "div", "divide"))
    if d.case["title"].startswith("i") and d.label == "operands afterwards/0/values":
        d = replace(d, label="result/values")  # in place, the left operand is the result
    return is_product and _computes_right(d) and not _computes_right(replace(d, symrt_steps=d.mxnet_steps))


ARITHMETIC = [
    Fault(
        "A product or quotient of a csr and a dense array is wrong if the csr array has one row or one column",
        lambda d: _forms(d) == ["csr", "default"] and 1 in d.case["operands"][0][1].shape and _only_mxnet_errs(d),
    ),
    Fault(
        "Some pairings of a csr and a dense array are refused",
        lambda d: "csr" in _forms(d) and d.refused(r"csr\.shape|kWriteTo|use elemwise_") and _computes_right(d),
    ),
    Fault(
        "Combining two csr arrays leaves the columns unsorted, with stray indices after them",
        lambda d: _forms(d) == ["csr", "csr"] and d.label.endswith("/indices"),
    ),
    Fault(
        "sparse.subtract and sparse.divide swap a number on the left with the array",
        lambda d: (
            d.case["title"] in ("sparse.subtract", "sparse.divide") and _forms(d)[0] == "number" and _computes_right(d)
        ),
    ),
]
