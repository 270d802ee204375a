"""Calls in NumPy's manner that an operator's record does not take as they are, put in terms of those that it does."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from symrt.frontend.functions import Arguments
from symrt.frontend.operand import Operand, is_number
from symrt.frontend.sizes import Axis, ShapeOfUnknownRank, SymbolicSize, sized_array
from symrt.ops.library.indexing import NUMPY_WHERE
from symrt.storage.errors import MXNetTypeError, MXNetValueError

_AXIS_ATTRIBUTE = {"Concat": "dim", "stack": "axis"}


def adapt(call: Arguments, owner: type[Operand]) -> None:
    """Take NumPy's spellings, for arrays and symbols alike. It may give the call another operator."""
    if call.op.variadic:
        _unpack_list(call)
    elif call.op.name == "where":
        _fill_numbers(call, owner)
    elif call.op.name == "clip":
        _open_bounds(call.attrs)
    elif call.op.name == "softmax" and is_number(call.named.get("length")) and "axis" not in call.attrs:
        call.attrs["axis"] = call.named.pop("length")  # x.softmax(-1)


def _unpack_list(call: Arguments) -> None:
    """`concat([a, b], axis)`. As in NumPy, a list is joined along the first axis unless one is named."""
    name, attrs = _AXIS_ATTRIBUTE.get(call.op.name), call.attrs
    axes = [attrs.pop(key) for key in {name, "axis"} if name and key in attrs]
    if is_list := bool(call.listed) and isinstance(call.listed[0], list | tuple):
        call.listed, *after = call.listed
        axes = [*axes, *after] or [0] * bool(name)
    if len(axes) > bool(name):
        raise MXNetTypeError(f"{call.called_as} takes its inputs in one list or one by one, and at most one axis")
    if name and axes and axes[0] is None and is_list:
        raise MXNetValueError(f"{call.called_as} needs an axis. To join all elements, reshape(-1) each array first")
    if name and axes:
        attrs[name] = axes[0]


def _open_bounds(attrs: dict[str, Any]) -> None:
    """`clip(x, 1, None)` and `x.clip(min=1)`."""
    given = {name: attrs.pop(name) for name in ("min", "max") if name in attrs and f"a_{name}" not in attrs}
    attrs |= {f"a_{name}": value for name, value in given.items()}
    if attrs.get("a_min") is not None and attrs.get("a_max") is None:
        attrs["a_max"] = math.inf
    elif attrs.get("a_max") is not None and attrs.get("a_min") is None:
        attrs["a_min"] = -math.inf


def _fill_numbers(call: Arguments, owner: type[Operand]) -> None:
    given = call.named
    for name, other in ("x", "y"), ("y", "x"):
        if not is_number(number := given.get(name)):
            continue
        call.op = NUMPY_WHERE
        if given.get(other) is None or is_number(given[other]) or isinstance(given[other], np.ndarray):
            given[name] = np.array([number])
        else:
            zeros = owner._function("zeros_like")(given[other])
            given[name] = zeros + number if number else zeros


def with_symbolic_sizes(call: Arguments, owner: type[Operand]) -> Any:
    """The result of a call that has sizes from `Symbol.shape` among its attributes. None if it is an ordinary call."""
    if call.op.name == "_arange":
        is_symbolic = any(isinstance(call.attrs.get(bound), SymbolicSize) for bound in ("start", "stop"))
        return _arange(call, owner) if is_symbolic else None
    if (build := _FROM_SHAPE.get(call.op.name)) is None:
        return None
    shape = call.attrs.get("shape")
    shape = list(shape) if isinstance(shape, list | tuple | ShapeOfUnknownRank) else [shape]
    return build(call, owner, shape) if any(isinstance(size, SymbolicSize) for size in shape) else None


def _reshape(call: Arguments, owner: type[Operand], shape: list[Any]) -> Any:
    data = call.named.get("data")
    if not isinstance(data, owner) or len(data) != 1 or call.attrs.keys() - {"shape"}:
        raise MXNetTypeError("reshape to a symbolic size takes one symbol, and no other attribute than the shape")
    entry = data._heads[0]
    for axis, size in enumerate(shape):
        if isinstance(size, SymbolicSize):
            shape[axis] = 0 if size.words == (Axis(entry, axis),) else size
        elif not isinstance(size, numbers.Integral) or size < -1:
            raise MXNetValueError(f"beside a symbolic size, a shape holds whole numbers from -1 up, not {size!r:.100}")
    numbered = [None if isinstance(size, SymbolicSize) else size for size in shape]
    if None not in numbered:  # MXNet can load this
        return owner._function("reshape")(data, shape, **call.options)
    if numbered.count(-1) > 1:
        raise MXNetValueError(f"only one size can be deduced, but the shape is {tuple(shape)}")
    shape = [data.shape[axis] if numbered[axis] == 0 else size for axis, size in enumerate(shape)]
    if -1 in numbered:
        at = numbered.index(-1)
        shape[at] = SymbolicSize(owner, (Axis(entry, None),)) // math.prod(shape[:at] + shape[at + 1 :])
    return owner._function("reshape_like")(data, sized_array(owner, shape), **call.options)


def _broadcast_to(call: Arguments, owner: type[Operand], shape: list[Any]) -> Any:
    if (data := call.named.get("data")) is None:
        raise MXNetTypeError("broadcast_to needs the symbol to stretch")
    keeps = [not isinstance(size, SymbolicSize) and size == 0 for size in shape]
    shape = [data.shape[axis] if keeps[axis] else size for axis, size in enumerate(shape)]
    return owner._function("broadcast_like")(data, sized_array(owner, shape), **call.options)


def _filled(value_of: Callable[[Arguments], Any]) -> Callable[..., Any]:
    def build(call: Arguments, owner: type[Operand], shape: list[Any]) -> Any:
        zeros = sized_array(owner, shape, dtype=call.attrs.get("dtype") or "float32")
        return owner._function("_plus_scalar")(zeros, scalar=value_of(call), **call.options)

    return build


def _arange(call: Arguments, owner: type[Operand]) -> Any:
    attrs = call.attrs
    start, stop = (0, attrs["start"]) if attrs.get("stop") is None else (attrs["start"], attrs["stop"])
    if not isinstance(start, numbers.Integral) or attrs.get("step", 1) != 1 or attrs.get("repeat", 1) != 1:
        raise MXNetValueError("arange counts up to a symbolic size only from a whole number, in steps of 1")
    counted = owner._function("_arange")(start=start, infer_range=True, dtype=attrs.get("dtype"))
    return owner._function("elemwise_add")(counted, sized_array(owner, [stop - start]), **call.options)


_FROM_SHAPE: dict[str, Callable[..., Any]] = {
    "Reshape": _reshape,
    "broadcast_to": _broadcast_to,
    "_zeros": _filled(lambda call: 0),
    "_ones": _filled(lambda call: 1),
    "_full": _filled(lambda call: call.attrs.get("value")),
}
