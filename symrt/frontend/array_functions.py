"""The functions of `nd` that are not one operator each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from symrt.frontend import creation, operand
from symrt.frontend.ndarray import NDArray, combine
from symrt.frontend.operand import Binary, is_number
from symrt.storage.device import synchronize_all
from symrt.storage.errors import MXNetValueError


def _named(function: Callable[..., Any], name: str, meaning: str, operands: str = "lhs, rhs") -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{meaning}.\n\nParameters\n----------\n{operands} : arrays or numbers, which are broadcast."
    return function


def _binary(rule: Binary, name: str, meaning: str) -> Callable[..., Any]:
    return _named(lambda lhs, rhs: combine(rule, lhs, rhs), name, meaning)


def _logical(name: str, on_numbers: Callable[[bool, bool], bool], meaning: str) -> Callable[..., Any]:
    def function(lhs: Any, rhs: Any) -> Any:
        if is_number(lhs) and is_number(rhs):
            return int(on_numbers(bool(lhs), bool(rhs)))
        lhs, rhs = (np.array([bool(value)]) if is_number(value) else value for value in (lhs, rhs))
        return NDArray._function(f"broadcast_{name}")(lhs, rhs)

    return _named(function, name, meaning)


add = _binary(operand.ADD, "add", "`lhs + rhs`")
subtract = _binary(operand.SUBTRACT, "subtract", "`lhs - rhs`")
multiply = _binary(operand.MULTIPLY, "multiply", "`lhs * rhs`")
divide = _binary(operand.DIVIDE, "divide", "`lhs / rhs`")
modulo = _binary(operand.MODULO, "modulo", "`lhs % rhs`")
maximum = _binary(operand.MAXIMUM, "maximum", "The larger of each pair")
minimum = _binary(operand.MINIMUM, "minimum", "The smaller of each pair")
equal = _binary(operand.EQUAL, "equal", "1 where `lhs == rhs`, and 0 elsewhere")
not_equal = _binary(operand.NOT_EQUAL, "not_equal", "1 where `lhs != rhs`, and 0 elsewhere")
greater = _binary(operand.GREATER, "greater", "1 where `lhs > rhs`, and 0 elsewhere")
greater_equal = _binary(operand.GREATER_EQUAL, "greater_equal", "1 where `lhs >= rhs`, and 0 elsewhere")
lesser = _binary(operand.LESSER, "lesser", "1 where `lhs < rhs`, and 0 elsewhere")
lesser_equal = _binary(operand.LESSER_EQUAL, "lesser_equal", "1 where `lhs <= rhs`, and 0 elsewhere")
power = _named(lambda base, exp: combine(operand.POWER, base, exp), "power", "`base ** exp`", "base, exp")
logical_and = _logical("logical_and", bool.__and__, "1 where both are not 0, and 0 elsewhere")
logical_or = _logical("logical_or", bool.__or__, "1 where either is not 0, and 0 elsewhere")
logical_xor = _logical("logical_xor", bool.__xor__, "1 where exactly one is not 0, and 0 elsewhere")


def _ours(value: Any) -> NDArray:
    return value if isinstance(value, NDArray) else creation.array(value)


def concatenate(arrays: Sequence[Any], axis: int = 0, always_copy: bool = True) -> NDArray:
    """Join arrays end to end.

    Parameters
    ----------
    arrays : a list of arrays.
    axis : the axis along which they are joined.
    always_copy : if False, a single array is returned as it is.
    """
    if len(arrays) == 1 and not always_copy:
        return _ours(arrays[0])
    return NDArray._function("Concat")(list(arrays), dim=axis)


def einsum(subscripts: str, *operands: Any, out: Any = None) -> NDArray:
    """NumPy's einsum: a sum of products, with a letter for each axis.

    Parameters
    ----------
    subscripts : such as "bld,bkd->blk". Axes that share a letter must have one size.
    *operands : the arrays.
    out : the array to write the result to.
    """
    return NDArray._function("_npi_einsum")(*operands, subscripts=subscripts, out=out)


def moveaxis(tensor: Any, source: Any, destination: Any) -> NDArray:
    """A copy with some axes moved. The others keep their order.

    Parameters
    ----------
    tensor : any array.
    source, destination : where the axes are and where they go, as numbers or as lists.
    """
    tensor = _ours(tensor)
    try:
        order = np.moveaxis(np.empty(range(tensor.ndim)), source, destination).shape  # each axis has its number as size
    except (TypeError, ValueError) as error:
        raise MXNetValueError(f"moveaxis: {error}") from None
    return tensor.transpose(order)


def split_v2(ary: Any, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
    """Split into a list of parts.

    Parameters
    ----------
    ary : any array.
    indices_or_sections : a number of equal parts, or a tuple of the positions at which to cut.
    axis : the axis to cut.
    squeeze_axis : drop that axis from the parts, in which it must have the size 1.
    """
    return _ours(ary).split_v2(indices_or_sections, axis, squeeze_axis)


def isnan(data: Any) -> NDArray:
    """1 where an element is NaN, and 0 elsewhere.

    Parameters
    ----------
    data : any array.
    """
    data = _ours(data)
    return data != data


def isinf(data: Any) -> NDArray:
    """1 where an element is infinite, and 0 elsewhere.

    Parameters
    ----------
    data : any array.
    """
    data = _ours(data)
    return data.abs() == np.inf if np.dtype(data.dtype).kind == "f" else data.zeros_like()


def isfinite(data: Any) -> NDArray:
    """1 where an element is neither infinite nor NaN, and 0 elsewhere.

    Parameters
    ----------
    data : any array.
    """
    data = _ours(data)
    return data.abs() < np.inf if np.dtype(data.dtype).kind == "f" else data.ones_like()


def waitall() -> None:
    """Wait until every device has finished its queued work, and raise any error that it met."""
    synchronize_all()
