"""The meant differences in indexing, assignment, constructors and arithmetic."""

import numpy as np

from tools.differential.compare import Difference
from tools.differential.explanation import Fault, Promised
from tools.differential.families._keys import build_key


def _raised(d: Difference, *words: str) -> bool:
    return any(word in getattr(d.mxnet, "message", "") for word in words)


# Indexing and assignment


def _selects_nothing(d: Difference) -> bool:
    try:
        return d.case["values"][build_key(None, d.case)].size == 0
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


_OF_KEYS = [
    Promised("A 0 in an array's shape means empty", _selects_nothing),
    Fault(
        "None puts its axis in the wrong place, beside an array of positions or when an array is assigned",
        lambda d: _has_new_axis(d) and (bool(_positions(d)) or d.refused("broadcast|cannot reshape")),
    ),
    Fault(
        "A position out of range is not noticed, or another error is raised first",
        _is_out_of_range,
    ),
]

INDEXING = [
    *_OF_KEYS,
    Fault(
        "The rows of a csr array cannot be selected with a step or by positions",
        lambda d: _raised(d, "only supports continuous slicing", "Undefined behaviour"),
    ),
    Fault(
        "A slice of a csr array that starts before its first row is not cut to the array",
        lambda d: d.case["stype"] == "csr" and _starts_before_the_first_row(d),
    ),
]

ASSIGNMENT = [
    Promised("A number that an integer array cannot hold raises", lambda d: d.failed("cannot hold")),
    Fault(
        "Assigning 0 to a row_sparse array stores every row, so clearing a gradient costs the whole table",
        lambda d: d.label == "array/indices" and d.case["form"] == "number" and d.case["value"] == 0,
    ),
    *_OF_KEYS,
    Promised(
        "CSR and row_sparse convert into each other",
        lambda d: _raised(d, "copyto does not support destination"),
    ),
    Fault(
        "A sparse array cannot be assigned to a dense one, nor a list or a number to a sparse one",
        lambda d: _raised(d, "non-array-like", "'list'> not supported", "Assigning numeric"),
    ),
    Fault(
        "A sparse array cannot be assigned a value of another dtype, and reads NumPy's as float32",
        lambda d: d.case["stype"] != "default" and _raised(d, "data type do not match"),
    ),
    Fault(
        "With an array of positions in the key, assigning to a negative position writes to the wrong place",
        lambda d: d.kind in ("crashed", "value") and bool(_positions(d)) and _has_negative_position(d),
    ),
]

# Constructors


CONSTRUCTORS = [
    Promised(
        "A malformed array raises MXNetError at check_format or at its first use",
        lambda d: d.failed("malformed"),
    ),
    Promised(
        "CSR and row_sparse convert into each other",
        lambda d: (
            (_raised(d, "Unexpected input type"))
            or (d.refused("cast_storage from|copyto does not support destination"))
        ),
    ),
    Fault(
        "Of SciPy's matrices only csr is accepted, and not for a row_sparse array",
        lambda d: "scipy" in d.case["source"] and _raised(d, "source_array"),
    ),
    Fault(
        "A row_sparse vector cannot be made from its shape",
        lambda d: _raised(d, "Unexpected length of input tuple: 1"),
    ),
    Fault(
        "copyto into a sparse array in another context works only for float32",
        lambda d: d.label == "copyto" and d.refused("data type do not match"),
    ),
]

# Arithmetic


def _forms(d: Difference) -> list[str]:
    return [form for form, _ in d.case["operands"]]


def _is_product(d: Difference) -> bool:
    return d.case["title"].endswith(("mul", "multiply", "div", "divide"))


ARITHMETIC = [
    Promised(
        "A positive power of a sparse array stays sparse",
        lambda d: d.case["title"] in ("pow", "power") and (d.label, d.mxnet) == ("result/stype", "default"),
    ),
    Fault(
        "A product or quotient of a csr and a dense array is wrong if the csr array has one row or one column",
        lambda d: _forms(d) == ["csr", "default"] and 1 in d.case["operands"][0][1].shape and _is_product(d),
    ),
    Fault(
        "Some pairings of a csr and a dense array are refused",
        lambda d: "csr" in _forms(d) and d.refused(r"csr\.shape|kWriteTo|use elemwise_"),
    ),
    Fault(
        "Combining two csr arrays leaves the columns unsorted, with stray indices after them",
        lambda d: _forms(d) == ["csr", "csr"] and d.label.endswith("/indices"),
    ),
    Fault(
        "sparse.subtract and sparse.divide swap a number on the left with the array",
        lambda d: d.case["title"] in ("sparse.subtract", "sparse.divide") and _forms(d)[0] == "number",
    ),
]
