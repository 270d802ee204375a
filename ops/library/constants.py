"""Arrays that a symbol holds itself: NumPy's constants, and arrays made from the sizes of others."""

from __future__ import annotations

import base64
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from symrt.ops.core import attributes as attr
from symrt.ops.core.attributes import Attrs
from symrt.ops.core.builder import Application, Builder, Value
from symrt.ops.core.inference import UNKNOWN, Dtypes, Shapes, normalize_axis, product
from symrt.ops.core.kernel import Call, Step
from symrt.ops.core.record import ANY, StorageRule, define
from symrt.storage.buffers import DENSE
from symrt.storage.device import Shape
from symrt.storage.errors import MXNetError
from symrt.storage.exact import check_exact, counts_below


def _given_or_inferred(dtypes: Dtypes) -> None:
    dtypes.set_output(0, dtypes.attrs.dtype)


def constant_attrs(array: np.ndarray) -> dict[str, Any]:
    """The attributes of `_constant` that hold an array."""
    content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    return {"shape": array.shape, "stored_as": array.dtype.name, "content": base64.b64encode(content).decode()}


def constant_values(attrs: Attrs, dtype: np.dtype) -> np.ndarray:
    """Floats may be rounded to other floats, as a number that meets them is. Nothing else may change."""
    try:
        stored = np.frombuffer(base64.b64decode(attrs.content), attrs.stored_as.newbyteorder("<"))
        stored = stored.reshape(attrs.shape)
    except ValueError:
        raise MXNetError(f"the content is not an array of shape {attrs.shape}, in base64") from None
    if not stored.dtype.kind == dtype.kind == "f":
        check_exact(stored, dtype, "the constant", "Convert the symbol that it meets to a dtype that can")
    with np.errstate(over="ignore"):
        return stored.astype(dtype)


def _constant_shape(shapes: Shapes) -> None:
    if min(shapes.attrs.shape, default=-1) < 0:
        raise MXNetError(f"{shapes.attrs.shape} is not the shape of an array")
    shapes.set_output(0, shapes.attrs.shape)


def _prepare_constant(call: Call) -> Step:
    (out,) = call.outputs
    values = call.device.from_host(constant_values(call.attrs, out.dtype))
    return lambda: call.device.xp.copyto(out.array, values)


define(
    "_constant",
    "An array that is part of the symbol: see `sym.constant`. `content` is its little-endian bytes in base64, and "
    "`stored_as` their dtype. Without `dtype`, the result has that of what it meets.",
    inputs=(),
    attrs={
        "shape": attr.integers(),
        "stored_as": attr.element_type(),
        "content": attr.text(),
        "dtype": attr.element_type(None),
    },
    shape=_constant_shape,
    dtype=_given_or_inferred,
    prepare=_prepare_constant,
)

_NUMBER, _AXIS = re.compile(r"-?[0-9]{1,18}"), re.compile(r"([0-9]{1,9}):(-?[0-9]{1,9}|all)")


def _divide(size: Any, by: Any) -> Any:
    return 0 if by == 0 else size // by  # as the size that is left to deduce in an empty array


_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": _divide,
}


def evaluate_sizes(
    text: str,
    size_of: Callable[[int, int | None], Any],
    arithmetic: Mapping[str, Callable[[Any, Any], Any]] = _ARITHMETIC,
) -> list[Any]:
    """The sizes that postfix `text` stands for. None is one that is not known.

    `size_of` takes the number of an input, and an axis or None for all of its elements.
    """
    stack: list[Any] = []
    for word in text.split():
        if _NUMBER.fullmatch(word):
            stack.append(int(word))
        elif found := _AXIS.fullmatch(word):
            stack.append(size_of(int(found[1]), None if found[2] == "all" else int(found[2])))
        elif word in arithmetic and len(stack) >= 2:
            right, left = stack.pop(), stack.pop()
            stack.append(None if left is None or right is None else arithmetic[word](left, right))
            if isinstance(stack[-1], int) and abs(stack[-1]) >= 2**63:
                raise MXNetError("a size is beyond int64")
        else:
            raise MXNetError(f"{text!r:.100} is not a list of sizes")
    return stack


def _sizes(text: str, inputs: Sequence[Shape | None]) -> list[Any]:
    def size_of(number: int, axis: int | None) -> Any:
        if number >= len(inputs):
            raise MXNetError(f"there is no input {number}")
        if (shape := inputs[number]) is None:
            return None
        size = product(shape) if axis is None else shape[normalize_axis(axis, len(shape))]
        return None if size == UNKNOWN else size

    return evaluate_sizes(text, size_of)


def _sized_shape(shapes: Shapes) -> None:
    sizes = _sizes(shapes.attrs.shape, shapes.inputs)
    if not sizes or len(_sizes(shapes.attrs.value, shapes.inputs)) != 1:
        raise MXNetError("it needs at least one size, and exactly one value")
    if negative := [size for size in sizes if size is not None and size < 0]:
        raise MXNetError(f"a size comes to {negative[0]}, which is negative")
    shapes.set_output(0, tuple(UNKNOWN if size is None else size for size in sizes))


def _lower_sized(b: Builder, node: Application) -> Value:
    (value,), out = _sizes(node.attrs.value, [one.shape for one in node.inputs]), node.output
    largest = int(np.finfo(out.dtype).max) if out.dtype.kind == "f" else counts_below(out.dtype) - 1
    if out.dtype.itemsize < 4 and not -largest <= value <= largest:
        raise MXNetError(f"{out.dtype} cannot hold the size {value}; convert the symbol that it meets with astype")
    return b.full(out.shape, out.dtype, value)


define(
    "_from_sizes",
    "An array of `shape` that holds `value`, both computed from the inputs' sizes: see `Symbol.shape`. They are "
    "postfix expressions of whole numbers, `+`, `-`, `*` and `//`, in which `1:0` is the size of input 1 along axis 0, "
    "and `1:all` its number of elements. Without `dtype`, the result has that of what it meets.",
    variadic="num_args",
    attrs={
        "num_args": attr.integer(minimum=1),
        "shape": attr.text("1"),
        "value": attr.text("0"),
        "dtype": attr.element_type(None),
    },
    shape=_sized_shape,
    dtype=_given_or_inferred,
    storage=[StorageRule(ANY, DENSE)],
    lower=_lower_sized,
)
