"""What NDArray and Symbol share: Python's operators, and operators as methods."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar

import numpy as np

from symrt.frontend.absent import needs_autograd
from symrt.frontend.functions import Flavour
from symrt.ops.core.record import OPERATORS
from symrt.storage.errors import MXNetValueError

if TYPE_CHECKING:
    from symrt.frontend.stubs.methods import OperatorMethods
else:
    OperatorMethods = object

T = TypeVar("T", bound="Operand")

METHODS = """
    abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes broadcast_like
    broadcast_to cbrt ceil clip cos cosh cumsum degrees diag exp expm1 fix flip floor log log10 log1p log2 log_softmax
    logsumexp max mean min nanprod nansum norm one_hot ones_like pad pick prod radians rcbrt reciprocal relu repeat
    reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array slice slice_axis slice_like softmax
    softmin sort split sqrt square sum swapaxes take take_along_axis tan tanh tile topk tril trunc zeros_like
"""
# The result of these is a mask if their first input is.
MOVES_ELEMENTS = {"Reshape", "SwapAxis", "_slice_last", "expand_dims", "slice", "slice_axis", "squeeze", "transpose"}


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.bool_ | numbers.Real)


@dataclass(frozen=True)
class Binary:
    """The operators behind one function of two operands."""

    on_numbers: Callable[[Any, Any], Any]
    same_shape: str
    broadcast: str
    scalar: str  # the number is on the right
    reflected: str  # the number is on the left


def _binary(on_numbers: Callable[[Any, Any], Any], name: str, reflected: str | None = None) -> Binary:
    return Binary(on_numbers, f"_{name}", f"broadcast_{name}", f"_{name}_scalar", f"_{reflected or name}_scalar")


ADD = Binary(operator.add, "elemwise_add", "broadcast_add", "_plus_scalar", "_plus_scalar")
SUBTRACT = Binary(operator.sub, "elemwise_sub", "broadcast_sub", "_minus_scalar", "_rminus_scalar")
MULTIPLY = Binary(operator.mul, "elemwise_mul", "broadcast_mul", "_mul_scalar", "_mul_scalar")
DIVIDE = Binary(operator.truediv, "elemwise_div", "broadcast_div", "_div_scalar", "_rdiv_scalar")
FLOOR_DIVIDE = _binary(operator.floordiv, "floor_divide", "rfloor_divide")
MODULO = _binary(operator.mod, "mod", "rmod")
POWER = _binary(operator.pow, "power", "rpower")
MAXIMUM = _binary(max, "maximum")
MINIMUM = _binary(min, "minimum")
HYPOT = _binary(math.hypot, "hypot")
EQUAL = _binary(lambda a, b: int(a == b), "equal")
NOT_EQUAL = _binary(lambda a, b: int(a != b), "not_equal")
GREATER = _binary(lambda a, b: int(a > b), "greater", "lesser")
GREATER_EQUAL = _binary(lambda a, b: int(a >= b), "greater_equal", "lesser_equal")
LESSER = _binary(lambda a, b: int(a < b), "lesser", "greater")
LESSER_EQUAL = _binary(lambda a, b: int(a <= b), "lesser_equal", "greater_equal")
AND = _binary(lambda a, b: int(bool(a) and bool(b)), "logical_and")
OR = _binary(lambda a, b: int(bool(a) or bool(b)), "logical_or")
XOR = _binary(lambda a, b: int(bool(a) != bool(b)), "logical_xor")


def _mask_operator(rule: Binary) -> Callable[[T, Any], T]:
    return lambda self, other: self._combine(rule, self._truths(self), self._truths(other))


def _python_operator(rule: Binary, reflected: bool = False) -> Callable[[T, Any], T]:
    def method(self: Operand, other: Any) -> Any:
        if other is None and rule in (EQUAL, NOT_EQUAL):
            return NotImplemented  # so that `None in arrays` works
        return self._combine(rule, other, self) if reflected else self._combine(rule, self, other)

    return method


class _OperatorMethod:
    """An operator's function as a method: its first parameter is the operand."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Operand | None, owner: type[Operand]) -> Any:
        if self.name not in OPERATORS:
            raise AttributeError(self.name)
        return owner._function(self.name).__get__(instance, owner)


