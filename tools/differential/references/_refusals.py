"""Calls that NumPy and MXNet answer, but symrt refuses, since the answer would not be what was asked for."""

import math
import re
from typing import Any

import numpy as np

from tools.differential.families._layer_calls import class_axes

Attrs = dict[str, Any]
_GIVE_FRACTIONS = re.compile(
    r"(arc)?(sin|cos|tan)h?|exp(m1)?|degrees|radians|erf|gammaln|reciprocal|mean|moments"
    r"|(hard_)?sigmoid|softsign|smooth_l1|.*hypot.*|_r?div_scalar|(broadcast|elemwise)_div"
)


def check_ids(name: str, arrays: list[np.ndarray], attrs: Attrs) -> None:
    """Unless a mode says what to do with them, ids must lie in range."""
    if attrs.get("mode", "raise") != "raise":
        return
    if "Embedding" in name:
        ids, size = arrays[0], len(arrays[1])
    elif name in ("take", "pick", "batch_take"):
        ids, size = arrays[1], arrays[0].shape[attrs.get("axis", 0 if name == "take" else -1)]
    elif name == "one_hot":
        ids, size = arrays[0], attrs["depth"]
    else:
        return
    if ((ids < 0) | (ids >= size)).any():
        raise IndexError("an id is out of range")


def check_points(name: str, arrays: list[np.ndarray]) -> None:
    if name == "scatter_nd":
        points = arrays[1].reshape(len(arrays[1]), -1)
        if np.unique(points, axis=1).shape != points.shape:
            raise IndexError("a point is given twice")


def check_numbers(name: str, dtype: np.dtype, attrs: Attrs) -> None:
    """A number takes an integer array's dtype, which must hold it. A threshold or a bound need not fit."""
    if dtype.kind == "f" or name.startswith(("_greater", "_lesser")):
        return
    limits = np.iinfo(dtype)
    keys = {"SequenceMask": ["value"], "Pad": ["constant_value"]}.get(name, ["scalar"])
    numbers = [attrs[key] for key in keys if key in attrs]
    if name == "clip":
        numbers = [np.clip(attrs[key], limits.min, limits.max) for key in ("a_min", "a_max")]
    if any(number % 1 or not limits.min <= number <= limits.max for number in numbers):
        raise ValueError("the dtype cannot hold the number")


def check_integer_result(name: str, dtype: np.dtype, attrs: Attrs) -> None:
    """A result has its input's dtype, so integers are refused where it would have fractions, or overflow at once."""
    if dtype.kind == "f":
        return
    is_fractional = _GIVE_FRACTIONS.fullmatch(name) or (name == "_power_scalar" and attrs["scalar"] < 0)
    if is_fractional or (name in ("sum", "nansum", "_np_cumsum") and dtype.itemsize == 1):
        raise ValueError("the dtype cannot hold the result")


def check_loss_settings(name: str, arrays: list[np.ndarray], attrs: Attrs) -> None:
    """Training refuses a setting that the loss would ignore."""
    data, normalization = arrays[0], attrs.get("normalization", "null")
    if name == "MakeLoss":
        is_ignored = attrs.get("valid_thresh") and normalization != "valid"
        is_ignored = is_ignored or (normalization == "batch" and data.ndim == 1 and data.size > 1)
    elif name == "SoftmaxOutput":
        classes = math.prod(data.shape[axis] for axis in class_axes(data.ndim, attrs))
        for_classes = normalization != "null" or attrs.get("smooth_alpha") or attrs.get("use_ignore")
        is_ignored = "ignore_label" in attrs and not attrs.get("use_ignore")
        is_ignored = is_ignored or (for_classes and arrays[1].shape == data.shape) or classes == 1
    else:
        return
    if is_ignored:
        raise ValueError("a setting would be ignored")


def check_labels(name: str, arrays: list[np.ndarray], attrs: Attrs) -> None:
    if name == "LogisticRegressionOutput" and ((arrays[1] < 0) | (arrays[1] > 1)).any():
        raise ValueError("a label is not a probability")
    if name == "SoftmaxOutput" and arrays[0].shape == arrays[1].shape:
        sums = arrays[1].sum(class_axes(arrays[1].ndim, attrs))
        if (arrays[1] < 0).any() or not np.allclose(sums, 1, atol=0.01):
            raise ValueError("a row's labels are not probabilities")
