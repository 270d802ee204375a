"""The operators of version 1 of the symbol format, which is MXNet's. They give a result where today's raise.

A node that is loaded from such a file gets its operator from here, so that a saved model predicts what it did.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.record import Operator
from symrt.ops.library.indexing import scatter_points
from symrt.storage.dtypes import INT64, cast_scalar

_SEQUENCES = ("SequenceLast", "SequenceMask", "SequenceReverse")
_IDS = {"indices", "segment_ids"}  # names of inputs
_READ_ONLY_IDS = ("_ravel_multi_index", "_unravel_index")
_former: set[Operator] = set()


def is_former(op: Operator) -> bool:
    return op in _former


@functools.cache
def former(op: Operator) -> Operator:
    """What `op` meant in version 1. That is `op` itself for most."""
    changes = _changes(op)
    if op.misfit:
        changes["misfit"] = None
    if op.takes_counts:
        changes["takes_counts"] = False
    if not changes or is_former(op):
        return op
    _former.add(op := replace(op, **changes))
    return op


def _changes(op: Operator) -> dict[str, Any]:
    if "scalar" in op.attrs or op.name in ("clip", "hard_sigmoid"):
        return _with_attrs(op, _whole_numbers)
    if op.name in ("SoftmaxOutput", "MakeLoss"):
        return _with_attrs(op, _effective_settings)
    if op.name == "take":
        return _with_attrs(op, lambda node: {"mode": "truncate"} if node.attrs.mode == "raise" else {})
    if op.name == "scatter_nd":
        return {"reference": lambda xp, attrs, x, indices: scatter_points(xp, attrs, x, indices.astype(INT64))}
    if op.name == "softmax_cross_entropy":
        return {"lower": _unchecked_cross_entropy}
    takes_ids = not callable(op.inputs) and not _IDS.isdisjoint(op.inputs) and "mode" not in op.attrs
    if takes_ids or op.name in (*_SEQUENCES, *_READ_ONLY_IDS):
        return {"lower": functools.partial(_with_whole_ids, op), "gradient": None}
    return {}


def _with_attrs(op: Operator, changes: Callable[[Application], dict[str, Any]]) -> dict[str, Any]:
    """The same lowering and gradient, with some attributes changed."""

    def run(rule: Callable[..., Any], builder: Builder, node: Application, *rest: Any) -> Any:
        return rule(builder, replace(node, attrs=node.attrs.replace(**changes(node))), *rest)

    return {name: functools.partial(run, rule) for name in ("lower", "gradient") if (rule := getattr(op, name))}


def _whole_numbers(node: Application) -> dict[str, Any]:
    """Beside integers, a number lost its fraction. One that is no bound also wrapped around."""
    dtype = node.output.dtype
    if dtype.kind == "f":
        return {}
    whole = {
        name: int(value) for name, value in vars(node.attrs).items() if type(value) is float and math.isfinite(value)
    }
    if isinstance(scalar := (vars(node.attrs) | whole).get("scalar"), int) and dtype.kind != "b":
        whole["scalar"] = cast_scalar(scalar, dtype).item()
    return whole


def _effective_settings(node: Application) -> dict[str, Any]:
    """A loss's settings, without those that it ignored."""
    attrs, data = node.attrs, node.inputs[0]
    if hasattr(attrs, "valid_thresh"):
        if attrs.normalization == "valid":
            return {}
        return {"valid_thresh": 0.0, "normalization": "null" if data.rank == 1 else attrs.normalization}
    if node.inputs[1].shape == data.shape:
        return {"normalization": "null", "smooth_alpha": 0.0, "use_ignore": False, "ignore_label": -1.0}
    return {} if attrs.use_ignore else {"ignore_label": -1.0}


def _with_whole_ids(op: Operator, builder: Builder, node: Application) -> Value:
    """Ids and lengths, which are the last input, lost their fractions. A negative length was 0."""
    *inputs, ids = node.inputs
    if op.name not in _SEQUENCES:
        ids = builder.cast(ids, INT64)
    elif inputs:
        ids = builder.cast(builder.apply("relu", ids), INT64)
    return builder.apply(op.name, *inputs, ids, **vars(node.attrs))


def _unchecked_cross_entropy(builder: Builder, node: Application) -> Value:
    scores, label = node.inputs
    picked = builder.apply("pick", builder.apply("log_softmax", scores), label, mode="clip")
    return builder.apply("negative", builder.apply("sum", picked))