class Operand(OperatorMethods):
    __slots__ = ("__weakref__",)
    __array_priority__ = 1000.0  # NumPy then leaves `ndarray + operand` to us
    _flavour: ClassVar[Flavour]

    @classmethod
    @functools.cache
    def _function(cls, name: str) -> Any:
        return cls._flavour.function(name)

    def _combine(self, rule: Binary, left: Any, right: Any) -> Any:
        """Apply `rule` to two operands, one of which is `self`."""
        raise NotImplementedError

    def _matmul(self, left: Any, right: Any) -> Any:
        raise NotImplementedError

    def _holds_truths(self) -> bool:
        """Whether it is known to be a mask."""
        raise NotImplementedError

    def _truths(self, value: Any) -> Any:
        """An operand of `&`, `|`, `^` or `~`. Those are logical here, so integers that have other bits raise."""
        if is_number(value):
            if value not in (0, 1):
                raise MXNetValueError(f"&, | and ^ join masks of 0 and 1, but an operand is {value}")
            return value
        return value if isinstance(value, Operand) and value._holds_truths() else self._function("_truths")(value)

    def __matmul__(self, other: Any) -> Self:
        """The matrix product, as in NumPy."""
        return self._matmul(self, other)

    def __rmatmul__(self, other: Any) -> Self:
        return self._matmul(other, self)

    __add__, __radd__ = _python_operator(ADD), _python_operator(ADD, True)
    __sub__, __rsub__ = _python_operator(SUBTRACT), _python_operator(SUBTRACT, True)
    __mul__, __rmul__ = _python_operator(MULTIPLY), _python_operator(MULTIPLY, True)
    __truediv__, __rtruediv__ = _python_operator(DIVIDE), _python_operator(DIVIDE, True)
    __floordiv__, __rfloordiv__ = _python_operator(FLOOR_DIVIDE), _python_operator(FLOOR_DIVIDE, True)
    __mod__, __rmod__ = _python_operator(MODULO), _python_operator(MODULO, True)
    __pow__, __rpow__ = _python_operator(POWER), _python_operator(POWER, True)
    __gt__, __ge__ = _python_operator(GREATER), _python_operator(GREATER_EQUAL)
    __lt__, __le__ = _python_operator(LESSER), _python_operator(LESSER_EQUAL)
    __eq__, __ne__ = _python_operator(EQUAL), _python_operator(NOT_EQUAL)  # type: ignore[assignment]
    __and__ = __rand__ = _mask_operator(AND)
    __or__ = __ror__ = _mask_operator(OR)
    __xor__ = __rxor__ = _mask_operator(XOR)
    __hash__ = object.__hash__

    def __invert__(self) -> Self:
        return self._function("logical_not")(self._truths(self))

    def __neg__(self) -> Self:
        return self * -1.0

    def __abs__(self) -> Self:
        return self.abs()

    def transpose(self, *axes: Any, **kwargs: Any) -> Self:
        """Reorder the axes; by default, reverse their order.

        Parameters
        ----------
        *axes : the new order, as numbers or as one tuple.
        **kwargs : the other arguments of the `transpose` operator.
        """
        are_numbers = len(axes) > 1 and all(map(is_number, axes))
        if are_numbers and axes == (0, 1):  # PyTorch's spelling of .T
            raise MXNetValueError("transpose takes the new order of all axes, so (0, 1) would change nothing; write .T")
        return self._function("transpose")(self, *([axes] if are_numbers else axes), **kwargs)

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Any:
        """Split into a list of parts.

        Parameters
        ----------
        indices_or_sections : a number of equal parts, or a tuple of the positions at which to cut.
        axis : the axis to cut.
        squeeze_axis : drop that axis from the parts, in which it must have the size 1.
        """
        if is_number(indices_or_sections):
            indices, sections = [], indices_or_sections
        else:
            indices, sections = [0, *indices_or_sections], 0
        return self._function("_split_v2")(
            self, indices=indices, axis=axis, squeeze_axis=squeeze_axis, sections=sections
        )

    attach_grad, backward = needs_autograd("attach_grad"), needs_autograd("backward")
    grad, detach = needs_autograd("grad"), needs_autograd("detach")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


for _name in METHODS.split():
    setattr(Operand, _name, _OperatorMethod(_name))
