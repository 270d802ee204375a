"""Typed operator attributes, parsed from Python values or from MXNet's strings."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symrt.storage.dtypes import as_dtype
from symrt.storage.errors import MXNetError

REQUIRED: Any = type("Required", (), {"__repr__": lambda _: "required"})()


@dataclass(frozen=True)
class Attribute:
    """One attribute of an operator. `kind` describes its values to people."""

    kind: str
    convert: Callable[[Any], Any]
    default: Any = REQUIRED
    nullable: bool = False
    # If a symbol file that leaves it out does not mean the default: what it means, from the other attributes and the
    # storage types that the inputs declare.
    unwritten: Callable[[Attrs, Sequence[str | None]], Any] | None = None

    def parse(self, value: Any) -> Any:
        if value is None or (isinstance(value, str) and value == "None"):
            if self.nullable or self.default is None:
                return None
            if value is None and self.default is not REQUIRED:
                return self.default
            if self.unwritten:  # as a file spells an attribute that was given as None
                return self.default
        return self.convert(value)


class Attrs:
    """Parsed attributes, read as fields. Immutable and hashable."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.__dict__.update(values)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("attributes are immutable")

    def _key(self) -> tuple[Any, ...]:
        # A float is compared by its text, which tells -0.0 from 0.0 and makes NaN equal to itself.
        # The type is included because NumPy holds float64 and None to be equal.
        return tuple([(name, type(v), repr(v) if type(v) is float else v) for name, v in self.__dict__.items()])

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Attrs) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        return f"Attrs({self.__dict__})"

    def replace(self, **changes: Any) -> Attrs:
        return Attrs(self.__dict__ | changes)


def parse_attributes(owner: str, declared: Mapping[str, Attribute], given: Mapping[str, Any]) -> Attrs:
    for name in given:
        if name not in declared:
            raise MXNetError(f"{owner} has no attribute {name!r}; it takes {', '.join(declared) or 'none'}")
    values = {}
    for name, attribute in declared.items():
        if name in given:
            try:
                values[name] = attribute.parse(given[name])
            except (TypeError, ValueError, OverflowError) as error:
                raise MXNetError(f"{owner}: {name} must be {attribute.kind}, not {given[name]!r:.200}") from error
        elif attribute.default is REQUIRED:
            raise MXNetError(f"{owner} needs the attribute {name!r} ({attribute.kind})")
        else:
            values[name] = attribute.default
    return Attrs(values)


def _to_int(value: Any) -> int:
    if isinstance(value, str):
        value = int(value.strip().removesuffix("L"))
    elif isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    elif not isinstance(value, int):
        value = operator.index(value)
    if not -(2**63) <= value < 2**63:
        raise OverflowError
    return int(value) if isinstance(value, bool) else value


def _to_number(value: Any) -> int | float:
    """Integers stay exact, for the sake of int64 arrays."""
    try:
        return float(value) if isinstance(value, float | np.floating) else _to_int(value)
    except (TypeError, ValueError, OverflowError):
        return float(value)


def _to_bool(value: Any) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "false", "1", "0"):
        raise ValueError
    return text in ("true", "1")


def _to_tuple(convert: Callable[[Any], Any], holes: bool = False) -> Callable[[Any], tuple[Any, ...]]:
    def parse(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str):
            text = value.strip()
            if text[:1] + text[-1:] in ("()", "[]"):
                text = text[1:-1].strip()
            value = [None if item.strip() == "None" else item for item in text.removesuffix(",").split(",") if text]
        elif not isinstance(value, tuple | list | range | np.ndarray):
            value = [value]
        return tuple([None if holes and item is None else convert(item) for item in value])

    return parse


def integer(default: Any = REQUIRED, minimum: int | None = None, nullable: bool = False) -> Attribute:
    def parse(value: Any) -> int:
        result = _to_int(value)
        if minimum is not None and result < minimum:
            raise ValueError
        return result

    return Attribute("an integer" + ("" if minimum is None else f" of at least {minimum}"), parse, default, nullable)


def real(default: Any = REQUIRED) -> Attribute:
    return Attribute("a number", float, default)


def number(default: Any = REQUIRED) -> Attribute:
    return Attribute("a number", _to_number, default)


def flag(default: Any = False) -> Attribute:
    return Attribute("True or False", _to_bool, default)


def integers(default: Any = REQUIRED, holes: bool = False) -> Attribute:
    """A shape, or axes. One integer is a tuple of one; with `holes`, an item may be None."""
    return Attribute("a tuple of integers", _to_tuple(_to_int, holes), default)


def choice(*options: str, default: Any = REQUIRED) -> Attribute:
    return Attribute("one of " + ", ".join(map(repr, options)), lambda value: options[options.index(value)], default)


def element_type(default: Any = REQUIRED) -> Attribute:
    return Attribute("a dtype", as_dtype, as_dtype(default) if isinstance(default, str) else default)


def text(default: Any = REQUIRED) -> Attribute:
    return Attribute("text", str, default)


def opaque(default: Any = REQUIRED) -> Attribute:
    """Any hashable value, for operators that only the runtime creates."""
    return Attribute("a value", lambda value: value, default, nullable=True)
