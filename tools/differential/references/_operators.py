"""One call of any operator, computed in float64 by the NumPy reference of its test record."""

import ast
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symrt.ops.core.record import OPERATORS
from tests.operators.record import load_records
from tools.differential.expected import Array, whole_rows
from tools.differential.references import _refusals

RECORDS = load_records()
STEP = 1e-6
_ID_TYPED = ("_ravel_multi_index", "_unravel_index")
_OF_COUNTS = ("sqrt", "rsqrt", "cbrt", "rcbrt", "log", "log2", "log10", "log1p")
_COMBINED = {"elemwise_add", "elemwise_sub", "_maximum", "_minimum", "_hypot"}


def _from_text(value: Any) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(value) if isinstance(value, str) else value
    return value


class Call:
    def __init__(self, case: dict[str, Any]) -> None:
        self.name = OPERATORS[case["title"]].name  # the record has no aliases
        self.record, self.dtype = RECORDS[self.name], np.dtype(case["dtype"])
        self.attrs = {name: _from_text(value) for name, value in case["attrs"].items()}
        self.given = [given["values"] for given in case["inputs"]]
        self.stypes = [given["stype"] for given in case["inputs"]]
        self.arrays = [
            given["values"].astype(float if given["wants_gradient"] or given["stype"] == "csr" else int)
            for given in case["inputs"]
        ]

    def compute(self, arrays: Sequence[np.ndarray] | None = None, training: bool = False) -> list[np.ndarray]:
        function = (training and self.record.training) or self.record.reference
        results = function(*(self.arrays if arrays is None else arrays), **self.attrs)
        return [np.atleast_1d(result) for result in (results if isinstance(results, list) else [results])]

    def dtypes(self, count: int) -> list[np.dtype]:
        if self.name in _ID_TYPED:
            return [self.given[0].dtype]
        if self.name in _OF_COUNTS and self.dtype.kind != "f":
            return [np.dtype("float32")]
        if self.name == "topk":
            ids = np.dtype(self.attrs.get("dtype", "float32"))
            return {"indices": [ids], "both": [self.dtype, ids]}.get(self.attrs["ret_typ"], [self.dtype])
        usual = self.dtype if self.given and self.name != "one_hot" else "float32"
        return [
            np.dtype(self.attrs.get("dtype") or self.attrs.get("out_dtype") or self.record.result_dtype or usual)
        ] * count

    def check(self) -> None:
        """Raise for what symrt refuses, though NumPy would not."""
        _refusals.check_ids(self.name, self.arrays, self.attrs)
        _refusals.check_points(self.name, self.arrays)
        _refusals.check_numbers(self.name, self.dtype, self.attrs)
        _refusals.check_integer_result(self.name, self.dtype, self.attrs)

    def outputs(self, training: bool = False) -> list[Array]:
        self.check()
        results = self.compute(training=training)
        if self.name == "_div_scalar" or (self.name == "broadcast_div" and self.stypes == ["csr", "default"]):
            results[0] = np.where(self.stored(0) | np.isfinite(results[0]), results[0], 0)  # unstored zeros stay zero
        return [
            Array(convert(result, dtype), self.kept_stype(), self._stored_result(result))
            for result, dtype in zip(results, self.dtypes(len(results)))
        ]

    def kept_stype(self) -> str | None:
        """The storage type of a result that stays sparse, though it is dense in MXNet."""
        name, attrs, stype = self.name, self.attrs, next(iter(self.stypes), "default")
        if name in ("Cast", "Dropout") or (name == "_power_scalar" and attrs["scalar"] > 0):
            return stype
        if stype != "csr" or name not in ("transpose", "SwapAxis", "Concat", "take", "slice_axis"):
            return None
        moves_columns = {
            "transpose": tuple(axis % 2 for axis in attrs.get("axes") or (1, 0)) == (1, 0),
            "SwapAxis": (attrs.get("dim1", 0) - attrs.get("dim2", 0)) % 2 == 1,
            "Concat": attrs.get("dim", 1) in (1, -1) and set(self.stypes) == {"csr"},
            "take": attrs.get("axis") in (1, -1) and self.given[-1].ndim == 1,
            "slice_axis": attrs.get("axis") in (1, -1),
        }
        return "csr" if moves_columns[name] else None

    def stored(self, position: int) -> np.ndarray:
        nonzero, stype = self.given[position] != 0, self.stypes[position]
        return nonzero if stype == "csr" else whole_rows(nonzero) | (stype == "default")

    def _stored_result(self, result: np.ndarray) -> np.ndarray | None:
        if self.name in _COMBINED and self.stypes[0] == self.stypes[1]:
            return self.stored(0) | self.stored(1)
        if self.name == "elemwise_mul" and self.stypes == ["csr", "csr"]:
            return self.stored(0) & self.stored(1)
        if self.name == "dot":
            return self._stored_product(result)
        is_empty = any(stype != "default" and not array.any() for stype, array in zip(self.stypes, self.given))
        return result != 0 if is_empty or not result.any() else None

    def _stored_product(self, result: np.ndarray) -> np.ndarray:
        """A sum over a CSR operand's columns stores each of them. Any other result is converted, which drops zeros."""
        flip_a, flip_b, asked = map(self.attrs.get, ("transpose_a", "transpose_b", "forward_stype"))
        if self.stypes[0] == "csr" and flip_a and asked != "csr":
            return self.stored(0).any(axis=0)[:, None]
        if self.stypes[1] == "csr" != self.stypes[0] and not flip_b and asked != "row_sparse":
            return self.stored(1).any(axis=0)[None, :]
        return result != 0

    def slopes(self, position: int, heads: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The slopes on the left and on the right of each element of an input. One that does not exist is NaN."""
        terms = self._loss_terms(heads)
        middle, values = terms(self.arrays), self.arrays[position]
        slopes = np.zeros((2, values.size))
        for element, side in np.ndindex(values.size, 2):
            # Two lengths of step give one slope, unless the function jumps or is infinitely steep there.
            found = []
            for step in (STEP * (2 * side - 1), 4 * STEP * (2 * side - 1)):
                moved = values.copy()
                moved.flat[element] += step
                after = terms([*self.arrays[:position], moved, *self.arrays[position + 1 :]])
                is_same = (after == middle) | (np.isnan(after) & np.isnan(middle))
                found.append(np.where(is_same, 0, after - middle).sum() / step)
            is_slope = np.isfinite(found[0]) and abs(found[0] - found[-1]) <= 0.05 * abs(found[0]) + 1e-3
            slopes[side, element] = (4 * found[0] - found[-1]) / 3 if is_slope else np.nan
        if not np.isfinite(middle).all():  # a slope of 0 may then only mean that NaN stayed NaN
            slopes[:, (slopes == 0).all(axis=0)] = np.nan
        return slopes[0].reshape(values.shape), slopes[1].reshape(values.shape)

    def _loss_terms(self, heads: Sequence[np.ndarray]) -> Callable[[Sequence[np.ndarray]], np.ndarray]:
        """A function of the inputs, whose results sum to what backward differentiates."""
        loss = self.record.loss
        if loss is None:
            return lambda arrays: np.concatenate(
                [(out * head).ravel() for out, head in zip(self.compute(arrays, training=True), heads)]
            )
        # A label gets no gradient, so it never moves.
        return lambda arrays: np.atleast_1d(loss(arrays[0], *self.arrays[1:], **self.attrs))


def convert(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Integers are truncated and wrap around. An integer that has no value, such as 1 / 0, is 0."""
    if dtype.kind == "f":
        return values.astype(dtype)
    return np.where(np.isfinite(values), values, 0).astype("int64").astype(dtype)
