"""`Symbol.shape`: sizes that are settled only when the symbol is bound, and the arithmetic on them."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from symrt.frontend.operand import Operand
from symrt.graph.declared import declared_shape, fixed_shape
from symrt.graph.symbolic import Entry
from symrt.ops.core.inference import UNKNOWN
from symrt.storage.errors import MXNetTypeError

_DECLARE = "declare the inputs' shapes, as in Variable('x', shape=(0, 50)), where 0 is a size that varies"


class Axis(NamedTuple):
    """The size of a tensor along one axis or, with None, its number of elements."""

    entry: Entry
    axis: int | None


def _whole(sign: str, on_numbers: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    """An operator that gives a size if both operands are whole numbers."""

    def method(self: SymbolicSize, other: Any) -> Any:
        if not isinstance(other, SymbolicSize | numbers.Integral):
            return _real(on_numbers, reflected)(self, other)
        left, right = (other, self) if reflected else (self, other)
        declared = [one.declared if isinstance(one, SymbolicSize) else int(one) for one in (left, right)]
        value = None if None in declared else on_numbers(*declared)
        return SymbolicSize(self.owner, (*_words(left), *_words(right), sign), value)

    return method


def _real(function: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    """An operator that gives a symbol."""
    return lambda self, other: function(other, self.as_symbol()) if reflected else function(self.as_symbol(), other)


def _comparison(function: Callable[[Any, Any], bool]) -> Callable[..., Any]:
    def method(self: SymbolicSize, other: Any) -> Any:
        if isinstance(other, SymbolicSize):
            return function(0, 0) if self.words == other.words else function(int(self), int(other))
        return function(int(self), other) if isinstance(other, numbers.Real) else NotImplemented

    return method


class SymbolicSize:
    """A size in `Symbol.shape` that follows the batch.

    Whole-number arithmetic gives another size, and any other a symbol of one element. It serves as a Python number
    only if the variables declare it, and is then no longer tied to the batch.
    """

    __slots__ = ("declared", "owner", "words")
    __array_priority__ = 1000.0  # NumPy then leaves `ndarray + size` to us

    def __init__(self, owner: type[Operand], words: tuple[Axis | int | str, ...], declared: int | None = None) -> None:
        self.owner, self.words, self.declared = owner, words, declared  # the words are in postfix order

    def as_symbol(self) -> Any:
        return sized_array(self.owner, (1,), value=self)

    def sqrt(self) -> Any:
        """What `np.sqrt` calls."""
        return self**0.5

    def __index__(self) -> int:
        if self.declared is None:
            raise MXNetTypeError(
                f"{self} is not known until the symbol is bound, so it is no Python number. It may stand in "
                "reshape, broadcast_to, zeros, ones, full, arange, x[:size] and arithmetic, such as size ** 0.5. "
                f"For a number, {_DECLARE}"
            )
        return self.declared

    def __bool__(self) -> bool:
        return bool(int(self))

    def __hash__(self) -> int:
        return hash(self.words if self.declared is None else self.declared)

    def __repr__(self) -> str:
        if self.declared is not None:
            return str(self.declared)
        stack: list[str] = []
        for word in self.words:
            if isinstance(word, Axis):
                stack.append(word.entry.node.name + (".size" if word.axis is None else f".shape[{word.axis}]"))
            elif isinstance(word, str):
                stack[-2:] = [f"({stack[-2]} {word} {stack[-1]})"]
            else:
                stack.append(str(word))
        return stack[0]

    def __neg__(self) -> Any:
        return self * -1

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    __add__, __radd__ = _whole("+", operator.add), _whole("+", operator.add, True)
    __sub__, __rsub__ = _whole("-", operator.sub), _whole("-", operator.sub, True)
    __mul__, __rmul__ = _whole("*", operator.mul), _whole("*", operator.mul, True)
    __floordiv__, __rfloordiv__ = _whole("//", operator.floordiv), _whole("//", operator.floordiv, True)
    __truediv__, __rtruediv__ = _real(operator.truediv), _real(operator.truediv, True)
    __pow__, __rpow__ = _real(operator.pow), _real(operator.pow, True)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


def _words(size: Any) -> tuple[Axis | int | str, ...]:
    return size.words if isinstance(size, SymbolicSize) else (operator.index(size),)


def sized_array(owner: Any, shape: Sequence[Any], value: Any = 0, **options: Any) -> Any:
    """A symbol of this shape that holds `value`. Each is a number or a size, and at least one is a size."""
    inputs: dict[Entry, int] = {}

    def written(word: Axis | int | str) -> str:
        if not isinstance(word, Axis):
            return str(word)
        return f"{inputs.setdefault(word.entry, len(inputs))}:{'all' if word.axis is None else word.axis}"

    def text(sizes: Iterable[Any]) -> str:
        return " ".join(written(word) for size in sizes for word in _words(size))

    attrs = {"shape": text(shape), "value": text([value])}
    return owner._function("_from_sizes")(*(owner([entry], False) for entry in inputs), **attrs, **options)


class ShapeOfUnknownRank:
    """It gives the size along any axis, but not the number of axes."""

    def __init__(self, owner: type[Operand], entry: Entry) -> None:
        self._owner, self._entry = owner, entry

    def __repr__(self) -> str:
        return f"{self._entry.node.name}.shape"

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return SymbolicSize(self._owner, (Axis(self._entry, operator.index(index)),))
        start, stop = index.start or 0, index.stop
        if index.step not in (None, 1) or (start < 0) != (stop is None or stop < 0):
            self._refuse()
        return tuple(self[axis] for axis in range(start, stop or 0))

    def _refuse(self) -> NoReturn:
        raise MXNetTypeError(
            f"the number of axes of {self._entry.node} is not known until it is bound. "
            f"Ask for single sizes, as in shape[0], shape[-1] or shape[:2]; or {_DECLARE}"
        )

    __len__ = __iter__ = _refuse


def shape_of(owner: type[Operand], entry: Entry) -> Any:
    """See `Symbol.shape`."""
    if (declared := declared_shape(entry)) is None:
        return ShapeOfUnknownRank(owner, entry)
    fixed = fixed_shape(entry) or (UNKNOWN,) * len(declared)
    return tuple(
        SymbolicSize(owner, (Axis(entry, axis),), None if size == UNKNOWN else size) if always == UNKNOWN else always
        for axis, (size, always) in enumerate(zip(declared, fixed))
    )
