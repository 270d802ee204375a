"""What a reference expects of a step, and whether symrt's answer is that.

An expectation is plain data in the form that `observe` gives, or an `Expected`. A dict may leave keys out, and then
says nothing about them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tools.differential.compare import TOLERANCES, Path, close, find_differences
from tools.differential.observe import Raised


class Expected:
    def accepts(self, answer: Any, tolerance: float | None) -> bool:
        raise NotImplementedError

    def confirms(self, answer: Any, part: Path, tolerance: float | None) -> bool:
        """Whether this says what a part of the answer must be, and it is that."""
        return self.accepts(answer, tolerance)


def accepts(expected: Any, answer: Any, tolerance: float | None) -> bool:
    if isinstance(answer, Raised):
        return False
    if isinstance(expected, Expected):
        return expected.accepts(answer, tolerance)
    if isinstance(expected, dict):
        has_keys = isinstance(answer, dict) and expected.keys() <= answer.keys()
        return has_keys and all(accepts(expected[key], answer[key], tolerance) for key in expected)
    if isinstance(expected, list):
        has_length = isinstance(answer, list) and len(answer) == len(expected)
        return has_length and all(accepts(*pair, tolerance) for pair in zip(expected, answer))
    return not any(find_differences((), expected, answer, tolerance))


def confirms(expected: Any, answer: Any, part: Path, tolerance: float | None) -> bool:
    """Whether `expected` says what this part of `answer` must be, and it is that."""
    if not part:
        return accepts(expected, answer, tolerance)
    if isinstance(expected, Expected):
        return expected.confirms(answer, part, tolerance)
    keys = expected if isinstance(expected, dict) else range(len(expected)) if isinstance(expected, list) else ()
    return part[0] in keys and confirms(expected[part[0]], answer[part[0]], part[1:], tolerance)


@dataclass(frozen=True)
class Array(Expected):
    """An NDArray. A sparse one must be well formed. Where its indices are in question, the mask `stored` gives them."""

    values: Any  # a NumPy array, or an `Expected`
    stype: str | None = None
    stored: np.ndarray | None = None

    def accepts(self, answer: Any, tolerance: float | None) -> bool:
        if not (isinstance(answer, dict) and accepts(self.values, answer["values"], tolerance)):
            return False
        if self.stype not in (None, answer["stype"]):
            return False
        return answer["stype"] == "default" or _stored_places(answer) is not None

    def confirms(self, answer: Any, part: Path, tolerance: float | None) -> bool:
        if not self.accepts(answer, tolerance):
            return False
        if part[0] not in ("indices", "indptr") or self.stored is None:
            return part[0] == "values" or (part[0] == "stype" and self.stype is not None)
        wanted = np.broadcast_to(self.stored, answer["values"].shape)
        return np.array_equal(_stored_places(answer), wanted if answer["stype"] == "csr" else whole_rows(wanted))


def whole_rows(mask: np.ndarray) -> np.ndarray:
    return np.broadcast_to(mask.any(axis=tuple(range(1, mask.ndim)), keepdims=True), mask.shape)


def _stored_places(array: dict[str, Any]) -> np.ndarray | None:
    """A mask of what a sparse array stores, or None if it is malformed."""
    stored, indices = np.zeros(array["values"].shape, bool), array["indices"]
    if array["stype"] == "row_sparse":
        places, target, size = indices, stored, len(stored)
    else:
        counts = np.diff(array["indptr"])
        if len(counts) != len(stored) or array["indptr"][0] or (counts < 0).any() or counts.sum() != len(indices):
            return None
        size = stored.shape[1]
        places, target = np.repeat(np.arange(len(stored)), counts) * size + indices, stored.reshape(-1)
    if (np.diff(places) <= 0).any() or ((indices < 0) | (indices >= size)).any():
        return None
    target[places] = True
    return None if (array["values"] != 0)[~stored].any() else stored


@dataclass(frozen=True)
class Slopes(Expected):
    """A gradient plus `start`, known by the slopes of its function to the left and to the right of each element.

    At a kink, anything between the two is a subgradient. At a pole, a jump or the edge of the domain there is no slope
    on one side or both; the answer is then the other side's, 0, or not finite. An element that MXNet gave too, in
    `theirs`, is not in question.
    """

    left: np.ndarray
    right: np.ndarray
    dtype: np.dtype
    theirs: np.ndarray | None = None
    start: float = 0

    def accepts(self, answer: Any, tolerance: float | None) -> bool:
        if not isinstance(answer, np.ndarray) or (answer.shape, answer.dtype) != (self.left.shape, self.dtype):
            return False
        gradient = answer.astype(float) - self.start
        with np.errstate(all="ignore"):
            size = np.where(np.isfinite(gradient), abs(gradient), 0)
            slack = 2 * max(tolerance or 0, TOLERANCES["float32"]) * (1 + self.start + size)
            low, high = np.fmin(self.left, self.right), np.fmax(self.left, self.right)
            is_between = (low - slack <= gradient) & (gradient <= high + slack)
            has_no_slope = np.isnan(self.left + self.right) & (~np.isfinite(gradient) | (gradient == 0))
            is_theirs = self.theirs is not None and np.isclose(gradient, self.theirs, 0, slack, equal_nan=True)
        return bool((is_between | has_no_slope | is_theirs).all())


@dataclass(frozen=True)
class PartialShape(Expected):
    """A shape in which 0 or [] is unknown. All that it says is true, and it says at least what `known` does."""

    truths: Sequence[Sequence[int]]  # more than one where the operator takes several
    known: Sequence[Sequence[int]]

    def accepts(self, answer: Any, tolerance: float | None) -> bool:
        if not isinstance(answer, list) or not any(fits(answer, truth) for truth in self.truths):
            return False
        return all(not shape or (bool(answer) and fits(shape, answer)) for shape in self.known)


def fits(partial: Sequence[int] | None, shape: Sequence[int]) -> bool:
    return not partial or (len(partial) == len(shape) and all(n in (0, size) for n, size in zip(partial, shape)))


@dataclass(frozen=True)
class OneOf(Expected):
    options: Sequence[Any]

    def accepts(self, answer: Any, tolerance: float | None) -> bool:
        return answer in self.options


@dataclass(frozen=True)
class Floats(Expected):
    """Values of any floating-point dtype."""

    values: np.ndarray

    def accepts(self, answer: Any, tolerance: float | None) -> bool:
        is_alike = isinstance(answer, np.ndarray) and answer.dtype.kind == "f" and answer.shape == self.values.shape
        return is_alike and close(self.values.astype(answer.dtype), answer, tolerance)
