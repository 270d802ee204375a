"""Optimizer steps that are bound to their buffers once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from symrt.ops.core.record import find_operator
from symrt.ops.internal.apply_rule import bind_rule
from symrt.storage.buffers import Buffer


def bind_update(
    op_name: str, attrs: Mapping[str, Any], weight: Buffer, grad: Buffer, states: Sequence[Buffer]
) -> Callable[[float, float, float], object]:
    """The step `(lr, wd, rescale_grad)` of an update operator, in place. Any of them takes `lazy_update`."""
    op = find_operator(op_name)
    assert op.update is not None, f"{op_name} is not an update"
    rule = op.update(op.parse({"lr": 0, **{name: value for name, value in attrs.items() if name != "lazy_update"}}))
    if "lazy_update" in attrs:
        rule = replace(rule, lazy=bool(attrs["lazy_update"]))
    return bind_rule(rule, weight, grad, states, replayed=True)
